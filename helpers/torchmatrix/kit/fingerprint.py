"""Fixed training runs, the same in every cell, and the fingerprint of where they end.

Nothing here draws from torch's generators, whose streams may change between releases and differ between devices.
Any change to a run changes its fingerprint, so give a changed run a new name.
"""

from __future__ import annotations

import hashlib
import math
import random
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from torchmatrix.kit.compare import Tensors, Training, assert_same_training
from torchmatrix.kit.data import Batch
from torchmatrix.kit.models import CLASSES, Mlp, loss_of
from torchmatrix.results.drift import DRIFT_LIMIT

EPOCHS, STEPS_AN_EPOCH, BATCH_SIZE = 3, 4, 8
DECAY_AN_EPOCH = 0.5
_VALUES_A_TENSOR = 4


class _Convolutional(nn.Sequential):
    sample = (2, 6, 6)

    def __init__(self) -> None:
        super().__init__(
            *(nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.GELU(), nn.AvgPool2d(2)),
            *(nn.Flatten(), nn.Linear(16, CLASSES)),
        )


class _Attention(nn.Sequential):
    sample = (5, 8)

    def __init__(self) -> None:
        layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, activation="gelu", batch_first=True)
        super().__init__(layer, nn.Flatten(), nn.Linear(40, CLASSES))


@dataclass(frozen=True)
class FixedRun:
    """The models are smooth: a ReLU at zero, or a tie in a maximum, would turn rounding into a jump."""

    architecture: Any
    adamw: bool  # otherwise SGD with momentum

    @property
    def rate(self) -> float:
        return 0.003 if self.adamw else 0.05

    def model(self) -> Any:
        model = self.architecture()
        for name, parameter in model.named_parameters():
            parameter.data = _uniform(name, parameter.shape) / 2
        return model

    def data(self, rank: int = 0, device: torch.device | str = "cpu") -> list[Batch]:
        """One epoch."""
        inputs = _uniform(f"inputs {rank}", (STEPS_AN_EPOCH, BATCH_SIZE, *self.architecture.sample))
        labels = (_uniform(f"labels {rank}", (STEPS_AN_EPOCH, BATCH_SIZE)).abs() * CLASSES).long()
        return list(zip(inputs.to(device), labels.to(device)))

    def optimizer_and_scheduler(self, parameters: Any) -> tuple[Any, Any]:
        """With torch's defaults wherever it has one, so that a changed default shows."""
        kind, settings = (torch.optim.AdamW, {}) if self.adamw else (torch.optim.SGD, {"momentum": 0.9})
        optimizer = kind(parameters, lr=self.rate, **settings)
        return optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 1, DECAY_AN_EPOCH)

    def by_hand(self, ranks: int = 1) -> Training:
        """The reference: in float64 on the CPU, with the optimizer and the schedule written out."""
        model, data = self.model().double(), [self.data(rank) for rank in range(ranks)]
        initial, parameters = parameters_of(model), list(model.parameters())
        moments = [(torch.zeros_like(p), torch.zeros_like(p)) for p in parameters]
        for step in range(EPOCHS * STEPS_AN_EPOCH):
            epoch, index = divmod(step, STEPS_AN_EPOCH)
            losses = [nn.functional.cross_entropy(model(d[index][0].double()), d[index][1]) for d in data]
            gradients = torch.autograd.grad(torch.stack(losses).mean(), parameters)
            for parameter, gradient, (first, second) in zip(parameters, gradients, moments):
                direction = self._direction(parameter.data, gradient, first, second, step + 1)
                parameter.data -= self.rate * DECAY_AN_EPOCH**epoch * direction
        return Training(initial, parameters_of(model))

    def _direction(self, weight: Any, gradient: Any, first: Any, second: Any, count: int) -> Any:
        if not self.adamw:
            return first.mul_(0.9).add_(gradient)
        mean = first.mul_(0.9).add_(0.1 * gradient) / (1 - 0.9**count)
        square = second.mul_(0.999).add_(0.001 * gradient**2) / (1 - 0.999**count)
        return mean / (square.sqrt() + 1e-8) + 0.01 * weight


RUNS = {
    "mlp-adamw": FixedRun(Mlp, adamw=True),
    "convolution-sgd": FixedRun(_Convolutional, adamw=False),
    "attention-sgd": FixedRun(_Attention, adamw=False),
}


def parameters_of(model: nn.Module) -> dict[str, torch.Tensor]:
    return {name: parameter.detach().cpu().clone() for name, parameter in model.named_parameters()}


def train_epochs(
    model: Any,
    optimizer: Any,
    scheduler: Any,
    data: Sequence[Batch],
    epochs: int = EPOCHS,
    backward: Callable[[Any], object] = torch.Tensor.backward,
) -> None:
    for _ in range(epochs):
        for batch in data:
            optimizer.zero_grad()
            backward(loss_of(model, batch))
            optimizer.step()
        scheduler.step()


def fingerprint(weights: Tensors) -> dict[str, Any]:
    """In the form that results/drift.py reads: a digest of every value, and a few values from each tensor."""
    digest, values = hashlib.sha256(), []
    for name in sorted(weights):
        numbers = weights[name].flatten().tolist()
        digest.update(struct.pack(f"<{len(numbers)}d", *numbers))
        values += [float(f"{number:.9g}") for number in numbers[:: math.ceil(len(numbers) / _VALUES_A_TENSOR)]]
    return {"sha256": digest.hexdigest(), "values": values}


def record_and_check(model: nn.Module, run: FixedRun, ranks: int, record: Callable[[str, object], None]) -> None:
    """The fingerprint comes first, so that a run which went wrong still shows how far it is from other cells."""
    __tracebackhide__ = True
    final = parameters_of(model)
    if all(tensor.isfinite().all() for tensor in final.values()):
        record("fingerprint", fingerprint(final))
    actual = Training(parameters_of(run.model()), final)
    assert_same_training(actual, run.by_hand(ranks), DRIFT_LIMIT, "the same steps written out in float64")


def _uniform(label: str, shape: Sequence[int]) -> torch.Tensor:
    """Between -1 and 1. Python promises that random() gives the same numbers for a seed in every release."""
    generator = random.Random(int.from_bytes(label.encode(), "big"))
    return torch.tensor([2 * generator.random() - 1 for _ in range(math.prod(shape))], dtype=torch.float32).view(shape)
