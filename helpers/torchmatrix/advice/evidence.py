"""What an answer rests on. The fields are the keys of --json, and the text is made from them, so the two agree."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from torchmatrix.advice.adviser import Adviser, Assessment, Basis, Part
from torchmatrix.advice.applying import SourceJudge
from torchmatrix.errors import BadInput, did_you_mean
from torchmatrix.judge.verdicts import FEATURES, Finding, Problem, State, Verdict, by_harm
from torchmatrix.results.merging import Measured
from torchmatrix.results.record import Evidence, Hardware, Outcome, Status


@dataclass(frozen=True)
class Measurement:
    """The results of one cell, in brief."""

    versions: Mapping[str, str]
    packages: Mapping[str, str]
    target: str
    variant: str
    hardware: Hardware
    date: str
    status: Status
    evidence: tuple[Evidence, ...]
    outcomes: Mapping[str, int]
    source: str  # "published" or "own"

    @classmethod
    def of(cls, measured: Measured, published: bool) -> Measurement:
        result = measured.latest
        scenarios = [scenario for scenario in measured.scenarios if not scenario.timing]
        outcomes = Counter(scenario.outcome for scenario in scenarios)
        return cls(
            versions={"python": result.versions.get("python", ""), **result.stack},
            packages=result.packages,
            target=result.target,
            variant=result.variant,
            hardware=measured.hardware,
            date=result.date,
            status=result.status,
            evidence=tuple(sorted({each.evidence for each in scenarios if each.outcome.ran and each.evidence})),
            outcomes={outcome.value: outcomes[outcome] for outcome in Outcome if outcomes[outcome]},
            source="published" if published else "own",
        )

    @property
    def stack(self) -> dict[str, str]:
        return {name: version for name, version in self.versions.items() if name != "python"}

    @property
    def python(self) -> str:
        return ".".join(self.versions["python"].split(".")[:2])


@dataclass(frozen=True)
class PartEvidence:
    asked: Mapping[str, str]
    basis: Basis
    indicates: Verdict
    measured: Measurement | None
    features: Mapping[str, State]


@dataclass(frozen=True)
class Grounds:
    """The part that the answers of check and recommend share."""

    basis: Basis
    from_pairs: bool
    evidence: tuple[PartEvidence, ...]
    problems: tuple[Problem, ...]  # these decide. Both lists have the most harmful first
    caveats: tuple[Problem, ...]


def grounds_of(
    adviser: Adviser, assessment: Assessment | None, more: Sequence[Problem] = (), source: SourceJudge | None = None
) -> Grounds:
    """A known issue among `more` is not told a second time."""
    told = {problem.known_issue for problem in more if problem.known_issue}
    own = (each for each in (assessment.problems if assessment else ()) if each.known_issue not in told)
    problems = by_harm(map(source.marked if source else lambda each: each, dict.fromkeys([*more, *own])))
    parts = assessment.parts if assessment else ()
    return Grounds(
        basis=assessment.basis if assessment else Basis.UNTESTED,
        from_pairs=sum(len(part.asked) > 1 for part in parts) > 1,
        evidence=tuple(_evidence(adviser, part, finding) for part in parts for finding in part.findings or [None]),
        problems=tuple(problem for problem in problems if problem.decides),
        caveats=tuple(problem for problem in problems if not problem.decides),
    )


def parse_features(words: Iterable[str]) -> tuple[str, ...]:
    names = [name.strip().lower().replace("_", "-") for word in words for name in word.split(",") if name.strip()]
    for name in names:
        if name not in FEATURES:
            raise BadInput(f"{name!r} is not a feature. {did_you_mean(name, FEATURES)}")
    return tuple(dict.fromkeys(names))


def _evidence(adviser: Adviser, part: Part, finding: Finding | None) -> PartEvidence:
    if finding is None:
        return PartEvidence(part.asked, part.basis, Verdict.UNKNOWN, None, {})
    measured = Measurement.of(finding.measured, adviser.archive.is_published(finding.measured.latest))
    return PartEvidence(part.asked, part.basis, finding.verdict, measured, finding.features)
