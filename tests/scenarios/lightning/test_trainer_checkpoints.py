"""What a Trainer saves, and what comes back. The `resume` recipes of test_training_options.py stop between epochs."""

import dataclasses
from pathlib import Path

import pytest
import torch

from torchmatrix import RunIf
from torchmatrix.kit.compare import assert_close, weights_of
from torchmatrix.kit.lightning.adapter import make_trainer, pl
from torchmatrix.kit.lightning.witness import Witness, fit, numbers, trained_on

pytestmark = [RunIf(lightning=True), pytest.mark.feature("checkpoints")]

ModelCheckpoint = pl.callbacks.ModelCheckpoint


def saved_files(folder="saved"):
    return sorted(path.stem for path in Path(folder).iterdir())


class Scheduled(Witness):
    """Its sample is the batch's index, so that it shows the loop's position whatever the loader does."""

    def __init__(self):
        super().__init__()
        self.trail = []

    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        by_step, by_epoch = (torch.optim.lr_scheduler.StepLR(optimizer, size, gamma=0.5) for size in (3, 1))
        return [optimizer], [{"scheduler": by_step, "interval": "step"}, {"scheduler": by_epoch}]

    def training_step(self, batch, batch_idx):
        rate = self.trainer.optimizers[0].param_groups[0]["lr"]
        self.trail.append(f"epoch {self.current_epoch} batch {batch_idx} step {self.global_step} at rate {rate}")
        return super().training_step(torch.full_like(batch, batch_idx), batch_idx)


INTERRUPTIONS = {  # in epochs of four batches: the Trainer's options, the callback's, and the batches done by then
    "mid-epoch": ({}, {"every_n_train_steps": 2}, 2),
    "mid-epoch-accumulated": ({"accumulate_grad_batches": 2}, {"every_n_train_steps": 1}, 2),
    "mid-epoch-validation": ({"val_check_interval": 2}, {"save_on_train_epoch_end": False}, 2),
    "last-batch": ({}, {"every_n_train_steps": 4}, 4),
    "last-validation": ({}, {"save_on_train_epoch_end": False}, 4),
    "epoch-end": ({}, {"save_on_train_epoch_end": True}, 4),
}


@pytest.mark.ranks(1)
@pytest.mark.catches("forgotten-optimizer-state")
@pytest.mark.parametrize("name", INTERRUPTIONS)
def test_a_resumed_run_equals_an_unbroken_one(world, name):
    options, when, done = INTERRUPTIONS[name]
    unbroken, resumed = Scheduled(), Scheduled()
    saver = ModelCheckpoint("saved", "{step:02d}", save_top_k=-1, **when)
    fit(world, unbroken, numbers(4), numbers(2), max_epochs=3, callbacks=[saver], **options)

    fit(world, resumed, numbers(4), numbers(2), max_epochs=3, ckpt_path=f"saved/{saved_files()[0]}.ckpt", **options)

    for found, wanted in zip([*resumed.trail, "nothing"], [*unbroken.trail[done:], "nothing"]):
        assert found == wanted, f"the resumed run did {found}, and the unbroken one {wanted}"
    assert_close(weights_of(resumed), weights_of(unbroken), what="the unbroken run")
    # A validation that was due at the checkpoint itself may run again or not.
    later = [done + count for count in resumed.validated_after if count]
    expected = [count for count in unbroken.validated_after if count > done]
    assert later == expected, f"the resumed run validated after batches {later}, and the unbroken one after {expected}"


class Bookmarked:
    """A loader that can save its position."""

    def __init__(self):
        self.position = 0

    def __len__(self):
        return 4

    def __iter__(self):
        for number in range(self.position, 4):
            self.position = (number + 1) % 4
            yield torch.tensor([number])

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


@pytest.mark.ranks(1)
@pytest.mark.feature("data")
@pytest.mark.catches("forgotten-optimizer-state")
@RunIf(lightning=">=2.2")
def test_a_loader_with_state_resumes_at_its_next_sample(world):
    saver, resumed = ModelCheckpoint("saved", "{step}", save_top_k=-1, every_n_train_steps=2), Witness()
    fit(world, Witness(), Bookmarked(), callbacks=[saver])

    fit(world, resumed, Bookmarked(), max_epochs=2, ckpt_path="saved/step=2.ckpt")

    assert resumed.samples == {0: [2, 3], 1: [0, 1, 2, 3]}
    assert_close(weights_of(resumed.layer), trained_on(world, 2 * [[0], [1], [2], [3]]), what="a plain loop")


@dataclasses.dataclass
class Tokenizer:
    words: int


class Configured(Witness):
    def __init__(self, setting, width=1):
        super().__init__()
        self.save_hyperparameters()


SETTINGS = {
    "builtins": {"name": "small", "sizes": [1, 2], "rate": 0.5, "limit": None},
    "object": Tokenizer(100),
}


@pytest.mark.ranks(1)
@pytest.mark.catches("forgotten-optimizer-state")
@pytest.mark.parametrize("kind", SETTINGS)
def test_a_run_resumes_whatever_its_hyperparameters(world, kind):
    fit(world, Configured(SETTINGS[kind]), numbers(2)).save_checkpoint("first.ckpt")
    resumed = Configured(SETTINGS[kind])

    fit(world, resumed, numbers(2), max_epochs=2, ckpt_path="first.ckpt")

    assert_close(weights_of(resumed.layer), trained_on(world, 2 * [[0], [1]]), what="a plain loop")


@pytest.mark.ranks(1)
@pytest.mark.catches("hyperparameters-not-saved")
@pytest.mark.parametrize("kind", SETTINGS)
def test_load_from_checkpoint_rebuilds_the_module(world, kind):
    trained = Configured(SETTINGS[kind], width=3)
    fit(world, trained, numbers(2)).save_checkpoint("first.ckpt")

    loaded = Configured.load_from_checkpoint("first.ckpt")
    overridden = Configured.load_from_checkpoint("first.ckpt", width=5)

    assert dict(loaded.hparams) == {"setting": SETTINGS[kind], "width": 3}
    assert dict(overridden.hparams) == {"setting": SETTINGS[kind], "width": 5}
    assert_close(weights_of(loaded), weights_of(trained), what="the module that was saved")


@pytest.mark.ranks(1)
@pytest.mark.catches("forgotten-optimizer-state")
@RunIf(lightning=">=2.6")
def test_a_trusted_checkpoint_may_hold_any_object(world):
    fit(world, Configured(SETTINGS["object"]), numbers(2)).save_checkpoint("first.ckpt")

    resumed = Configured.load_from_checkpoint("first.ckpt", weights_only=False)
    trainer = make_trainer(world, max_epochs=2, limit_val_batches=0)
    trainer.fit(resumed, numbers(2), ckpt_path="first.ckpt", weights_only=False)

    assert_close(weights_of(resumed.layer), trained_on(world, 2 * [[0], [1]]), what="a plain loop")


class Sized(pl.LightningDataModule):
    def __init__(self, size, secret=None):
        super().__init__()
        self.save_hyperparameters(ignore="secret")

    def train_dataloader(self):
        return numbers(self.hparams.size)


@pytest.mark.ranks(1)
@pytest.mark.catches("hyperparameters-ignore-nothing")
def test_load_from_checkpoint_rebuilds_the_data_module_without_what_it_ignores(world):
    fit(world, Witness(), Sized(3, secret="word")).save_checkpoint("first.ckpt")

    loaded = Sized.load_from_checkpoint("first.ckpt")

    assert (type(loaded), dict(loaded.hparams)) == (Sized, {"size": 3})


class Remembers:
    epochs = 0

    def state_dict(self):
        return {"epochs": self.epochs}

    def load_state_dict(self, state):
        self.epochs = state["epochs"]


@pytest.mark.ranks(1)
@pytest.mark.catches("callbacks-not-restored")
def test_callbacks_and_data_modules_get_their_state_back(world):
    class Data(Remembers, pl.LightningDataModule):
        def train_dataloader(self):
            return numbers(1)

    class Counter(Remembers, pl.Callback):
        def on_train_epoch_start(self, trainer, module):
            self.epochs += 1
            trainer.datamodule.epochs += 1

    fit(world, Witness(), Data(), max_epochs=2, callbacks=[Counter()]).save_checkpoint("first.ckpt")
    data, counter = Data(), Counter()

    fit(world, Witness(), data, max_epochs=3, callbacks=[counter], ckpt_path="first.ckpt")

    assert (data.epochs, counter.epochs) == (3, 3)


SCORES = [3.0, 1.0, 4.0, 2.0, 5.0, 6.0]  # by epoch


class ScoredInValidation(Witness):
    def validation_step(self, batch, batch_idx):
        self.log("score", SCORES[self.current_epoch], sync_dist=True)


class ScoredAtEpochEnd(Witness):
    def on_train_epoch_end(self):
        self.log("score", SCORES[self.current_epoch], sync_dist=True)


def keep_best_two():
    return ModelCheckpoint("saved", "{epoch}", monitor="score", save_top_k=2)


@pytest.mark.ranks(2)
@pytest.mark.catches("old-checkpoints-kept")
@pytest.mark.parametrize("logged", ["in-validation", "at-epoch-end"])
def test_the_best_checkpoints_are_kept(world, logged):
    module, validation = (ScoredInValidation(), [numbers(2)]) if logged == "in-validation" else (ScoredAtEpochEnd(), [])
    saver = keep_best_two()

    trainer = fit(world, module, numbers(2), *validation, max_epochs=5, callbacks=[saver])

    trainer.strategy.barrier()
    assert saved_files() == ["epoch=1", "epoch=3"], f"it kept {saved_files()}"
    assert (Path(saver.best_model_path).stem, saver.best_model_score) == ("epoch=1", 1)


@pytest.mark.ranks(1)
@pytest.mark.catches("callbacks-not-restored")
def test_the_best_checkpoint_is_remembered_across_a_resume(world):
    first = fit(world, ScoredInValidation(), numbers(1), numbers(1), max_epochs=3, callbacks=[keep_best_two()])
    first.save_checkpoint("first.ckpt")
    module, saver = ScoredInValidation(), keep_best_two()

    trainer = fit(world, module, numbers(1), numbers(1), max_epochs=5, callbacks=[saver], ckpt_path="first.ckpt")
    trainer.validate(module, numbers(1), ckpt_path="best", verbose=False)

    assert saved_files() == ["epoch=1", "epoch=3"], f"it kept {saved_files()}"
    assert_close(weights_of(module.layer), trained_on(world, [[0], [0]]), what="the best epoch's")


@pytest.mark.ranks(1)
@pytest.mark.catches("dropped-optimizer-step")
@pytest.mark.parametrize(
    ("options", "validated"),
    [
        pytest.param({"save_last": True}, True, id="unmonitored"),
        pytest.param({"save_last": True}, False, id="unvalidated"),
        pytest.param({"save_last": True, "monitor": "score"}, True, id="monitored"),
        pytest.param({"save_last": "link", "save_top_k": -1}, True, id="link", marks=RunIf(lightning=">=2.2")),
    ],
)
def test_the_last_checkpoint_holds_the_last_weights(world, options, validated):
    loaders = [numbers(1), numbers(1)] if validated else [numbers(1)]

    fit(world, ScoredInValidation(), *loaders, max_epochs=5, callbacks=[ModelCheckpoint("saved", **options)])

    last = Witness.load_from_checkpoint("saved/last.ckpt")
    assert_close(weights_of(last.layer), trained_on(world, 5 * [[0]]), what="the last epoch's")


@pytest.mark.ranks(1)
@pytest.mark.catches("dropped-optimizer-step")
def test_a_checkpoint_every_few_steps_holds_that_step(world):
    saver = ModelCheckpoint("saved", "{step}", save_top_k=-1, every_n_train_steps=2)

    fit(world, Witness(), numbers(6), max_epochs=2, accumulate_grad_batches=2, callbacks=[saver])

    assert saved_files() == ["step=2", "step=4", "step=6"]
    fourth = Witness.load_from_checkpoint("saved/step=4.ckpt")
    assert_close(weights_of(fourth.layer), trained_on(world, [[0, 1], [2, 3], [4, 5], [0, 1]]), what="a plain loop")


@pytest.mark.ranks(1)
@pytest.mark.catches("resumed-checkpoint-deleted")
def test_resuming_into_another_folder_deletes_nothing_in_the_first(world):
    fit(world, Witness(), numbers(1), callbacks=[ModelCheckpoint("saved", "{epoch}")])

    saver = ModelCheckpoint("other", "{epoch}")
    fit(world, Witness(), numbers(1), max_epochs=3, callbacks=[saver], ckpt_path="saved/epoch=0.ckpt")

    assert saved_files() == ["epoch=0"], "the checkpoint that the run resumed from was deleted"
    assert saved_files("other") == ["epoch=2"]
