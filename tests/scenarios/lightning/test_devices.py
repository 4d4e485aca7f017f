"""Where things end up on GPUs. On the CPU none of this can go wrong."""

import pytest
import torch

from torchmatrix import RunIf
from torchmatrix.kit.compare import assert_close, weights_of
from torchmatrix.kit.lightning.adapter import launch_fabric
from torchmatrix.kit.lightning.witness import Witness, fit, line, loss_on, numbers, trained_on
from torchmatrix.kit.reference import sgd

pytestmark = [RunIf(lightning=True, min_cuda_gpus=2), pytest.mark.feature("ddp")]

on_the_wrong_device = pytest.mark.catches("batch-left-on-the-cpu", "every-rank-on-the-first-gpu")
SAME_ON_EACH_RANK = [torch.tensor([number]) for number in range(3)]


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(SAME_ON_EACH_RANK)


def assert_trained_on_its_own_gpu(world, model, optimizer):
    state = [value for each in optimizer.state.values() for value in each.values()]
    assert {tensor.device for tensor in (*model.parameters(), *state)} == {world.device}
    assert torch.cuda.current_device() == world.rank
    assert_close(weights_of(model), trained_on(world, [[0], [1], [2]]), what="a plain loop")


@pytest.mark.ranks(2)
@pytest.mark.feature("trainer")
@on_the_wrong_device
def test_the_trainer_gives_each_rank_its_own_gpu(world):
    checked = []

    class Checks(Witness):
        def on_train_end(self):  # the Trainer then moves everything back to the CPU
            assert_trained_on_its_own_gpu(world, self.layer, self.trainer.optimizers[0])
            checked.append(self)

    fit(world, Checks(), torch.utils.data.DataLoader(Stream(), batch_size=None))

    assert checked


@pytest.mark.ranks(2)
@on_the_wrong_device
def test_fabric_gives_each_rank_its_own_gpu(world):
    fabric, model = launch_fabric(world), line()
    optimizer = sgd(model.parameters())
    wrapped, wrapped_optimizer = fabric.setup(model, optimizer)

    for batch in fabric.setup_dataloaders(torch.utils.data.DataLoader(Stream(), batch_size=None)):
        wrapped_optimizer.zero_grad()
        fabric.backward(loss_on(wrapped, batch))
        wrapped_optimizer.step()

    assert_trained_on_its_own_gpu(world, model, optimizer)


@pytest.mark.ranks(2, launcher="own", timeout=300)
@pytest.mark.feature("launch")
@pytest.mark.catches("cuda-started-before-the-fork")
def test_forked_ranks_can_start_cuda(world):
    """CUDA does not survive a fork, so nothing may start it in the process that forks."""
    witness = Witness()

    fit(world, witness, numbers(2), strategy="ddp_fork")

    assert not torch.cuda.is_initialized()
    assert not torch.equal(witness.layer.weight, line().weight), "the ranks' weights did not come back"
