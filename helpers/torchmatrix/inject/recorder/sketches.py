"""Sketches of tensors: a few sums with fixed random signs, which are the same on every torch and every machine."""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from torchmatrix.inject.recorder import tensors
from torchmatrix.results.traces import Sample

_SUMS, _POOLED_SUMS = 8, 32  # they give a distance within about 25% and 12%
_SIGNS = 4096
_OF_A_WEIGHT = 256  # values that stand for it at each step
_MOST_COLUMNS, _MOST_ITEMS, _FOLD, _PIECE = 1024, 64, 1021, 1021 * 1024


def sample_of(data: Any, whole: bool = False) -> Sample:
    """With `whole`, every value counts. Otherwise about a thousand of each row do, which is far quicker."""
    (digest,), values = tensors.digests_of([data]), tensors.flat(data)
    rows = data.shape[0] if data.dim() and values.numel() else 1
    by_rows = rows <= _SIGNS and not whole
    if by_rows:
        columns = values.numel() // rows
        table = values.view(rows, columns)[:, :: _stride(columns, _MOST_COLUMNS)]
    else:
        table = _folded(values).view(1, -1)
    table = _finite(table)
    sums = table @ _signs()[: table.shape[1]] / math.sqrt(_SUMS)
    sketch = (sums * _signs().flip(0)[: len(sums)]).sum(0)
    return Sample(
        digest=digest,
        shape=list(data.shape),
        dtype=tensors.dtype_of(data),
        epsilon=tensors.epsilon_of(data.dtype),
        norm=_short([float(table.norm())])[0],
        sketch=_short(sketch.tolist()),
        total=_short(sums.sum(0).tolist()) if by_rows and data.dim() else [],
    )


def samples_in(value: Any, path: str, computed: bool = False) -> Iterator[tuple[str, Sample]]:
    """For each tensor in a batch or in a call's arguments. Those that a model has computed count only if asked for."""
    for place, leaf in tensors.leaves(value, path, _MOST_ITEMS):
        if isinstance(leaf, torch.Tensor) and not isinstance(leaf, torch.nn.Parameter):
            data = tensors.local(leaf) if computed or leaf.grad_fn is None else None
            if data is not None:
                yield place, sample_of(data)


def some_values(all_tensors: Sequence[Any]) -> Any:
    """Evenly spaced values of each, in one vector on the CPU. Its norm is about that of them all."""
    flats = [tensors.flat(each) for each in all_tensors]
    picked = [each[:: _stride(each.numel(), _OF_A_WEIGHT)] for each in flats]
    if len({(each.device, each.dtype) for each in picked}) > 1:
        picked = [each.cpu().double() for each in picked]
    values = _finite(torch.cat(picked)) if picked else torch.zeros(0, dtype=torch.float64, device="cpu")
    return values * _plan(tuple(each.numel() for each in flats))[0]


def pooled(values: Any, all_tensors: Sequence[Any]) -> list[float]:
    """A sketch of `some_values`. Neither the names nor the order of the tensors change it."""
    sums = torch.zeros(_POOLED_SUMS, dtype=torch.float64, device="cpu")
    places = _plan(tuple(each.numel() * (2 if each.is_complex() else 1) for each in all_tensors))[1]
    return _short(sums.index_add_(0, places, values).tolist())


@functools.lru_cache(maxsize=4096)
def _plan(sizes: tuple[int, ...]) -> tuple[Any, Any]:
    """For each value that is picked: its signed weight, and the sum that it goes to."""
    weights, places = [_signs()[:0, 0]], [torch.zeros(0, dtype=torch.int64, device="cpu")]
    for size in filter(None, sizes):
        count, start = len(range(0, size, _stride(size, _OF_A_WEIGHT))), size % (_SIGNS - _OF_A_WEIGHT)
        weights.append(_signs()[start : start + count, 0] * math.sqrt(size / count))
        places.append(torch.arange(start, start + count, device="cpu") % _POOLED_SUMS)
    return torch.cat(weights), torch.cat(places)


def _stride(size: int, most: int) -> int:
    """An odd one, which does not keep to one column of a matrix."""
    return 1 if size <= most else -(-size // most) | 1


def _folded(values: Any) -> Any:
    """All of them, added up in a few columns. Each row has a sign, so the columns have about the norm of the whole."""
    columns = torch.zeros(_FOLD, dtype=torch.float64, device="cpu")
    for number, piece in enumerate(values.split(_PIECE)):
        piece = _finite(piece)
        table = torch.nn.functional.pad(piece, (0, -len(piece) % _FOLD)).view(-1, _FOLD)
        columns += _signs()[number % 3001 :, 1][: len(table)] @ table
    return columns


def _finite(values: Any) -> Any:
    return values.cpu().double().nan_to_num(1, 2, 3).clamp(-1e100, 1e100)


def _short(values: list[float]) -> list[float]:
    return [float(f"{value:.9g}") for value in values]


@functools.cache
def _signs() -> Any:
    bits = random.Random(0).getrandbits(_SIGNS * _SUMS)
    signs = [1.0 if digit == "1" else -1.0 for digit in f"{bits:0{_SIGNS * _SUMS}b}"]
    return torch.tensor(signs, dtype=torch.float64, device="cpu").view(_SIGNS, _SUMS)
