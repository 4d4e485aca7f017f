"""Keeps one run's weights and gradients on disk, and gives them to the runs that follow it."""

from __future__ import annotations

import functools
import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from torchmatrix.inject.recorder import tensors
from torchmatrix.inject.recorder.trace_file import lines_of
from torchmatrix.results.traces import (
    AFTER,
    BEFORE,
    GRADIENTS,
    INITIAL_BUFFERS,
    INITIAL_WEIGHTS,
    Distance,
    Orders,
    TensorGroup,
)

Tensors = Mapping[str, Any]
_ON_A_CPU, _ON_A_GPU = 1 << 17, 1 << 23  # elements at a time: what fits the cache, and what is worth a transfer


def save(kind: str, named: Tensors, store: Path) -> TensorGroup:
    """Equal groups are kept once: the weights after one step are those before the next, and DDP's ranks agree."""
    contents = repr(list(zip(named, tensors.digests_of(list(named.values())))))
    group, layout, offset = TensorGroup(kind, hashlib.blake2b(contents.encode(), digest_size=16).hexdigest()), {}, 0
    try:
        file = (store / group.digest).open("xb")
    except FileExistsError:
        return group
    with file:
        for name, tensor in named.items():
            on_cpu = tensor.resolve_conj().cpu().contiguous()
            layout[name] = [offset, list(tensor.shape), tensors.dtype_of(tensor)]
            offset += file.write(tensors.memory_of(on_cpu))
    (store / f"{group.digest}.json").write_text(json.dumps(layout))
    return group


@dataclass(frozen=True)
class _Stored:
    path: Path
    offset: int
    shape: list[int]
    dtype: str

    def pieces(self, device: Any) -> Iterator[Any]:
        """Each is overwritten by the next."""
        dtype = getattr(torch, self.dtype)
        room = tensors.flat(torch.empty(min(math.prod(self.shape), _piece(device)), dtype=dtype, device="cpu"))
        left = math.prod(self.shape) * (2 if dtype.is_complex else 1)
        with self.path.open("rb", buffering=0) as file:
            file.seek(self.offset)
            while left:
                piece = room[: min(left, _piece(device))]
                file.readinto(tensors.memory_of(piece))
                left -= len(piece)
                yield piece.to(device)


class Leader:
    """The stored run of the same rank. A follower measures how far it is from that, and then takes its values."""

    def __init__(self, orders: Orders, rank: int) -> None:
        self._store, self._names = Path(orders.store), dict(orders.leaders_names)
        self._groups: dict[int, list[dict[str, str]]] = {}
        # With more ranks than the leader, all hold the same weights.
        for line in lines_of(orders.leader, rank) or lines_of(orders.leader, 0):
            if "step" in line:
                self._groups.setdefault(line["step"]["number"], []).extend(line["step"].get("groups", ()))
        self._tensors = functools.lru_cache(maxsize=8)(self._read_layouts)

    def follow(self, kind: str, named: Tensors, number: int) -> dict[str, Distance]:
        """Under the leader's names. A tensor that it lacks is left as it is."""
        stored, found = self._tensors(kind, number), {}
        self._learn_names(named, stored)
        for own_name, tensor in named.items():
            if (name := self._names.get(own_name, own_name)) in stored:
                before = self._tensors(BEFORE, number).get(name) if kind == AFTER else None
                found[name] = _take_over(tensor, stored[name], before)
            elif kind == GRADIENTS and number in self._groups:  # it is zero there
                (norm,) = tensors.norms_of([tensor])
                found[name] = Distance(norm, 0.0, norm or 0.0, 0.0)
        return found

    def _learn_names(self, named: Tensors, stored: Mapping[str, _Stored]) -> None:
        """Where neither names nor values tell which tensor is which, their places do."""
        if [list(tensor.shape) for tensor in named.values()] == [each.shape for each in stored.values()]:
            taken = {self._names.get(name, name) for name in named}
            pairs = ((a, b) for a, b in zip(named, stored) if self._names.get(a, a) not in stored and b not in taken)
            self._names.update(dict(pairs))

    def _read_layouts(self, kind: str, number: int) -> dict[str, _Stored]:
        """One side may first call a module at a later step than the other."""
        initial = kind in (INITIAL_WEIGHTS, INITIAL_BUFFERS)
        steps = sorted(self._groups, key=lambda each: abs(each - number)) if initial else [number]
        found: dict[str, _Stored] = {}
        for group in (group for step in steps for group in self._groups.get(step, ()) if group["kind"] == kind):
            path = self._store / group["digest"]
            for name, place in json.loads(path.with_suffix(".json").read_text()).items():
                found.setdefault(name, _Stored(path, *place))
        return found


def nudge(tensor: Any, fraction: float) -> None:
    """Moves each value up or down by that fraction, and by at least one unit in its last place."""
    if tensor.is_floating_point() and 0 not in tensor.stride():
        amount = math.copysign(max(abs(fraction), tensors.epsilon_of(tensor.dtype)), fraction)
        values, signs = tensor.reshape(-1), _signs(tensor.device, tensor.dtype)
        for piece in values.split(len(signs)):
            piece.addcmul_(piece, signs[: len(piece)], value=amount)
        if not tensor.is_contiguous():
            tensor.copy_(values.view(tensor.shape))


def _take_over(tensor: Any, theirs: _Stored, before: _Stored | None) -> Distance:
    """Reads, measures and copies piece by piece, so that each value passes through memory once."""
    epsilon = tensors.epsilon_of(getattr(torch, theirs.dtype))
    if list(tensor.shape) != theirs.shape:
        return Distance(
            None, 0.0, 0.0, epsilon, unlike=f"{tuple(theirs.shape)} in OLD, and {tuple(tensor.shape)} in NEW"
        )
    values, sums = tensors.flat(tensor), [0.0] * 5
    starts = before.pieces(tensor.device) if before and before.shape == theirs.shape else None
    for own, piece in zip(values.split(_piece(tensor.device)), theirs.pieces(tensor.device)):
        found = _squares(own, piece, next(starts) if starts else None)
        sums = [total + each for total, each in zip(sums, found)]
        if 0 not in tensor.stride():  # an expanded tensor, such as a model's position ids, cannot be written to
            own.copy_(piece)
    if not tensor.is_contiguous() and 0 not in tensor.stride() and not tensor.is_complex():
        tensor.copy_(values.view(tensor.shape))
    apart, scale, own_scale, weight = (math.sqrt(min(each, 1e300)) for each in sums[:4])
    dtypes = f"{theirs.dtype} in OLD, and {tensors.dtype_of(tensor)} in NEW"
    return Distance(
        norm=apart if math.isfinite(sums[0]) else None,
        scale=scale,
        own_scale=own_scale,
        epsilon=epsilon,
        size=len(values),
        weight=weight,
        along=sums[4],
        unlike=dtypes if theirs.dtype != tensors.dtype_of(tensor) else "",
    )


def _squares(own: Any, theirs: Any, start: Any) -> list[float]:
    """The squared norms of the gap, of each side's values or update, and of the weight; and the gap along that."""

    def measured(mine: Any, other: Any, weight: Any) -> list[float]:
        gap = mine - other
        if weight is None:
            return [*torch.stack([gap.dot(gap), other.dot(other), mine.dot(mine)]).tolist(), 0.0, 0.0]
        mine, other = mine - weight, other - weight
        sums = [gap.dot(gap), other.dot(other), mine.dot(mine), weight.dot(weight), gap.dot(weight)]
        return list(torch.stack(sums).tolist())

    wide = torch.float32 if theirs.dtype.is_floating_point and theirs.element_size() <= 4 else torch.float64
    found = measured(*(each if each is None else each.to(wide) for each in (own, theirs, start)))
    if all(map(math.isfinite, found)):
        return found
    alike = bool((own.isfinite() == theirs.isfinite()).all())
    found = measured(*(each if each is None else each.double().nan_to_num(0, 0, 0) for each in (own, theirs, start)))
    return [found[0] if alike else math.inf, *(each if math.isfinite(each) else 0.0 for each in found[1:])]


def _piece(device: Any) -> int:
    return _ON_A_CPU if device.type == "cpu" else _ON_A_GPU


@functools.cache
def _signs(device: Any, dtype: Any) -> Any:
    drawn = torch.randint(2, (_piece(device) - 1,), generator=torch.Generator().manual_seed(0), device="cpu")
    return (drawn * 2 - 1).to(device, dtype)
