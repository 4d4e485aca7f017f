"""Records the tensors of each optimizer step. It also stores them, or takes over those of a leader."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from torchmatrix.inject.recorder import optimizers, sketches, store, tensors
from torchmatrix.inject.recorder.names import Names
from torchmatrix.results import traces
from torchmatrix.results.traces import WHOLE_MODEL, Distance, Orders, Step, TensorGroup

_LARGEST_CHANGING_BUFFER = 1 << 16  # a larger one is a table, and is read again only if torch has seen it change


class StepTensors:
    def __init__(self, orders: Orders, names: Names, rank: Callable[[], int]) -> None:
        self._orders, self._names, self._rank = orders, names, rank
        self.first_digests: dict[str, str] = {}  # of each tensor, as it was first seen
        self.constants: set[str] = set()  # those of the buffers
        self._afters: dict[tuple[str, ...], Any] = {}  # some values of each optimizer's weights
        self._versions: dict[str, tuple[int, int]] = {}
        self._start_a_part()

    def first_called(self, module: Any, number: int) -> None:
        self._take_initial(traces.INITIAL_WEIGHTS, self._named(module.parameters()), number)
        self.constants |= self._take_initial(traces.INITIAL_BUFFERS, dict(self._buffers([module])), number)

    def before_update(self, optimizer: Any, number: int) -> None:
        parameters = optimizers.parameters_of(optimizer)
        self._names.learn(parameters)
        weights = self._named(parameters)
        self._note_first(weights)
        self._store_or_follow(traces.BEFORE, weights, number)
        self._before = sketches.some_values(values := list(weights.values()))
        last = self._afters.pop(tuple(weights), self._before)
        if last.shape == self._before.shape and not last.equal(self._before):
            self._sketches[traces.BETWEEN] = sketches.pooled(self._before - last, values)
        if self._initial:
            self._sketches[traces.BEFORE] = sketches.pooled(self._before, values)

    def gradients_are_ready(self, optimizer: Any, number: int) -> None:
        with_gradients = (each for each in optimizers.parameters_of(optimizer) if each.grad is not None)
        found = ((self._names.of(each), tensors.local(each.grad)) for each in with_gradients)
        gradients = scaled = {name: gradient for name, gradient in found if gradient is not None}
        if (scale := getattr(optimizer, "grad_scale", None)) is not None:  # a fused optimizer is handed them scaled
            gradients = {name: gradient / float(scale) for name, gradient in scaled.items()}
        values = list(gradients.values())
        self._found.update(names=list(gradients), norms=tensors.norms_of(values))
        self._found.update(settings=optimizers.settings_of(optimizer))
        self._sketches[traces.GRADIENTS] = sketches.pooled(sketches.some_values(values), values)
        self._store_or_follow(traces.GRADIENTS, gradients, number)
        if scale is not None and self._orders.leader:
            for name, gradient in scaled.items():
                gradient.copy_(gradients[name] * float(scale))

    def after_update(self, optimizer: Any, modules: list[Any], step: Step) -> Step:
        """The buffers are those of `modules`."""
        parameters = optimizers.parameters_of(optimizer)
        weights = self._named(parameters)
        values = list(weights.values())
        after = self._afters[tuple(weights)] = sketches.some_values(values)
        self._sketches.update(optimizers.state_of(optimizer, parameters))
        self._sketches[traces.UPDATE] = sketches.pooled(
            after - self._before if after.shape == self._before.shape else after, values
        )
        buffers = dict(self._buffers(modules, only_changing=True))
        now = dict(zip(buffers, tensors.digests_of(list(buffers.values()))))
        changed = {name: digest for name, digest in now.items() if digest != self.first_digests.get(name)}
        floats = [buffers[name] for name in changed if buffers[name].is_floating_point()]
        self._sketches[traces.BUFFERS] = sketches.pooled(sketches.some_values(floats), floats)
        digests = {traces.AFTER: _sum(tensors.digests_of(values)), traces.BUFFERS: _sum(changed.values())}
        self._store_or_follow(traces.AFTER, weights, step.number)
        self._store_or_follow(traces.BUFFERS, buffers, step.number)
        is_a_partition = all(name.startswith(Names.OUTSIDE) and each.dim() == 1 for name, each in weights.items())
        step = dataclasses.replace(
            step,
            weight_bytes=sum(map(tensors.size_of, values)),
            weight_epsilon=max((tensors.epsilon_of(each.dtype) for each in values), default=0.0),
            weight_norm=float(after.norm()),
            sharding=traces.FLAT
            if is_a_partition and weights
            else max(map(tensors.sharding_of, parameters), default=""),
            digests=digests,
            sketches=self._sketches,
            initial=self._initial,
            groups=self._groups,
            distances=self._distances,
            **self._found,
        )
        self._start_a_part()
        return step

    def _start_a_part(self) -> None:
        self._groups: list[TensorGroup] = []
        self._distances: dict[str, dict[str, Distance]] = {}
        self._sketches: dict[str, list[float]] = {}
        self._initial: dict[str, str] = {}
        self._found: dict[str, Any] = {}

    @cached_property
    def _leader(self) -> store.Leader:
        return store.Leader(self._orders, self._rank())

    def _note_first(self, named: store.Tensors) -> store.Tensors:
        new = {name: tensor for name, tensor in named.items() if name not in self.first_digests}
        digests = dict(zip(new, tensors.digests_of(list(new.values()))))
        self.first_digests.update(digests)
        self._initial.update(digests)
        self._found["initial_bytes"] = self._found.get("initial_bytes", 0) + sum(map(tensors.size_of, new.values()))
        return new

    def _take_initial(self, kind: str, named: store.Tensors, number: int) -> set[str]:
        new = self._note_first(named)
        if self._orders.stores_initial:
            self._store_or_follow(kind, new, number)
        elif kind == traces.INITIAL_WEIGHTS and self._orders.nudge and number > self._orders.first_stored:
            for tensor in new.values():
                store.nudge(tensor, self._orders.nudge)
        return {self.first_digests[name] for name in new}

    def _store_or_follow(self, kind: str, named: store.Tensors, number: int) -> None:
        orders = self._orders
        if not (orders.store and named and number > orders.first_stored):
            return
        with tensors.gathered(named) if orders.gathers else contextlib.nullcontext(named) as whole:
            if not orders.leader:
                self._groups.append(store.save(kind, whole, Path(orders.store)))
                return
            self._distances.setdefault(kind, {}).update(self._leader.follow(kind, whole, number))
        # Gradients get the least nudge, which shows what an optimizer makes of their rounding.
        nudge = {traces.INITIAL_WEIGHTS: orders.nudge, traces.AFTER: orders.nudge, traces.GRADIENTS: 1e-30}.get(kind)
        for tensor in named.values() if nudge and orders.nudge else ():
            store.nudge(tensor, nudge or 0.0)

    def _named(self, parameters: Iterable[Any]) -> dict[str, Any]:
        named = ((self._names.of(parameter), tensors.local(parameter)) for parameter in parameters)
        return {name: tensor for name, tensor in named if name and tensor is not None}

    def _buffers(self, modules: list[Any], only_changing: bool = False) -> Iterator[tuple[str, Any]]:
        for layer in (layer for module in modules for layer in module.modules() if layer._buffers):
            for key, buffer in layer.named_buffers(recurse=False) if self._names.of(layer) else ():
                name, data = f"{self._names.of(layer)}.{key}".replace(f"{WHOLE_MODEL}.", ""), tensors.local(buffer)
                if data is None:
                    continue
                version = (data.data_ptr(), 0 if buffer.is_inference() else buffer._version)
                is_a_table = (
                    data.numel() > _LARGEST_CHANGING_BUFFER and self._versions.setdefault(name, version) == version
                )
                if not (only_changing and is_a_table):
                    yield name, data


def _sum(digests: Iterable[str]) -> int:
    return sum(int(digest, 16) for digest in digests) % traces.DIGESTS
