"""The two passes of `torchmatrix portability`, for a checkpoint from torch.save. No other run collects this module."""

import pytest

from torchmatrix.kit.torch.portability import CHECKPOINTING
from torchmatrix.results.checkpoint_store import CheckpointStore

pytestmark = [pytest.mark.ranks(1, timeout=900), pytest.mark.feature("checkpoints")]


@pytest.fixture
def store():
    return CheckpointStore.from_environment()


@pytest.fixture
def written(store, tmp_path):
    return store.copy_out("torch", tmp_path)


def test_write(world, store, tmp_path, record_property):
    CHECKPOINTING.assert_resumes_its_own(world, tmp_path / "own.ckpt")
    record_property("sha256", store.put((tmp_path / "own.ckpt").read_bytes()))


def test_resume(world, written, tmp_path, record_property):
    unbroken = CHECKPOINTING.assert_resumes_its_own(world, tmp_path / "own.ckpt")
    record_property("portability", CHECKPOINTING.resume_each(world, written, unbroken))
