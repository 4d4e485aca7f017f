"""One training loop, which FairScale's side and torch's DDP both go through."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import torch

from torchmatrix.kit.compare import Training
from torchmatrix.kit.data import Batch, batches
from torchmatrix.kit.fairscale.options import Option
from torchmatrix.kit.fairscale.sides import Branched, PlainSide
from torchmatrix.kit.models import loss_of
from torchmatrix.ranks.world import World

STEPS = 4
CLIP_AT = 0.25  # far below the gradients' norm, so that every step is clipped


def train_with(world: World, kind: type[PlainSide], options: Option) -> Training:
    return _train(kind(world, options))


def train_with_ddp(world: World, like: type[PlainSide], options: Option) -> Training:
    """Unbroken, and with nothing of FairScale."""
    return _train(PlainSide(world, options & ~(Option.RESUMED | Option.RECOMPUTED), like=like))


def batches_in_a_step(options: Option) -> int:
    return 2 if options & (Option.ACCUMULATION | Option.NO_SYNC) else 1


def data_for(world: World, options: Option) -> list[Batch]:
    """The batches of every step, and then one for validation."""
    return batches(world, Branched.sample, STEPS * batches_in_a_step(options) + 1, size=8)


def _train(side: PlainSide) -> Training:
    options, in_a_step = side.options, batches_in_a_step(side.options)
    *data, held_out = data_for(side.world, options)
    initial, scheduler, losses = side.weights(), _scheduler(side), []
    for step in range(STEPS):
        if Option.RESUMED in options and step == STEPS // 2:
            side, scheduler = _resume(side, scheduler)
        if Option.THAWED in options and step == 1:
            side.thaw()
        side.model.use_branch = Option.UNUSED not in options or step % 2 == 1
        losses += _accumulate(side, data[step * in_a_step : (step + 1) * in_a_step])
        if Option.CLIPPING in options:
            side.clip(CLIP_AT)
        side.optimizer.step()
        if scheduler:
            scheduler.step()
        # The last one also hands rank 0's buffers to the other ranks, where the wrapper does that.
        if Option.VALIDATION in options or step == STEPS - 1:
            losses.append(_validate(side, held_out))
    if side.model.computed_in != {side.dtype}:
        raise AssertionError(f"the model computed in {side.model.computed_in}, and not in {side.dtype}")
    return Training(initial, side.weights(), losses)


def _accumulate(side: PlainSide, data: Sequence[Batch]) -> list[float]:
    side.optimizer.zero_grad(**({} if Option.DEFAULT_ZERO_GRAD in side.options else {"set_to_none": False}))
    losses = []
    for batch in data:
        local = Option.NO_SYNC in side.options and batch is not data[-1]
        with side.wrapped.no_sync() if local else contextlib.nullcontext():
            with side.precision():
                loss = loss_of(side.wrapped, batch) / len(data)
            side.backward(loss)
        losses.append(loss.item())
    return losses


def _validate(side: PlainSide, batch: Batch) -> float:
    side.wrapped.eval()
    with torch.no_grad(), side.precision():
        loss = loss_of(side.wrapped, batch)
    side.wrapped.train()
    return float(loss)


def _scheduler(side: PlainSide) -> Any:
    return torch.optim.lr_scheduler.StepLR(side.optimizer, 1, 0.5) if Option.SCHEDULER in side.options else None


def _resume(stopped: PlainSide, scheduler: Any) -> tuple[PlainSide, Any]:
    stopped.save()
    side = type(stopped)(stopped.world, stopped.options, seed=1)  # other weights, so that all must come from the file
    resumed = _scheduler(side)
    side.load()
    if resumed:
        resumed.load_state_dict(scheduler.state_dict())
    return side, resumed
