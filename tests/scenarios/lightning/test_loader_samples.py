"""Which samples and which random numbers each rank and each loader worker gets, over several epochs."""

import random

import pytest
import torch
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, IterableDataset, Sampler, SequentialSampler

from torchmatrix import RunIf
from torchmatrix.kit.compare import assert_close, from_every_rank, weights_of
from torchmatrix.kit.lightning.adapter import launch_fabric, make_trainer, pl
from torchmatrix.kit.lightning.witness import Witness, fit, loss_on, numbers, samples_from_fabric, samples_from_trainer

try:
    import numpy
except ImportError:  # Lightning needs it only up to 2.3
    numpy = None

pytestmark = [RunIf(lightning=True), pytest.mark.feature("data")]

SAMPLES, EPOCHS = 16, 3
in_both = pytest.mark.parametrize("samples", [samples_from_trainer, samples_from_fabric], ids=["trainer", "fabric"])


def torch_shares(world, count=SAMPLES, **options):
    sampler = DistributedSampler(range(count), world.size, world.rank, **options)
    return [sampler.set_epoch(epoch) or list(sampler) for epoch in range(EPOCHS)]


def assert_shared_out(mine):
    assert len(mine) == EPOCHS
    for epoch, shares in enumerate(zip(*from_every_rank(mine))):
        seen = sorted(sample for share in shares for sample in share)
        assert seen == list(range(SAMPLES)), f"the ranks do not see each sample once in epoch {epoch}: {seen}"


def assert_same_order(actual, expected, first_epoch=0):
    assert len(actual) == len(expected), f"there were {len(actual)} epochs"
    for epoch, (found, wanted) in enumerate(zip(actual, expected), first_epoch):
        assert found == wanted, f"the samples of epoch {epoch} are {found}, and {wanted} with plain torch"


@in_both
@pytest.mark.ranks(2)
@pytest.mark.catches("every-rank-is-rank-0", "same-order-each-epoch")
def test_a_seeded_shuffle_is_that_of_torch(world, samples):
    count = SAMPLES - 1  # so that one share is padded
    pl.seed_everything(5)

    assert_same_order(samples(world, numbers(count, 3, shuffle=True), EPOCHS), torch_shares(world, count, seed=5))


@in_both
@pytest.mark.ranks(2)
@pytest.mark.catches("every-rank-is-rank-0")
def test_with_a_seed_each_epoch_is_shared_out_anew_and_repeatably(world, samples):
    def shares(seed):
        pl.seed_everything(seed)
        return samples(world, numbers(SAMPLES, 3, shuffle=True), EPOCHS)

    mine = shares(5)

    assert_shared_out(mine)
    assert len(set(map(tuple, mine))) == EPOCHS, "two epochs have the same order"
    assert shares(5) == mine != shares(6)


@in_both
@pytest.mark.ranks(2)
@pytest.mark.catches("every-rank-is-rank-0")
def test_without_a_seed_ranks_still_share_out_the_samples(world, samples):
    assert_shared_out(samples(world, numbers(SAMPLES, 3, shuffle=True), EPOCHS))


@pytest.mark.ranks(2)
@pytest.mark.catches("every-rank-is-rank-0")
def test_fabric_keeps_an_unshuffled_loader_in_order(world):
    assert_same_order(samples_from_fabric(world, numbers(SAMPLES, 3), EPOCHS), torch_shares(world, shuffle=False))


@pytest.mark.ranks(2)
@pytest.mark.catches("every-rank-is-rank-0")
def test_validation_data_stays_in_order(world):
    seen = []

    class Notes(Witness):
        def validation_step(self, batch, batch_idx):
            seen.extend(batch.tolist())

    fit(world, Notes(), numbers(2), numbers(SAMPLES, 3), max_epochs=2)

    assert seen == 2 * list(range(world.rank, SAMPLES, 2))


@in_both
@pytest.mark.ranks(2)
@pytest.mark.catches("same-order-each-epoch")
def test_a_distributed_sampler_is_kept_and_told_the_epoch(world, samples):
    sampler = DistributedSampler(range(SAMPLES), world.size, world.rank, seed=11)

    assert_same_order(samples(world, numbers(SAMPLES, 3, sampler=sampler), EPOCHS), torch_shares(world, seed=11))


class Curriculum(Sampler):
    """Each epoch has its own samples."""

    def __init__(self):
        self.epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return 4

    def __iter__(self):
        return iter(range(4 * self.epoch, 4 * self.epoch + 4))


@in_both
@pytest.mark.ranks(2)
@pytest.mark.catches("every-rank-is-rank-0")
def test_a_custom_sampler_is_shared_out_and_told_the_epoch(world, samples):
    mine = samples(world, numbers(SAMPLES, sampler=Curriculum()), EPOCHS)

    together = [sorted(first + second) for first, second in zip(*from_every_rank(mine))]
    assert_same_order(together, [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]])


class OwnBatchSampler(BatchSampler):
    pass


@in_both
@pytest.mark.ranks(2)
@pytest.mark.catches("every-rank-is-rank-0")
@pytest.mark.parametrize("kind", [BatchSampler, OwnBatchSampler], ids=["stock", "subclass"])
def test_a_batch_sampler_is_shared_out(world, samples, kind):
    batches = kind(SequentialSampler(range(SAMPLES)), batch_size=3, drop_last=False)

    assert_shared_out(samples(world, DataLoader(torch.arange(SAMPLES), batch_sampler=batches), EPOCHS))


class Draws:
    """A sample is a draw from each generator that a loader's worker has."""

    def __len__(self):
        return 4

    def __getitem__(self, index):
        draws = [torch.rand(1).item(), random.random(), *([numpy.random.rand()] if numpy else [])]
        return torch.tensor(draws)


def assert_no_draw_repeats(mine):
    everyone = [sample for rank in from_every_rank(mine) for epoch in rank for sample in epoch]
    assert len(everyone) == 8
    for generator, values in zip(("torch", "random", "numpy"), zip(*everyone)):
        assert len(set(values)) == 8, f"2 ranks x 2 workers x 2 epochs drew {len(set(values))} numbers from {generator}"


@in_both
@pytest.mark.ranks(2)
@pytest.mark.catches("workers-share-a-seed")
def test_seeded_workers_draw_their_own_numbers_repeatably(world, samples):
    def draws():
        pl.seed_everything(3, workers=True)
        return samples(world, DataLoader(Draws(), num_workers=2), epochs=2)

    first, second = draws(), draws()

    assert first == second, "the same seed gave other numbers"
    assert_no_draw_repeats(first)


@pytest.mark.ranks(2)
@pytest.mark.catches("ranks-seeded-alike")
@in_both
def test_unseeded_workers_draw_their_own_numbers(world, samples):
    assert_no_draw_repeats(samples(world, DataLoader(Draws(), num_workers=2), epochs=2))


@pytest.mark.ranks(1)
@pytest.mark.catches("seed-ignored")
@pytest.mark.parametrize("seed_with", ["trainer", "fabric"])
def test_seed_everything_seeds_each_generator(world, seed_with):
    torch.manual_seed(9)
    random.seed(9)
    if numpy:
        numpy.random.seed(9)
    expected = Draws()[0]

    (pl if seed_with == "trainer" else launch_fabric(world)).seed_everything(9)

    assert Draws()[0].tolist() == expected.tolist()


@pytest.mark.ranks(1)
@pytest.mark.catches("doubled-gradients")
def test_dropout_and_shuffling_draw_as_in_a_plain_loop(world):
    class Drops(Witness):
        def training_step(self, batch, batch_idx):
            return loss_on(self.layer, torch.nn.functional.dropout(batch.float()))

        def validation_step(self, batch, batch_idx):
            torch.rand(1, device=self.device)

    plain, module, loader = Drops().to(world.device), Drops(), numbers(8, 2, shuffle=True)
    torch.manual_seed(1)
    optimizer = plain.configure_optimizers()
    for _ in range(2):
        for batch in loader:
            optimizer.zero_grad()
            plain.training_step(batch.to(world.device), 0).backward()
            optimizer.step()

    torch.manual_seed(1)
    # Validation is never due, so only the sanity check could disturb the generator.
    fit(world, module, loader, numbers(2), max_epochs=2, num_sanity_val_steps=2, check_val_every_n_epoch=3)

    assert_close(weights_of(module), weights_of(plain), what="a plain loop")


class Queue(IterableDataset):
    """Each pass takes its samples away at once, so a pass that is opened and dropped loses them."""

    def __init__(self):
        self.passes = 0

    def __iter__(self):
        self.passes += 1
        return iter(torch.arange(2 * self.passes - 2, 2 * self.passes))


@in_both
@pytest.mark.ranks(1)
@pytest.mark.catches("loader-opened-twice")
def test_a_stream_is_opened_once_an_epoch(world, samples):
    assert_same_order(samples(world, DataLoader(Queue()), EPOCHS), [[0, 1], [2, 3], [4, 5]])


@pytest.mark.ranks(1)
@pytest.mark.catches("loaders-never-reloaded")
def test_loaders_are_reloaded_when_asked(world):
    class Grows(Witness):
        def train_dataloader(self):
            return numbers(self.current_epoch + 1)

    module = Grows()
    make_trainer(world, max_epochs=5, limit_val_batches=0, reload_dataloaders_every_n_epochs=2).fit(module)

    assert [len(epoch) for epoch in module.samples.values()] == [1, 1, 3, 3, 5]


@pytest.mark.ranks(2)
@pytest.mark.catches("every-rank-is-rank-0")
def test_each_of_several_loaders_is_shared_out_and_the_shorter_cycles(world):
    class Both(Witness):
        def training_step(self, batch, batch_idx):
            self.samples[self.current_epoch].append((batch["long"].item(), batch["short"].item()))
            return loss_on(self.layer, batch["long"])

    pl.seed_everything(0)
    module = Both()
    fit(world, module, {"long": numbers(SAMPLES), "short": numbers(SAMPLES // 2)}, max_epochs=EPOCHS)

    long, short = zip(*(zip(*epoch) for epoch in module.samples.values()))
    assert_shared_out(long)
    for first, second in zip(*from_every_rank(short)):
        assert sorted(first + second) == sorted(2 * list(range(SAMPLES // 2)))


@pytest.mark.ranks(2)
@pytest.mark.feature("checkpoints")
@pytest.mark.catches("same-order-each-epoch")
@pytest.mark.parametrize("workers", [0, 1], ids=["no-workers", "workers"])
def test_a_resumed_run_goes_on_shuffling(world, workers):
    def loader():
        return numbers(SAMPLES, 4, sampler=DistributedSampler(range(SAMPLES), 2, world.rank), num_workers=workers)

    resumed = Witness()
    fit(world, Witness(), loader()).save_checkpoint("first.ckpt")

    fit(world, resumed, loader(), max_epochs=EPOCHS, ckpt_path="first.ckpt")

    assert_same_order(list(resumed.samples.values()), torch_shares(world)[1:], first_epoch=1)
