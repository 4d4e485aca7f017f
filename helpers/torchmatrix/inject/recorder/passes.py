"""What leads up to an optimizer step: the batches, and each forward and backward pass."""

from __future__ import annotations

import contextlib
import functools
import math
from collections import Counter
from collections.abc import Collection
from typing import Any

import torch

from torchmatrix.inject.recorder import seeds, sketches, tensors
from torchmatrix.inject.recorder.arithmetic import Arithmetic
from torchmatrix.inject.recorder.names import Names
from torchmatrix.results.traces import Layer, Sample

_MOST_NODES = 30  # of the graph, from the loss down, in which to look for its targets


class Passes:
    """All that has happened since the last step."""

    def __init__(self, gpus: Collection[int]) -> None:
        self.batches: dict[str, Sample] = {}
        self.inputs: dict[str, Sample] = {}
        self.derived: dict[str, Sample] = {}
        self.keywords: dict[str, str] = {}
        self.output: Sample | None = None
        self.layers: list[Layer] = []
        self.draws: list[str] = []
        self.arithmetic = Arithmetic()
        self.count = self.skipped = 0  # backward passes, and steps that a gradient scaler left out
        self.forward = 0  # the sum of the digests of what the outermost modules returned
        self._gpus = gpus
        self._modes: dict[str, str] = {}
        self._modes_without_gradients: dict[str, str] = {}  # validation, or a frozen part of the model
        self._loss: float | None = None
        self._called = False  # some module has been, so the next one's input may be its output
        self._generators: dict[str, str] | None = None  # at the start of the open forward pass

    @property
    def in_forward(self) -> bool:
        return self._generators is not None

    def fetched(self, batch: Any, place: str) -> None:
        self.batches.update(sketches.samples_in(batch, place))
        self._called = False

    def called(self, module: Any, arguments: dict[Any, Any], inputs: dict[str, Sample], names: Names) -> None:
        """`module` is None for a compiled function."""
        layers = [layer for layer in module.modules() if _has_modes(layer.__class__)] if module is not None else []
        modes = self._modes if torch.is_grad_enabled() else self._modes_without_gradients
        modes.update(
            {names.of(each): f"{type(each).__name__} {'train' if each.training else 'eval'}" for each in layers}
        )
        if torch.is_grad_enabled() and not self.in_forward:
            place = f"the input of forward pass {self.count + 1}"
            numbers = {key: text for key, value in arguments.items() if (text := _as_a_number(value))}
            if not self.count:
                self.keywords = {str(key): text for key, text in numbers.items()}
            others = {f"{place}{key}": each for key, each in inputs.items() if key[1:-1] not in map(str, numbers)}
            (self.derived if self._called else self.inputs).update(others)
            self._generators = seeds.states(self._gpus)
        self._called = True

    def backward(self, loss: Any) -> None:
        self.count += 1
        if isinstance(loss, torch.Tensor):
            if loss.numel() == 1 and (value := tensors.local(loss)) is not None:
                self._loss = (self._loss or 0.0) + float(value.abs() if value.is_complex() else value)
            self.derived.update(sketches.samples_in(_targets(loss), f"the targets of loss {self.count}"))
        self.end_forward()

    def end_forward(self) -> None:
        before, self._generators, self._called = self._generators, None, False
        after = seeds.states(self._gpus) if before else {}
        if before and (used := [name for name in after if after[name] != before.get(name)]):
            self.draws.append(" ".join(f"{name}:{before.get(name)}>{after[name]}" for name in used))

    def after_a_skipped_step(self) -> Passes:
        """Its gradients were thrown away, so its loss is no part of the next step's."""
        following = Passes(self._gpus)
        following.batches, following.skipped = self.batches, self.skipped + 1
        return following

    @property
    def modes(self) -> dict[str, str]:
        return {**self._modes_without_gradients, **self._modes}

    @property
    def loss(self) -> float | None:
        return self._loss if math.isfinite(self._loss or 0.0) else None


class Epochs:
    """Where each training loader stands."""

    def __init__(self) -> None:
        self.ended = self.length = 0
        self._started: Counter[str] = Counter()

    def place_of(self, iterator: Any) -> str:
        """Of the batch that this iterator has just given."""
        dataset, number = type(iterator._dataset).__name__, iterator._num_yielded
        self._started[dataset] += number == 1
        self.length = 0
        with contextlib.suppress(TypeError, NotImplementedError):  # a stream need not have a length
            self.length = len(iterator)
        self.ended += number == self.length
        return f"batch {number} of pass {self._started[dataset]} over {dataset}"

    def ran_out(self) -> None:
        self.ended += not self.length


@functools.cache
def _has_modes(kind: type) -> bool:
    """Whether its forward pass asks if it is training. The mode of any other layer explains nothing."""
    forward = getattr(kind, "forward", None)
    code = getattr(getattr(forward, "__wrapped__", forward), "__code__", None)
    return "training" in getattr(code, "co_names", ()) or "InstanceNorm" in kind.__name__


def _as_a_number(value: Any) -> str:
    if isinstance(value, torch.Tensor) and not value.dim() and value.grad_fn is None:
        value = data.item() if (data := tensors.local(value)) is not None else None
    return f"{value:.9g}" if type(value) is float else str(value) if type(value) in (int, bool) else ""


def _targets(loss: Any) -> list[Any]:
    """A loss function is seldom a module, so its labels are only to be had from the graph."""
    nodes, found = [loss.grad_fn], []
    for node in nodes:  # grows
        if node is not None and len(nodes) < _MOST_NODES:
            with contextlib.suppress(AttributeError, RuntimeError):
                found.append(node._saved_target)
                continue
            nodes += [parent for parent, _ in node.next_functions]
    return found
