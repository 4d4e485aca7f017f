"""torchmatrix list."""

from __future__ import annotations

import click

from torchmatrix.base.wording import count
from torchmatrix.cli import options
from torchmatrix.cli.printing import say_json
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.matrix.locks import Lock, LockFolder
from torchmatrix.matrix.selectors import select_cells


@click.command("list")
@click.argument("selectors", nargs=-1)
@options.patches_option
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list, with an object for each cell.")
def command(selectors: tuple[str, ...], patches: bool, as_json: bool) -> None:
    """Show the cells that the selectors choose."""
    matrix = load_matrix()
    folder = LockFolder(matrix.folder / "locks")
    locks = {cell: folder.read(cell.name) for cell in select_cells(matrix, selectors, patches)}
    if as_json:
        rows = [
            {
                "versions": cell.versions,
                "locked": lock is not None,
                "declared": lock.declared if lock else {},
                "extra_pins": lock.extra_pins if lock else [],
                "uninstallable": lock.uninstallable if lock else "",
            }
            for cell, lock in locks.items()
        ]
        say_json(rows)
        return
    for cell, lock in locks.items():
        click.echo(f"{cell!s:42} python {cell.python:5} {lock_note(lock)}".rstrip())
    click.echo(count(len(locks), "cell"))


def lock_note(lock: Lock | None) -> str:
    if lock is None:
        return "resolved when it is run"
    declared = [f"{name} declares torch{wanted}" for name, wanted in lock.declared.items() if wanted]
    return "; ".join(["uninstallable"] * bool(lock.uninstallable) + declared)
