"""Which samples each rank gets from a prepared loader."""

import pytest
import torch
from accelerate.utils import set_seed
from accelerate_adapter import accelerator_for, by_step, in_order, numbers
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, WeightedRandomSampler

from torchmatrix import RunIf
from torchmatrix.kit.compare import from_every_rank

pytestmark = [
    RunIf(accelerate=True),
    pytest.mark.ranks(2),
    pytest.mark.feature("data"),
    pytest.mark.catches("loader-loses-a-batch"),
]


class Stream(IterableDataset):
    def __init__(self, count):
        self.count = count

    def __iter__(self):
        return iter(torch.arange(self.count))


DEALT = {  # the loader, Accelerate's options, and each rank's batches
    "even": (lambda: numbers(8), {}, [[[0, 1], [4, 5]], [[2, 3], [6, 7]]]),
    "padded-from-the-start": (lambda: numbers(5), {}, [[[0, 1], [4, 0]], [[2, 3], [1, 2]]]),
    "one-short": (lambda: numbers(7), {}, [[[0, 1], [4, 5]], [[2, 3], [6, 0]]]),
    "drop-last": (lambda: numbers(7, drop_last=True), {}, [[[0, 1]], [[2, 3]]]),
    "not-padded": (lambda: numbers(5), {"even_batches": False}, [[[0, 1], [4]], [[2, 3]]]),
    "split": (lambda: numbers(6, 4), {"split_batches": True}, [[[0, 1], [4, 5]], [[2, 3], [0, 1]]]),
    "dispatched": (lambda: numbers(8), {"dispatch_batches": True}, [[[0, 1], [4, 5]], [[2, 3], [6, 7]]]),
    "dispatched-split": (
        lambda: numbers(8, 4),
        {"dispatch_batches": True, "split_batches": True},
        [[[0, 1], [4, 5]], [[2, 3], [6, 7]]],
    ),
    "stream": (lambda: DataLoader(Stream(8), 2), {}, [[[0, 1], [4, 5]], [[2, 3], [6, 7]]]),
    "stream-on-each-rank": (
        lambda: DataLoader(Stream(6), 2),
        {"dispatch_batches": False},
        [[[0, 1], [4, 5]], [[2, 3], [0, 1]]],
    ),
    "batch-sampler": (
        lambda: DataLoader(torch.arange(9), batch_sampler=BatchSampler([8, 6, 4, 2], 1, False)),
        {},
        [[[8], [4]], [[6], [2]]],
    ),
    "workers": (lambda: numbers(8, num_workers=1), {}, [[[0, 1], [4, 5]], [[2, 3], [6, 7]]]),
}


@pytest.mark.parametrize("name", DEALT)
def test_each_rank_gets_its_batches_in_every_epoch(world, name):
    make, options, expected = DEALT[name]

    loader = accelerator_for(world, options).prepare(make())

    assert [from_every_rank([batch.tolist() for batch in loader]) for _ in range(2)] == [expected] * 2
    assert name.startswith("stream") or len(loader) == len(expected[world.rank])


SHUFFLES = {
    "default": {},
    "seedable": {"use_seedable_sampler": True},
    "dispatched": {"dispatch_batches": True},
}


@pytest.mark.parametrize("name", SHUFFLES)
def test_a_shuffle_holds_each_sample_once_and_is_new_in_each_epoch(world, name):
    accelerator = accelerator_for(world, SHUFFLES[name])
    set_seed(0)
    loader = accelerator.prepare(numbers(16, shuffle=True))

    first, second = in_order(loader), in_order(loader)

    assert sorted(first) == sorted(second) == list(range(16)) and first != second


@pytest.mark.parametrize("name", [*SHUFFLES, "own-generator"])
def test_a_shuffle_follows_the_seed(world, name):
    accelerator, orders = accelerator_for(world, SHUFFLES.get(name)), []

    for seed in (1, 2, 1):
        set_seed(seed)
        generator = torch.Generator().manual_seed(seed) if name == "own-generator" else None
        orders.append(in_order(accelerator.prepare(numbers(16, shuffle=True, generator=generator))))

    assert orders[0] != orders[1], "the seed has no effect on the shuffle"
    assert orders[0] == orders[2] and len(orders[0]) == 16


@pytest.mark.parametrize("sampler", ["shuffle", "weighted"])
def test_ranks_with_their_own_seeds_still_share_out_the_samples(world, sampler):
    accelerator = accelerator_for(world)
    set_seed(0, device_specific=True)
    options = {"shuffle": True} if sampler == "shuffle" else {"sampler": WeightedRandomSampler([1.0] * 16, 16, False)}

    order = in_order(accelerator.prepare(numbers(16, **options)))

    assert sorted(order) == list(range(16)), "the ranks do not see each sample once"


@pytest.mark.feature("checkpoints")
@pytest.mark.parametrize("name", ["default", "dispatched"])
def test_skipping_batches_goes_on_at_the_next(world, name):
    accelerator = accelerator_for(world, SHUFFLES[name])
    loader = accelerator.prepare(numbers(12))

    assert by_step(accelerator.skip_first_batches(loader, 1)) == [[[4, 5], [6, 7]], [[8, 9], [10, 11]]]
    assert in_order(loader) == list(range(12))


@pytest.mark.feature("checkpoints")
def test_skipping_batches_keeps_the_shuffle_of_its_epoch(world):
    accelerator = accelerator_for(world, SHUFFLES["seedable"])
    set_seed(0)
    unbroken, resumed = (accelerator.prepare(numbers(16, shuffle=True)) for _ in range(2))
    expected = [in_order(unbroken) for _ in range(2)][1][4:]

    resumed.set_epoch(1)
    rest = in_order(accelerator.skip_first_batches(resumed, 1))

    assert rest == expected and len(rest) == 12, "the resumed epoch has another order than the unbroken one"
