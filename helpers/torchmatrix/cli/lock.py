"""torchmatrix lock."""

from __future__ import annotations

import click

from torchmatrix.base.errors import BadInput
from torchmatrix.cli import options
from torchmatrix.cli.list import lock_note
from torchmatrix.environments.building import Environments
from torchmatrix.environments.cache import Cache
from torchmatrix.environments.indexes import torch_build_arguments
from torchmatrix.environments.locking import lock_cells, stale_cells
from torchmatrix.environments.resolver import Resolver
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.definition import Matrix, load_matrix
from torchmatrix.matrix.selectors import select_cells
from torchmatrix.session.setup import chosen_torch_build


@click.command("lock")
@click.argument("selectors", nargs=-1)
@options.patches_option
@click.option("--check", is_flag=True, help="Change nothing, and exit 1 if a lock is missing or stale.")
@click.option("--upgrade", is_flag=True, help="Resolve afresh, also where the lock is current.")
@click.option("--export", is_flag=True, help="Print one cell's lock as a requirements file, with hashes.")
def command(selectors: tuple[str, ...], patches: bool, check: bool, upgrade: bool, export: bool) -> None:
    """Pin every dependency of the cells, with hashes."""
    matrix = load_matrix()
    cells = select_cells(matrix, selectors, patches) if selectors else matrix.locked_cells
    torch_build_arguments(chosen_torch_build())
    if export:
        if len(cells) > 1:
            raise BadInput(f"--export takes one cell, not {len(cells)}. Give exact versions, as in torch=2.1.2.")
        click.echo(_exported(matrix, cells[0]), nl=False)
        return
    if outside := [cell for cell in cells if cell not in matrix.locked_cells]:
        raise BadInput(f"{outside[0]} is not in the matrix. Add it to matrix.toml, or just run it: it is locked then.")
    resolver = Resolver(matrix, Environments(Cache.from_settings()))  # the matrix's own locks are of the usual build
    stale = cells if upgrade else stale_cells(resolver, cells)
    if check:
        click.echo(
            "\n".join(f"{cell}: needs `torchmatrix lock`" for cell in stale) or f"{len(cells)} locks are current"
        )
        raise SystemExit(bool(stale))
    for cell, lock in lock_cells(resolver, stale, upgrade):
        click.echo(f"{cell!s:42} {len(lock.hashes):3} pins  {lock_note(lock)}".rstrip())
    click.echo(f"{len(stale)} locked, {len(cells) - len(stale)} already current")


def _exported(matrix: Matrix, cell: Cell) -> str:
    lock = Resolver(matrix, Environments(Cache.from_settings(), chosen_torch_build())).lock_for(cell)
    if lock.uninstallable:
        raise BadInput(f"{cell} cannot be installed: {lock.uninstallable}")
    return lock.requirements()
