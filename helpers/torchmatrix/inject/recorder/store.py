"""Keeps one run's weights and gradients, and gives them to the runs that follow it."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from torchmatrix.inject.recorder import tensors
from torchmatrix.results.traces import (
    AFTER,
    BEFORE,
    GRADIENTS,
    INITIAL_BUFFERS,
    INITIAL_WEIGHTS,
    Distance,
    Group,
    Orders,
)

Tensors = Mapping[str, Any]


def group_of(kind: str, named: Tensors) -> Group:
    digest = hashlib.blake2b(digest_size=16)
    for name, tensor in named.items():
        digest.update(name.encode(errors="replace") + tensors.digest_of(tensor))
    return Group(kind, digest.hexdigest(), sum(map(tensors.size_of, named.values())))


def save(group: Group, named: Tensors, store: Path) -> None:
    """Equal groups are kept once: the weights after one step are those before the next, and DDP's ranks agree."""
    layout, offset = {}, 0
    try:
        file = (store / group.digest).open("xb")
    except FileExistsError:
        return
    with file:
        for name, tensor in named.items():
            on_cpu = tensor.resolve_conj().cpu().contiguous()
            layout[name] = [offset, list(tensor.shape), str(tensor.dtype).rpartition(".")[2]]
            offset += file.write(tensors.memory_of(on_cpu))
    (store / f"{group.digest}.json").write_text(json.dumps(layout))


class _Saved:
    """A group in the store. Its tensors are read one at a time."""

    def __init__(self, store: Path, digest: str) -> None:
        self._path = store / digest
        self.layout: dict[str, Any] = json.loads(self._path.with_suffix(".json").read_text())

    def get(self, name: str) -> Any:
        if name not in self.layout:
            return None
        offset, shape, dtype = self.layout[name]
        tensor = torch.empty(shape, dtype=getattr(torch, dtype), device="cpu")
        with self._path.open("rb") as file:
            file.seek(offset)
            file.readinto(tensors.memory_of(tensor))
        return tensor


class Leader:
    """The stored run of the same rank. A follower measures how far it is from that, and then takes its values."""

    def __init__(self, orders: Orders, trace: str) -> None:
        self._store, self._nudge = Path(orders.store), orders.nudge
        path = os.path.join(orders.leader, trace)
        lines = map(json.loads, Path(path).read_text().splitlines() if os.path.exists(path) else [])
        self._steps = [line["step"]["groups"] for line in lines if line["step"]]
        stored = self._steps[orders.first_stored :]
        self._initial = {kind: list(self._saved(kind, *stored)) for kind in (INITIAL_WEIGHTS, INITIAL_BUFFERS)}
        self._seen = dict.fromkeys(self._initial, 0)
        self._their_name: dict[str, str] = {}
        self._generator = torch.Generator().manual_seed(0)

    def follow_initial(self, kind: str, named: Tensors) -> dict[str, Distance]:
        """By name, since one side may call a part of a model before the whole."""
        for saved in self._initial[kind][self._seen[kind] :][:1]:
            self._learn_names(named, saved)
        self._seen[kind] += 1
        found = {}
        for saved in self._initial[kind]:
            found.update(self._follow(kind, named, saved))
        return found

    def follow(self, kind: str, named: Tensors, step: int) -> dict[str, Distance]:
        """`step` counts from 0."""
        if step >= len(self._steps):
            return {}
        saved = next(self._saved(kind, self._steps[step]))
        if kind == BEFORE:
            self._learn_names(named, saved)
        found = self._follow(kind, named, saved)
        if kind == GRADIENTS:  # one that is missing on either side is zero there
            own = {self._their_name.get(name, name) for name in named}
            found.update({name: tensors.distance(named[name], None) for name in named if name not in found})
            found.update({name: tensors.distance(None, saved.get(name)) for name in saved.layout if name not in own})
        if kind == AFTER:
            before = next(self._saved(BEFORE, self._steps[step]))
            for name, theirs in ((name, self._their_name.get(name, name)) for name in found):
                update = tensors.distance(saved.get(theirs), before.get(theirs)).norm or 0.0
                found[name] = dataclasses.replace(found[name], scale=update)
        return found

    def _follow(self, kind: str, named: Tensors, saved: _Saved) -> dict[str, Distance]:
        # Gradients get the least nudge, which shows what an optimizer makes of their rounding.
        nudged = kind in (INITIAL_WEIGHTS, AFTER) or (kind == GRADIENTS and self._nudge == 1)
        found = {}
        for name, tensor in named.items():
            if (theirs := saved.get(self._their_name.get(name, name))) is None:
                continue
            found[name] = tensors.distance(tensor, theirs)
            # An expanded tensor, such as a model's position ids, cannot be written to.
            if tensor.shape == theirs.shape and 0 not in tensor.stride():
                tensor.copy_(theirs)
                if nudged and self._nudge:
                    tensors.nudge(tensor, self._nudge, self._generator)
        return found

    def _learn_names(self, named: Tensors, saved: _Saved) -> None:
        """Where a library has only renamed tensors, their places tell which is which."""
        if [list(tensor.shape) for tensor in named.values()] == [shape for _, shape, _ in saved.layout.values()]:
            pairs = zip(named, saved.layout)
            self._their_name.update({a: b for a, b in pairs if a not in saved.layout and b not in named})

    def _saved(self, kind: str, *steps: list[dict[str, Any]]) -> Iterator[_Saved]:
        return (_Saved(self._store, group["digest"]) for groups in steps for group in groups if group["kind"] == kind)
