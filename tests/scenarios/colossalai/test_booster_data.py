"""The data loader that Booster's plugins prepare. It needs no stand-in."""

import pytest
import torch
from torch.utils.data import Dataset, DistributedSampler

from torchmatrix import RunIf
from torchmatrix.kit.colossalai.adapter import prepare_dataloader
from torchmatrix.kit.compare import from_every_rank

pytestmark = [RunIf(colossalai=True), pytest.mark.ranks(2), pytest.mark.feature("data")]


class Draws(Dataset):
    """Each sample is a random number, as an augmentation would draw."""

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return torch.randint(2**40, ())


def one_epoch(loader):
    return [int(sample) for batch in loader for sample in batch]


@pytest.mark.parametrize("shuffle", [False, True], ids=["in_order", "shuffled"])
@pytest.mark.catches("same-samples-on-every-rank")
def test_each_epoch_is_dealt_out_as_by_torch(world, shuffle):
    samples = list(range(13))  # which two ranks cannot share evenly
    loader = prepare_dataloader(samples, batch_size=3, shuffle=shuffle)
    reference = DistributedSampler(samples, world.size, world.rank, shuffle)

    for epoch in range(3):
        loader.sampler.set_epoch(epoch)
        reference.set_epoch(epoch)
        seen = one_epoch(loader)

        assert set().union(*from_every_rank(seen)) == set(samples)
        assert seen == list(reference)


@pytest.mark.catches("unseeded-workers")
def test_the_seed_decides_what_a_worker_draws(world):
    first, again, other = (
        one_epoch(prepare_dataloader(Draws(), batch_size=2, num_workers=1, seed=seed)) for seed in (1, 1, 2)
    )

    assert first == again
    assert first != other


def test_workers_and_epochs_draw_different_numbers(world):
    loader = prepare_dataloader(Draws(), batch_size=2, num_workers=2)

    draws = one_epoch(loader) + one_epoch(loader)

    assert len(set(draws)) == len(draws), f"only {len(set(draws))} of {len(draws)} random draws differ"


@pytest.mark.catches("epochs-share-a-seed")
def test_without_the_plugins_seeding_they_do_draw_different_numbers(world):
    loader = prepare_dataloader(Draws(), batch_size=2, num_workers=2)
    loader.worker_init_fn = None

    draws = one_epoch(loader) + one_epoch(loader)

    assert len(set(draws)) == len(draws) == 2 * len(Draws()) // world.size
