"""Starts the stages of a PipeRPCWrapper, and trains through it and through the same layers in one process."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from fairscale.nn import PipeRPCWrapper, model_parallel
from torch import nn
from torch.distributed import rpc

from torchmatrix.kit.compare import ROUNDING, Tensors, Training, assert_close, assert_same_training
from torchmatrix.kit.data import Batch
from torchmatrix.kit.fairscale.adapter import load_own
from torchmatrix.kit.fairscale.mpi_group import mpi_backend
from torchmatrix.kit.models import loss_of
from torchmatrix.kit.reference import sgd
from torchmatrix.ranks.world import World

Update = Callable[[nn.Module], None]


@contextlib.contextmanager
def stages(world: World, record_property: Callable[[str, object], None], width: int = 1) -> Iterator[bool]:
    """`width` pipelines side by side. Yields whether this rank leads one. The others serve until the leaders end."""
    backend = mpi_backend()
    record_property("pipeline_backend", backend)
    model_parallel.initialize_model_parallel(width, world.size // width, pipeline_backend=backend)
    # Sockets only: TensorPipe's other transports need rights that a container may not give.
    options = rpc.TensorPipeRpcBackendOptions(
        init_method=f"file://{os.path.abspath('rpc-store')}",
        rpc_timeout=0,  # none: the scenario's own deadline shows where each rank waits
        _transports=["uv"],
        _channels=["basic"],
    )
    rpc.init_rpc(_workers()[world.rank], rank=world.rank, world_size=world.size, rpc_backend_options=options)
    yield model_parallel.get_pipeline_parallel_group().rank() == 0
    dist.barrier()
    rpc.shutdown()


def make_pipe(layers: Sequence[nn.Module], balance: Sequence[int], chunks: int = 1) -> Any:
    """`balance` counts each stage's layers, and a reused layer only where it first appears."""
    return PipeRPCWrapper(list(layers), list(balance), worker_map=_workers(), chunks=chunks)


def descend(module: nn.Module) -> None:
    """SGD by hand. torch's first optimizer imports its compiler, which takes each new process seconds."""
    for parameter in module.parameters():
        parameter.data -= 0.5 * parameter.grad
        parameter.grad = None


def step_own_optimizer(module: Any) -> None:
    if not hasattr(module, "optimizer"):
        module.optimizer = sgd(module.parameters())
    module.optimizer.step()
    module.optimizer.zero_grad()


@dataclass(frozen=True)
class PipeTrace:
    training: Training
    gradients: Tensors  # of every step
    outputs: Tensors  # in evaluation mode, before and after training


def train_in_sequence(
    world: World, layers: Sequence[nn.Module], data: Sequence[Batch], update: Update = descend
) -> PipeTrace:
    model = nn.Sequential(*layers).to(world.device)
    return _train(model, data, lambda: dict(_copies(model.named_parameters())), lambda: update(model))


def train_in_pipe(pipe: Any, data: Sequence[Batch], update: Update = descend) -> PipeTrace:
    return _train(pipe, data, lambda: _collect(pipe), lambda: _on_each_stage(pipe, _apply, update))


def assert_same_trace(actual: PipeTrace, expected: PipeTrace, what: str) -> None:
    """To rounding, because micro-batches and parallel layers split the sums."""
    __tracebackhide__ = True
    assert_close(actual.gradients, expected.gradients, ROUNDING, what)
    assert_close(actual.outputs, expected.outputs, ROUNDING, what)
    assert_same_training(actual.training, expected.training, ROUNDING, what)


_Copies = dict[str, tuple[torch.Tensor, Any]]  # each parameter's value and gradient


def _train(model: Any, data: Sequence[Batch], look: Callable[[], _Copies], update: Callable[[], None]) -> PipeTrace:
    def weights() -> Tensors:
        return {name: value for name, (value, _) in look().items()}

    outputs = {"the output before training": model.eval()(data[0][0]).detach()}
    initial, losses, gradients = weights(), [], {}
    for step, batch in enumerate(data, 1):
        loss = loss_of(model.train(), batch)
        loss.backward()
        losses.append(loss.item())
        found = {name: gradient for name, (_, gradient) in look().items() if gradient is not None}
        gradients.update({f"step {step}'s gradient of {name}": gradient for name, gradient in found.items()})
        update()
    outputs["the output after training"] = model.eval()(data[0][0]).detach()
    return PipeTrace(Training(initial, weights(), losses), gradients, outputs)


def _on_each_stage(pipe: Any, callback: Callable[[Any, Any], None], context: Any = None) -> None:
    # backward() returns once the last stage has been sent its gradient. The first stage holds its lock until its own
    # gradients have come back, and by then every other stage holds its own, which foreach_worker waits for.
    with pipe.model.lock:
        pass
    pipe.foreach_worker(callback, context, include_self=True)


def _collect(pipe: Any) -> _Copies:
    """Through files, because foreach_worker returns nothing. It also swallows errors, so no file is read twice."""
    _on_each_stage(pipe, _write_stage)
    found = {}
    for rank in model_parallel.get_pipeline_parallel_ranks():
        found.update(load_own(f"stage-{rank}.pt"))
        os.remove(f"stage-{rank}.pt")
    return found


def _write_stage(_: None, stage: nn.Module) -> None:
    # A stage puts the number of its own partition before the layer's number in the whole model.
    copies = {name.partition(".")[2]: pair for name, pair in _copies(stage.named_parameters())}
    torch.save(copies, f"stage-{dist.get_rank()}.pt")


def _apply(update: Update, stage: nn.Module) -> None:
    update(stage)


def _copies(parameters: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, tuple[torch.Tensor, Any]]]:
    for name, parameter in parameters:
        yield name, (parameter.detach().clone(), None if parameter.grad is None else parameter.grad.clone())


def _workers() -> dict[int, str]:
    return {rank: f"worker{rank}" for rank in range(dist.get_world_size())}
