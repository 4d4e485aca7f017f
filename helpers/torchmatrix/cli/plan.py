"""torchmatrix plan."""

from __future__ import annotations

import json
from pathlib import Path

import click

from torchmatrix.cli import options
from torchmatrix.cli.printing import say_line
from torchmatrix.experiments.plan import check_delivery, plan_jobs, torches_in_turn
from torchmatrix.experiments.request import parse_shard
from torchmatrix.machine.target import Target
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.matrix.selectors import select_cells
from torchmatrix.readers.result_files import read_results

_MOST_JOBS = 256  # in one of GitHub's job matrices


@click.command("plan")
@click.argument("target")
@click.argument("selectors", nargs=-1)
@click.option(
    "--shards",
    "most",
    type=click.IntRange(1, _MOST_JOBS),
    default=4,
    show_default=True,
    metavar="N",
    help="The most jobs. There are never more than torches, so none is empty.",
)
@click.option(
    "--check",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Instead, check that DIR holds a result for each planned cell.",
)
@options.patches_option
@click.option("--turn", metavar="I/N", help="Instead, print the selector of every Nth torch, from the Ith.")
def command(
    target: str, selectors: tuple[str, ...], most: int, check: Path | None, patches: bool, turn: str | None
) -> None:
    """Print a job matrix, as one line of JSON. Each job runs `torchmatrix run TARGET SELECTORS --shard I/N`.

    Exit status of --check: 0, nothing is missing; 1, a shard or a cell is; 3, a machine failed, or nothing ran on
    the target's hardware.
    """
    matrix, where = load_matrix(), Target.parse(target)
    cells = select_cells(matrix, selectors, patches)
    jobs = plan_jobs(matrix, cells, most)
    if turn:
        click.echo(f"torch={','.join(torches_in_turn(cells, *parse_shard(turn)))}")
    elif check is not None:
        delivery = check_delivery(where, jobs, read_results([check] if check.exists() else []))
        for remark in delivery.remarks:
            say_line(remark, indent=0)
        delivered = f"{delivery.delivered} of {delivery.cells} cells have a result"
        click.echo(f"{delivered}, and {delivery.ran} ran scenarios on {where}.")
        raise SystemExit(delivery.exit_status)
    else:
        rows = [
            {
                "shard": f"{number}/{len(jobs)}",
                "name": f"{number}-of-{len(jobs)}",
                "torch": " ".join(dict.fromkeys(cell.torch for cell in job)),
                "cells": len(job),
            }
            for number, job in enumerate(jobs, 1)
        ]
        click.echo(json.dumps({"include": rows}))
