"""torchmatrix prune."""

from __future__ import annotations

import click

from torchmatrix.base.wording import count
from torchmatrix.environments.cache import Cache, gigabytes
from torchmatrix.environments.pruning import prune


@click.command("prune")
@click.option("--all", "everything", is_flag=True, help="Remove every environment that no run is using.")
@click.option("--disk-budget", metavar="SIZE", help="Evict down to this size, such as 10GB.")
def command(everything: bool, disk_budget: str | None) -> None:
    """Remove downloads and unfinished or damaged environments, and evict others down to the disk budget."""
    cache = Cache.from_settings("0" if everything else disk_budget)
    pruned = prune(cache)
    damaged = f", with {count(pruned.damaged, 'damaged environment')}" if pruned.damaged else ""
    kept = f"{len(cache.environments())} environments{f' ({pruned.in_use} in use)' if pruned.in_use else ''}"
    click.echo(f"Freed {gigabytes(pruned.freed)}{damaged}. {cache.root} holds {kept} in {gigabytes(pruned.size)}.")
