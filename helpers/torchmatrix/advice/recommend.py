"""Gives the newest measured set of versions that works, and the command that installs it."""

from __future__ import annotations

import importlib.metadata
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torchmatrix.advice.adviser import Adviser, Assessment
from torchmatrix.advice.choices import newest_first, pip_command, working
from torchmatrix.advice.evidence import Grounds, grounds_of
from torchmatrix.advice.selection import Selection
from torchmatrix.judge.verdicts import Verdict

_MOST_COMPARED = 40  # where none works: enough for a choice, without reading every result twice over


@dataclass(frozen=True)
class ExtraPin:
    add: tuple[str, ...]
    why: str


@dataclass(frozen=True)
class Choice(Grounds):
    """One set of versions, and how to install it."""

    stack: Mapping[str, str]
    python: str
    extra_pins: tuple[ExtraPin, ...]
    beyond_declared: Mapping[str, str]
    install: str | None  # None where pip would refuse it
    lock: str


@dataclass(frozen=True)
class Recommended(Choice):
    verdict: Verdict  # broken where no set works, and this one has the least wrong
    features: tuple[str, ...]
    warnings: tuple[str, ...]
    within_declared: Choice | None  # the newest that pip accepts, where it does not accept this one


@dataclass(frozen=True)
class NoneMeasured:
    features: tuple[str, ...]
    verdict: Verdict = Verdict.UNKNOWN
    stack: None = None


def recommend(adviser: Adviser, selection: Selection) -> Recommended | NoneMeasured:
    stacks = newest_first(adviser, selection.among(adviser))
    works = next(working(adviser, stacks, declared=False), None)
    chosen = works or _least_broken(adviser, stacks)
    if chosen is None:
        return NoneMeasured(adviser.question.features)
    choice, warnings = _choice(adviser, chosen), _warnings(adviser, chosen.stack, selection)
    if selection.python not in ("", choice.python):
        warnings.append(f"It was measured on Python {choice.python}, and not on {selection.python}.")
    accepted = next(working(adviser, stacks, declared=True), None) if choice.beyond_declared else None
    return Recommended(
        **vars(choice),
        verdict=Verdict.WORKS if works else Verdict.BROKEN,
        features=adviser.question.features,
        warnings=tuple(warnings),
        within_declared=_choice(adviser, accepted) if accepted else None,
    )


def _least_broken(adviser: Adviser, stacks: Sequence[Mapping[str, str]]) -> Assessment | None:
    def extent(assessment: Assessment) -> tuple[bool, int]:
        deciding = [problem for problem in assessment.problems if problem.decides]
        return any(not problem.scenarios for problem in deciding), sum(len(problem.scenarios) for problem in deciding)

    assessments = map(adviser.assess, stacks[:_MOST_COMPARED])
    return min((a for a in assessments if a.verdict(neighbours=True) is Verdict.BROKEN), key=extent, default=None)


def _choice(adviser: Adviser, assessment: Assessment) -> Choice:
    stack, matrix = assessment.stack, adviser.matrix
    beyond, grounds = adviser.beyond_declared(stack), grounds_of(adviser, assessment)
    python = next((part.measured.python for part in grounds.evidence if part.measured), "")
    unusual = [f"python={python}"] if python not in ("", matrix.cell(stack).python) else []
    export = shlex.join(["torchmatrix", "lock", "--export", *(f"{n}={v}" for n, v in stack.items()), *unusual])
    requirements = [*(f"{name}=={version}" for name, version in stack.items()), *matrix.extra_pins(stack)]
    return Choice(
        **vars(grounds),
        stack=stack,
        python=python,
        extra_pins=tuple(ExtraPin(pin.add, pin.why) for pin in matrix.pins_for(stack)),
        beyond_declared=beyond,
        install=None if beyond else pip_command(requirements),
        lock=f"{export} > lock.txt && pip install --no-deps -r lock.txt",
    )


def _warnings(adviser: Adviser, stack: Mapping[str, str], selection: Selection) -> list[str]:
    torch, warnings = stack["torch"], []
    beyond = adviser.beyond_declared(stack)
    for name, wanted in beyond.items():
        warnings.append(
            f"{name} {stack[name]} declares torch{wanted}, so a plain `pip install {name}=={stack[name]}` would "
            f"replace torch {torch}. Install from the lock, which sets that one limit aside."
        )
    for name in (name for name in stack if name != "torch" and name not in beyond):
        newest = adviser.measured_versions(name)[-1]
        if wanted_by_newest := adviser.beyond_declared({"torch": torch, name: newest}).get(name):
            warnings.append(
                f"A plain `pip install {name}` would replace torch {torch}, because {name} {newest} declares "
                f"torch{wanted_by_newest}. Give the versions, as in the command here."
            )
    installed = next(iter(importlib.metadata.distributions(name="torch")), None)
    if installed and (own := installed.version.partition("+")[0]) != torch:
        keep = "" if selection.names_torch else f" To keep it, add torch={own} to this question."
        warnings.append(f"Installing this would replace the torch {installed.version} in this environment.{keep}")
    return [*warnings, *adviser.archive.notes]
