"""The model-parallel strategy, with a column-parallel and a row-parallel layer, against the dense model."""

import pytest
import torch

from torchmatrix import RunIf
from torchmatrix.kit.compare import ROUNDING, assert_close
from torchmatrix.kit.lightning.adapter import fabric_package, launch_fabric, pl
from torchmatrix.kit.lightning.instruments import just, read_checkpoint
from torchmatrix.kit.lightning.witness import fit
from torchmatrix.kit.models import CLASSES, loss_of, seeded
from torchmatrix.kit.reference import sgd, train_step
from torchmatrix.kit.torch.adapter import parallel
from torchmatrix.kit.unsharded import everyones_batches, train_unsharded
from torchmatrix.kit.versions import needs_hardware

pytestmark = [
    RunIf(lightning=">=2.4", min_torch="2.4"),
    pytest.mark.ranks(2),
    pytest.mark.feature("tensor-parallel", "checkpoints"),
    pytest.mark.catches("doubled-gradients"),
]

MESH = {"data_parallel_size": 1, "tensor_parallel_size": 2, "save_distributed_checkpoint": False}


def two_layers():
    return torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, CLASSES))


def split(model, mesh):
    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    return parallel.parallelize_module(model, mesh["tensor_parallel"], plan)


@pytest.fixture
def data(world):
    if 0 < world.gpus < world.size:
        needs_hardware("needs a GPU for each rank (the strategy takes one for each)")
    return everyones_batches(world, (8,))[0]  # the ranks split the model, and share the data


def test_trainer_saves_the_dense_models_weights(world, data):
    class Split(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = seeded(two_layers)

        def configure_model(self):
            split(self.net, self.device_mesh)

        def training_step(self, batch, batch_idx):
            return loss_of(self.net, batch)

        def configure_optimizers(self):
            return sgd(self.parameters())

    fit(world, Split(), just(data), strategy=pl.strategies.ModelParallelStrategy(**MESH)).save_checkpoint("whole.ckpt")

    saved = {name.removeprefix("net."): each for name, each in read_checkpoint("whole.ckpt")["state_dict"].items()}
    assert_close(saved, train_unsharded(world, two_layers, [data]).final, ROUNDING, "the dense model")


def test_fabric_saves_the_dense_models_weights(world, data):
    fabric = launch_fabric(world, strategy=fabric_package.strategies.ModelParallelStrategy(split, **MESH))
    model = fabric.setup(seeded(two_layers))
    optimizer = fabric.setup_optimizers(sgd(model.parameters()))

    for batch in data:
        train_step(model, optimizer, batch, fabric.backward)
    fabric.save("whole.ckpt", {"model": model})

    expected = train_unsharded(world, two_layers, [data]).final
    assert_close(read_checkpoint("whole.ckpt")["model"], expected, ROUNDING, "the dense model")
