"""The Trainer's loop: hooks, when it validates and stops, train and eval modes, buffers, and metrics across ranks."""

import pytest
import torch
import torchmetrics

from torchmatrix import RunIf
from torchmatrix.kit.compare import ROUNDING, assert_close, assert_same_on_every_rank, from_every_rank, weights_of
from torchmatrix.kit.lightning.adapter import make_trainer, pl
from torchmatrix.kit.lightning.witness import Witness, fit, loss_on, numbers, trained_on

pytestmark = [RunIf(lightning=True), pytest.mark.feature("trainer")]

TRAINING_BATCH = """on_train_batch_start on_before_zero_grad on_before_backward on_after_backward
    on_before_optimizer_step on_train_batch_end"""
VALIDATION = """on_validation_start on_validation_epoch_start on_validation_batch_start on_validation_batch_end
    on_validation_epoch_end on_validation_end"""
EPOCH = f"on_train_epoch_start {TRAINING_BATCH} {TRAINING_BATCH} {VALIDATION} on_train_epoch_end"
FIT = f"setup on_fit_start {VALIDATION} on_train_start {EPOCH} {EPOCH} on_train_end on_fit_end teardown".split()


@pytest.mark.ranks(1)
@pytest.mark.catches("skipped-validation")
def test_hooks_run_in_the_documented_order(world):
    calls = []

    def noting(owner, base):
        return type(owner, (base,), {hook: lambda *_, hook=hook, **__: calls.append((hook, owner)) for hook in FIT})()

    module, callback = noting("module", Witness), noting("callback", pl.Callback)
    fit(world, module, numbers(2), numbers(1), max_epochs=2, num_sanity_val_steps=1, callbacks=[callback])

    assert calls == [(hook, owner) for hook in FIT for owner in ("callback", "module")]


SCHEDULES = {  # for three epochs of six batches: the options, and the batches after which validation runs
    "each-epoch": ({}, [6, 12, 18]),
    "sanity-check": ({"num_sanity_val_steps": 2}, [0, 6, 12, 18]),
    "second-epoch": ({"check_val_every_n_epoch": 2}, [12]),
    "fraction": ({"val_check_interval": 0.5}, [3, 6, 9, 12, 15, 18]),
    "batches": ({"val_check_interval": 4}, [4, 10, 16]),
    "across-epochs": ({"val_check_interval": 4, "check_val_every_n_epoch": None}, [4, 8, 12, 16]),
    "accumulated": ({"val_check_interval": 4, "accumulate_grad_batches": 2}, [4, 10, 16]),
    "limited": ({"val_check_interval": 0.5, "limit_train_batches": 4}, [2, 4, 6, 8, 10, 12]),
}


@pytest.mark.ranks(1)
@pytest.mark.catches("skipped-validation")
@pytest.mark.parametrize("name", SCHEDULES)
def test_validation_runs_when_asked(world, name):
    options, expected = SCHEDULES[name]
    witness = Witness()

    fit(world, witness, numbers(6), numbers(2), max_epochs=3, **options)

    assert witness.validated_after == expected


@pytest.mark.ranks(1)
@pytest.mark.catches("dropped-optimizer-step")
def test_validation_that_is_switched_off_needs_no_fitting_interval(world):
    witness = Witness()

    fit(world, witness, numbers(2), numbers(2), val_check_interval=100, limit_val_batches=0)

    assert witness.validated_after == []
    assert_close(weights_of(witness.layer), trained_on(world, [[0], [1]]), what="a plain loop")


class AsksToStop(Witness):
    def on_train_batch_end(self, *_):
        if self.batches == 2:
            self.trainer.should_stop = True


STOPS = {  # for epochs of four batches: the module, the options, and the samples of each step
    "max-steps": (Witness, {"max_steps": 6}, [[0], [1], [2], [3], [0], [1]]),
    "max-steps-accumulated": (Witness, {"max_steps": 3, "accumulate_grad_batches": 2}, [[0, 1], [2, 3], [0, 1]]),
    "should-stop": (AsksToStop, {}, [[0], [1]]),
    "min-epochs": (AsksToStop, {"min_epochs": 1}, [[0], [1], [2], [3]]),
    "min-steps": (AsksToStop, {"min_steps": 5}, [[0], [1], [2], [3], [0]]),
}


@pytest.mark.ranks(1)
@pytest.mark.catches("dropped-optimizer-step")
@pytest.mark.parametrize("name", STOPS)
def test_training_stops_when_asked(world, name):
    make, options, steps = STOPS[name]
    witness = make()

    trainer = fit(world, witness, numbers(4), max_epochs=5, **options)

    assert trainer.global_step == len(steps)
    assert_close(weights_of(witness.layer), trained_on(world, steps), what="a plain loop")


@pytest.mark.ranks(1)
@pytest.mark.catches("skipped-validation")
def test_a_postponed_stop_adds_no_validation(world):
    witness = AsksToStop()

    fit(world, witness, numbers(4), numbers(1), min_epochs=2, max_epochs=5)

    assert witness.validated_after == [4, 8]


@pytest.mark.ranks(1)
@pytest.mark.catches("dropped-optimizer-step")
def test_a_stopped_trainer_fits_again(world):
    witness = AsksToStop()
    trainer = fit(world, witness, numbers(2), max_epochs=2)
    again = Witness()

    trainer.fit(again, numbers(2))

    assert again.batches == 2, f"the second fit ran {again.batches} batches"
    assert_close(weights_of(witness.layer), trained_on(world, [[0], [1]]), what="a plain loop")


@pytest.mark.ranks(2)
@pytest.mark.catches("skipped-validation")
def test_early_stopping_on_one_rank_stops_all(world):
    class Stalls(Witness):
        def validation_step(self, batch, batch_idx):
            self.log("score", -float(min(self.current_epoch, 1 if world.rank else 9)))

    witness = Stalls()
    stopper = pl.callbacks.EarlyStopping("score", patience=2, strict=False)
    fit(world, witness, numbers(2), numbers(2), max_epochs=6, callbacks=[stopper])

    assert len(witness.samples) == 4, f"it trained for {len(witness.samples)} epochs"


@pytest.mark.ranks(1)
@pytest.mark.catches("validation-in-train-mode")
def test_each_step_runs_in_its_mode(world):
    modes = set()

    class Modes(Witness):
        def note(self, step):
            modes.add((step, "train" if self.layer.training else "eval", torch.is_grad_enabled()))

        def training_step(self, batch, batch_idx):
            self.note("training")
            return super().training_step(batch, batch_idx)

        def validation_step(self, batch, batch_idx):
            self.note("validation")

        def test_step(self, batch, batch_idx):
            self.note("test")

        def predict_step(self, batch, batch_idx):
            self.note("predict")
            return batch

    module = Modes()
    trainer = fit(world, module, numbers(4), numbers(1), num_sanity_val_steps=1, val_check_interval=2)
    trainer.test(module, numbers(1), verbose=False)
    fit(world, module, numbers(1)).predict(module, numbers(1))

    assert modes == {
        ("training", "train", True),
        *((step, "eval", False) for step in ("validation", "test", "predict")),
    }


@pytest.mark.ranks(1)
@pytest.mark.catches("train-mode-forced")
def test_a_layer_put_in_eval_mode_stays_there(world):
    modes = []

    class Frozen(Witness):
        def on_train_batch_start(self, *_):
            modes.append(self.layer.training)

    module = Frozen()
    module.layer.eval()
    fit(world, module, numbers(2), numbers(1), max_epochs=2)

    assert modes == [False] * 4, f"the layer was in train mode for {sum(modes)} of {len(modes)} batches"


@pytest.mark.ranks(2)
@pytest.mark.feature("ddp")
@pytest.mark.parametrize(
    "optimization",
    [
        *(pytest.param(name, marks=pytest.mark.catches("buffers-not-broadcast")) for name in ("automatic", "manual")),
        pytest.param("manual-with-own-broadcast", marks=pytest.mark.catches("trainer-broadcast-stays-local")),
    ],
)
def test_each_step_starts_with_the_buffers_of_rank_0(world, optimization):
    found = []

    class Counts(Witness):
        def training_step(self, batch, batch_idx):
            if optimization == "manual-with-own-broadcast":
                self.count.fill_(self.trainer.strategy.broadcast(self.count.item()))
            found.append(self.count.item())
            self.count += 1 + world.rank
            if self.automatic_optimization:
                return loss_on(self.layer, batch)
            self.manual_backward(loss_on(self.layer, batch))
            self.optimizers().step()
            return None

    module = Counts()
    module.automatic_optimization = optimization == "automatic"
    module.register_buffer("count", torch.tensor(100.0 * world.rank))
    fit(world, module, numbers(6))

    assert found == [0, 1, 2], f"the buffer was {found}, and [0, 1, 2] on rank 0"


@pytest.mark.ranks(2)
@pytest.mark.feature("ddp")
@pytest.mark.catches("weights-not-broadcast")
def test_validation_alone_uses_the_weights_of_rank_0(world):
    witness = Witness()
    torch.nn.init.constant_(witness.layer.weight, world.rank)

    make_trainer(world).validate(witness, numbers(2), verbose=False)

    assert_same_on_every_rank(weights_of(witness))


@pytest.mark.ranks(2)
@pytest.mark.feature("ddp")
@pytest.mark.catches("metrics-not-reduced")
@pytest.mark.parametrize("stage", ["train", "validation"])
def test_metrics_are_reduced_over_ranks_and_uneven_batches(world, stage):
    class Logs(Witness):
        def __init__(self):
            super().__init__()
            self.total = torchmetrics.SumMetric()

        def log_all(self, batch):
            values, how = batch.float(), {"on_step": False, "on_epoch": True, "sync_dist": True}
            for name in ("mean", "sum", "max", "min"):
                self.log(name, getattr(values, name)(), reduce_fx=name, batch_size=len(batch), **how)
            self.total.update(values)
            self.log("torchmetrics", self.total, on_step=False, on_epoch=True)

        def training_step(self, batch, batch_idx):
            if stage == "train":
                self.log_all(batch)
            return loss_on(self.layer, batch)

        def validation_step(self, batch, batch_idx):
            if stage == "validation":
                self.log_all(batch)

    # Five samples for each rank, in batches of four and one. A second epoch shows what the first left behind.
    trainer = fit(world, Logs(), numbers(10, 4), numbers(10, 4), max_epochs=2, num_sanity_val_steps=1)

    expected = {"mean": 4.5, "sum": 45.0, "max": 9.0, "min": 0.0, "torchmetrics": 45.0}
    assert_close(
        trainer.callback_metrics, {k: torch.tensor(v) for k, v in expected.items()}, ROUNDING, "the data's own"
    )


@pytest.mark.ranks(2)
@pytest.mark.feature("ddp")
@pytest.mark.catches("metrics-not-reduced")
def test_step_metrics_are_reduced_without_changing_the_logged_tensor(world):
    class Logs(Witness):
        def training_step(self, batch, batch_idx):
            self.value = torch.tensor(float(world.rank), device=self.device)
            self.log("synced", self.value, sync_dist=True)
            self.log("local", self.value)
            return loss_on(self.layer, batch)

    module = Logs()
    metrics = fit(world, module, numbers(2)).callback_metrics

    assert (metrics["synced"], metrics["local"], module.value) == (0.5, world.rank, world.rank)


@pytest.mark.ranks(2)
@pytest.mark.catches("metrics-not-reduced")
def test_each_validation_loader_has_its_own_metrics(world):
    class Logs(Witness):
        def validation_step(self, batch, batch_idx, dataloader_idx):
            self.log("mean", batch.float().mean(), sync_dist=True, batch_size=len(batch))

    results = make_trainer(world).validate(Logs(), [numbers(4, 2), numbers(10, 4)], verbose=False)

    assert results == [{"mean/dataloader_idx_0": 1.5}, {"mean/dataloader_idx_1": 4.5}]


@pytest.mark.ranks(1)
@pytest.mark.feature("precision")
@pytest.mark.catches("skipped-validation")
def test_half_precision_metrics_are_summed_in_full_precision(world):
    class Logs(Witness):
        def validation_step(self, batch, batch_idx):
            self.log("sum", torch.tensor(1 if batch_idx else 256, dtype=torch.bfloat16), reduce_fx="sum")

    total = float(fit(world, Logs(), numbers(1), numbers(5)).callback_metrics.get("sum", 0))

    assert total == 260, f"256 + 1 + 1 + 1 + 1 was logged as {total}"


@pytest.mark.ranks(2)
@pytest.mark.feature("data")
@pytest.mark.catches("every-rank-is-rank-0")
@pytest.mark.parametrize("returned", [True, False], ids=["returned", "not-returned"])
def test_predictions_cover_each_sample_once(world, returned):
    batches = []

    class Echo(Witness):
        def predict_step(self, batch, batch_idx):
            batches.append(batch.tolist())
            return batch.tolist()

    predictions = make_trainer(world).predict(Echo(), numbers(7, 2), return_predictions=returned)

    assert from_every_rank(batches) == [[[0, 2], [4, 6]], [[1, 3], [5]]]
    assert predictions == (batches if returned else None)
