"""The callbacks and tools that change what is trained: weight averaging, fine-tuning, the tuner, overfitting."""

import pytest
import torch

from torchmatrix import RunIf
from torchmatrix.kit.compare import ROUNDING, assert_close, weights_of
from torchmatrix.kit.lightning.adapter import make_trainer, pl, tuner_of
from torchmatrix.kit.lightning.witness import Witness, fit, line, loss_on, numbers, trained_on
from torchmatrix.kit.reference import sgd

pytestmark = [RunIf(lightning=True), pytest.mark.ranks(1), pytest.mark.feature("trainer")]
misses_no_step = pytest.mark.catches("dropped-optimizer-step")
unbroken_and_resumed = pytest.mark.parametrize(
    "stop_after",
    [pytest.param(0, id="unbroken"), pytest.param(3, id="resumed", marks=pytest.mark.feature("checkpoints"))],
)


def fit_five_epochs(world, make_module, make_callback, stop_after):
    """Both runs are told of five epochs, as when a job is killed and started again."""
    saver = pl.callbacks.ModelCheckpoint("checkpoints", filename="{epoch}", save_top_k=-1)
    module = make_module()
    fit(world, module, numbers(3), max_epochs=5, callbacks=[make_callback(), saver])
    if stop_after:
        module, checkpoint = make_module(), f"checkpoints/epoch={stop_after - 1}.ckpt"
        fit(world, module, numbers(3), max_epochs=5, callbacks=[make_callback()], ckpt_path=checkpoint)
    return module


def train_an_epoch(world, model, optimizer):
    for batch in numbers(3):
        optimizer.zero_grad()
        loss_on(model, batch.to(world.device)).backward()
        optimizer.step()


@unbroken_and_resumed
@misses_no_step
def test_stochastic_weight_averaging(world, stop_after):
    """It averages the weights with which epochs 1 to 4 begin. Its rate is the optimizer's, so nothing anneals."""
    model, starts = line().to(world.device), []
    optimizer = sgd(model.parameters())
    for _ in range(5):
        starts.append(weights_of(model))
        train_an_epoch(world, model, optimizer)
    expected = {name: torch.stack([start[name] for start in starts[1:]]).mean(0) for name in starts[0]}

    def averaging():
        return pl.callbacks.StochasticWeightAveraging(swa_lrs=0.05, swa_epoch_start=2)

    module = fit_five_epochs(world, Witness, averaging, stop_after)

    assert_close(weights_of(module.layer), expected, ROUNDING, "the mean of a plain loop's weights")


class Stacked(Witness):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Sequential(line(), line())

    def configure_optimizers(self):
        return sgd(self.layer[1].parameters())


class ThawsInEpoch2(pl.callbacks.BaseFinetuning):
    def freeze_before_training(self, module):
        self.freeze(module.layer[0])

    def finetune_function(self, module, epoch, optimizer, *index):
        if epoch == 2:
            self.unfreeze_and_add_param_group(module.layer[0], optimizer, lr=0.01)


class KeepsThawing(ThawsInEpoch2):
    def finetune_function(self, module, epoch, optimizer, *index):
        super().finetune_function(module, epoch, optimizer)
        if epoch > 2:
            self.make_trainable(module.layer[0])


@unbroken_and_resumed
@misses_no_step
def test_fine_tuning_thaws_a_layer(world, stop_after):
    assert_thaws_in_epoch_2(world, ThawsInEpoch2, stop_after)


@pytest.mark.feature("checkpoints")
@misses_no_step
def test_a_layer_that_is_thawed_in_every_epoch_trains_after_a_resume(world):
    assert_thaws_in_epoch_2(world, KeepsThawing, stop_after=3)


def assert_thaws_in_epoch_2(world, callback, stop_after):
    model = Stacked().layer.to(world.device)
    optimizer = sgd(model[1].parameters())
    for epoch in range(5):
        model[0].requires_grad_(epoch >= 2)
        if epoch == 2:
            optimizer.add_param_group({"params": model[0].parameters(), "lr": 0.01})
        train_an_epoch(world, model, optimizer)

    module = fit_five_epochs(world, Stacked, callback, stop_after)

    assert_close(weights_of(module.layer), weights_of(model), what="a plain loop")


class Tunable(Witness):
    def __init__(self):
        super().__init__()
        self.batch_size = 1

    def train_dataloader(self):
        return numbers(6, self.batch_size)

    def val_dataloader(self):
        return numbers(1)


@pytest.mark.catches("doubled-gradients")  # a dropped step falls inside the search, which is undone
@pytest.mark.parametrize("search", ["learning-rate", "batch-size"])
def test_a_search_leaves_the_training_as_it_was(world, search):
    module, trainer = Tunable(), make_trainer(world, max_epochs=2, limit_val_batches=0)

    if search == "learning-rate":
        tuner_of(trainer).lr_find(module, num_training=4, max_lr=0.1, update_attr=False)
    else:
        tuner_of(trainer).scale_batch_size(module, init_val=1, max_trials=2, steps_per_trial=1)
    assert_close(weights_of(module.layer), weights_of(line()), what="the weights before the search")
    module.batch_size = 1
    trainer.fit(module)

    expected = trained_on(world, [[sample] for sample in range(6)] * 2)
    assert_close(weights_of(module.layer), expected, what="a plain loop with no search")


@misses_no_step
def test_overfitting_repeats_the_first_batches(world):
    witness = Witness()

    fit(world, witness, numbers(8, shuffle=True), max_epochs=2, overfit_batches=2)

    assert list(witness.samples.values()) == [[0, 1], [0, 1]], f"the samples were {list(witness.samples.values())}"
    assert_close(weights_of(witness.layer), trained_on(world, [[0], [1], [0], [1]]), what="a plain loop")


@misses_no_step
def test_a_second_fit_goes_on_from_the_first(world):
    witness = Witness()
    trainer = fit(world, witness, numbers(3), max_epochs=1)

    trainer.fit_loop.max_epochs = 2
    trainer.fit(witness, numbers(3))

    model = line().to(world.device)
    for _ in range(2):  # each fit makes its optimizer anew
        train_an_epoch(world, model, sgd(model.parameters()))
    assert_close(weights_of(witness.layer), weights_of(model), what="a plain loop")
    assert (trainer.current_epoch, trainer.global_step) == (2, 6)
