"""Splits cells between machines by expected time."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.definition import Matrix

# Rough seconds on two cores. Only their proportions matter, and they must not depend on any machine's own results,
# or two machines would split the matrix differently.
_FOR_A_TORCH = 40
_FOR_A_CELL = 20


def expected_seconds(matrix: Matrix, cells: Sequence[Cell]) -> int:
    libraries = sum(matrix.distributions[name].seconds for cell in cells for name, _ in cell.libraries)
    return _FOR_A_TORCH * len({cell.torch for cell in cells}) + _FOR_A_CELL * len(cells) + libraries


def split(matrix: Matrix, cells: Sequence[Cell], count: int) -> list[list[Cell]]:
    """Keeps each torch's cells together. With fewer torches than shards, the last shards are empty."""
    groups: dict[str, list[Cell]] = {}
    for cell in sorted(cells, key=lambda cell: cell.order):
        groups.setdefault(cell.torch, []).append(cell)
    shards: list[list[Cell]] = [[] for _ in range(count)]
    seconds = functools.partial(expected_seconds, matrix)
    for group in sorted(groups.values(), key=seconds, reverse=True):
        min(shards, key=seconds).extend(group)
    return [sorted(shard, key=lambda cell: cell.order) for shard in shards]
