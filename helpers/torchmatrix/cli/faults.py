"""torchmatrix faults."""

from __future__ import annotations

import itertools
from pathlib import Path

import click

from torchmatrix.cli import options
from torchmatrix.cli.terminal import Terminal
from torchmatrix.experiments.faults import plant_faults
from torchmatrix.experiments.measuring import Measurer
from torchmatrix.experiments.request import Request, split_arguments
from torchmatrix.machine.target import Target
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.session.setup import Setup


@click.command("faults", cls=options.WithPytestArguments)
@options.words_argument
@click.option("--target", help="Where scenarios run.  [default: cpu-8, or gpu-2 with --simulate-gpus]")
@options.here_option
@options.simulate_option
@options.results_option("Where the runs with no fault planted are written.")
@click.option("--resume", is_flag=True, help="Take the run with no fault from --results, where it is unchanged.")
def command(
    words: tuple[str, ...], target: str | None, here: bool, simulate_gpus: bool, results: Path, resume: bool
) -> None:
    """Plant faults in the libraries, and print which scenario catches which.

    Exits 1 if a fault escapes, or if a scenario that passes here catches none.
    """
    setup = Setup(Target.parse(target or ("gpu-2" if simulate_gpus else "cpu-8")), here, simulate_gpus=simulate_gpus)
    request, terminal = Request(setup, *split_arguments(words), results, resume and not here), Terminal()
    tally = plant_faults(Measurer(load_matrix(), request, terminal))
    for fault, ids in sorted(tally.caught.items()):
        terminal.line(f"\n{fault}", "bold")
        for test, cases in itertools.groupby(sorted(ids), key=lambda id_: id_.partition("[")[0]):
            count = len(list(cases))
            terminal.line(f"  {test}{f' ({count} cases)' if count > 1 else ''}")
    terminal.line()
    for complaint in tally.complaints:
        terminal.line(complaint, "red")
    where = ", on simulated GPUs" if simulate_gpus else ""
    terminal.line(f"{len(tally.caught)} of {len(tally.planted)} faults caught{where}")
    terminal.line(f"{len(tally.catching)} of {len(tally.passed)} scenarios catch one")
    raise SystemExit(tally.exit_status)
