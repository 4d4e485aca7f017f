"""Turns the best attempt into a mend: its lines, its command, and what it leaves unproved."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from torchmatrix.advice.answer import Answer, Mend
from torchmatrix.advice.outlook import Forecaster, subjects_of
from torchmatrix.catalogue.builds import index_of
from torchmatrix.environments.building import BUILD_CONSTRAINTS
from torchmatrix.experiments.additions import name_of
from torchmatrix.experiments.reviving.attempts import Attempt
from torchmatrix.experiments.reviving.steps import distinct
from torchmatrix.judge.verdicts import Basis
from torchmatrix.readers.errors import last_line
from torchmatrix.readers.whole_lists import WholeList


def as_a_mend(forecaster: Forecaster, mended: Attempt, after: Answer, whole: WholeList) -> Mend:
    """`after` is the answer for the mended file."""
    plan, file = mended.plan, whole.listing.source
    last = [text for text in plan.last_lines if name_of(text) not in whole.listing.built_in_place]
    changes = (*(text for text in plan.changed.values() if text in plan.lines and text not in last), *plan.pins)
    of_the_file = ["-r", file] if file.endswith((".txt", ".in")) and whole.is_pips_alone else []
    pip = [f"python{plan.python}", "-m", "pip", "install"]
    index = ["--extra-index-url", index_of(plan.torch_build)] if plan.torch_build else []
    command = shlex.join([*pip, *of_the_file, *index, *changes, *(plan.build_tools if last else ())])
    if plan.old_build_tools:
        limits = "old-setuptools.txt"
        command = f"echo '{BUILD_CONSTRAINTS.strip()}' > {limits} && {command} --build-constraint {limits}"
    command += f" && {shlex.join([*pip, '--no-build-isolation', *last])}" if last else ""
    removes = tuple(dict.fromkeys([*plan.replaced, *map(name_of, last)]))
    leaves = [each.name for each in after.problems]
    for name in (name for name in removes if name.replace("-", "_") in mended.absent):
        leaves.append(f"The source imports {name}{', which was not built' if name in plan.built_last else ''}")
    proved = not (mended.untried or plan.torch_build or forecaster.adviser.question.gpu or forecaster.stack.gpu)
    stack = subjects_of(forecaster.adviser.matrix, mended.versions)
    basis = Basis.MEASURED if proved else Basis.EXPECTED
    return Mend(changes, command, stack, basis, tuple(leaves), removes=(*removes, *whole.listing.unreadable_to_pip))


def notes_on(mended: Attempt, today: Attempt, day: str) -> Iterator[str]:
    """`day` is that of some of its pins, or empty."""
    if mended.plan.python != today.plan.python:
        yield f"The mend needs Python {mended.plan.python}."
    yield from (each for each in mended.plan.left_out if each not in today.plan.left_out)
    if absent := [name for name in mended.absent if name not in today.absent]:
        yield f"The source also imports {', '.join(absent[:8])}, which the mended file does not install."
    for step in distinct(mended.failures):
        yield f"{step.title} still fails with the mend."
    for step in distinct(mended.untried):
        yield f"`{step.title}` could not be tried with the mend here: {last_line(mended.untried[step])}"
    if day:
        yield f"The mend goes back to versions that the file gave on {day}."
