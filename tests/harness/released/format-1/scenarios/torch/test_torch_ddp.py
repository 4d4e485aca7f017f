"""DistributedDataParallel against one process that trains on every rank's data."""

import pytest
import torch
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook

from torchmatrix.kit.compare import (
    ROUNDING,
    Training,
    assert_close,
    assert_same_on_every_rank,
    assert_same_training,
    weights_of,
)
from torchmatrix.kit.data import batches
from torchmatrix.kit.models import CLASSES, Mlp, seeded
from torchmatrix.kit.torch.training import with_ddp
from torchmatrix.kit.unsharded import everyones_batches, train_unsharded

pytestmark = [pytest.mark.ranks(2), pytest.mark.feature("ddp")]

# Four steps move a weight by up to 0.1, and fp16 rounds each gradient twice, by up to 5e-4 of it.
FP16_GRADIENTS = 1e-4
OPTIONS = {
    "default": {},
    "many-bucket-views": {"bucket_cap_mb": 1e-4, "gradient_as_bucket_view": True},
    "static-graph": {"static_graph": True},
}


class Frozen(Mlp):
    def __init__(self):
        super().__init__()
        self[2].requires_grad_(False)


class Tied(Mlp):
    def __init__(self):
        super().__init__()
        self[3] = self[2]


class Branching(torch.nn.Module):
    """Each batch picks its own head, so that the ranks leave different parameters unused. One head is never used."""

    sample = (8,)

    def __init__(self):
        super().__init__()
        self.heads = torch.nn.ModuleList(torch.nn.Linear(8, CLASSES) for _ in range(3))

    def forward(self, inputs):
        return self.heads[int(inputs[0, 0] > 0)](inputs)


class Normalised(torch.nn.Sequential):
    sample = (8,)

    def __init__(self):
        super().__init__(torch.nn.BatchNorm1d(8), torch.nn.Linear(8, CLASSES))


@pytest.mark.parametrize("accumulate", [1, 2], ids=["each-batch", "no-sync"])
@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.catches("skipped-all-reduce", "doubled-gradients")
def test_weights(world, options, accumulate):
    data = everyones_batches(world, Mlp.sample, steps=6)

    expected = train_unsharded(world, Mlp, data, accumulate=accumulate)
    actual = with_ddp(world, Mlp, **OPTIONS[options]).train(data[world.rank], accumulate)

    assert_same_training(actual, expected, ROUNDING, "one process")
    assert_same_on_every_rank(actual.final)


@pytest.mark.parametrize("model", [Frozen, Tied], ids=["frozen", "tied"])
@pytest.mark.catches("skipped-all-reduce")
def test_frozen_and_tied_parameters_with_clipping(world, model):
    data = everyones_batches(world, model.sample)

    expected = train_unsharded(world, model, data, max_norm=0.1)
    actual = with_ddp(world, model).train(data[world.rank], max_norm=0.1)

    assert_same_training(actual, expected, ROUNDING, "one process")


@pytest.mark.parametrize("accumulate", [1, 2], ids=["each-batch", "no-sync"])
@pytest.mark.catches("skipped-all-reduce")
def test_parameters_that_only_some_ranks_use(world, accumulate):
    data = everyones_batches(world, Branching.sample, steps=8)
    assert len({tuple(bool(inputs[0, 0] > 0) for inputs, _ in of_rank) for of_rank in data}) == world.size

    expected = train_unsharded(world, Branching, data, accumulate=accumulate)
    actual = with_ddp(world, Branching, find_unused_parameters=True).train(data[world.rank], accumulate)

    assert_same_training(actual, expected, ROUNDING, "one process")


@pytest.mark.catches("skipped-all-reduce")
def test_join_lets_a_rank_run_out_of_data(world):
    data = everyones_batches(world, Mlp.sample)
    data[0] = data[0][:2]

    expected, ddp = train_unsharded(world, Mlp, data), with_ddp(world, Mlp)
    with ddp.model.join():
        initial = ddp.train(data[world.rank]).initial

    assert_same_training(Training(initial, ddp.weights()), expected, ROUNDING, "one process")


@pytest.mark.feature("precision")
@pytest.mark.catches("skipped-all-reduce")
def test_gradients_compressed_to_fp16(world):
    data = everyones_batches(world, Mlp.sample)

    expected, ddp = train_unsharded(world, Mlp, data), with_ddp(world, Mlp)
    ddp.model.register_comm_hook(None, fp16_compress_hook)
    difference = assert_same_training(ddp.train(data[world.rank]), expected, FP16_GRADIENTS, "one process")

    assert difference > ROUNDING, "the gradients were not compressed"


@pytest.mark.catches("skipped-broadcast")
def test_every_rank_starts_from_the_weights_of_rank_0(world):
    assert_close(with_ddp(world, Mlp, seed=world.rank).weights(), weights_of(seeded(Mlp, 0)), what="rank 0's model")


@pytest.mark.catches("skipped-broadcast")
def test_buffers_follow_rank_0(world):
    first = everyones_batches(world, Normalised.sample)[0]
    plain = seeded(Normalised).to(world.device)
    for inputs, _ in first:
        plain(inputs)

    ddp = with_ddp(world, Normalised)
    ddp.train(batches(world, Normalised.sample))
    ddp.model.eval()(first[0][0])  # buffers are shared at the start of a forward pass

    assert_close(dict(ddp.model.module.named_buffers()), dict(plain.named_buffers()), what="rank 0's statistics")
