"""The words of an answer, and the exit status of a run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from torchmatrix.base.errors import BadInput, Exit, did_you_mean
from torchmatrix.catalogue.reach import load_reach
from torchmatrix.matrix.known_issues import Harm, KnownIssue
from torchmatrix.results.record import Result, Scenario, Word

FEATURES = (
    *("activation-checkpointing", "checkpoints", "collectives", "data", "ddp", "fsdp", "launch", "pipeline"),
    *("precision", "tensor-parallel", "trainer", "zero"),
)


class Verdict(Word):
    WORKS = "works"
    BROKEN = "broken"
    UNKNOWN = "unknown"

    @property
    def exit_status(self) -> Exit:
        return Exit.of(bad=self is Verdict.BROKEN, good=self is Verdict.WORKS)


class Basis(Word):
    MEASURED = "measured"  # just these versions ran
    EXPECTED = "expected"


class Applies(Word):
    """Whether a known issue reaches a user's source, the most certain first."""

    YES = "yes"
    MAYBE = "maybe"
    NO = "no"


@dataclass(frozen=True)
class Flaw:
    """Something that is wrong with a stack. An answer lists it as a problem or as a caveat."""

    title: str
    cause: str = ""
    workaround: str = ""
    link: str = ""
    known_issue: str = ""
    harm: Harm = Harm.STOPS
    basis: Basis = Basis.EXPECTED  # measured, where a run of just these versions met it
    strikes: str = ""
    by_default: bool = False
    reach: int = 0  # in how many of the surveyed public projects its trigger is found
    features: tuple[str, ...] = ()
    scenarios: tuple[str, ...] = ()  # in which a run met it
    applies: Applies | None = None  # where the user's source was read
    where: tuple[str, ...] = ()  # its files and lines

    @classmethod
    def of(cls, issue: KnownIssue, basis: Basis = Basis.EXPECTED, met_in: Sequence[Scenario] = ()) -> Flaw:
        return cls(
            title=issue.title,
            cause=issue.cause.strip(),
            workaround=issue.workaround.strip(),
            link=issue.link,
            known_issue=issue.id,
            harm=issue.harm,
            basis=basis,
            strikes=issue.strikes,
            by_default=issue.by_default,
            reach=load_reach().found.get(issue.id, 0),
            features=issue.features or features_of(met_in),
            scenarios=tuple(scenario.id for scenario in met_in),
        )

    @cached_property
    def name(self) -> str:
        """The same for one fault, whichever result or range tells of it."""
        return self.known_issue or self.title

    def concerns(self, features: Sequence[str]) -> bool:
        """One whose features are not known concerns them all."""
        return not features or not self.features or not self._features.isdisjoint(features)

    @cached_property
    def _features(self) -> frozenset[str]:
        return frozenset(self.features)


def ranked(flaws: Iterable[Flaw]) -> tuple[Flaw, ...]:
    """The most harmful first. Of those, the ones that need no unusual setting, and then those that reach most."""
    return tuple(sorted(flaws, key=lambda flaw: (flaw.harm.rank, not flaw.by_default, -flaw.reach, flaw.known_issue)))


def features_of(scenarios: Iterable[Scenario]) -> tuple[str, ...]:
    return tuple(sorted({name for scenario in scenarios for name in scenario.features}))


def parse_features(words: Iterable[str]) -> tuple[str, ...]:
    names = [name.strip().lower().replace("_", "-") for word in words for name in word.split(",") if name.strip()]
    for name in names:
        if name not in FEATURES:
            raise BadInput(f"{name!r} is not a feature. {did_you_mean(name, FEATURES)}")
    return tuple(dict.fromkeys(names))


def exit_status(results: Sequence[Result]) -> Exit:
    """Of a run. It is stricter than a verdict: whatever nobody expected is red, in any corner."""
    wrong = any(each.outcome.went_wrong for result in results for each in result.scenarios)
    unusable = any(result.status.unusable and not result.known_issue for result in results)
    whole = any(result.ran for result in results) and not any(result.met_errors for result in results)
    return Exit.of(bad=wrong or unusable, good=whole)
