"""Several ranks that accumulate must train as one process does on the whole batch."""

import pytest
import torch
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

from torchmatrix import RunIf
from torchmatrix.kit.compare import ROUNDING, assert_close, weights_of
from torchmatrix.kit.lightning.adapter import launch_fabric, pl
from torchmatrix.kit.lightning.instruments import just
from torchmatrix.kit.lightning.witness import fit
from torchmatrix.kit.models import Mlp, loss_of, seeded
from torchmatrix.kit.reference import sgd
from torchmatrix.kit.unsharded import everyones_batches, in_groups, train_on_whole_batches

pytestmark = [
    RunIf(lightning=True),
    pytest.mark.ranks(2),
    pytest.mark.feature("ddp"),
    pytest.mark.catches("doubled-gradients"),
]


class Wraps(pl.LightningModule):
    def __init__(self, make=Mlp):
        super().__init__()
        self.net = seeded(make)

    def training_step(self, batch, batch_idx):
        return loss_of(self.net, batch)

    def configure_optimizers(self):
        return sgd(self.parameters())


@pytest.mark.parametrize(
    ("accumulate", "ddp"),
    [
        pytest.param(1, {}, id="each-batch"),
        pytest.param(3, {"bucket_cap_mb": 0.0001, "find_unused_parameters": True}, id="three-batches"),
        # Lightning registers a hook only on CUDA.
        pytest.param(2, {"ddp_comm_hook": default_hooks.allreduce_hook}, id="comm-hook", marks=RunIf(min_cuda_gpus=2)),
    ],
)
def test_trainer(world, accumulate, ddp):
    data, module = everyones_batches(world, Mlp.sample, steps=6), Wraps()

    fit(world, module, just(data[world.rank]), accumulate_grad_batches=accumulate, ddp=ddp)

    assert_close(
        weights_of(module.net), train_on_whole_batches(world, Mlp, data, accumulate).final, ROUNDING, "one process"
    )


def test_fabric(world):
    data, fabric, net = everyones_batches(world, Mlp.sample, steps=6), launch_fabric(world), seeded(Mlp)
    model, optimizer = fabric.setup(net, sgd(net.parameters()))

    for window in in_groups(data[world.rank], 3):
        optimizer.zero_grad()
        for number, batch in enumerate(window, 1):
            with fabric.no_backward_sync(model, enabled=number < len(window)):
                fabric.backward(loss_of(model, batch) / len(window))
        optimizer.step()

    assert_close(weights_of(net), train_on_whole_batches(world, Mlp, data, 3).final, ROUNDING, "one process")


class Normed(torch.nn.Sequential):
    def __init__(self):
        super().__init__(torch.nn.Linear(8, 6, bias=False), torch.nn.BatchNorm1d(6), torch.nn.Linear(6, 10))


@RunIf(min_cuda_gpus=2)
def test_batch_norm_over_all_ranks(world):
    data, module = everyones_batches(world, Mlp.sample), Wraps(Normed)

    fit(world, module, just(data[world.rank]), sync_batchnorm=True)

    assert_close(
        weights_of(module.net), train_on_whole_batches(world, Normed, data).final, 10 * ROUNDING, "one process"
    )
