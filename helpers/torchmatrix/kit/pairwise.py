"""A few combinations of options that between them hold every pair. Needs no torch."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

Row = tuple[str, ...]


def covering_rows(
    axes: Sequence[Sequence[str]], apart: Iterable[Iterable[str]] = (), beyond: Iterable[Iterable[str]] = ()
) -> list[Row]:
    """Rows with one option of each axis, in which any two options meet unless they are a pair in `apart`.

    `beyond` holds rows that run anyway, each as its options other than defaults. Their pairs need no further row.

    An axis's first option is its default, which goes with everything. The search is greedy and draws no random
    numbers, so the rows, and the scenario ids made of them, are the same in every process and on every Python.
    """
    options = [option for axis in axes for option in axis]
    if len(set(options)) != len(options):
        raise ValueError("each option needs a name of its own")
    forbidden = {frozenset(pair) for pair in apart}
    for pair in forbidden:
        if len(pair) != 2 or not pair <= set(options) - {axis[0] for axis in axes}:
            raise ValueError(f"{sorted(pair)} is not a pair of options other than defaults")
    pairs = (pair for first, second in itertools.combinations(axes, 2) for pair in itertools.product(first, second))
    settled = forbidden.union(*(_pairs_in(_with_defaults(set(row), axes)) for row in beyond))
    missing = [frozenset(pair) for pair in pairs if frozenset(pair) not in settled]
    rows = []
    while missing:
        wanted = set(missing)
        candidates = [_complete(pair, axes, wanted, forbidden) for pair in missing[:_CANDIDATES]]
        rows.append(max(candidates, key=lambda row: len(_pairs_in(row) & wanted)))
        covered = _pairs_in(rows[-1])
        missing = [pair for pair in missing if pair not in covered]
    return rows


_CANDIDATES = 20  # tried for each row; more would save hardly a row


def _complete(
    start: frozenset[str], axes: Sequence[Sequence[str]], wanted: set[frozenset[str]], forbidden: set[frozenset[str]]
) -> Row:
    chosen = set(start)
    for axis in sorted(axes, key=len, reverse=True):
        if chosen.isdisjoint(axis):
            meetings = {option: {frozenset((option, other)) for other in chosen} for option in axis}
            gains = {option: len(met & wanted) for option, met in meetings.items() if met.isdisjoint(forbidden)}
            chosen.add(max(gains, key=gains.__getitem__))
    return tuple(option for axis in axes for option in axis if option in chosen)


def _with_defaults(options: set[str], axes: Sequence[Sequence[str]]) -> Row:
    return tuple(next((option for option in axis if option in options), axis[0]) for axis in axes)


def _pairs_in(row: Row) -> set[frozenset[str]]:
    return set(map(frozenset, itertools.combinations(row, 2)))
