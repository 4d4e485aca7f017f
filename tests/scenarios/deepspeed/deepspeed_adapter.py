"""One way to reach DeepSpeed, from 0.15 on, in ranks that are already started. Nothing here compiles an extension."""

import contextlib
import importlib
import os

import deepspeed
import torch
from deepspeed.utils import safe_get_full_fp32_param

from torchmatrix.kit.models import Mlp, loss_of, seeded
from torchmatrix.kit.reference import sgd
from torchmatrix.kit.versions import needs_hardware

with contextlib.suppress(ImportError):  # each engine would import it, and with it torch's compiler, for seconds
    importlib.import_module("deepspeed.runtime.zero.muon.muon_optimizer")

STAGES = [0, 1, 2, 3]
_QUIET = {"zero_allow_untested_optimizer": True, "steps_per_print": 10**9}


def require_own_devices(world):
    if 0 < world.gpus < world.size:
        needs_hardware("needs a GPU for each rank (DeepSpeed takes one for each, with NCCL)")
    if deepspeed.get_accelerator().device_name() != world.device.type:
        needs_hardware(f"needs DeepSpeed on {world.device.type} (it chose {deepspeed.get_accelerator().device_name()})")
    os.environ["LOCAL_SIZE"] = str(world.size)  # its own launcher sets it


def config_for(stage, zero=None, **options):
    # The default buckets take gigabytes. With a threshold of 0, stage 3 shards even the smallest parameter.
    sizes = {"reduce_bucket_size": 1000, "allgather_bucket_size": 1000}
    sizes |= {"stage3_param_persistence_threshold": 0, "stage3_prefetch_bucket_size": 1000} if stage == 3 else {}
    return {
        "train_micro_batch_size_per_gpu": 4,
        "zero_optimization": {"stage": stage, **sizes, **(zero or {})},
        **_QUIET,
        **options,
    }


def engine_for(world, stage, make_model=Mlp, make_optimizer=sgd, zero=None, seed=0, **options):
    net = seeded(make_model, seed)
    optimizer = make_optimizer([each for each in net.parameters() if each.requires_grad])
    return deepspeed.initialize(model=net, optimizer=optimizer, config=config_for(stage, zero, **options))[0]


def train(engine, batches):
    for inputs, labels in batches:
        engine.backward(loss_of(engine, (inputs.to(next(engine.parameters()).dtype), labels)))
        engine.step()


def whole_weights(module):
    """Of half-precision ones, the fp32 copy that the optimizer holds. Call it on every rank."""
    weights = {}
    for name, each in module.state_dict(keep_vars=True).items():
        kept = safe_get_full_fp32_param(each) if each.requires_grad and each.dtype != torch.float32 else None
        with deepspeed.zero.GatheredParameters([each]):
            weights[name] = (each if kept is None else kept).detach().to("cpu", torch.float32, copy=True)
    return weights
