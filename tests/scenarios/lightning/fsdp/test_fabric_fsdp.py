"""Fabric's FSDP strategy against unsharded training in one process."""

import pytest
import torch
from torch.distributed.fsdp import MixedPrecision

from torchmatrix import RunIf
from torchmatrix.kit.compare import ROUNDING, Training, assert_close, assert_same_training
from torchmatrix.kit.lightning.fsdp import (
    Precision,
    Wrapping,
    accumulate_and_step,
    launch_fsdp,
    narrowest_dtype,
    shard_with_fabric,
)
from torchmatrix.kit.sharded_model import Block, TwoBlocks, units_of
from torchmatrix.kit.torch.adapter import require_bf16
from torchmatrix.kit.unsharded import everyones_batches, in_groups, train_unsharded

pytestmark = [RunIf(lightning=">=1.9"), pytest.mark.ranks(2), pytest.mark.feature("fsdp")]

PADDING = 6  # values, on one rank: FSDP aligns each of the three layers' biases to 16 bytes


@pytest.fixture
def data(world):
    return everyones_batches(world, TwoBlocks.sample, size=16)


@pytest.mark.catches("fsdp-stale-shard", "doubled-gradients")
def test_weights(world, data, precision, wrapping, record_property):
    expected = train_unsharded(world, TwoBlocks, data)

    sharded = shard_with_fabric(world, wrapping, precision)
    initial = sharded.weights()
    sharded.train(data[world.rank])

    actual = Training(initial, sharded.weights())
    record_property("difference", assert_same_training(actual, expected, precision.tolerance, "unsharded training"))


@pytest.mark.catches("fsdp-wrong-reduce-dtype", "fsdp-autocast-off")
def test_dtypes(world, data, precision, wrapping):
    sharded = shard_with_fabric(world, wrapping, precision)

    sharded.backward(data[world.rank][0])

    assert [block.runs for block in sharded.blocks] == [2, 2]
    for block in sharded.blocks:
        for part, dtype in block.dtypes.items():
            expected = precision.parameter_dtype if part == "parameter" else precision.dtype
            assert dtype == expected, f"a block's {part} is {dtype}, not {expected}"
    # The optimizer gets fp32 gradients, which have only as many digits as the dtype in which they were summed.
    gradients = [p.grad for p in sharded.model.parameters() if p.grad is not None]
    assert {gradient.dtype for gradient in gradients} == {torch.float32}
    assert narrowest_dtype(gradients) == precision.dtype, "the gradients were reduced in another dtype"


@pytest.mark.catches("fsdp-nothing-sharded")
def test_each_block_is_a_sharded_unit(world, wrapping):
    total = sum(p.numel() for p in TwoBlocks().parameters())

    sharded = shard_with_fabric(world, wrapping, recompute=False)

    assert [unit.module for unit in units_of(sharded.model) if isinstance(unit.module, Block)] == sharded.blocks
    held = sum(p.numel() for p in sharded.model.parameters())
    assert held == pytest.approx(total / 2, abs=PADDING)


@pytest.mark.feature("activation-checkpointing")
@pytest.mark.catches("fsdp-no-recomputation")
def test_checkpointed_blocks_run_again_in_backward(world, data, wrapping):
    def runs(recompute):
        sharded = shard_with_fabric(world, wrapping, recompute=recompute)
        sharded.backward(data[world.rank][0])
        return [block.runs for block in sharded.blocks]

    assert runs(recompute=False) == [1, 1]
    assert runs(recompute=True) == [2, 2]


@pytest.mark.parametrize("move_to_device", [True, False], ids=["moved", "not-moved"])
@pytest.mark.catches("fsdp-nothing-sharded")
def test_setup_module_leaves_half_of_a_layer_on_each_rank(world, move_to_device):
    fabric = launch_fsdp(world)

    model = fabric.setup_module(torch.nn.Linear(10, 10, bias=False), move_to_device=move_to_device)

    assert [(p.numel(), p.device) for p in model.parameters()] == [(50, world.device)]
    assert fabric.device == world.device


@pytest.mark.catches("fsdp-stale-shard")
def test_accumulation_without_sync(world, data):
    expected = train_unsharded(world, TwoBlocks, data, accumulate=2)

    sharded = shard_with_fabric(world, Wrapping.AUTO)
    initial = sharded.weights()
    for group in in_groups(data[world.rank], 2):
        accumulate_and_step(sharded, group)

    assert_same_training(Training(initial, sharded.weights()), expected, ROUNDING, "unsharded training")


@RunIf(lightning=">=2.0")
@pytest.mark.catches("fsdp-stale-shard")
def test_clipping_uses_the_norm_of_all_shards(world, data, precision):
    expected = train_unsharded(world, TwoBlocks, data, max_norm=0.5)

    sharded = shard_with_fabric(world, Wrapping.AUTO, precision)
    initial = sharded.weights()
    for batch in data[world.rank]:
        sharded.optimizer.zero_grad()
        sharded.backward(batch)
        sharded.fabric.clip_gradients(sharded.model, sharded.optimizer, max_norm=0.5)
        sharded.optimizer.step()

    assert_same_training(Training(initial, sharded.weights()), expected, precision.tolerance, "unsharded training")


@RunIf(lightning=">=2.1", min_torch="2.0")
@pytest.mark.feature("precision")
@pytest.mark.catches("doubled-gradients")
def test_a_strategy_with_its_own_sharding_and_policy(world, data):
    require_bf16(world)
    policy = MixedPrecision(torch.bfloat16, torch.bfloat16, torch.bfloat16)

    sharded = shard_with_fabric(world, Wrapping.AUTO, sharding_strategy="SHARD_GRAD_OP", mixed_precision=policy)
    sharded.train(data[world.rank])

    assert sharded.blocks[0].dtypes["output"] == torch.bfloat16
    expected = train_unsharded(world, TwoBlocks, data).final
    assert_close(sharded.weights(), expected, Precision.BF16.tolerance, "unsharded training")
