"""Gives the newest measured set of versions that works, and the command that installs it."""

from __future__ import annotations

import dataclasses
import itertools
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torchmatrix.advice.adviser import Adviser
from torchmatrix.advice.answer import Answer
from torchmatrix.advice.builds import build_for
from torchmatrix.advice.installing import pip_command
from torchmatrix.advice.ranking import best, judged
from torchmatrix.catalogue.releases import load_catalogue
from torchmatrix.matrix.definition import Pin

_MOST_COMPARED = 40  # where none works: enough for a choice, without reading every result


@dataclass(frozen=True)
class Recommendation:
    answer: Answer  # broken where no set works, and this one has the least wrong
    stack: Mapping[str, str]
    python: str
    extra_pins: Sequence[Pin]
    beyond_declared: Mapping[str, str]  # each library that does not declare this torch, with its range
    install: str | None  # None where pip would refuse it
    lock: str
    within_declared: Recommendation | None = None  # then the newest that pip accepts


def recommend(adviser: Adviser, versions: Mapping[str, Sequence[str]]) -> Recommendation | None:
    """Among these ascending versions of torch and of each library. None where no result decides."""
    if gpu := adviser.question.gpu:
        catalogue = load_catalogue()
        versions = {**versions, "torch": [each for each in versions["torch"] if build_for(catalogue, each, gpu)]}

    def extent(answer: Answer) -> tuple[bool, int]:
        """A fault that stopped the whole cell has no scenarios."""
        sizes = [len(problem.scenarios) for problem in answer.problems]
        return not all(sizes), sum(sizes)

    broken = (answer for answer in judged(adviser, versions) if answer.problems)
    chosen = best(adviser, versions) or min(itertools.islice(broken, _MOST_COMPARED), key=extent, default=None)
    if chosen is None:
        return None
    accepted = (
        best(adviser, versions, declared=True) if adviser.archive.beyond_declared(chosen.assessed or {}) else None
    )
    return _with_commands(adviser, chosen, _with_commands(adviser, accepted, None) if accepted else None)


def _with_commands(adviser: Adviser, answer: Answer, within_declared: Recommendation | None) -> Recommendation:
    stack, matrix = answer.assessed or {}, adviser.matrix
    beyond, python = adviser.archive.beyond_declared(stack), answer.evidence[0].measured[0].python
    unusual = [f"python={python}"] if python not in ("", matrix.cell(stack).python) else []
    gpu, torch, catalogue = adviser.question.gpu, stack["torch"], load_catalogue()
    chosen = build_for(catalogue, torch, gpu) if gpu else None
    build = chosen.index if chosen else ""
    export = shlex.join(["torchmatrix", "lock", "--export", *(f"{n}={v}" for n, v in stack.items()), *unusual])
    pins = {**stack, "torch": f"{torch}+{build}" if build else torch}
    requirements = [*(f"{name}=={version}" for name, version in pins.items()), *matrix.extra_pins(stack)]
    old_pip = "pip install 'pip<24.1' && " if catalogue.needs_an_old_pip(stack) else ""
    install = None if beyond else old_pip + pip_command(requirements, build)
    variable = f"TORCHMATRIX_TORCH_BUILD={build} " if build else ""
    lock = f"{variable}{export} > lock.txt && {old_pip}{pip_command(['--no-deps', '-r', 'lock.txt'], build)}"
    answer = dataclasses.replace(answer, build=chosen.name, gpu=gpu) if chosen else answer
    return Recommendation(answer, stack, python, matrix.pins_for(stack), beyond, install, lock, within_declared)
