"""What the searches for a learning rate and a batch size try and find, and that the training then uses it."""

import pytest
import torch

from torchmatrix import RunIf
from torchmatrix.kit.compare import ROUNDING, assert_close, weights_of
from torchmatrix.kit.lightning.adapter import make_trainer, pl, tuner_of
from torchmatrix.kit.lightning.witness import Witness, fit, line, loss_on, numbers
from torchmatrix.kit.versions import has

pytestmark = [RunIf(lightning=True), pytest.mark.ranks(1), pytest.mark.feature("trainer")]

SEARCH = {"min_lr": 1e-3, "max_lr": 0.2, "early_stop_threshold": None}
TRIALS = 14  # a suggestion leaves out the first ten. An epoch is as long, since max_epochs limits a search too


class Tunable(Witness):
    def __init__(self, decay=1.0):
        super().__init__()
        self.lr, self.decay, self.tried = 1e-7, decay, []

    def training_step(self, batch, batch_idx):
        self.tried.append(self.trainer.optimizers[0].param_groups[0]["lr"])
        return super().training_step(batch, batch_idx)

    def validation_step(self, batch, batch_idx):
        self.log("score", 1.0)

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=self.lr)
        if self.decay == 1:
            return optimizer
        return [optimizer], [torch.optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: self.decay**epoch)]


def plain_loop(world, rates):
    """A step at each rate, on the samples in turn."""
    model = line().to(world.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    for step, rate in enumerate(rates):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        loss_on(model, torch.tensor([step % TRIALS], device=world.device)).backward()
        optimizer.step()
    return weights_of(model)


@pytest.mark.catches("doubled-gradients")
@pytest.mark.parametrize("beside", ["alone", "scheduler", "early-stopping"])
@pytest.mark.parametrize("way", ["tuner", "callback"])
def test_the_training_uses_the_rate_that_was_found(world, way, beside):
    module, loaders = Tunable(0.5 if beside == "scheduler" else 1.0), (numbers(TRIALS), numbers(1))
    others = [pl.callbacks.EarlyStopping("score", patience=2)] if beside == "early-stopping" else []

    if way == "tuner":
        trainer = make_trainer(world, max_epochs=2, callbacks=others)
        tuner_of(trainer).lr_find(module, *loaders, num_training=TRIALS, update_attr=True, **SEARCH)
        trainer.fit(module, *loaders)
    else:
        finder = pl.callbacks.LearningRateFinder(num_training_steps=TRIALS, update_attr=True, **SEARCH)
        fit(world, module, *loaders, max_epochs=2, callbacks=[finder, *others])

    assert SEARCH["min_lr"] <= module.lr <= SEARCH["max_lr"], f"no rate was found: it is {module.lr}"
    expected = plain_loop(world, [module.lr * module.decay ** (step // TRIALS) for step in range(2 * TRIALS)])
    assert_close(weights_of(module.layer), expected, ROUNDING, "a plain loop at the rate that was found")


@pytest.mark.catches("scheduler-never-steps")
@pytest.mark.parametrize("mode", ["exponential", "linear"])
def test_the_search_reports_the_rates_that_it_tried_and_they_rise_evenly(world, mode):
    module = Tunable()

    found = tuner_of(make_trainer(world, limit_val_batches=0)).lr_find(
        module, numbers(TRIALS), num_training=TRIALS, mode=mode, **SEARCH
    )

    tried = torch.tensor(module.tried, dtype=torch.float64)
    assert found.results["lr"] == pytest.approx(module.tried) and len(tried) == TRIALS
    rises = (tried.log() if mode == "exponential" else tried).diff()[1:]  # the first rate is the lower limit itself
    assert rises.tolist() == pytest.approx([float(rises[0])] * len(rises)) and rises[0] > 0
    assert module.tried[0] == SEARCH["min_lr"] and module.tried[-1] == pytest.approx(SEARCH["max_lr"])


class Limited(Witness):
    """Its memory holds batches of up to `most`."""

    def __init__(self, most):
        super().__init__()
        self.batch_size, self.most, self.sizes, self.validated = 1, most, [], 0

    def train_dataloader(self):
        return numbers(64, self.batch_size)

    def val_dataloader(self):
        return numbers(5)

    def training_step(self, batch, batch_idx):
        if len(batch) > self.most:
            raise RuntimeError("CUDA out of memory.")
        self.sizes.append(len(batch))
        return loss_on(self.layer, batch)

    def validation_step(self, batch, batch_idx):
        self.validated += 1

    def on_train_epoch_start(self):
        self.sizes, self.validated = [], 0


@pytest.mark.catches("search-finds-the-start")
@pytest.mark.parametrize(
    ("options", "most", "expected"),
    [
        pytest.param({"mode": "power"}, 11, 8, id="power"),
        pytest.param({"mode": "binsearch"}, 11, 11, id="binsearch"),
        pytest.param({"mode": "power", "max_trials": 2}, 64, 4, id="out-of-trials"),
    ],
)
def test_the_training_uses_the_largest_batch_that_was_seen_to_fit(world, options, most, expected):
    module, exact = Limited(most), {"margin": 0.0} if has("lightning", ">=2.6") else {}

    fit(
        world,
        module,
        callbacks=[pl.callbacks.BatchSizeFinder(init_val=2, steps_per_trial=2, **options, **exact)],
        limit_val_batches=1.0,
    )

    assert (module.batch_size, module.sizes[0], sum(module.sizes)) == (expected, expected, 64), (
        f"it took {module.batch_size}"
    )
    assert module.validated == 5, f"it validated on {module.validated} of 5 batches"
