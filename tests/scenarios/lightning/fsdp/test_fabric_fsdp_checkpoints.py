"""What Fabric saves of an FSDP model, and what comes back."""

import pytest
import torch

from torchmatrix import RunIf
from torchmatrix.kit.compare import Training, assert_close, assert_same_training, weights_of
from torchmatrix.kit.data import batches
from torchmatrix.kit.lightning.fsdp import Kind, checkpoint_options, full_checkpoint_options, shard_with_fabric
from torchmatrix.kit.sharded_model import TwoBlocks

pytestmark = [RunIf(lightning=">=1.9"), pytest.mark.ranks(2), pytest.mark.feature("fsdp", "checkpoints")]


@pytest.mark.catches("fsdp-checkpoint-loses-a-tensor")
def test_full_checkpoint_loads_into_a_plain_model(world, tmp_path, precision, wrapping):
    sharded = shard_with_fabric(world, wrapping, precision, **full_checkpoint_options())
    sharded.train(batches(world, TwoBlocks.sample, steps=2, size=16))

    sharded.save(tmp_path / "checkpoint")

    trained, plain = sharded.weights(), TwoBlocks()
    plain.load_state_dict(torch.load(tmp_path / "checkpoint", map_location="cpu")["model"])
    assert_close(weights_of(plain), trained, what="the sharded model")


@pytest.mark.catches("fsdp-load-forgets-momentum")
def test_resumed_run_equals_an_unbroken_one(world, tmp_path, precision, wrapping, kind):
    options, data = checkpoint_options(world, kind), batches(world, TwoBlocks.sample, steps=2, size=16)

    def finish(sharded):
        start = sharded.weights()
        sharded.train(data[1:])
        return Training(start, sharded.weights())

    unbroken = shard_with_fabric(world, wrapping, precision, **options)
    unbroken.train(data[:1])
    unbroken.save(tmp_path / "checkpoint", step=1)
    resumed = shard_with_fabric(world, wrapping, precision, seed=1, **options)

    assert resumed.load(tmp_path / "checkpoint") == {"step": 1}
    assert (tmp_path / "checkpoint").is_dir() == (kind is Kind.SHARDED)
    assert_same_training(finish(resumed), finish(unbroken), what="the unbroken run")
