"""torchmatrix portability."""

from __future__ import annotations

import shlex
from pathlib import Path

import click

from torchmatrix.base.errors import Exit
from torchmatrix.base.wording import label
from torchmatrix.cli import options
from torchmatrix.cli.terminal import NO_ANSWER, Terminal
from torchmatrix.experiments.measuring import Measurer
from torchmatrix.experiments.portability import checkpoint_kinds, exchange_checkpoints
from torchmatrix.experiments.request import Request
from torchmatrix.judge.verdicts import exit_status
from torchmatrix.machine.target import Target
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.results.measurements import loadings
from torchmatrix.results.record import PORTABILITY, Result
from torchmatrix.session.setup import Setup

_STYLES = {"different": "red", "refused": "yellow"}


@click.command("portability")
@click.argument("selectors", nargs=-1)
@click.option("--target", default="cpu-1", show_default=True, help="Where scenarios run.")
@options.results_option("Result files go in DIR/portability.")
def command(selectors: tuple[str, ...], target: str, results: Path) -> None:
    """Write a checkpoint in each selected cell, and resume from it in all the others.

    \b
    torchmatrix portability torch=2.1,2.13 lightning=2.1,2.6

    Exits 1 if a cell cannot resume its own checkpoint. How it fares with another's is a measurement.
    """
    matrix, terminal = load_matrix(), Terminal()
    request = Request(Setup(Target.parse(target)), results=results / PORTABILITY)
    ended = exchange_checkpoints(Measurer(matrix, request, terminal), checkpoint_kinds(matrix, selectors))
    for result in ended:
        terminal.failures(result, lambda scenario: shlex.join(["torchmatrix", "portability", *selectors]), "")
        _print_loadings(terminal, result)
    terminal.line(f"\nResult files are in {request.results}")
    status = exit_status(ended)
    if status is Exit.NOTHING_RAN:
        nothing = "Nothing ran, so nothing is shown to work. Check the target and the selectors."
        terminal.line(NO_ANSWER if any(each.met_errors for each in ended) else nothing, "bold yellow")
    raise SystemExit(status)


def _print_loadings(terminal: Terminal, result: Result) -> None:
    for number, each in enumerate(each for scenario in result.scenarios for each in loadings(scenario)):
        if number == 0:
            terminal.line(f"\n{result.label} resumes a checkpoint from", "bold")
        gap = f"{each.difference:.1e}" if each.difference else ""
        line = f"  {label(each.writer):36} {each.verdict:9} {gap} {each.reason}"
        terminal.line(line.rstrip(), _STYLES.get(each.verdict, "green"))
