"""torchmatrix run."""

from __future__ import annotations

import contextlib
import functools
import os
import shlex
from pathlib import Path
from typing import Any

import click

from torchmatrix.base import paths
from torchmatrix.base.errors import BadInput, Exit
from torchmatrix.cli import options
from torchmatrix.cli.contribution import run_for_contribution
from torchmatrix.cli.terminal import NO_ANSWER, Terminal
from torchmatrix.experiments.measuring import Measurer
from torchmatrix.experiments.request import Request, parse_shard, split_arguments
from torchmatrix.experiments.run import choose_cells, run_cells
from torchmatrix.judge.verdicts import exit_status
from torchmatrix.machine.target import Target
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.matrix.repeat import repeat_command
from torchmatrix.results.record import Result
from torchmatrix.session.runner import Session
from torchmatrix.session.setup import Setup
from torchmatrix.session.slurm import Slurm
from torchmatrix.session.suite import folders_for


@click.command("run", cls=options.WithPytestArguments)
@click.argument("target")
@options.words_argument
@options.results_option("Where result files go.")
@options.here_option
@click.option(
    "--contribute", is_flag=True, help="Run under 10 minutes, --here, and write one file that is safe to publish."
)
@click.option("--share-gpus", is_flag=True, help="Put each scenario's ranks on one GPU, over gloo.")
@options.simulate_option
@click.option("--resume", is_flag=True, help="Run only the modules that have changed since the result in --results.")
@click.option("--shard", metavar="I/N", help="Run part I of N, split by expected time.")
@options.patches_option
@click.option("--slow", is_flag=True, help="Also run the long scenarios.")
@click.option(
    "--torch-build",
    default="",
    envvar="TORCHMATRIX_TORCH_BUILD",
    metavar="BUILD",
    help="cpu, a CUDA such as cu126, an index URL or a folder of wheels.",
)
@click.option("--no-extra-pins", is_flag=True, help="Show what a plain install gives, without the matrix's extra pins.")
@click.option("--pass-env", multiple=True, metavar="NAME", help="Let this variable reach the scenarios. * is any text.")
@click.option("--disk-budget", metavar="SIZE", help="The most that environments may take.  [default: 25GB]")
@options.slurm_options
def command(
    target: str,
    words: tuple[str, ...],
    results: Path,
    contribute: bool,
    resume: bool,
    shard: str | None,
    patches: bool,
    slow: bool,
    no_extra_pins: bool,
    slurm: Slurm | None,
    **settings: Any,
) -> None:
    """Run the scenarios in each selected cell, on CPUs or GPUs.

    TARGET is cpu-N or gpu-N, for at most N ranks: 1, 2, 4 or 8. cpu is cpu-8.

    \b
    torchmatrix run gpu-2 torch=2.1
    torchmatrix run gpu-2 torch=2.1 --slurm --sbatch="-p gpu --time=30"
    torchmatrix run gpu-2 torch=2.1.2 lightning=2.1.4 --simulate-gpus
    torchmatrix run cpu-2 torch=2.1.2 lightning=2.1.4 -k ddp
    torchmatrix run cpu-2 torch=2.1.2 pytorch-lightning=2.0 --patches
    torchmatrix run cpu-2 --here
    torchmatrix run gpu-2 --contribute

    Exit status: 0, all as expected; 1, a red outcome; 2, bad input; 3, nothing ran, or the machine failed.
    """
    selectors, scenarios, pytest_args = split_arguments(words)
    setup = Setup(Target.parse(target), extra_pins=not no_extra_pins, **settings)
    if contribute:
        if words or resume or shard or patches or slow or no_extra_pins or slurm:
            raise BadInput(
                "--contribute runs its own selection, on this machine and in this environment as it is. "
                "Give it only a target."
            )
        raise SystemExit(run_for_contribution(setup, results))
    if setup.here and (resume or shard or patches or no_extra_pins):
        raise BadInput(
            "--here runs one environment as it is. Leave out --resume, --shard, --patches and --no-extra-pins."
        )
    pytest_args += ("--tm-slow",) if slow else ()
    part = parse_shard(shard) if shard else None
    request = Request(setup, selectors, scenarios, pytest_args, results, resume, part, patches)
    matrix, terminal = load_matrix(), Terminal()
    cells = choose_cells(matrix, request)
    measurer = Measurer(matrix, request, session=Session(matrix, setup, terminal, slurm))
    ended: dict[Cell, Result] = {}
    try:
        with contextlib.closing(run_cells(measurer, cells)) as running:
            ended.update(running)
    finally:
        _summarise(terminal, measurer, {cell: ended[cell] for cell in cells if cell in ended})
    status = exit_status(list(ended.values()))
    if status is Exit.NOTHING_RAN:
        nothing = f"Nothing ran, so nothing is shown to work. {_what_to_check(measurer, cells)}"
        terminal.line(NO_ANSWER if any(each.met_errors for each in ended.values()) else nothing, "bold yellow")
    raise SystemExit(status)


def _summarise(terminal: Terminal, measurer: Measurer, ended: dict[Cell, Result]) -> None:
    if not ended:
        return
    request, nox = measurer.request, "NOX_CURRENT_SESSION" in os.environ
    where = measurer.session.slurm.as_typed if measurer.session.slurm else []

    def again(result: Result, scenario: str) -> str:
        command = repeat_command(measurer.matrix, result, scenario, nox, request.setup.torch_build)
        return " ".join([command, *map(shlex.quote, where)])

    for cell, result in ended.items():
        log = measurer.log_of(cell)
        terminal.failures(result, functools.partial(again, result), str(log) if log.exists() else "")
    terminal.table(list(ended.values()))
    terminal.not_run(list(ended.values()))
    terminal.line(f"Result files are in {request.results}")


def _what_to_check(measurer: Measurer, cells: list[Cell]) -> str:
    folders = {name for cell in cells for name in folders_for(measurer.matrix, cell, measurer.request.setup.here)}
    if missing := sorted(f"{name}/" for name in folders if not (paths.scenarios() / name).is_dir()):
        return (
            f"{paths.scenarios()} has no folder {', '.join(missing)}. A library's scenarios are the test_*.py in a "
            "folder of its name, and those of torch alone in torch/."
        )
    return "Check the target, the selectors and -k."
