"""Faults on the path that every Trainer and every Fabric takes."""

from __future__ import annotations

import time
from typing import Any

import pytest
import torch

from torchmatrix.kit.lightning.adapter import Fabric, FabricModule, FabricOptimizer, fabric_package, pl
from torchmatrix.kit.planting import fault, wrap


@fault
def skipped_all_reduce(patch: pytest.MonkeyPatch) -> None:
    """DDP is set up, and never averages the gradients."""

    def unsynchronised(wrapped: Any) -> Any:
        wrapped.register_comm_hook(None, _keep_local)
        return wrapped

    wrap(
        patch,
        fabric_package.strategies.DDPStrategy,
        "setup_module",
        lambda setup, *given: unsynchronised(setup(*given)),
    )
    wrap(patch, pl.strategies.DDPStrategy, "_setup_model", lambda setup, *given: unsynchronised(setup(*given)))


@fault
def doubled_gradients(patch: pytest.MonkeyPatch) -> None:
    """The backward pass starts from twice the loss."""
    for owner in (Fabric, pl.LightningModule):
        wrap(
            patch,
            owner,
            "backward",
            lambda backward, self, loss, *rest, **options: backward(self, 2 * loss, *rest, **options),
        )


@fault
def dropped_optimizer_step(patch: pytest.MonkeyPatch) -> None:
    """The second step of the optimizer is lost."""
    calls = []

    def step(original: Any, self: Any, closure: Any = None, **options: Any) -> Any:
        calls.append(self)
        if len(calls) != 2:
            return original(self, closure=closure, **options)
        return closure() if closure else None

    wrap(patch, FabricOptimizer, "step", step)
    wrap(patch, pl.core.optimizer.LightningOptimizer, "step", step)


@fault
def twice_as_slow(patch: pytest.MonkeyPatch) -> None:
    """Each part of a step is followed by a wait as long as itself."""

    def slowly(original: Any, *arguments: Any, **options: Any) -> Any:
        start = time.perf_counter()
        result = original(*arguments, **options)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        time.sleep(time.perf_counter() - start)
        return result

    for owner, name in ((FabricModule, "forward"), (Fabric, "backward"), (FabricOptimizer, "step")):
        wrap(patch, owner, name, slowly)
    wrap(patch, pl.LightningModule, "optimizer_step", slowly)  # its closure holds the forward and backward passes


@fault
def leaked_memory(patch: pytest.MonkeyPatch) -> None:
    """Each backward pass leaves a megabyte on the device."""
    kept = []

    def leaky(backward: Any, self: Any, loss: Any, *rest: Any, **options: Any) -> Any:
        kept.append(loss.new_zeros(2**18))
        return backward(self, loss, *rest, **options)

    for owner in (Fabric, pl.LightningModule):
        wrap(patch, owner, "backward", leaky)


def _keep_local(state: Any, bucket: Any) -> Any:
    future: Any = torch.futures.Future()
    future.set_result(bucket.buffer())
    return future


_keep_local.__annotations__.clear()  # DDP compares a hook's annotations with its own classes
