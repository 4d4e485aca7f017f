"""What is logged must equal a plain fp64 computation over all samples, however the ranks share them."""

import csv

import pytest
import torch
import torchmetrics

from torchmatrix import RunIf
from torchmatrix.kit.compare import ROUNDING, assert_close
from torchmatrix.kit.lightning.adapter import make_trainer, pl
from torchmatrix.kit.lightning.instruments import Notebook, StepCounter, in_sizes, just
from torchmatrix.kit.lightning.witness import Witness, fit, loss_on, numbers

pytestmark = [RunIf(lightning=True), pytest.mark.feature("trainer"), pytest.mark.catches("logged-values-shifted")]

VALUES = torch.tensor([7.0, 3, 9, 4, 12, 5, 8, 2, 11, 6, 10, 13])
SHARES = {  # the sizes of each rank's batches
    "even": [[3, 2], [3, 2]],
    "one-row-less": [[2, 2], [2, 1]],
    "far-apart": [[5, 4], [1, 1]],
    "one-batch-less": [[2, 2, 2], [3, 1]],
}
OVER_THE_EPOCH = {"on_step": False, "on_epoch": True, "sync_dist": True}


def means(module, rows):
    module.log("given size", rows.mean(), batch_size=len(rows), **OVER_THE_EPOCH)
    module.log("inferred size", rows.mean(), **OVER_THE_EPOCH)
    module.log_dict({"in a dict": float(rows.mean())}, batch_size=len(rows), **OVER_THE_EPOCH)
    return lambda every: dict.fromkeys(["given size", "inferred size", "in a dict"], every.mean())


def extremes(module, rows):
    for name, value in {"sum": rows.sum(), "min": rows.min(), "max": -rows.min()}.items():
        module.log(name, value, reduce_fx=name, **OVER_THE_EPOCH)
    module.log("function", rows.max(), reduce_fx=torch.max, **OVER_THE_EPOCH)
    module.log("count", len(rows), reduce_fx="sum", **OVER_THE_EPOCH)
    return lambda every: {
        "sum": every.sum(),
        "min": every.min(),
        "max": -every.min(),
        "function": every.max(),
        "count": len(every),
    }


def metrics(module, rows):
    module.mean.update(rows)
    module.log("metric", module.mean, on_step=False, on_epoch=True, metric_attribute="mean")
    return lambda every: {"metric": every.mean()}


class Logs(Witness):
    def __init__(self, logs, stage):
        super().__init__()
        self.logs, self.stage, self.mean = logs, stage, torchmetrics.MeanMetric()

    def training_step(self, batch, batch_idx):
        if self.stage == "train":
            self.expected = self.logs(self, batch)
        return loss_on(self.layer, batch)

    def validation_step(self, batch, batch_idx):
        self.expected = self.logs(self, batch)

    test_step = validation_step


def assert_logged(actual, expected, what="all the samples' own"):
    __tracebackhide__ = True
    actual, expected = ({k: torch.as_tensor(v).double() for k, v in each.items()} for each in (actual, expected))
    assert_close({name: actual[name] for name in expected if name in actual}, expected, ROUNDING, what, relative=True)


@pytest.mark.ranks(2)
@pytest.mark.feature("ddp")
@pytest.mark.parametrize("logs", [means, extremes, metrics])
@pytest.mark.parametrize(
    ("stage", "share"),
    [
        ("train", "even"),
        ("train", "one-row-less"),
        ("validate", "one-row-less"),
        ("validate", "far-apart"),
        ("test", "one-batch-less"),
    ],
)
def test_an_epochs_value_is_that_of_all_samples(world, stage, share, logs):
    shared, module = in_sizes(VALUES, SHARES[share]), Logs(logs, stage)
    loader = just(shared[world.rank])

    if stage == "train":
        logged = fit(world, module, loader, max_epochs=2).callback_metrics
    else:
        (logged,) = getattr(make_trainer(world), stage)(module, loader, verbose=False)

    assert_logged(logged, module.expected(torch.cat([rows for own in shared for rows in own]).double()))


@pytest.mark.ranks(2)
@pytest.mark.feature("ddp")
def test_values_that_stay_on_their_rank_or_in_their_group(world):
    alone = [torch.distributed.new_group([rank]) for rank in range(world.size)][world.rank]

    # With NCCL, a group's first barrier would take the GPU that has its number within the group.
    torch.distributed.all_reduce(torch.zeros(1, device=world.device), group=alone)

    def logs(module, rows):
        module.log("own", rows.mean(), on_epoch=True)
        module.log("in a group", rows.mean(), sync_dist_group=alone, **OVER_THE_EPOCH)
        if world.rank == 0:
            module.log("first only", rows.mean(), rank_zero_only=True)

    own = in_sizes(VALUES, SHARES["even"])[world.rank]
    (logged,) = make_trainer(world).validate(Logs(logs, "validate"), just(own), verbose=False)

    names = ["own", "in a group", *(["first only"] if world.rank == 0 else [])]
    assert_logged(logged, dict.fromkeys(names, torch.cat(own).mean()), "this rank's samples")


@pytest.mark.ranks(1)
@pytest.mark.parametrize("accumulate", [1, 2])
def test_the_logger_gets_each_value_at_its_step(world, accumulate):
    def logs(module, rows):
        module.log("both", rows.float().mean(), on_step=True, on_epoch=True, prog_bar=True, enable_graph=True)
        module.log("unlogged", 1.0, logger=False)

    notebook, options = Notebook(), {"accumulate_grad_batches": accumulate, "log_every_n_steps": 2}
    trainer = fit(world, Logs(logs, "train"), numbers(8), max_epochs=2, logger=notebook, **options)

    each = 8 // accumulate  # steps in an epoch. A step's value is that of its last batch
    assert notebook.series("both_step") == [
        (step, (step % each + 1) * accumulate - 1) for step in range(1, 2 * each, 2)
    ]
    assert notebook.series("both_epoch") == [(each - 1, 3.5), (2 * each - 1, 3.5)]
    assert not notebook.series("unlogged") and trainer.callback_metrics["unlogged"] == 1
    assert trainer.progress_bar_metrics == {"both_step": 7, "both_epoch": 3.5}


@pytest.mark.ranks(1)
def test_each_validation_has_its_own_mean_and_leaves_the_training_mean_whole(world):
    class Both(Witness):
        def training_step(self, batch, batch_idx):
            self.log("train", batch.float().mean(), on_step=False, on_epoch=True)
            return super().training_step(batch, batch_idx)

        def validation_step(self, batch, batch_idx):
            self.log("val", batch.float().mean() + 10 * self.batches)

    notebook, options = Notebook(), {"val_check_interval": 2, "num_sanity_val_steps": 1}
    fit(world, Both(), numbers(4), numbers(5, 3), max_epochs=2, logger=notebook, **options)

    assert notebook.series("val") == [(1, 22), (3, 42), (5, 62), (7, 82)]
    assert notebook.series("train") == [(3, 1.5), (7, 1.5)]


@pytest.mark.ranks(1)
def test_callbacks_and_epoch_hooks_log_too(world):
    class Speaks(pl.Callback):
        def on_validation_batch_end(self, trainer, module, outputs, batch, *rest, **named):
            module.log("largest", batch.max().float(), reduce_fx="max", add_dataloader_idx=False)

        def on_train_epoch_end(self, trainer, module):
            module.log("epochs", trainer.current_epoch + 1.0)

    logged = fit(world, Witness(), numbers(1), numbers(5, 2), max_epochs=3, callbacks=[Speaks()]).callback_metrics

    assert_logged(logged, {"largest": 4, "epochs": 3})


@pytest.mark.ranks(1)
@pytest.mark.feature("checkpoints")
def test_a_resumed_run_logs_on_from_its_step_and_the_file_holds_every_row(world):
    scores, saver = [5.0, 6.0, 7.0], pl.callbacks.ModelCheckpoint("saved", "{epoch}", save_top_k=-1)
    fit(world, StepCounter(scores), numbers(2), numbers(1), max_epochs=3, callbacks=[saver])

    logger = pl.loggers.CSVLogger(".", version=0, flush_logs_every_n_steps=1)
    options = {"logger": logger, "log_every_n_steps": 1, "ckpt_path": "saved/epoch=0.ckpt"}
    fit(world, StepCounter(scores), numbers(2), numbers(1), max_epochs=3, **options)

    with open("lightning_logs/version_0/metrics.csv") as file:
        rows = list(csv.DictReader(file))
    found = {
        name: [(int(row["step"]), float(row[name])) for row in rows if row[name]] for name in ("step_score", "score")
    }
    assert found == {"step_score": [(2, 7), (3, 5), (4, 6), (5, 7)], "score": [(3, 6), (5, 7)]}


@pytest.mark.ranks(1)
@pytest.mark.catches("scheduler-never-steps")
@pytest.mark.parametrize("interval", ["step", "epoch"])
def test_the_rate_monitor_logs_the_rate_that_each_step_used(world, interval):
    class Decays(StepCounter):
        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), lr=1.0, momentum=0.5)
            return [optimizer], [
                {"scheduler": torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5), "interval": interval}
            ]

    notebook, monitor = Notebook(), pl.callbacks.LearningRateMonitor(interval, log_momentum=True)
    fit(world, Decays(), numbers(2), max_epochs=2, callbacks=[monitor], logger=notebook, log_every_n_steps=1)

    expected = [(0, 1), (1, 0.5), (2, 0.25), (3, 0.125)] if interval == "step" else [(0, 1), (2, 0.5)]
    assert notebook.series("lr-SGD") == expected
    assert notebook.series("lr-SGD-momentum") == [(step, 0.5) for step, _ in expected]
    assert notebook.series("step_score") == [(step, 0) for step in range(4)]
