"""Writes one process's trace: a line for each optimizer step."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import json
import os
import resource
import signal
import sys
import time
import weakref
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from torchmatrix.inject.recorder import seeds, store, tensors
from torchmatrix.inject.recorder.names import Names, settings_of
from torchmatrix.inject.recorder.passes import Epochs, Passes
from torchmatrix.results import traces
from torchmatrix.results.traces import About, Distance, Group, Line, Orders, Step


class Recorder:
    def __init__(self, orders: Orders) -> None:
        self.orders = orders
        self.passes, self.epochs, self.names = Passes(), Epochs(), Names()
        self.steps = 0
        self.compiled = False
        self._called: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # the outermost modules
        self._initialised: set[str] = set()
        self._optimizers: dict[int, str] = {}
        self._groups: list[Group] = []
        self._distances: dict[str, dict[str, Distance]] = {}
        self._rates: list[float] = []
        self._last_end = time.perf_counter()

    def module_called(self, module: Any, arguments: Any) -> None:
        """Only for a call that is inside no other. `module` is None for a compiled function."""
        if module is not None and self._called.get(id(module)) is not module:
            has_state = next(module.parameters(), None) is not None or hasattr(module, "running_mean")
            if not has_state and not isinstance(module, torch.nn.modules.dropout._DropoutNd):
                return  # a loss, a metric or a transform
            self._called[id(module)] = module
            self.names.learn([module])
            self._take_initial(traces.INITIAL_WEIGHTS, self._named(module.parameters()))
            self._take_initial(traces.INITIAL_BUFFERS, self._buffers([module]))
        self.passes.called(module, arguments, self.names)

    def step_begins(self) -> None:
        if self.steps >= self.orders.steps:
            self.write(Line(stopped=True))
            with contextlib.suppress(ValueError):  # not the main thread
                signal.signal(signal.SIGINT, signal.SIG_DFL)  # no library may save or clean up: it could hang
            while True:  # to exit would break the other ranks, so the controller ends them all
                time.sleep(60)

    def gradients_are_ready(self, optimizer: Any) -> None:
        parameters = _parameters(optimizer)
        self.passes.end_forward()
        self.names.learn(parameters)
        self._rates = [float(each["lr"]) for each in optimizer.param_groups if each.get("lr") is not None]
        self._take(traces.BEFORE, self._named(parameters))
        gradients = {self.names.of(each): tensors.local(each.grad) for each in parameters if each.grad is not None}
        gradients = {name: gradient for name, gradient in gradients.items() if gradient is not None}
        # A fused optimizer is handed gradients that are still scaled.
        if (scale := getattr(optimizer, "grad_scale", None)) is None:
            self._take(traces.GRADIENTS, gradients)
            return
        unscaled = {name: gradient / float(scale) for name, gradient in gradients.items()}
        self._take(traces.GRADIENTS, unscaled)
        for name, gradient in gradients.items() if self._leader else ():
            gradient.copy_(unscaled[name] * float(scale))

    def step_ended(self, optimizer: Any) -> None:
        parameters = _parameters(optimizer)
        on_gpu = any(parameter.is_cuda for parameter in parameters)
        name = self._optimizers.setdefault(id(optimizer), f"{type(optimizer).__name__} {len(self._optimizers) + 1}")
        step = Step(
            optimizer=name,
            seconds=time.perf_counter() - self._last_end,
            memory=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
            gpu_memory=torch.cuda.max_memory_allocated() if torch.cuda.is_initialized() else 0,
            weight_bytes=sum(tensors.size_of(getattr(each, "_local_tensor", each)) for each in parameters),
        )
        if not self.orders.only_time:
            self._take(traces.AFTER, self._named(parameters))
            self._take(traces.BUFFERS, self._buffers(list(self._called.values())))
            step = self._with_findings(step, on_gpu)
        self.write(Line(step=step, about=None if self.steps else self._about(on_gpu)))
        self.steps += 1
        self.passes, self._groups, self._distances = Passes(), [], {}
        self._last_end = time.perf_counter()

    def write(self, line: Line) -> None:
        with self._trace.open("a", encoding="utf-8") as file:
            file.write(json.dumps(line, default=vars) + "\n")

    @cached_property
    def rank(self) -> int:
        if dist.is_available() and dist.is_initialized():
            return int(dist.get_rank())
        said = os.environ.get("RANK") or os.environ.get("LOCAL_RANK") or ""
        return int(said) if said.isdigit() else 0

    @cached_property
    def _trace(self) -> Path:
        for number in itertools.count():
            with contextlib.suppress(FileExistsError):
                (path := Path(self.orders.traces, f"{self.rank}.{number}.trace")).touch(exist_ok=False)
                break
        return path

    @cached_property
    def _leader(self) -> store.Leader | None:
        return store.Leader(self.orders, self._trace.name) if self.orders.leader else None

    def _with_findings(self, step: Step, on_gpu: bool) -> Step:
        passes = self.passes
        return dataclasses.replace(
            step,
            groups=self._groups,
            distances=self._distances,
            rates=self._rates,
            loss=passes.loss,
            finite=passes.finite,
            batches=passes.batches,
            inputs=passes.inputs,
            derived=passes.derived,
            modes=passes.modes,
            draws=passes.draws,
            generators=seeds.states(),
            epsilon=passes.epsilon(on_gpu),
            epochs_ended=self.epochs.ended,
            epoch_length=self.epochs.length,
        )

    def _about(self, on_gpu: bool) -> About:
        top_level = {name: module for name, module in list(sys.modules.items()) if "." not in name}
        versions = {name: getattr(module, "__dict__", {}).get("__version__") for name, module in top_level.items()}
        return About(
            ranks=dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1,
            modules={name: str(version) if isinstance(version, str) else "" for name, version in versions.items()},
            settings=settings_of(self.orders.watch),
            gpu=torch.cuda.get_device_name() if on_gpu else "",
            compiled=self.compiled,
        )

    def _take_initial(self, kind: str, named: store.Tensors) -> None:
        if new := {name: tensor for name, tensor in named.items() if name not in self._initialised}:
            self._initialised.update(new)
            self._take(kind, new)

    def _take(self, kind: str, named: store.Tensors) -> None:
        stored = self.steps >= self.orders.first_stored
        if self._leader and stored:
            initial = kind in (traces.INITIAL_WEIGHTS, traces.INITIAL_BUFFERS)
            found = (
                self._leader.follow_initial(kind, named) if initial else self._leader.follow(kind, named, self.steps)
            )
            self._distances.setdefault(kind, {}).update(found)
            return
        self._groups.append(group := store.group_of(kind, named))
        if self._trace and self.orders.store and stored:  # the trace is claimed at the same moment as a follower's
            store.save(group, named, Path(self.orders.store))

    def _named(self, parameters: Any) -> dict[str, Any]:
        named = ((self.names.of(parameter), tensors.local(parameter)) for parameter in parameters)
        return {name: tensor for name, tensor in named if name and tensor is not None}

    def _buffers(self, modules: list[Any]) -> dict[str, Any]:
        def each() -> Iterator[tuple[str, Any]]:
            for layer in (layer for module in modules for layer in module.modules() if self.names.of(layer)):
                for name, buffer in layer.named_buffers(recurse=False):
                    yield f"{self.names.of(layer)}.{name}".replace("the model.", ""), tensors.local(buffer)

        return {name: tensor for name, tensor in sorted(each(), key=lambda pair: pair[0]) if tensor is not None}


def _parameters(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]
