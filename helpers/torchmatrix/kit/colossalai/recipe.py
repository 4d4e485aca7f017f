"""What to train and how, said once for ColossalAI and for plain torch, and the loop that runs either."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from torchmatrix.kit.colossalai.models import Checkpointing
from torchmatrix.kit.compare import ROUNDING, Tensors, Training, assert_close, assert_finite, assert_trained
from torchmatrix.kit.data import Batch, batches
from torchmatrix.kit.models import Mlp, seeded
from torchmatrix.kit.reference import MakeOptimizer, sgd
from torchmatrix.ranks.world import World

# Against torch in the same dtype, only the order of sums differs. In half precision that can move a rounding by one
# unit in the last place, of values of about 1.
SAME_DTYPE = {torch.float32: ROUNDING, torch.float16: 2**-10, torch.bfloat16: 2**-7}


@dataclass(frozen=True)
class ZeroRecipe:
    model: Any = Mlp
    optimizer: MakeOptimizer = sgd
    dtype: torch.dtype = torch.float32
    steps: int = 3
    accumulate: int = 1  # batches in a step
    no_sync: bool = False  # for all but the last batch of a step
    max_norm: float = 0.0  # 0 is no clipping
    schedule: bool = False
    first_group: int = 0  # so many parameters get a group with a rate and a decay of its own
    loss_scale: float = 2.0**7  # for fp16; low enough that no step overflows
    checkpointing: Checkpointing = Checkpointing.OFF  # the reference never checkpoints

    @property
    def tolerance(self) -> float:
        return SAME_DTYPE[self.dtype]

    def data(self, world: World) -> list[Batch]:
        return batches(world, self.model.sample, self.steps * self.accumulate)

    def build(self, seed: int = 0) -> Any:
        model = seeded(self.model, seed)
        model.checkpointing = self.checkpointing
        return model

    def optimize(self, parameters: Iterable[Any]) -> tuple[Any, Any]:
        """The optimizer and its scheduler."""
        listed = list(parameters)
        first, rest = listed[: self.first_group], listed[self.first_group :]
        groups = [{"params": first, "lr": 0.1, "weight_decay": 0.1}, {"params": rest}]
        optimizer = self.optimizer(groups if first else rest)
        # A rate that depends on the step's number, so that a scheduler which restarts shows.
        rate = (lambda step: 1 / (1 + step)) if self.schedule else (lambda step: 1.0)
        return optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, rate)


@dataclass(frozen=True)
class ZeroSide:
    """One side of a comparison, ready to train."""

    recipe: ZeroRecipe
    module: Any  # the model itself
    model: Any  # and in its wrapper
    optimizer: Any
    scheduler: Any
    backward: Callable[[torch.Tensor], object]
    gradients: Callable[[], Tensors]  # averaged over the ranks, and unscaled
    no_sync: Callable[[], Any]

    def weights(self) -> Tensors:
        return {name: weight.detach().cpu().clone() for name, weight in self.module.named_parameters()}

    def forward_and_backward(self, batch: Batch) -> torch.Tensor:
        inputs, labels = batch
        outputs = self.model(inputs.to(self.recipe.dtype))
        self.backward(torch.nn.functional.cross_entropy(outputs.float(), labels) / self.recipe.accumulate)
        return outputs.detach()


@dataclass(frozen=True)
class Run:
    initial: Tensors
    outputs: Tensors
    gradients: Tensors
    final: Tensors


def train(side: ZeroSide, data: Sequence[Batch]) -> Run:
    recipe, initial = side.recipe, side.weights()
    outputs, gradients = {}, {}
    for number, batch in enumerate(data, 1):
        step, waiting = divmod(number, recipe.accumulate)
        with side.no_sync() if recipe.no_sync and waiting else contextlib.nullcontext():
            outputs[f"the output for batch {number}"] = side.forward_and_backward(batch)
        if not waiting:
            gradients.update({f"the gradient of {name} in step {step}": g for name, g in side.gradients().items()})
            side.optimizer.step()
            side.optimizer.zero_grad()
            side.scheduler.step()
    return Run(initial, outputs, gradients, side.weights())


def assert_same_run(actual: Run, expected: Run, tolerance: float, what: str) -> float:
    """In gradients, outputs and weights. Returns the largest difference."""
    __tracebackhide__ = True
    assert_trained(Training(expected.initial, expected.final), tolerance)
    assert_finite(actual.final)
    return max(
        # Gradients are far below 1, where a half type's last place at 1 would admit a wholly wrong one.
        assert_close(actual.gradients, expected.gradients, tolerance, what, relative=tolerance > ROUNDING),
        assert_close(actual.outputs, expected.outputs, tolerance, what),
        assert_close(actual.final, expected.final, tolerance, f"{what} after training"),
    )
