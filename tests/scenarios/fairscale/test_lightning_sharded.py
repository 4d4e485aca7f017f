"""Lightning 1.x's ddp_sharded strategy, which is ShardedDDP with OSS, against a plain loop under torch's DDP."""

import pytest

from torchmatrix import RunIf
from torchmatrix.kit.compare import assert_close, assert_trained
from torchmatrix.kit.fairscale.options import Option, case
from torchmatrix.kit.fairscale.sides import ShardedDdp
from torchmatrix.kit.fairscale.training import train_with_ddp
from torchmatrix.kit.versions import has

if has("lightning", "<2"):
    from torchmatrix.kit.fairscale.trainer import fit_sharded

pytestmark = [
    RunIf(fairscale=True, lightning="<2"),
    pytest.mark.ranks(2),
    pytest.mark.feature("zero", "trainer"),
    pytest.mark.catches("skipped-reduce"),
]


@pytest.mark.parametrize(
    "options",
    [
        case(Option.PLAIN, "dropped-optimizer-step"),
        case(Option.NO_SYNC | Option.SCHEDULER),
        case(Option.CLIPPING),
        case(Option.RESUMED, "lost-optimizer-state"),
        case(Option.SCHEDULER | Option.RESUMED),
    ],
)
def test_matches_ddp(world, options):
    actual = fit_sharded(world, options)
    expected = train_with_ddp(world, ShardedDdp, options)

    assert_trained(expected, options.tolerance)
    assert_close(actual.final, expected.final, options.tolerance, "DDP after training")


def test_matches_ddp_with_buckets(world):
    actual = fit_sharded(world, Option.PLAIN, buckets=True)
    expected = train_with_ddp(world, ShardedDdp, Option.PLAIN)

    assert_trained(expected, Option.PLAIN.tolerance)
    assert_close(actual.final, expected.final, Option.PLAIN.tolerance, "DDP after training")


@pytest.mark.parametrize("options", [case(Option.CLIPPING), case(Option.SCHEDULER | Option.RESUMED)])
def test_an_optimizer_of_ones_own_matches_ddp(world, options):
    actual = fit_sharded(world, options, own_optimizer=True)
    expected = train_with_ddp(world, ShardedDdp, options)

    assert_trained(expected, options.tolerance)
    assert_close(actual.final, expected.final, options.tolerance, "DDP after training")
