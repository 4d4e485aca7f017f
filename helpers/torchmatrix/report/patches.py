"""Lays out the patch releases of a library: a line for each series, on the one torch that it was measured with."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from torchmatrix.matrix.ranges import series
from torchmatrix.report.squares import Square, version_order


@dataclass(frozen=True)
class Series:
    name: str  # such as "2.1"
    torch: str
    squares: tuple[Square, ...]  # the oldest leads


@dataclass(frozen=True)
class PatchGrid:
    distribution: str
    lines: tuple[Series, ...]  # the newest leads

    @cached_property
    def squares(self) -> list[Square]:
        return [square for line in self.lines for square in line.squares]

    @cached_property
    def most_silent(self) -> int:
        return max((mark.silent for square in self.squares for mark in square.overall), default=0)


def patch_grids_of(squares: Iterable[Square]) -> Iterator[PatchGrid]:
    """Each square is of torch with one library."""
    by_library: dict[str, list[Square]] = {}
    for square in squares:
        by_library.setdefault(list(square.stack)[1], []).append(square)
    return (PatchGrid(name, tuple(_lines(name, own))[::-1]) for name, own in by_library.items())


def _lines(name: str, squares: list[Square]) -> Iterator[Series]:
    def place(square: Square) -> tuple[tuple[int, ...], str]:
        return series(square.stack[name]), square.stack["torch"]

    ordered = sorted(squares, key=lambda square: (place(square), version_order(square.stack[name])))
    for (numbers, torch), own in itertools.groupby(ordered, place):
        yield Series(".".join(map(str, numbers)), torch, tuple(own))
