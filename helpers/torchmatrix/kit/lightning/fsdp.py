"""Fabric's FSDP strategy through one interface, from Lightning 1.9 on."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.distributed.fsdp.wrap import wrap

from torchmatrix.kit.compare import ROUNDING
from torchmatrix.kit.data import Batch
from torchmatrix.kit.lightning.adapter import fabric_package, launch_fabric
from torchmatrix.kit.lightning.fsdp_stand_in import FP16_RUNS_ON_CPU
from torchmatrix.kit.models import loss_of, seeded
from torchmatrix.kit.reference import sgd, train_step
from torchmatrix.kit.sharded_model import HALF_TOLERANCES, Block, TwoBlocks, gather_weights, is_block, layers_of
from torchmatrix.kit.versions import has, needs_hardware, unsupported
from torchmatrix.ranks.world import World


class Precision(enum.Enum):
    FP32 = torch.float32
    FP16 = torch.float16
    BF16 = torch.bfloat16

    @property
    def dtype(self) -> torch.dtype:
        return self.value

    @property
    def tolerance(self) -> float:
        return HALF_TOLERANCES.get(self.dtype, ROUNDING)

    @property
    def parameter_dtype(self) -> torch.dtype:
        """Lightning 2.0.3 to 2.5 gather fp32 parameters and leave the narrowing to autocast."""
        return torch.float32 if has("lightning", ">=2.0.3,<2.6") else self.dtype

    @property
    def argument(self) -> object:
        if self is Precision.FP32:
            return 32
        name = "16" if self is Precision.FP16 else "bf16"
        return f"{name}-mixed" if has("lightning", ">=2") else name


class Wrapping(enum.Enum):
    MANUAL = enum.auto()
    AUTO = enum.auto()


class Kind(enum.Enum):
    """Of checkpoint."""

    FULL = "full"
    SHARDED = "sharded"


@dataclass(frozen=True)
class Sharded:
    """A model and its optimizer, set up by Fabric."""

    fabric: Any
    model: Any
    optimizer: Any
    layers: dict[str, Any]

    @property
    def blocks(self) -> list[Block]:
        return [layer for layer in self.layers.values() if isinstance(layer, Block)]

    def weights(self) -> dict[str, torch.Tensor]:
        return gather_weights(self.model, self.layers)

    def backward(self, batch: Batch) -> None:
        self.fabric.backward(loss_of(self.model, batch))

    def train(self, data: Iterable[Batch]) -> None:
        for batch in data:
            train_step(self.model, self.optimizer, batch, self.fabric.backward)

    def save(self, path: Path, **extras: Any) -> None:
        if has("lightning", ">=2.1"):
            self.fabric.save(path, {"model": self.model, "optimizer": self.optimizer, **extras})
        elif has("lightning", ">=2"):
            self.fabric.save(path, {"model": self.model, **extras})
        else:
            self.fabric.save({"model": self.model.state_dict(), **extras}, path)
        self.fabric.barrier()

    def load(self, path: Path) -> dict[str, Any]:
        """Restores the model and the optimizer, and returns what else was saved."""
        return dict(self.fabric.load(path, {"model": self.model, "optimizer": self.optimizer}))


def launch_fsdp(world: World, precision: Precision = Precision.FP32, **options: Any) -> Any:
    if precision is Precision.FP16 and not world.gpus and not FP16_RUNS_ON_CPU:
        needs_hardware("needs a GPU (before torch 2.3, FSDP's fp16 scaler has no CPU form)")
    strategy = fabric_package.strategies.FSDPStrategy(**options)
    return launch_fabric(world, strategy=strategy, accelerator="cuda", precision=precision.argument)


def shard_with_fabric(
    world: World,
    wrapping: Wrapping,
    precision: Precision = Precision.FP32,
    recompute: bool = True,
    seed: int = 0,
    **options: Any,
) -> Sharded:
    if wrapping is Wrapping.AUTO:
        options["auto_wrap_policy"] = {Block} if has("lightning", ">=2.1") else is_block
    if recompute:
        by_policy = has("lightning", ">=2.1")
        options.update(
            {"activation_checkpointing_policy": {Block}} if by_policy else {"activation_checkpointing": Block}
        )
    fabric = launch_fsdp(world, precision, **options)
    start = seeded(TwoBlocks, seed).state_dict()
    with fabric.init_module() if has("lightning", ">=2.1") else fabric.sharded_model():
        model = TwoBlocks()
        model.load_state_dict(start)  # another dtype draws other numbers, and that gap would hide any other
        layers = layers_of(model)
        if wrapping is Wrapping.MANUAL:
            # The head too: from Lightning 2.1, nothing wraps what a model that was wrapped by hand leaves over.
            for index, layer in enumerate(model):
                model[index] = wrap(layer)
    wrapped = fabric.setup_module(model)
    return Sharded(fabric, wrapped, fabric.setup_optimizers(sgd(wrapped.parameters())), layers)


def accumulate_and_step(sharded: Sharded, group: Sequence[Batch]) -> None:
    sharded.optimizer.zero_grad()
    for number, batch in enumerate(group, 1):
        last = number == len(group)
        with contextlib.nullcontext() if last else sharded.fabric.no_backward_sync(sharded.model):
            sharded.backward(batch)
    sharded.optimizer.step()


def full_checkpoint_options() -> dict[str, Any]:
    """Before Lightning 2.1, a full checkpoint is the only kind."""
    if has("lightning", "<2.1"):
        return {}
    if has("torch", "<2"):
        unsupported("from Lightning 2.1, FSDP checkpoints need torch 2.0")
    return {"state_dict_type": Kind.FULL.value}


def checkpoint_options(world: World, kind: Kind) -> dict[str, Any]:
    """The strategy's options for a checkpoint that holds the optimizer too."""
    if has("lightning", "<2.1"):
        unsupported("Fabric saves and loads an FSDP optimizer, and sharded checkpoints, from Lightning 2.1")
    options = full_checkpoint_options()
    if kind is Kind.SHARDED and not world.gpus and has("torch", "<2.1"):
        needs_hardware("needs a GPU (before torch 2.1, a sharded state dict places its shards on CUDA)")
    return {**options, "state_dict_type": kind.value}


def narrowest_dtype(tensors: Iterable[torch.Tensor]) -> torch.dtype:
    """The narrowest that holds every value exactly."""
    values = torch.cat([tensor.detach().flatten().float() for tensor in tensors])
    dtypes = (torch.bfloat16, torch.float16, torch.float32)
    return next((dtype for dtype in dtypes if torch.equal(values.to(dtype).float(), values)), torch.float32)
