"""torchmatrix search."""

from __future__ import annotations

import datetime
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from torchmatrix.advice.changes import NEW, changes_in, step_of
from torchmatrix.advice.issues import Issues
from torchmatrix.base.errors import BadInput, Exit, NotMeasured
from torchmatrix.base.wording import count, label
from torchmatrix.cli import options
from torchmatrix.cli.change_text import say_changes, say_what_ran
from torchmatrix.cli.terminal import Terminal
from torchmatrix.experiments.sweeping.batches import run_sweeps
from torchmatrix.experiments.sweeping.sweep import Effort
from torchmatrix.judge.judge import Judge
from torchmatrix.machine.target import Target
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.definition import Matrix, load_matrix
from torchmatrix.matrix.selectors import default_cells, select_cells, selectors_for
from torchmatrix.session.runner import Session
from torchmatrix.session.setup import Setup
from torchmatrix.session.slurm import Slurm


@click.command("search")
@click.argument("selectors", nargs=-1)
@click.option("--seed", type=int, help="Of the draws.  [default: the year and the week, as in 202652]")
@options.tries_option
@options.patches_option
@click.option("--target", default="cpu-2", show_default=True, help="Programs run on the CPU, on up to 2 ranks.")
@options.results_option("What is found goes to its subfolder `changes`.")
@click.option("-v", "--verbose", is_flag=True, help="Give every finding, with its script.")
@options.slurm_options
def command(
    selectors: tuple[str, ...],
    seed: int | None,
    tries: int | None,
    patches: bool,
    target: str,
    results: Path,
    verbose: bool,
    slurm: Slurm | None,
) -> None:
    """Run generated programs in each selected cell: against themselves, and against the cell of the release before.

    Exit status: 0, no fault that a known issue does not explain; 1, there is one; 3, a sweep gave no answer.
    """
    if Target.parse(target).device != "cpu":
        raise BadInput("Generated programs run on the CPU. Leave --target out.")
    matrix, terminal = load_matrix(), Terminal()
    effort = Effort(int(datetime.date.today().strftime("%G%V")) if seed is None else seed, tries)
    session, issues = Session(matrix, Setup(Target.parse(target)), terminal, slurm), Issues(Judge(matrix))
    cells = select_cells(matrix, selectors, patches) if selectors else default_cells(matrix, "search")
    faults, unanswered = 0, 0
    for swept in run_sweeps(session, list(_sweeps_of(matrix, cells)), effort, results):
        if isinstance(swept, NotMeasured):
            terminal.note(str(swept))
            unanswered += 1
            continue
        changes = changes_in(matrix, issues, swept)
        where = step_of(swept.old, swept.new) if swept.old else label(swept.new)
        say_changes(f"{count(len(changes), 'change' if swept.old else 'broken rule')} in {where}", changes, verbose)
        say_what_ran(swept, verbose)
        faults += sum(each.wrong_side == NEW and not each.known_issue for each in changes)
    terminal.line(f"\n{count(faults, 'fault')} that no known issue explains")
    raise SystemExit(Exit.of(bad=faults, good=not unanswered))


def _sweeps_of(matrix: Matrix, cells: Sequence[Cell]) -> Iterator[list[str]]:
    """Each cell by itself, and against the last before it that differs in one package: in its library, if any does."""
    for number, cell in enumerate(cells):
        near = [each for each in cells[:number] if len(each.stack.items() ^ cell.stack.items()) == 2]
        near = [each for each in near if each.stack.keys() == cell.stack.keys()]
        for sides in [[near[-1], cell], [cell]] if near else [[cell]]:
            yield [" ".join(selectors_for(matrix, each.versions)) for each in sides]
