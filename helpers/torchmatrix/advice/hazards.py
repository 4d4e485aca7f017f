"""What can spoil a stack besides its own versions: other packages, compromised releases, and what pip will refuse."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from packaging.requirements import Requirement

from torchmatrix.advice.adviser import Adviser, Assessment, Basis, broken_pins, pairs_of
from torchmatrix.advice.outlook import Outlook, compromised_problem
from torchmatrix.judge.verdicts import Finding, Problem, Verdict
from torchmatrix.matrix.definition import Pin
from torchmatrix.matrix.ranges import admits, as_specifier, is_exact, lies_within, overlaps
from torchmatrix.readers.stack import Stack
from torchmatrix.wording import label


@dataclass
class Hazards:
    problems: list[Problem] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def compromised_in(adviser: Adviser, stack: Stack) -> dict[str, str]:
    return {name: version for name, version in stack.exact.items() if adviser.is_compromised(name, version)}


def find_hazards(
    adviser: Adviser, stack: Stack, assessment: Assessment | None, just_run: bool, outlook: Outlook | None
) -> Hazards:
    """What the outlook already says of a package is not said again."""
    hazards = Hazards()
    obstacles = [each for each in outlook.obstacles if each not in outlook.only_if_empty] if outlook else []
    told = {name for each in obstacles for name in each.rests_on}
    for name, version in compromised_in(adviser, stack).items():
        hazards.problems.append(compromised_problem(name, version))
    hazards.warnings += [*_admitted_compromised(adviser, stack), *_twins(adviser, stack)]
    if assessment:
        if outlook is None or stack.resolved:
            _declared(adviser, stack, assessment.stack, hazards)
        for pin in adviser.matrix.pins_for(assessment.stack):
            for needed in (each for each in map(Requirement, pin.add) if each.name not in told):
                _pin(adviser, stack, assessment, pin, needed, hazards, just_run)
    return hazards


def _admitted_compromised(adviser: Adviser, stack: Stack) -> Iterator[str]:
    for name, library in adviser.matrix.distributions.items():
        if name in stack.found and name not in stack.exact:
            bad = [version for version in library.compromised if admits(stack.found[name], version)]
            if bad:
                ruled_out = ",".join(f"!={version}" for version in bad)
                yield f"The range of {name} admits compromised releases, never to be installed. Add {ruled_out}."


def _twins(adviser: Adviser, stack: Stack) -> Iterator[str]:
    for library in adviser.matrix.libraries.values():
        first, *others = [name for name in library.imports if name in stack.found] or [""]
        for other in (other for other in others if not overlaps(stack.found[first], stack.found[other])):
            yield (
                f"{first} {stack.found[first]} and {other} {stack.found[other]} are two different versions of one "
                f"library, and their classes do not mix. This answer is for {first}. Import only one of them, or "
                f"install {other}{as_specifier(stack.found[first])}."
            )


def _declared(adviser: Adviser, stack: Stack, versions: Mapping[str, str], hazards: Hazards) -> None:
    for name, wanted in adviser.beyond_declared(versions).items():
        fact = f"{name} {versions[name]} declares torch{wanted}"
        if stack.resolved or not (name in stack.exact and "torch" in stack.found):
            hazards.warnings.append(f"{fact}, so a plain `pip install {name}` would replace torch {versions['torch']}.")
        elif not overlaps(stack.found["torch"], wanted):
            workaround = f"Install {name} with --no-deps, from the lock that `torchmatrix lock --export` prints."
            hazards.problems.append(Problem(f"{fact}, so pip refuses this file", True, workaround=workaround))


def _pin(
    adviser: Adviser, stack: Stack, assessment: Assessment, pin: Pin, needed: Requirement, into: Hazards, just_run: bool
) -> None:
    """One requirement of an extra pin, against what the stack has of that package."""
    name, limit, own = needed.name, str(needed.specifier), stack.found.get(needed.name)
    if own is not None and lies_within(own, limit):
        return
    subject = label({n: v for n, v in assessment.stack.items() if {*adviser.names_of(n)} & pin.when.keys()})
    needs = f"{subject or 'This stack'} needs {needed}"
    plain = _plain_install(adviser, assessment.stack, name)
    seen = f"{_plain_words(plain, name)} " if plain else ""
    recorded = [p for p in assessment.recorded if any(name in when for when in adviser.issues[p.known_issue].when)]
    if any(problem.decides for problem in recorded):
        return  # the known issue says it better
    if own is None or overlaps(own, limit):
        has = f"{name} is not listed" if own is None else f"the range of {name} admits other versions"
        # With no measurement of what an installer picks, silence about a package is no reason to doubt.
        open_to_failure = plain.verdict is Verdict.BROKEN if plain else own is not None
        doubtful = open_to_failure and not just_run and not (stack.resolved and own is None)
        (into.doubts if doubtful else into.warnings).append(f"{needs}, and {has}. {seen}{pin.why}")
    elif _measured_with(assessment, name, own) or (plain and _no_worse(plain, assessment)):
        into.warnings.append(f"{needs}, and this is {name} {own}. {pin.why}")
    elif not recorded and (limit.startswith("==") or _issue_lists_bad_versions(adviser, pin, name, own)):
        # Such a pin names versions that work, and does not say that this one fails.
        into.doubts.append(f"{subject} was measured with {needed}, and this is {name} {own}. {pin.why}")
    else:
        title = f"{name} {own} does not work with {subject or 'this stack'}"
        into.problems.append(Problem(title, True, f"{seen}{pin.why}", f"Install {needed}."))


def _measured_with(assessment: Assessment, name: str, own: str) -> bool:
    results = [part.finding.measured.latest for part in assessment.parts if part.finding and part.basis is Basis.EXACT]
    return len(results) == len(assessment.parts) and all(
        name in result.packages and admits(own, result.packages[name]) for result in results
    )


def _no_worse(plain: Finding, assessment: Assessment) -> bool:
    pinned = {problem.title for problem in assessment.problems}
    return plain.verdict is Verdict.WORKS and all(problem.title in pinned for problem in plain.problems)


def _issue_lists_bad_versions(adviser: Adviser, pin: Pin, name: str, own: str) -> bool:
    """True if a known issue names the versions of this dependency that break the library."""
    conditions = (when for issue in adviser.issues.values() for when in issue.when if name in when)
    subjects = {each for subject in pin.when for each in adviser.names_of(subject)}
    return is_exact(own) and any(subjects & when.keys() for when in conditions)


def _plain_install(adviser: Adviser, versions: Mapping[str, str], name: str) -> Finding | None:
    """The worst that was measured without the extra pins, where that left this package outside its pin."""
    findings = [
        adviser.archive.judge.examine(measured)
        for pair in pairs_of(versions)
        for measured in adviser.measurements(pair)
        if name in broken_pins(adviser.matrix, measured.latest)
    ]
    telling = (
        each for each in findings if each.verdict is not Verdict.UNKNOWN and not _blames_another(adviser, each, name)
    )
    return max(telling, key=lambda finding: finding.verdict is Verdict.BROKEN, default=None)


def _blames_another(adviser: Adviser, plain: Finding, name: str) -> bool:
    result = plain.measured.latest
    if issue := adviser.issues.get(result.known_issue):
        return not any(name in when for when in issue.when)
    return bool(result.reason) and len(broken_pins(adviser.matrix, result)) > 1 and name not in result.reason.lower()


def _plain_words(plain: Finding, name: str) -> str:
    result = plain.measured.latest
    got = f"{name} {result.packages[name]}" if name in result.packages else f"no {name}"
    outcome = "worked" if plain.verdict is Verdict.WORKS else "was broken"
    return f"Without that pin, {result.label} got {got} and {outcome} ({result.date[:10]})."
