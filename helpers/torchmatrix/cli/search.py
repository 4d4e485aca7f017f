"""torchmatrix search."""

from __future__ import annotations

import datetime

import click

from torchmatrix.base.errors import Exit
from torchmatrix.base.wording import count, first_line
from torchmatrix.cli.terminal import Terminal
from torchmatrix.experiments.measuring import Measurer
from torchmatrix.experiments.request import Request
from torchmatrix.experiments.search import search
from torchmatrix.machine.target import Target
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.matrix.selectors import default_cells, select_cells
from torchmatrix.session.setup import Setup


@click.command("search")
@click.argument("selectors", nargs=-1)
@click.option("--seed", type=int, help="Of the draws.  [default: the year and the week, as in 202652]")
@click.option("--tries", type=click.IntRange(1, 10_000), default=200, show_default=True, help="For each scenario.")
@click.option("--target", default="cpu-2", show_default=True, help="Where scenarios run.")
def command(selectors: tuple[str, ...], seed: int | None, tries: int, target: str) -> None:
    """Try random combinations of options and sequences of calls, shrink what goes wrong, and propose it as a scenario.

    Exit status: 0, nothing new; 1, something to propose; 3, nothing ran.
    """
    matrix, terminal = load_matrix(), Terminal()
    seed = int(datetime.date.today().strftime("%G%V")) if seed is None else seed
    measurer, tried, found = Measurer(matrix, Request(Setup(Target.parse(target))), terminal), 0, 0
    for cell in select_cells(matrix, selectors) if selectors else default_cells(matrix, "search"):
        with terminal.working_on(str(cell)):
            searched = search(measurer, cell, seed, tries)
        terminal.line(f"{cell}: {count(searched.tried, 'case')} ran from the seed {seed}")
        for scenario in searched.found:
            terminal.line(f"  add this case: {scenario.id}\n    {first_line(scenario.reason)}", "red")
        tried, found = tried + searched.tried, found + len(searched.found)
    terminal.line(f"{count(found, 'case')} to add, which no known issue explains")
    raise SystemExit(Exit.of(bad=found, good=tried))
