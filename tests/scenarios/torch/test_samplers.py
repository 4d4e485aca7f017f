"""What each sampler must draw, by counting."""

import collections

import pytest
import torch
from torch.utils import data

pytestmark = [
    pytest.mark.ranks(1, init=False),
    pytest.mark.feature("data"),
    pytest.mark.catches("samplers-lose-an-index"),
]


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def test_a_sequential_sampler_counts_up():
    assert list(data.SequentialSampler(range(5))) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("make", "population"),
    [
        pytest.param(lambda seed: data.RandomSampler(range(20), generator=seeded(seed)), range(20), id="random"),
        pytest.param(
            lambda seed: data.SubsetRandomSampler(range(0, 40, 2), seeded(seed)), range(0, 40, 2), id="subset"
        ),
        pytest.param(
            lambda seed: data.WeightedRandomSampler([1.0] * 20 + [0.0], 20, False, seeded(seed)),
            range(20),
            id="weighted",
        ),
    ],
)
def test_a_shuffle_holds_each_sample_once_and_follows_its_own_seed(make, population):
    sampler, before = make(0), torch.get_rng_state()

    first, second = list(sampler), list(sampler)

    assert sorted(first) == sorted(second) == list(population) and len(sampler) == len(population)
    assert first == list(make(0)) and first != second and first != list(make(1))
    assert torch.equal(torch.get_rng_state(), before), "it drew from the global generator"


def test_more_samples_than_there_are_repeat_each_evenly():
    counts = collections.Counter(data.RandomSampler(range(4), num_samples=10, generator=seeded()))

    assert sorted(counts.values()) == [2, 2, 3, 3]


@pytest.mark.parametrize(
    ("sampler", "shares"),
    [
        pytest.param(
            lambda: data.WeightedRandomSampler([1, 0, 3], 4000, generator=seeded()), [0.25, 0, 0.75], id="weighted"
        ),
        pytest.param(lambda: data.RandomSampler(range(4), True, 4000, seeded()), [0.25] * 4, id="random"),
    ],
)
def test_draws_with_replacement_have_their_shares(sampler, shares):
    drawn = list(sampler())

    assert len(drawn) == 4000
    # Five standard deviations of a share in 4,000 draws.
    assert [drawn.count(index) / 4000 for index in range(len(shares))] == pytest.approx(shares, abs=0.035)


@pytest.mark.parametrize("drop_last", [False, True])
def test_batches_keep_the_order(drop_last):
    sampler = data.BatchSampler(data.SequentialSampler(range(5)), 2, drop_last)

    assert (list(sampler), len(sampler)) == (([[0, 1], [2, 3]], 2) if drop_last else ([[0, 1], [2, 3], [4]], 3))


@pytest.mark.parametrize(
    ("drop_last", "shares"), [(False, [[0, 3], [1, 4], [2, 0]]), (True, [[0], [1], [2]])], ids=["padded", "cut"]
)
def test_shares_for_a_given_number_of_ranks(drop_last, shares):
    samplers = [data.DistributedSampler(range(5), 3, rank, shuffle=False, drop_last=drop_last) for rank in range(3)]

    assert list(map(list, samplers)) == shares
