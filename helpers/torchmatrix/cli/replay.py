"""torchmatrix replay."""

from __future__ import annotations

import textwrap

import click

from torchmatrix.base.errors import Exit
from torchmatrix.cli.terminal import Terminal
from torchmatrix.experiments.measuring import Measurer
from torchmatrix.experiments.replay import Catch, Replayed, choose_regressions, replay
from torchmatrix.experiments.request import Request
from torchmatrix.machine.target import Target
from torchmatrix.matrix.definition import Matrix, load_matrix
from torchmatrix.matrix.regressions import Regression, load_regressions
from torchmatrix.matrix.repeat import repeat_command
from torchmatrix.session.setup import Setup


@click.command("replay")
@click.argument("names", nargs=-1)
@click.option("--target", default="cpu-2", show_default=True, help="Where scenarios run.")
@click.option("--list", "only_list", is_flag=True, help="Show the regressions, and run nothing.")
def command(names: tuple[str, ...], target: str, only_list: bool) -> None:
    """Run a scenario on both sides of each real upstream regression, or of those in NAMES.

    One is caught if its scenario goes wrong in the recorded way in the bad cell, and passes in the good one.
    Exit status: 0, all are caught; 1, one is not; 3, one could not be run.
    """
    matrix, terminal = load_matrix(), Terminal()
    chosen = choose_regressions(load_regressions(matrix), names)
    if only_list:
        for regression in chosen:
            terminal.line(f"{regression.name}: {regression.title}")
        return
    replays = replay(Measurer(matrix, Request(Setup(Target.parse(target))), terminal), chosen)
    for regression, replayed in zip(chosen, replays):
        _show(terminal, matrix, regression, replayed)
    caught = sum(replayed.catch is Catch.CAUGHT for replayed in replays)
    terminal.line(f"\n{caught} of {len(chosen)} regressions caught")
    catches = {replayed.catch for replayed in replays}
    raise SystemExit(Exit.of(bad=catches - {Catch.CAUGHT, Catch.UNTESTED}, good=catches == {Catch.CAUGHT}))


def _show(terminal: Terminal, matrix: Matrix, regression: Regression, replayed: Replayed) -> None:
    caught = replayed.catch is Catch.CAUGHT
    heading = f"\n{replayed.catch.value.upper()}  {regression.name}: {regression.title}"
    terminal.line(heading, "green" if caught else "bold red")
    terminal.line(f"  bad: {regression.bad}; good: {regression.good}\n  {regression.scenario}")
    if caught:
        terminal.line(f"  {textwrap.shorten(replayed.reason, 200)}", "dim")
    else:
        terminal.line(textwrap.indent(f"in {replayed.result.label}: {replayed.reason}".strip(), "  "))
        terminal.line(f"  again:  {repeat_command(matrix, replayed.result, regression.scenario)}")
