"""Keeps the matrix's own locks current."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from torchmatrix.base.errors import MachineFault
from torchmatrix.base.wording import first_line
from torchmatrix.environments.installer import find_uv
from torchmatrix.environments.resolver import Resolver
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.locks import DamagedLock, Lock


def stale_cells(resolver: Resolver, cells: Sequence[Cell]) -> list[Cell]:
    """Those whose lock is missing, damaged, or from before a change of the matrix."""
    locks = {cell: _published(resolver, cell) for cell in cells}
    return [cell for cell, lock in locks.items() if lock is None or lock.inputs != resolver.inputs(cell)]


def lock_cells(resolver: Resolver, cells: Sequence[Cell], upgrade: bool) -> Iterator[tuple[Cell, Lock]]:
    """Yields each lock once it is stored. Without `upgrade`, old pins stay wherever they still fit."""
    old = {cell: _published(resolver, cell) for cell in cells}
    find_uv()  # its first call reads sysconfig, which is not thread-safe
    pool = ThreadPoolExecutor(4)
    try:
        for cell, lock in zip(
            cells, pool.map(lambda c: resolver.resolve(c, prefer=None if upgrade else old[c]), cells)
        ):
            before = old[cell]
            if lock.uninstallable and before and before.hashes and before.inputs == lock.inputs:
                why = first_line(" ".join(lock.uninstallable.split()))
                raise MachineFault(
                    f"{cell} has a lock, and this index cannot resolve it: {why} "
                    "The lock is kept. Check that the index has every release: `torchmatrix doctor`."
                )
            yield cell, resolver.published.write(cell.name, lock)
    finally:
        pool.shutdown(cancel_futures=True)
    resolver.published.keep_only(cell.name for cell in resolver.matrix.locked_cells)


def _published(resolver: Resolver, cell: Cell) -> Lock | None:
    try:
        return resolver.published.read(cell.name)
    except DamagedLock:  # and never one that a newer release wrote
        return None
