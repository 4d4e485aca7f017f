"""A training run as a choice of options, and the torch objects that every way of running it is built from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, TensorDataset

from torchmatrix.kit.compare import EXACT, Training, assert_close, assert_trained, weights_of
from torchmatrix.kit.data import Batch, batches
from torchmatrix.kit.models import CLASSES, seeded
from torchmatrix.kit.pairwise import covering_rows
from torchmatrix.kit.reference import adam, sgd
from torchmatrix.kit.torch.adapter import require_bf16
from torchmatrix.kit.versions import has, needs_hardware
from torchmatrix.ranks.world import World

# The first option of an axis is its default. No name is a part of another, so that `*name*` finds just its scenarios.
AXES = {
    "ddp": ("default-ddp", "static-graph", "bucket-view", "one-device"),
    "optimization": ("automatic", "manual", "two-optimizers"),
    "optimizer": ("sgd", "adam"),
    "accumulation": ("every-batch", "accumulate"),
    "clipping": ("unclipped", "clip-norm", "clip-value"),
    "scheduler": ("constant-lr", "lr-by-step", "lr-by-epoch", "lr-on-plateau"),
    "parameters": ("all-trained", "frozen", "unused"),
    "precision": ("fp32", "bf16", "fp64", "fp16"),
    "validation": ("no-validation", "val-epoch-end", "val-mid-epoch"),
    "data": ("sized", "iterable", "limited"),
    "interruption": ("unbroken", "resume"),
}
_OPTIONS = {option for axis in AXES.values() for option in axis}

EPOCHS = 3
SAMPLES, BATCH_SIZE = 18, 4  # for each rank: five batches, of which the last is short
LIMITED_BATCHES = 4
VALIDATE_EVERY = 2  # batches, so that it falls inside a window of accumulation
CLIP_NORM, CLIP_VALUE = 0.5, 0.05  # both well below this model's gradients
PLATEAU_SCORES = (1.0, 2.0, 0.5)  # by epoch: only the second is no improvement


@dataclass(frozen=True)
class Recipe:
    options: tuple[str, ...] = ()  # other than defaults

    @staticmethod
    def of(*options: str) -> Recipe:
        if unknown := set(options) - _OPTIONS:
            raise ValueError(f"no such options: {sorted(unknown)}")
        return Recipe(tuple(option for axis in AXES.values() for option in axis[1:] if option in options))

    def __str__(self) -> str:
        return "+".join(self.options) or "defaults"

    def has(self, *any_of: str) -> bool:
        return not set(Recipe.of(*any_of).options).isdisjoint(self.options)

    def pick(self, default: Any, by_option: Mapping[str, Any]) -> Any:
        return next((value for option, value in by_option.items() if self.has(option)), default)

    @property
    def window(self) -> int:
        """Batches to a step. An epoch is no multiple of it, so its last window is short."""
        return 3 if self.has("accumulate") else 1

    @property
    def precision(self) -> str:
        return str(self.pick("32-true", {"bf16": "bf16-mixed", "fp16": "16-mixed", "fp64": "64-true"}))

    @property
    def ddp_options(self) -> dict[str, bool]:
        return {
            "static_graph": self.has("static-graph"),
            "gradient_as_bucket_view": self.has("bucket-view"),
            "find_unused_parameters": self.has("unused", "two-optimizers") and not self.has("static-graph"),
        }

    def make_optimizers(self, net: Net) -> list[Any]:
        parts = [net.body, net.heads] if self.has("two-optimizers") else [net]
        return [(adam if self.has("adam") else sgd)(part.parameters()) for part in parts]

    def make_schedulers(self, optimizers: Sequence[Any]) -> list[Any]:
        if self.has("lr-on-plateau"):
            return [lr_scheduler.ReduceLROnPlateau(each, factor=0.5, patience=0) for each in optimizers]
        if self.has("lr-by-step"):
            return [lr_scheduler.StepLR(each, step_size=3, gamma=0.8) for each in optimizers]
        return [lr_scheduler.StepLR(each, step_size=1, gamma=0.5) for each in optimizers if self.has("lr-by-epoch")]

    def make_scaler(self, world: World) -> Any:
        """It starts high enough to overflow and grows quickly, so its state shapes the run."""
        if not self.has("fp16"):
            return None
        if has("torch", ">=2.3"):
            return torch.amp.GradScaler(world.device.type, init_scale=2.0**19, growth_interval=3)
        return torch.cuda.amp.GradScaler(init_scale=2.0**19, growth_interval=3)

    def require_hardware(self, world: World) -> None:
        if self.has("fp16") and not world.gpus and has("torch", "<2.3"):
            needs_hardware("needs a GPU (torch scales gradients on the CPU only from 2.3)")
        if self.has("bf16"):
            require_bf16(world)


def each_alone(without: Iterable[str] = ()) -> list[Recipe]:
    return [Recipe(), *(Recipe.of(option) for axis in _axes(without) for option in axis[1:])]


def every_pair(
    without: Iterable[str] = (), apart: Iterable[Iterable[str]] = (), beyond: Iterable[Recipe] = ()
) -> list[Recipe]:
    return [Recipe.of(*row) for row in covering_rows(_axes(without), apart, (recipe.options for recipe in beyond))]


def _axes(without: Iterable[str]) -> list[list[str]]:
    left_out = set(without)
    return [[option for option in axis if option not in left_out] for axis in AXES.values()]


class Net(nn.Module):
    """Its batch norm has buffers, and computes something else in eval mode."""

    sample = (8,)

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.BatchNorm1d(16))
        self.heads = nn.ModuleList(nn.Linear(16, CLASSES) for _ in range(2 if recipe.has("unused") else 1))
        self.body[0].requires_grad_(not recipe.has("frozen"))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.heads[0](self.body(inputs))


def make_net(world: World, recipe: Recipe, seed: int = 0) -> Net:
    """Each rank starts with other weights, until DDP hands out those of rank 0."""
    return seeded(lambda: Net(recipe), seed + world.rank)


class _Stream(IterableDataset):
    def __init__(self, data: Sequence[Batch]) -> None:
        self._data = data

    def __iter__(self) -> Iterator[Batch]:
        return iter(self._data)


def training_loader(world: World, recipe: Recipe) -> DataLoader[Any]:
    """It brings its own sampler. The ones that Lightning adds differ by release, and have their own scenarios."""
    if recipe.has("iterable"):
        return DataLoader(_Stream(batches(world, Net.sample, steps=5, device="cpu")), batch_size=None)
    ((inputs, labels),) = batches(World(0, 1), Net.sample, steps=1, size=SAMPLES * world.size)
    dataset = TensorDataset(inputs, labels)
    return DataLoader(dataset, BATCH_SIZE, sampler=DistributedSampler(dataset, world.size, world.rank))


def validation_loader(world: World) -> DataLoader[Any]:
    return DataLoader(_Stream(batches(world, Net.sample, steps=1, seed=1, device="cpu")), batch_size=None)


@dataclass
class History:
    """What one rank saw. A resumed run goes on writing to the same one."""

    rates: list[float] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    validation_losses: list[float] = field(default_factory=list)
    weights: Mapping[str, torch.Tensor] = field(default_factory=dict)

    def note(self, optimizer: Any, loss: torch.Tensor) -> None:
        self.rates.append(optimizer.param_groups[0]["lr"])
        self.losses.append(loss.item())

    def comparable(self, world: World) -> dict[str, torch.Tensor]:
        """Only rank 0's buffers are saved, and when the others' are overwritten is a scenario of its own."""
        series = {"the learning rate": self.rates, "the loss": self.losses}
        if world.rank == 0:
            series["the validation loss"] = self.validation_losses
        weights = {name: value for name, value in self.weights.items() if world.rank == 0 or "running" not in name}
        return {**{name: torch.tensor(values, dtype=torch.float64) for name, values in series.items()}, **weights}


def assert_same_history(world: World, recipe: Recipe, actual: History, expected: History) -> None:
    __tracebackhide__ = True
    first = {name: value for name, value in weights_of(make_net(World(0, 1), recipe)).items() if "heads.0" in name}
    assert_trained(Training(first, expected.weights), by_more_than=1e-3)
    assert_close(
        actual.comparable(world),
        expected.comparable(world),
        EXACT,
        "plain torch",
        by_step=("the learning rate", "the loss"),
    )
