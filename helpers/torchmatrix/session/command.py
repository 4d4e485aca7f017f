"""torchmatrix run."""

from __future__ import annotations

from typing import Any

import click

from torchmatrix.errors import BadInput
from torchmatrix.session.options import command_with_pytest_arguments, here_option, results_option, words_argument
from torchmatrix.session.request import Request, parse_shard, split_arguments
from torchmatrix.session.run import run_cells
from torchmatrix.target import Target


@command_with_pytest_arguments
@click.argument("target")
@words_argument
@results_option("Where result files go.")
@here_option
@click.option("--share-gpus", is_flag=True, help="Put each scenario's ranks on one GPU, over gloo.")
@click.option("--simulate-gpus", is_flag=True, help="Run a GPU target on simulated GPUs, on a machine with none.")
@click.option("--resume", is_flag=True, help="Skip cells whose lock, suite and target have not changed.")
@click.option("--shard", metavar="I/N", help="Run part I of N, split by expected time.")
@click.option("--slow", is_flag=True, help="Also run the long scenarios.")
@click.option(
    "--torch-build",
    default="",
    envvar="TORCHMATRIX_TORCH_BUILD",
    metavar="BUILD",
    help="cpu, a CUDA such as cu126, an index URL or a folder of wheels.",
)
@click.option("--no-extra-pins", is_flag=True, help="Show what a plain install gives, without the matrix's extra pins.")
@click.option("--disk-budget", metavar="SIZE", help="The most that environments may take.  [default: 25GB]")
def run(
    target: str, words: tuple[str, ...], shard: str | None, slow: bool, no_extra_pins: bool, **options: Any
) -> None:
    """Run the scenarios in each selected cell, on TARGET: cpu-N or gpu-N, for N of 1, 2, 4 or 8.

    \b
    torchmatrix run gpu-2 torch=2.1
    torchmatrix run cpu-2 torch=2.1.2 lightning=2.1.4 -k ddp
    torchmatrix run cpu-2 --here

    Exit status: 0, all as expected; 1, a red outcome; 2, bad input; 3, nothing ran.
    """
    selectors, scenarios, pytest_args = split_arguments(words)
    request = Request(
        Target.parse(target),
        selectors,
        scenarios,
        (*pytest_args, *(["--tm-slow"] if slow else [])),
        shard=parse_shard(shard) if shard else None,
        extra_pins=not no_extra_pins,
        **options,
    )
    if request.share_gpus and request.target.device == "cpu":
        raise BadInput(f"--share-gpus needs a GPU target, such as gpu-{request.target.size}.")
    if request.here and (request.resume or request.shard or no_extra_pins):
        raise BadInput("--here runs one environment as it is. Leave out --resume, --shard and --no-extra-pins.")
    raise SystemExit(run_cells(request))
