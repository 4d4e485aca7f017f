"""FSDP1 and FSDP2 against unsharded training in one process."""

import math

import pytest
import torch
from torch.distributed import fsdp

from torchmatrix import RunIf
from torchmatrix.kit.compare import ROUNDING, assert_close, assert_same_training
from torchmatrix.kit.models import seeded
from torchmatrix.kit.sharded_model import HALF_TOLERANCES, Block, TwoBlocks
from torchmatrix.kit.torch.adapter import local, require_bf16
from torchmatrix.kit.torch.training import with_fsdp1, with_fsdp2
from torchmatrix.kit.unsharded import everyones_batches, train_unsharded

pytestmark = [pytest.mark.ranks(2), pytest.mark.feature("fsdp")]

LOOPS = {"plain": {}, "no-sync-and-clipping": {"accumulate": 2, "max_norm": 0.5}}


@pytest.fixture
def data(world):
    return everyones_batches(world, TwoBlocks.sample, size=16)


def assert_trains_in_bf16(world, data, sharded):
    __tracebackhide__ = True
    actual, expected = sharded.train(data[world.rank]), train_unsharded(world, TwoBlocks, data)
    blocks = [module for module in sharded.model.modules() if isinstance(module, Block)]
    assert {block.dtypes[part] for block in blocks for part in ("parameter", "output")} == {torch.bfloat16}
    assert_same_training(actual, expected, HALF_TOLERANCES[torch.bfloat16], "unsharded training in fp32")


@pytest.mark.usefixtures("fsdp1_device")
class TestFsdp1:
    @pytest.mark.parametrize("loop", LOOPS)
    @pytest.mark.parametrize("strategy", ["FULL_SHARD", "SHARD_GRAD_OP", "NO_SHARD"])
    @pytest.mark.catches("doubled-gradients")
    def test_weights(self, world, data, strategy, loop):
        expected = train_unsharded(world, TwoBlocks, data, **LOOPS[loop])
        sharded = with_fsdp1(world, sharding_strategy=fsdp.ShardingStrategy[strategy])
        assert_same_training(sharded.train(data[world.rank], **LOOPS[loop]), expected, ROUNDING, "unsharded training")

    @RunIf(min_torch="2.0")
    @pytest.mark.parametrize("loop", LOOPS)
    @pytest.mark.catches("doubled-gradients")
    def test_weights_with_original_parameters(self, world, data, loop):
        expected = train_unsharded(world, TwoBlocks, data, **LOOPS[loop])
        sharded = with_fsdp1(world, use_orig_params=True)
        assert_same_training(sharded.train(data[world.rank], **LOOPS[loop]), expected, ROUNDING, "unsharded training")

    @pytest.mark.feature("precision")
    @pytest.mark.catches("mixed-precision-off")
    def test_bf16(self, world, data):
        require_bf16(world)
        policy = fsdp.MixedPrecision(torch.bfloat16, torch.bfloat16, torch.bfloat16)
        assert_trains_in_bf16(world, data, with_fsdp1(world, mixed_precision=policy))

    @pytest.mark.catches("nothing-sharded")
    def test_each_rank_holds_half_of_each_unit(self, world):
        halves = [math.ceil(sum(p.numel() for p in layer.parameters()) / 2) for layer in TwoBlocks()]
        assert sorted(p.numel() for p in with_fsdp1(world).model.parameters()) == sorted(halves)


@RunIf(min_torch="2.6")
@pytest.mark.usefixtures("fsdp2_device")
class TestFsdp2:
    @pytest.mark.parametrize("loop", LOOPS)
    @pytest.mark.parametrize("reshard", [True, False], ids=["reshard", "keep"])
    @pytest.mark.catches("stale-fsdp2-shard")
    def test_weights(self, world, data, reshard, loop):
        expected = train_unsharded(world, TwoBlocks, data, **LOOPS[loop])
        sharded = with_fsdp2(world, reshard_after_forward=reshard)
        assert_same_training(sharded.train(data[world.rank], **LOOPS[loop]), expected, ROUNDING, "unsharded training")

    @pytest.mark.feature("precision")
    @pytest.mark.catches("mixed-precision-off")
    def test_bf16(self, world, data):
        require_bf16(world)
        assert_trains_in_bf16(world, data, with_fsdp2(world, mp_policy=fsdp.MixedPrecisionPolicy(torch.bfloat16)))

    @pytest.mark.catches("nothing-sharded")
    def test_each_rank_holds_its_rows_of_each_parameter(self, world):
        expected = {name: p.chunk(2)[world.rank] for name, p in seeded(TwoBlocks).named_parameters()}
        held = {name: local(p) for name, p in with_fsdp2(world).model.named_parameters()}
        assert_close(held, expected, what="this rank's rows")
