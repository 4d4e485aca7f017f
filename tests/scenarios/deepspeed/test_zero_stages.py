"""Each stage of ZeRO against torch's DDP, or against one process that trains on the whole batch."""

import pytest
import torch
from deepspeed.utils import safe_get_full_grad
from deepspeed_adapter import STAGES, engine_for, train, whole_weights

from torchmatrix import RunIf
from torchmatrix.kit.compare import ROUNDING, assert_close, gradients_of, weights_of
from torchmatrix.kit.models import Mlp, loss_of, seeded
from torchmatrix.kit.reference import sgd, train_with_torch_ddp, wrap_in_ddp
from torchmatrix.kit.sharded_model import HALF_TOLERANCES
from torchmatrix.kit.torch.adapter import require_bf16
from torchmatrix.kit.unsharded import everyones_batches, train_on_whole_batches
from torchmatrix.kit.versions import has, needs_hardware

pytestmark = [RunIf(deepspeed=True), pytest.mark.ranks(2), pytest.mark.feature("zero")]
doubles = pytest.mark.catches("doubled-gradients")
each_stage = pytest.mark.parametrize("stage", STAGES)
each_sharding_stage = pytest.mark.parametrize("stage", STAGES[1:])


@pytest.fixture
def data(world):
    return everyones_batches(world, Mlp.sample)


def damped_adam(parameters):
    """With so large an epsilon, a wrong scale of the gradients shows, and rounding in the smallest does not."""
    return torch.optim.AdamW(parameters, lr=0.01, eps=1e-2, weight_decay=0.1)


@doubles
@each_stage
@pytest.mark.parametrize("optimizer", [sgd, damped_adam], ids=["sgd", "adam"])
def test_weights(world, data, stage, optimizer):
    engine = engine_for(world, stage, make_optimizer=optimizer)

    train(engine, data[world.rank])

    assert_close(
        whole_weights(engine.module),
        train_with_torch_ddp(world, Mlp, data[world.rank], optimizer).final,
        ROUNDING,
        "DDP",
    )


@doubles
@pytest.mark.no_stand_in
def test_weights_with_no_stand_in(world, data):
    test_weights(world, data, 1, sgd)


@doubles
@each_sharding_stage
def test_gradients(world, data, stage):
    engine, reference = engine_for(world, stage), wrap_in_ddp(world, seeded(Mlp))
    loss_of(reference, data[world.rank][0]).backward()

    engine.backward(loss_of(engine, data[world.rank][0]))

    actual = {name: safe_get_full_grad(each) for name, each in engine.module.named_parameters()}
    assert_close(actual, gradients_of(reference.module), ROUNDING, "DDP's gradients")


@doubles
@each_stage
def test_accumulation(world, data, stage):
    engine = engine_for(world, stage, gradient_accumulation_steps=2)

    train(engine, data[world.rank])

    assert_close(
        whole_weights(engine.module), train_on_whole_batches(world, Mlp, data, 2).final, ROUNDING, "one process"
    )


@pytest.mark.catches("clipping-ignored")
@each_stage
def test_clipping(world, data, stage):
    engine = engine_for(world, stage, gradient_accumulation_steps=2, gradient_clipping=0.1)

    train(engine, data[world.rank])

    expected = train_on_whole_batches(world, Mlp, data, 2, max_norm=0.1).final
    assert_close(whole_weights(engine.module), expected, ROUNDING, "one process")


@doubles
@pytest.mark.feature("precision")
@each_sharding_stage
@pytest.mark.parametrize("name", ["bf16", pytest.param("fp16", marks=RunIf(min_cuda_gpus=2))])
def test_half_precision_stays_near_fp32(world, data, stage, name):
    dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}[name]
    if name == "bf16":
        require_bf16(world)
        if not world.gpus and has("torch", "<2.2"):
            needs_hardware("needs a GPU for each rank (this torch's gloo cannot broadcast bf16)")
    engine = engine_for(world, stage, **{name: {"enabled": True, **({"loss_scale": 128} if name == "fp16" else {})}})

    train(engine, data[world.rank])

    assert {each.dtype for each in engine.parameters()} == {dtype}
    assert_close(
        whole_weights(engine.module), train_on_whole_batches(world, Mlp, data).final, HALF_TOLERANCES[dtype], "fp32"
    )


class Frozen(Mlp):
    def __init__(self):
        super().__init__()
        self[2].requires_grad_(False)


class Tied(Mlp):
    def __init__(self):
        super().__init__()
        self.insert(4, self[2])


@doubles
@each_sharding_stage
@pytest.mark.parametrize("make_model", [Frozen, Tied], ids=["frozen", "tied"])
def test_frozen_and_tied_layers(world, data, stage, make_model):
    engine = engine_for(world, stage, make_model)

    train(engine, data[world.rank])

    assert_close(
        whole_weights(engine.module), train_on_whole_batches(world, make_model, data).final, ROUNDING, "one process"
    )


@doubles
@pytest.mark.parametrize(
    ("stage", "zero"),
    [
        pytest.param(1, {"reduce_scatter": False}, id="1-all-reduce"),
        pytest.param(2, {"contiguous_gradients": False}, id="2-scattered-gradients"),
        pytest.param(2, {"reduce_bucket_size": 100, "overlap_comm": True}, id="2-small-buckets"),
        pytest.param(2, {"round_robin_gradients": True}, id="2-round-robin"),
        pytest.param(3, {"reduce_bucket_size": 100, "sub_group_size": 100}, id="3-small-buckets"),
        pytest.param(3, {"stage3_param_persistence_threshold": 20}, id="3-persistent-biases"),
    ],
)
def test_options_of_communication_change_nothing(world, data, stage, zero):
    engine = engine_for(world, stage, zero=zero, gradient_accumulation_steps=2)

    train(engine, data[world.rank])

    assert_close(
        whole_weights(engine.module), train_on_whole_batches(world, Mlp, data, 2).final, ROUNDING, "one process"
    )


@pytest.mark.catches("weights-not-broadcast")
def test_every_rank_starts_from_the_weights_of_the_first(world):
    engine = engine_for(world, 0, seed=world.rank)

    assert_close(whole_weights(engine.module), weights_of(seeded(Mlp)), what="rank 0's")


@pytest.mark.catches("nothing-sharded")
@each_sharding_stage
def test_each_rank_holds_half_of_the_momentum(world, data, stage):
    engine = engine_for(world, stage)

    train(engine, data[world.rank][:1])

    held = sum(state["momentum_buffer"].numel() for state in engine.basic_optimizer.state.values())
    assert held == pytest.approx(sum(each.numel() for each in Mlp().parameters()) / 2, abs=2)
