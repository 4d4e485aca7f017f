"""Precision and checkpoint plugins, and strategies for one device, given as objects, against a plain loop."""

import pytest
import torch

from torchmatrix import RunIf
from torchmatrix.kit.compare import assert_close, weights_of
from torchmatrix.kit.data import batches
from torchmatrix.kit.lightning.adapter import fabric_package, launch_fabric, pl
from torchmatrix.kit.lightning.instruments import Notebook, just
from torchmatrix.kit.lightning.witness import fit
from torchmatrix.kit.models import Mlp, seeded
from torchmatrix.kit.reference import sgd
from torchmatrix.kit.torch.adapter import require_bf16

pytestmark = [
    RunIf(lightning=">=2.1.1"),
    pytest.mark.feature("precision"),
    pytest.mark.catches("dropped-optimizer-step"),
]

PLUGINS = {
    torch.bfloat16: lambda package: package.plugins.HalfPrecision("bf16-true"),
    torch.float64: lambda package: package.plugins.DoublePrecision(),
}


def loss_of(model, batch):
    return torch.nn.functional.cross_entropy(model(batch[0]).float(), batch[1])


def plain_loop(world, data, dtype):
    model = seeded(Mlp).to(world.device, dtype)
    optimizer = sgd(model.parameters())
    for inputs, labels in data:
        optimizer.zero_grad()
        loss_of(model, (inputs.to(dtype), labels)).backward()
        optimizer.step()
    return weights_of(model)


def in_memory(package):
    class InMemory(package.plugins.CheckpointIO):
        def __init__(self):
            self.kept = {}

        def save_checkpoint(self, checkpoint, path, storage_options=None):
            self.kept[str(path)] = checkpoint

        def load_checkpoint(self, path, *arguments, **options):
            return self.kept[str(path)]

        def remove_checkpoint(self, path):
            del self.kept[str(path)]

    return InMemory()


def strategy_of(package, world, kind, **parts):
    if kind == "ddp":
        return package.strategies.DDPStrategy(**parts)
    return package.strategies.SingleDeviceStrategy(world.device, **parts)


@pytest.fixture
def data(world, dtype):
    if dtype == torch.bfloat16:
        require_bf16(world)
    return batches(world, Mlp.sample)


each_way = pytest.mark.parametrize(
    ("kind", "dtype"), [("single", torch.bfloat16), ("ddp", torch.float64)], ids=["single-bf16", "ddp-fp64"]
)


@each_way
@pytest.mark.ranks(1)
def test_trainer_uses_its_strategys_own_plugins(world, data, kind, dtype):
    class Learner(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = seeded(Mlp)

        def training_step(self, batch, batch_idx):
            return loss_of(self.net, batch)

        def configure_optimizers(self):
            return sgd(self.parameters())

    store = in_memory(pl)
    strategy = strategy_of(pl, world, kind, checkpoint_io=store, precision_plugin=PLUGINS[dtype](pl))

    fit(world, Learner(), just(data), strategy=strategy).save_checkpoint("kept")

    saved = {name.removeprefix("net."): each for name, each in store.kept["kept"]["state_dict"].items()}
    assert {each.dtype for each in saved.values()} == {dtype}
    assert_close(saved, plain_loop(world, data, dtype), what="a plain loop")


@each_way
@pytest.mark.ranks(1)
def test_fabric_uses_its_strategys_own_plugins_and_tells_its_callbacks_and_loggers(world, data, kind, dtype):
    store, notebook, told = in_memory(fabric_package), Notebook(), []
    strategy = strategy_of(fabric_package, world, kind, checkpoint_io=store, precision=PLUGINS[dtype](fabric_package))
    listener = type("Listener", (), {"on_step": lambda self, step: told.append(step)})()
    fabric, net = launch_fabric(world, strategy=strategy, callbacks=[listener], loggers=[notebook]), seeded(Mlp)
    model = fabric.setup_module(net)
    optimizer = fabric.setup_optimizers(sgd(model.parameters()))

    for step, batch in enumerate(data):
        optimizer.zero_grad()
        fabric.backward(loss_of(model, batch))
        optimizer.step()
        fabric.call("on_step", step=step)
        fabric.log("square", torch.tensor(step**2), step)
    fabric.save("kept", {"model": model})

    assert_close(store.kept["kept"]["model"], plain_loop(world, data, dtype), what="a plain loop")
    assert notebook.series("square") == [(step, step**2) for step in told] and told == list(range(len(data)))
