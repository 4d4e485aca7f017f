"""ShardedDDP with OSS against torch's DDP."""

import pytest

from torchmatrix import RunIf
from torchmatrix.kit.compare import assert_close, assert_same_training, from_every_rank, gradients_of, weights_of
from torchmatrix.kit.data import batches
from torchmatrix.kit.fairscale.options import COMMON_CASES, Option, case
from torchmatrix.kit.fairscale.sides import Branched, PlainSide, ShardedDdp, ShardedDdpWithoutBuckets
from torchmatrix.kit.fairscale.training import train_with, train_with_ddp
from torchmatrix.kit.models import seeded
from torchmatrix.kit.reference import train_step

pytestmark = [RunIf(fairscale=True), pytest.mark.ranks(2), pytest.mark.feature("zero", "ddp")]


@pytest.mark.catches("skipped-reduce")
@pytest.mark.parametrize("options", [*COMMON_CASES, case(Option.ACCUMULATION), case(Option.THAWED)])
def test_matches_ddp(world, options):
    actual = train_with(world, ShardedDdp, options)
    expected = train_with_ddp(world, ShardedDdp, options)

    assert_same_training(actual, expected, options.tolerance, "DDP")


@pytest.mark.catches("skipped-reduce")
@pytest.mark.parametrize(
    "options",
    [
        case(Option.DEFAULT_ZERO_GRAD | Option.NO_SYNC),
        case(Option.BUFFERS, "skipped-broadcast"),
        case(Option.ADAM | Option.UNUSED),
    ],
)
def test_matches_ddp_without_buckets(world, options):
    actual = train_with(world, ShardedDdpWithoutBuckets, options)
    expected = train_with_ddp(world, ShardedDdpWithoutBuckets, options)

    assert_same_training(actual, expected, options.tolerance, "DDP")


@pytest.mark.catches("skipped-reduce")
def test_each_gradient_ends_on_one_rank(world):
    sharded, plain = ShardedDdpWithoutBuckets(world, Option.PLAIN), PlainSide(world, Option.PLAIN)

    for side in (sharded, plain):
        train_step(side.wrapped, side.optimizer, *batches(world, Branched.sample, steps=1))

    mine, expected = gradients_of(sharded.model), gradients_of(plain.model)
    assert sorted(name for names in from_every_rank(list(mine)) for name in names) == sorted(expected)
    assert_close(mine, {name: expected[name] for name in mine}, Option.PLAIN.tolerance, "DDP's gradient")


@pytest.mark.catches("skipped-broadcast")
def test_every_rank_starts_from_the_first_ranks_weights(world):
    side = ShardedDdp(world, Option.PLAIN, seed=world.rank)

    assert_close(side.weights(), weights_of(seeded(Branched, 0)), what="rank 0's")
