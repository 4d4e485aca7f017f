"""What leads up to an optimizer step: the batches, and each forward and backward pass."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from typing import Any

import torch

from torchmatrix.inject.recorder import seeds, tensors
from torchmatrix.inject.recorder.names import Names
from torchmatrix.results.traces import Sample

_MOST_NODES = 30  # of the graph, from the loss down, in which to look for its targets
_TF32 = 2.0**-10


class Passes:
    """All that has happened since the last step."""

    def __init__(self) -> None:
        self.batches: dict[str, Sample] = {}
        self.inputs: dict[str, Sample] = {}
        self.derived: dict[str, Sample] = {}
        self.draws: list[str] = []
        self.dtypes: set[Any] = set()  # of what layers returned
        self.count = 0  # of backward passes
        self._modes: dict[str, bool] = {}
        self._modes_without_gradients: dict[str, bool] = {}  # validation, or a frozen part of the model
        self._loss: float | None = None
        self._called = False  # some module has been, so the next one's input may be its output
        self._generators: dict[str, str] | None = None  # at the start of the open forward pass

    @property
    def in_forward(self) -> bool:
        return self._generators is not None

    def fetched(self, batch: Any, place: str) -> None:
        self.batches.update(tensors.samples_of(batch, place))
        self._called = False

    def called(self, module: Any, arguments: Any, names: Names) -> None:
        """`module` is None for a compiled function."""
        layers = [layer for layer in module.modules() if not layer._modules] if module is not None else []
        modes = self._modes if torch.is_grad_enabled() else self._modes_without_gradients
        modes.update({names.of(layer): layer.training for layer in layers if names.of(layer)})
        if torch.is_grad_enabled() and not self.in_forward:
            place = f"the input of forward pass {self.count + 1}"
            (self.derived if self._called else self.inputs).update(tensors.samples_of(arguments, place))
            self._generators = seeds.states()
        self._called = True

    def backward(self, loss: Any) -> None:
        self.count += 1
        if isinstance(loss, torch.Tensor):
            if loss.numel() == 1 and (value := tensors.local(loss)) is not None:
                self._loss = (self._loss or 0.0) + float(value.abs() if value.is_complex() else value)
            self.derived.update(tensors.samples_of(_targets(loss), f"the targets of loss {self.count}"))
        self.end_forward()

    def end_forward(self) -> None:
        before, self._generators, self._called = self._generators, None, False
        after = seeds.states() if before else {}
        if before and (used := [name for name in after if after[name] != before.get(name)]):
            self.draws.append(" ".join(f"{name}:{before.get(name)}>{after[name]}" for name in used))

    @property
    def modes(self) -> dict[str, bool]:
        return {**self._modes_without_gradients, **self._modes}

    @property
    def loss(self) -> float | None:
        return self._loss if self.finite else None

    @property
    def finite(self) -> bool:
        return math.isfinite(self._loss or 0.0)

    def epsilon(self, on_gpu: bool) -> float:
        tf32 = False
        with contextlib.suppress(RuntimeError):  # from torch 2.9, where the newer way of setting it was used
            tf32 = on_gpu and torch.backends.cuda.matmul.allow_tf32
        return max([_TF32 if tf32 else 0.0, *map(tensors.epsilon_of, self.dtypes)])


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
