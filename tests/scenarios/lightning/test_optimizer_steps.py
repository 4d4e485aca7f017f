"""What the recipes of test_training_options.py leave out: closures, skipped steps, changed rates, and no_sync."""

import pytest
import torch

from torchmatrix import RunIf
from torchmatrix.kit.compare import assert_close, from_every_rank, weights_of
from torchmatrix.kit.lightning.adapter import launch_fabric, pl
from torchmatrix.kit.lightning.witness import Witness, fit, line, loss_on, numbers, trained_on
from torchmatrix.kit.reference import sgd

pytestmark = RunIf(lightning=True)
in_trainer = pytest.mark.feature("trainer")


class ClosureFirst(torch.optim.SGD):
    """Like many optimizers outside torch, it calls the closure without switching gradients back on."""

    @torch.no_grad()
    def step(self, closure):
        closure()
        super().step()


CLOSURE_OPTIMIZERS = {
    "lbfgs": lambda parameters: torch.optim.LBFGS(parameters, lr=0.1, max_iter=3),
    "no-grad-step": lambda parameters: ClosureFirst(parameters, lr=0.1),
}


@in_trainer
@pytest.mark.ranks(1)
@pytest.mark.catches("dropped-optimizer-step")
@pytest.mark.parametrize("name", CLOSURE_OPTIMIZERS)
def test_an_optimizer_may_call_the_closure(world, name):
    model = line().to(world.device)
    optimizer = CLOSURE_OPTIMIZERS[name](model.parameters())
    for batch in numbers(9, 3):

        @torch.enable_grad()
        def closure(batch=batch):
            optimizer.zero_grad()
            loss = loss_on(model, batch.to(world.device))
            loss.backward()
            return loss

        optimizer.step(closure)

    class WithClosure(Witness):
        def configure_optimizers(self):
            return CLOSURE_OPTIMIZERS[name](self.parameters())

    module = WithClosure()
    fit(world, module, numbers(9, 3))

    assert_close(weights_of(module.layer), weights_of(model), what="a plain loop")


class SkipsOddBatches(Witness):
    def training_step(self, batch, batch_idx):
        return None if batch_idx % 2 else loss_on(self.layer, batch)


class TakesNoIndex(Witness):
    def training_step(self, batch):
        return loss_on(self.layer, batch)


class ReturnsDictionary(Witness):
    def training_step(self, batch, batch_idx):
        return {"loss": loss_on(self.layer, batch), "other": batch}


TRAINING_STEPS = {  # the module, and the samples of each step when two batches are accumulated
    "returns-none": (SkipsOddBatches, [[0], [2]]),
    "no-batch-index": (TakesNoIndex, [[0, 1], [2, 3]]),
    "returns-dict": (ReturnsDictionary, [[0, 1], [2, 3]]),
}


@in_trainer
@pytest.mark.ranks(1)
@pytest.mark.catches("dropped-optimizer-step")
@pytest.mark.parametrize("name", TRAINING_STEPS)
def test_each_form_of_training_step_accumulates(world, name):
    make, steps = TRAINING_STEPS[name]
    module = make()

    fit(world, module, numbers(4), accumulate_grad_batches=2)

    assert_close(weights_of(module.layer), trained_on(world, steps, size=2), what="a plain loop")


@in_trainer
@pytest.mark.ranks(1)
@pytest.mark.catches("dropped-optimizer-step")
def test_accumulation_follows_its_schedule(world):
    witness = Witness()

    fit(world, witness, numbers(4), max_epochs=3, callbacks=[pl.callbacks.GradientAccumulationScheduler({0: 4, 1: 2})])

    steps = [[0, 1, 2, 3], [0, 1], [2, 3], [0, 1], [2, 3]]
    assert_close(weights_of(witness.layer), trained_on(world, steps), what="a plain loop")


class Halves(Witness):
    def __init__(self, **when):
        super().__init__()
        self.when, self.rates = when, []

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=1.0)
        return [optimizer], [{"scheduler": torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5), **self.when}]

    def training_step(self, batch, batch_idx):
        self.rates.append(self.trainer.optimizers[0].param_groups[0]["lr"])
        return super().training_step(batch, batch_idx)


@in_trainer
@pytest.mark.ranks(1)
@pytest.mark.catches("scheduler-never-steps")
@pytest.mark.parametrize(("interval", "batches", "epochs"), [("step", 6, 1), ("epoch", 1, 6)], ids=["step", "epoch"])
def test_a_scheduler_steps_at_its_frequency(world, interval, batches, epochs):
    module = Halves(interval=interval, frequency=2)

    fit(world, module, numbers(batches), max_epochs=epochs)

    assert module.rates == [1, 1, 0.5, 0.5, 0.25, 0.25]


@in_trainer
@pytest.mark.ranks(1)
@pytest.mark.catches("scheduler-never-steps")
def test_an_epoch_cut_short_still_steps_its_scheduler(world):
    class CutsShort(Halves):
        def on_train_batch_start(self, batch, batch_idx):
            return -1 if batch_idx == 1 else None

    module = CutsShort(interval="epoch")
    fit(world, module, numbers(4), max_epochs=3)

    assert module.rates == [1, 0.5, 0.25], f"the learning rates were {module.rates}"


@in_trainer
@pytest.mark.ranks(1)
@pytest.mark.catches("scheduler-never-steps")
def test_a_plateau_scheduler_follows_the_validation_metric(world):
    class Plateaus(Halves):
        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), lr=1.0)
            scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)
            return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": "score"}}

        def validation_step(self, batch, batch_idx):
            self.log("score", [3.0, 4.0, 2.0, 2.0, 1.0][self.current_epoch])

    module = Plateaus()
    fit(world, module, numbers(1), numbers(1), max_epochs=5, num_sanity_val_steps=1)

    assert module.rates == [1, 1, 0.5, 0.5, 0.25]


@in_trainer
@pytest.mark.ranks(1)
@pytest.mark.feature("checkpoints")
@pytest.mark.catches("forgotten-optimizer-state")
def test_a_rate_set_by_hand_takes_effect_after_a_resume(world):
    class SetsRate(Witness):
        def on_train_epoch_start(self):
            self.optimizers().param_groups[0]["lr"] = 0.1 / (1 + self.current_epoch)

    unbroken, resumed = SetsRate(), SetsRate()
    fit(world, unbroken, numbers(2), max_epochs=2)
    fit(world, SetsRate(), numbers(2)).save_checkpoint("first.ckpt")

    trainer = fit(world, resumed, numbers(2), max_epochs=2, ckpt_path="first.ckpt")

    rate = trainer.optimizers[0].param_groups[0]["lr"]
    assert rate == 0.05, f"the learning rate was set to 0.05, and is {rate}"
    assert_close(weights_of(resumed), weights_of(unbroken), what="the unbroken run")


@pytest.mark.ranks(1)
@pytest.mark.feature("checkpoints")
@pytest.mark.catches("forgotten-optimizer-state")
def test_fabrics_optimizer_and_its_wrapper_share_a_loaded_state(world):
    model = line()
    optimizer = sgd(model.parameters())
    _, wrapper = launch_fabric(world).setup(model, optimizer)
    state = optimizer.state_dict()
    state["param_groups"][0]["lr"] = 0.25

    wrapper.load_state_dict(state)

    rates = [each.param_groups[0]["lr"] for each in (wrapper, optimizer)]
    assert rates == [0.25, 0.25], f"a learning rate of 0.25 was loaded, and the wrapper and its optimizer have {rates}"


def gradients_in_trainer(world):
    gradients = []

    class Notes(Witness):
        def on_after_backward(self):
            gradients.append(self.layer.weight.grad.item())

    fit(world, Notes(), numbers(8), accumulate_grad_batches=2)
    return gradients


def gradients_in_fabric(world):
    fabric, model, gradients = launch_fabric(world), line(), []
    wrapped = fabric.setup(model)
    for index, batch in enumerate(fabric.setup_dataloaders(numbers(8))):
        with fabric.no_backward_sync(wrapped, enabled=index % 2 == 0):
            fabric.backward(loss_on(wrapped, batch))
        gradients.append(model.weight.grad.item())
    return gradients


@pytest.mark.ranks(2)
@pytest.mark.feature("ddp")
@pytest.mark.catches("skipped-all-reduce")
@pytest.mark.parametrize("gradients", [gradients_in_trainer, gradients_in_fabric], ids=["trainer", "fabric"])
def test_gradients_are_averaged_only_at_the_end_of_a_window(world, gradients):
    first, second = from_every_rank(gradients(world))

    assert [mine == theirs for mine, theirs in zip(first, second)] == [False, True, False, True]
