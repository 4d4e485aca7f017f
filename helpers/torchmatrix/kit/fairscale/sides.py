"""The ways to spread one model over the ranks: torch's DDP, which is the reference, and FairScale's three."""

from __future__ import annotations

import contextlib
import time
from typing import Any

import torch
import torch.distributed as dist
from fairscale.optim import OSS
from torch import nn

from torchmatrix.kit.compare import Tensors, weights_of
from torchmatrix.kit.fairscale.adapter import autocast_dtype, checkpoint_wrapper, fsdp_class, load_own, sharded_ddp
from torchmatrix.kit.fairscale.options import Option
from torchmatrix.kit.models import CLASSES, seeded
from torchmatrix.kit.reference import wrap_in_ddp
from torchmatrix.ranks.world import World


class Branched(nn.Module):
    """The odd width makes FSDP pad its shards."""

    sample = (8,)

    def __init__(self, normalised: bool = False) -> None:
        super().__init__()
        self.stem = nn.Linear(8, 15)
        norm = nn.BatchNorm1d(15) if normalised else nn.Identity()
        self.body = nn.Sequential(nn.Linear(15, 15, bias=not normalised), norm, nn.Tanh())
        self.branch = nn.Linear(15, 15)
        self.head = nn.Linear(15, CLASSES)
        self.use_branch = True
        self.computed_in: set[torch.dtype] = set()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        hidden = self.body(self.stem(inputs).tanh())
        outputs = self.head(hidden + self.branch(hidden) if self.use_branch else hidden)
        self.computed_in.add(outputs.dtype)
        return outputs


class PlainSide:
    """A model, its wrapper and its optimizer. By itself, torch's DDP with a plain optimizer."""

    shares_buffers = True  # rank 0's reach every rank before a forward pass
    fp16_only = False

    def __init__(self, world: World, options: Option, seed: int = 0, like: type[PlainSide] | None = None) -> None:
        """`like` is the side that this one is the reference for."""
        self.world, self.options, self._like = world, options, like or type(self)
        mixed = Option.MIXED_PRECISION in options
        self.dtype = autocast_dtype(world, self._like.fp16_only) if mixed else torch.float32
        self.model = seeded(lambda: Branched(Option.BUFFERS in options), seed).to(world.device)
        self.model.stem.requires_grad_(not options & (Option.FROZEN | Option.THAWED))
        if Option.RECOMPUTED in options:
            self.model.body = checkpoint_wrapper(self.model.body)
        self.wrapped, self.optimizer = self._distribute()

    def _distribute(self) -> tuple[Any, Any]:
        return self._ddp(), self._optimizer(self.model)

    def _ddp(self) -> Any:
        unused = Option.UNUSED in self.options
        return wrap_in_ddp(
            self.world, self.model, broadcast_buffers=self._like.shares_buffers, find_unused_parameters=unused
        )

    def _optimizer(self, holder: nn.Module, sharded: bool = False) -> Any:
        parameters: list[Any] = list(holder.parameters())
        if Option.GROUPS in self.options:
            body = list(self.model.body.parameters())
            rest = [each for each in parameters if all(each is not other for other in body)]
            parameters = [{"params": rest}, {"params": body, "lr": 0.2, "weight_decay": 0.1}]
        kind: Any = torch.optim.Adam if Option.ADAM in self.options else torch.optim.SGD
        settings = {"lr": 0.01} if Option.ADAM in self.options else {"lr": 0.05, "momentum": 0.9}
        return OSS(parameters, kind, **settings) if sharded else kind(parameters, **settings)

    def precision(self) -> Any:
        if self.dtype is torch.float32:
            return contextlib.nullcontext()
        return torch.autocast(self.world.device.type, dtype=self.dtype)

    def backward(self, loss: torch.Tensor) -> None:
        loss.backward()

    def thaw(self) -> None:
        self.model.requires_grad_(True)
        self.wrapped = self._ddp()  # DDP only reduces what needed a gradient when it was built

    def clip(self, limit: float) -> torch.Tensor:
        return nn.utils.clip_grad_norm_(self.model.parameters(), limit)

    def weights(self) -> Tensors:
        return weights_of(self.model)

    def save(self) -> None:
        raise NotImplementedError("the reference is never interrupted")

    def load(self) -> None:
        raise NotImplementedError("the reference is never interrupted")


class OssUnderDdp(PlainSide):
    """Shards the optimizer's state."""

    def _distribute(self) -> tuple[Any, Any]:
        optimizer = self._optimizer(self.model, sharded=True)
        return self._ddp(), optimizer

    def clip(self, limit: float) -> torch.Tensor:
        return self.optimizer.clip_grad_norm(limit)

    def save(self) -> None:
        self.optimizer.consolidate_state_dict(recipient_rank=0)
        if self.world.rank == 0:
            torch.save((self.model.state_dict(), self.optimizer.state_dict()), "checkpoint.pt")
        dist.barrier()

    def load(self) -> None:
        weights, state = load_own("checkpoint.pt")
        self.model.load_state_dict(weights)
        self.optimizer.load_state_dict(state)


class ShardedDdp(OssUnderDdp):
    """Also sends each gradient only to the rank that updates its parameter."""

    buckets = True

    def _distribute(self) -> tuple[Any, Any]:
        optimizer = self._optimizer(self.model, sharded=True)
        return sharded_ddp(self.model, optimizer, self.buckets), optimizer

    def backward(self, loss: torch.Tensor) -> None:
        # Where some gradients never come, it may not wait for the others. A late rank shows that in every run.
        if self.options & (Option.FROZEN | Option.UNUSED) and self.world.rank == 1:
            time.sleep(0.01)
        loss.backward()

    def thaw(self) -> None:
        self.model.requires_grad_(True)


class ShardedDdpWithoutBuckets(ShardedDdp):
    buckets = False


class Fsdp(PlainSide):
    """Also shards the parameters: in a unit for the stem, one for the body, and the root. Saves one full checkpoint."""

    shares_buffers = False
    fp16_only = True
    flatten = True

    def _distribute(self) -> tuple[Any, Any]:
        mixed = Option.MIXED_PRECISION in self.options
        settings = {"flatten_parameters": self.flatten, "mixed_precision": mixed, "fp32_reduce_scatter": mixed}
        self.model.stem = fsdp_class()(self.model.stem, **settings)
        self.model.body = fsdp_class()(self.model.body, **settings)
        wrapped = fsdp_class()(self.model, **settings)
        return wrapped, self._optimizer(wrapped)

    def precision(self) -> Any:
        return contextlib.nullcontext()  # FSDP casts the weights and the inputs itself

    def clip(self, limit: float) -> torch.Tensor:
        return self.wrapped.clip_grad_norm_(limit)

    def weights(self) -> Tensors:
        return weights_of(self.wrapped)

    def save(self) -> None:
        checkpoint = self.wrapped.state_dict(), self.wrapped.gather_full_optim_state_dict(self.optimizer)
        if self.world.rank == 0:
            torch.save(checkpoint, "checkpoint.pt")
        torch.save(dict(self.model.named_buffers()), f"buffers-{self.world.rank}.pt")  # each rank has its own
        dist.barrier()

    def load(self) -> None:
        weights, state = load_own("checkpoint.pt")
        self.wrapped.load_state_dict(weights)
        self.optimizer.load_state_dict(self.wrapped.get_shard_from_optim_state_dict(state))
        for name, saved in load_own(f"buffers-{self.world.rank}.pt").items():
            dict(self.model.named_buffers())[name].copy_(saved)


class FsdpSavingShards(Fsdp):
    def save(self) -> None:
        torch.save((self.wrapped.local_state_dict(), self.optimizer.state_dict()), f"shard-{self.world.rank}.pt")

    def load(self) -> None:
        weights, state = load_own(f"shard-{self.world.rank}.pt")
        self.wrapped.load_local_state_dict(weights)
        self.optimizer.load_state_dict(state)


class FsdpWithoutFlattening(Fsdp):
    flatten = False
