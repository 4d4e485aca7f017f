"""What differs between ColossalAI's releases, from 0.2.8 to 0.5.0."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterator
from typing import Any

import colossalai
import torch
import torch.distributed as dist
from colossalai.booster import Booster as Booster
from colossalai.booster import plugin
from colossalai.logging import get_dist_logger
from colossalai.zero import LowLevelZeroOptimizer as LowLevelZeroOptimizer

from torchmatrix.kit.toolkit import why_kernels_cannot_be_built
from torchmatrix.kit.versions import has, needs_hardware, unsupported
from torchmatrix.ranks.world import World

plugins = plugin

# Up to 0.3.0 a rank owns whole parameters. From 0.3.1 it owns a slice of each.
_WHOLE_PARAMETERS = has("colossalai", "<0.3.1")

# Its first use imports rich, and its first message indexes every module. Done here, no forked rank repeats either.
get_dist_logger().debug("loaded")


def require(feature: str, since: str) -> None:
    if not has("colossalai", f">={since}"):
        unsupported(f"ColossalAI has {feature} from {since}")


def launch(world: World, seed: int) -> None:
    colossalai.launch(rank=world.rank, world_size=world.size, **_address(), **_launch_options(world, seed))


def launch_from_torch(world: World, seed: int) -> None:
    colossalai.launch_from_torch(**_launch_options(world, seed))


def launch_as_task(function: str, world: World, seed: int) -> None:
    """As a task of SLURM or Open MPI: the rank gets the variables of that launcher, in place of torchrun's."""
    names = {
        "launch_from_slurm": ("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NPROCS"),
        "launch_from_openmpi": ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_SIZE"),
    }
    for name, torchruns in zip(names[function], ("RANK", "LOCAL_RANK", "WORLD_SIZE")):
        os.environ[name] = os.environ.pop(torchruns)
    getattr(colossalai, function)(**_address(), **_launch_options(world, seed))


def _address() -> dict[str, Any]:
    return {"host": os.environ["MASTER_ADDR"], "port": int(os.environ["MASTER_PORT"])}


def _launch_options(world: World, seed: int) -> dict[str, Any]:
    if world.gpus and world.backend != "nccl":
        needs_hardware("needs a GPU for each rank (ColossalAI launches with NCCL)")
    return {"backend": world.backend, "seed": seed, **({"config": {}} if has("colossalai", "<0.3.8") else {})}


def zero_optimizer(world: World, optimizer: Any, **options: Any) -> Any:
    for name in options.keys() - inspect.signature(LowLevelZeroOptimizer).parameters.keys():
        require(name, {"master_weights": "0.3.4", "overlap_allgather": "0.4.1"}[name])
    if _WHOLE_PARAMETERS:
        from colossalai.context import ParallelMode
        from colossalai.core import global_context

        # The one part of launch() that the optimizer reads. The process group is already there.
        ranks = list(range(world.size))
        global_context._register_dist(world.rank, world.size, dist.group.WORLD, None, ranks, ParallelMode.DATA)
    return LowLevelZeroOptimizer(optimizer, **options)


def zero_plugin(**options: Any) -> Any:
    require("a ZeRO plugin that takes fp32 and gathers its checkpoints", "0.3.1")
    if "overlap_allgather" in options:
        require("overlap_allgather in its ZeRO plugin", "0.4.1")
    return plugins.LowLevelZeroPlugin(**options)


def zero_no_sync(zero: Any) -> Any:
    require("no_sync for ZeRO", "0.3.1")
    return zero.no_sync()


def booster_no_sync(booster: Any, model: Any, optimizer: Any) -> Any:
    require("Booster.no_sync", "0.3.0")
    return booster.no_sync(model, optimizer) if has("colossalai", ">=0.3.1") else booster.no_sync(model)


def prepare_dataloader(dataset: Any, **options: Any) -> Any:
    ddp = plugins.TorchDDPPlugin()
    prepare = ddp.prepare_dataloader if has("colossalai", ">=0.3.0") else ddp.prepare_train_dataloader
    return prepare(dataset, **options)


def loss_scale(zero: Any) -> float:
    if _WHOLE_PARAMETERS:  # which scales in every dtype
        return float(zero.loss_scale)
    return float(getattr(zero.mixed_precision_mixin, "loss_scale", 1.0))


def own_gradients(world: World, zero: Any) -> Iterator[tuple[Any, int, torch.Tensor]]:
    """What this rank's next step will use: each parameter, where its piece starts, and the scaled piece."""
    for group in range(zero.num_param_groups):
        if _WHOLE_PARAMETERS:
            store = zero._param_store
            owned = getattr(store, "get_params_by_rank_group", None) or store.get_fp16_params_by_rank_group
            gradients = zero._grad_store.get_averaged_gradients_by_group(group)
            # The store does not say whose each gradient is, and has none for an unused parameter.
            if len(gradients) == len(owned(world.rank, group)):
                yield from ((weight, 0, each.flatten()) for weight, each in zip(owned(world.rank, group), gradients))
            continue
        for weight in zero._working_param_groups[group]:
            if pieces := _pieces(zero, group, weight):
                piece = pieces[world.rank if len(pieces) > 1 else 0]
                yield weight, world.rank * piece.numel(), piece


def stored_gradients(zero: Any) -> list[torch.Tensor]:
    """Every gradient that the optimizer keeps, whether or not this rank will use it."""
    groups = range(zero.num_param_groups)
    if _WHOLE_PARAMETERS:
        return [each for group in groups for each in zero._grad_store.get_averaged_gradients_by_group(group)]
    weights = ((group, weight) for group in groups for weight in zero._working_param_groups[group])
    return [piece for group, weight in weights for piece in _pieces(zero, group, weight)]


def _pieces(zero: Any, group: int, weight: Any) -> Any:
    store = zero if has("colossalai", ">=0.4.1") else zero._grad_store
    return store.get_partitioned_gradients_by_param_id(group, id(weight))


def bytes_behind(tensors: list[torch.Tensor]) -> int:
    """Counts storage, because a slice keeps all of its tensor alive."""
    storages = (each.untyped_storage() if has("torch", ">=2") else each.storage() for each in tensors)
    return sum({storage.data_ptr(): int(storage.nbytes()) for storage in storages}.values())


def gemini(world: World, make_model: Any, offload: bool, loss_scale: float, **adam: float) -> tuple[Any, Any]:
    """The model and its optimizer, in fp16. Gemini takes only ColossalAI's own Adam, whose kernels are built on use."""
    from colossalai.nn.optimizer import HybridAdam
    from torch.utils.cpp_extension import CUDA_HOME

    if lack := why_kernels_cannot_be_built(CUDA_HOME, torch.version.cuda):
        needs_hardware(f"needs {lack}: HybridAdam compiles its kernels")
    if has("colossalai", ">=0.3.2"):
        module = make_model()
        chosen = plugins.GeminiPlugin(
            precision="fp16", initial_scale=loss_scale, offload_optim_frac=float(offload), min_chunk_size_m=1
        )
        model, optimizer, *_ = Booster(plugin=chosen).boost(module, HybridAdam(module.parameters(), **adam))
        return (model if hasattr(model, "chunk_manager") else model.unwrap()), optimizer
    if has("colossalai", ">=0.3.0"):
        from colossalai.zero import ColoInitContext, zero_model_wrapper, zero_optim_wrapper
    else:
        from colossalai.nn.parallel import zero_model_wrapper, zero_optim_wrapper
        from colossalai.utils.model.colo_init_context import ColoInitContext
    with ColoInitContext(device=world.device):
        module = make_model()
    model = zero_model_wrapper(module, 3, {"device": world.device, "placement_policy": "cpu" if offload else "cuda"})
    return model, zero_optim_wrapper(model, HybridAdam(model.parameters(), **adam), initial_scale=loss_scale)
