"""Says whether a stack works, what does not and why, and the smallest change that mends it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torchmatrix.advice.admitted import admitted_parts, admitted_versions, newest_admitted
from torchmatrix.advice.adviser import ABSENT, Adviser, Assessment, Basis, Part
from torchmatrix.advice.applying import SourceJudge
from torchmatrix.advice.evidence import Grounds, grounds_of
from torchmatrix.advice.expecting import Expectation
from torchmatrix.advice.forecast import FreshInstall, forecast_of
from torchmatrix.advice.hazards import find_hazards
from torchmatrix.advice.mending import Mend, mend
from torchmatrix.judge.verdicts import Verdict
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.known_issues import OTHER_PACKAGES
from torchmatrix.matrix.ranges import is_exact
from torchmatrix.readers.stack import Stack
from torchmatrix.results.record import Hardware, Result
from torchmatrix.wording import count


@dataclass(frozen=True)
class AdmittedPair:
    asked: Mapping[str, str]
    basis: Basis
    indicates: Verdict
    date: str


@dataclass(frozen=True)
class Admitted:
    """What a stack's ranges admit of the matrix."""

    versions: Mapping[str, Sequence[str]]
    pairs: tuple[AdmittedPair, ...]


@dataclass(frozen=True)
class Checked(Grounds):
    source: str
    found: Mapping[str, str]
    verdict: Verdict
    with_neighbours: Verdict
    features: tuple[str, ...]
    assessed: Mapping[str, str] | None
    doubts: tuple[str, ...]
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    admits: Admitted | None
    mend: Mend | None
    expected: Verdict
    expectations: tuple[Expectation, ...]
    install: FreshInstall | None
    not_judged: tuple[str, ...]
    platforms: tuple[str, ...]


def subjects_of(matrix: Matrix, found: Mapping[str, str]) -> dict[str, str]:
    """torch, and each library under the first of its names that the stack has."""
    present = ([name for name in library.imports if name in found] for library in matrix.libraries.values())
    return {"torch": found.get("torch", ""), **{names[0]: found[names[0]] for names in present if names}}


def other_packages_of(matrix: Matrix, stack: Stack) -> dict[str, str]:
    named = ("python", *subjects_of(matrix, stack.found))
    others = {name: each for name, each in stack.found.items() if name not in named}
    return {**dict.fromkeys(OTHER_PACKAGES if stack.complete else (), ABSENT), **others}


def likely_versions(adviser: Adviser, stack: Stack) -> dict[str, str]:
    """For each range, the newest release of the matrix that fits. Where none does, the range itself."""
    wanted = subjects_of(adviser.matrix, stack.found)
    return {**wanted, **(newest_admitted(adviser, admitted_versions(adviser, wanted)) or {})}


def check(
    adviser: Adviser,
    stack: Stack,
    neighbours: bool = False,
    fresh: Result | None = None,
    source: SourceJudge | None = None,
) -> Checked:
    """`fresh` is a result of this very stack, which takes the place of all others."""
    wanted = subjects_of(adviser.matrix, stack.found)
    forecast = forecast_of(adviser, stack, source, fresh)
    outlook = forecast.outlook
    admitted = admitted_versions(adviser, wanted)
    ranged = not fresh and not all(map(is_exact, wanted.values()))
    versions = fresh.stack if fresh else (outlook and outlook.stack) or newest_admitted(adviser, admitted)
    assessment = adviser.assess(versions, fresh) if versions else None
    pairs = admitted_parts(adviser, admitted) if ranged else []
    hazards = find_hazards(adviser, stack, assessment, bool(fresh), outlook)
    doubts = [*(() if fresh else stack.doubts), *hazards.doubts, *forecast.doubts]
    doubts += [f"No measured release of {name} is in its range." for name in admitted if not admitted[name] and ranged]
    if unproven := sum(part.indicated is not Verdict.WORKS for part in pairs):
        doubts.append(f"Not shown to work: {unproven} of the {count(len(pairs), 'pair')} that the ranges admit.")

    def verdict(trust_neighbours: bool) -> Verdict:
        measured = assessment.verdict(trust_neighbours) if assessment else Verdict.UNKNOWN
        if hazards.problems or forecast.certain or (measured is Verdict.BROKEN and (fresh or not stack.doubts)):
            return Verdict.BROKEN
        distant = not trust_neighbours and any(part.basis is not Basis.EXACT for part in pairs)
        return Verdict.UNKNOWN if doubts or distant or forecast.spoils else measured

    decided = verdict(neighbours)
    expected = decided if decided is Verdict.BROKEN or fresh else forecast.expected or verdict(True)
    expected = decided if expected is Verdict.UNKNOWN else expected
    grounds = grounds_of(adviser, assessment, [*hazards.problems, *forecast.problems], source)
    if expected is Verdict.WORKS:  # then what decided in a neighbour is a fault that this stack does not have
        change, grounds = None, dataclasses.replace(grounds, problems=())
    elif outlook:
        change = forecast.mend()
    else:
        change = mend(adviser, stack, wanted, assessment, decided is Verdict.BROKEN)
    return Checked(
        **vars(grounds),
        source=stack.source,
        found=stack.found,
        verdict=decided,
        with_neighbours=verdict(True),
        features=adviser.question.features,
        assessed=versions,
        doubts=(*doubts, *(assessment.doubts if assessment and decided is Verdict.UNKNOWN else ())),
        warnings=(*hazards.warnings, *(_evidence_warnings(adviser, assessment) if assessment else ())),
        notes=(*stack.notes, *adviser.archive.notes, *(source.notes if source else ())),
        admits=Admitted(admitted, tuple(map(_admitted_pair, pairs))) if ranged else None,
        mend=change,
        expected=expected,
        expectations=tuple(outlook.expectations) if outlook else (),
        install=forecast.install,
        not_judged=forecast.not_judged,
        platforms=stack.platforms,
    )


def _admitted_pair(part: Part) -> AdmittedPair:
    return AdmittedPair(
        part.asked, part.basis, part.indicated, part.finding.measured.latest.date if part.finding else ""
    )


def _evidence_warnings(adviser: Adviser, assessment: Assessment) -> list[str]:
    """Warns if the result used another Python, or the stack is broken on other hardware."""
    own, warnings = adviser.question.python, []
    for measured in (part.finding.measured for part in assessment.parts if part.finding):
        result = measured.latest
        if own and result.python and own != result.python:
            warnings.append(f"The measurement used Python {result.python}, and this stack has {own}.")
        for other in (each for each in adviser.measurements(result.stack) if each.hardware is not measured.hardware):
            if adviser.examine(other).verdict is Verdict.BROKEN:
                hint = ": see --gpu" if other.hardware.is_a_real_gpu and measured.hardware is Hardware.CPU else ""
                warnings.append(f"{result.label} was measured to be broken on a {other.hardware.label}{hint}.")
    return list(dict.fromkeys(warnings))
