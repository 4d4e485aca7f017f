"""What Fabric puts around a module must not change what the module, or DDP, would do."""

import pytest
import torch

from torchmatrix import RunIf
from torchmatrix.kit.compare import assert_close, from_every_rank, weights_of
from torchmatrix.kit.lightning.adapter import launch_fabric, pl
from torchmatrix.kit.lightning.witness import line, loss_on

pytestmark = [RunIf(lightning=True), pytest.mark.ranks(2), pytest.mark.feature("ddp")]


def own_batch(world):
    return torch.tensor([1 + 4 * world.rank], device=world.device)


def is_averaged(layer):
    first, second = from_every_rank(layer.weight.grad.item())
    return first == second


@pytest.mark.catches("skipped-all-reduce")
def test_a_lightning_modules_step_goes_through_ddp(world):
    class Steps(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = line()

        def training_step(self, batch, batch_idx):
            return loss_on(self.layer, batch)

    fabric, module = launch_fabric(world), Steps()
    wrapped = fabric.setup(module)

    fabric.backward(wrapped.training_step(own_batch(world), 0))

    assert is_averaged(module.layer), "each rank kept its own gradient"


@pytest.mark.catches("skipped-all-reduce")
def test_another_method_averages_the_gradients_or_is_refused(world):
    class Generator(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = line()

        def generate(self, batch):
            return loss_on(self.layer, batch)

    fabric, module = launch_fabric(world), Generator()
    wrapped = fabric.setup(module)
    if hasattr(type(wrapped), "mark_forward_method"):
        wrapped.mark_forward_method("generate")

    try:
        loss = wrapped.generate(own_batch(world))
    except RuntimeError as refusal:
        if "from outside the model" not in str(refusal):
            raise
        module.forward = module.generate  # as the message advises
        loss = wrapped(own_batch(world))
    fabric.backward(loss)

    assert is_averaged(module.layer), "each rank kept its own gradient"


@pytest.mark.catches("skipped-all-reduce")
def test_no_backward_sync_may_be_nested(world):
    fabric, module = launch_fabric(world), line()
    wrapped, averaged = fabric.setup(module), []

    def backward():
        fabric.backward(loss_on(wrapped, own_batch(world)))
        averaged.append(is_averaged(module))

    with fabric.no_backward_sync(wrapped):
        with fabric.no_backward_sync(wrapped):
            backward()
        backward()
    backward()

    assert averaged == [False, False, True]


@pytest.mark.catches("wrapper-hides-the-module")
def test_attributes_and_modes_reach_the_module(world):
    module = line()
    module.temperature = 1.0
    wrapped = launch_fabric(world).setup(module)

    wrapped.temperature = 0.5
    wrapped.eval()

    assert not module.training, "the module stayed in train mode"
    assert module.temperature == 0.5, "the attribute was set on the wrapper alone"


@pytest.mark.feature("checkpoints")
@pytest.mark.catches("wrapper-hides-the-module")
def test_the_wrapper_saves_and_loads_the_modules_own_state(world):
    module = line()
    wrapped = launch_fabric(world).setup(module)
    other = {name: weight + 1 for name, weight in weights_of(module).items()}

    wrapped.load_state_dict(other)

    assert_close(weights_of(module), other, what="what was loaded")
    assert_close(weights_of(wrapped), other, what="the module's state")


@pytest.mark.feature("collectives")
@pytest.mark.catches("collectives-stay-local")
def test_gradients_flow_back_through_all_gather(world):
    mine = torch.ones(1, device=world.device, requires_grad=True)

    gathered = launch_fabric(world).all_gather(mine, sync_grads=True).flatten()
    (gathered * torch.tensor([1.0, 10.0], device=world.device) * (world.rank + 1)).sum().backward()

    assert mine.grad.item() == [1, 10][world.rank] * (1 + 2)
