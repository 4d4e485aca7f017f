"""An aid that should only observe or tune must leave all else as it was. So must torch.compile."""

import pytest
import torch

from torchmatrix import RunIf
from torchmatrix.kit.compare import EXACT, ROUNDING, assert_close
from torchmatrix.kit.lightning.adapter import make_trainer, pl, tuner_of
from torchmatrix.kit.lightning.instruments import Notebook
from torchmatrix.kit.lightning.sensitive import Sensitive, outcome_of, train

pytestmark = [
    RunIf(lightning=True),
    pytest.mark.ranks(1),
    pytest.mark.feature("trainer"),
    pytest.mark.catches("aids-move-the-weights"),
]

callbacks = pl.callbacks


def aid(name, options, since="1.8"):
    return pytest.param(options, id=name, marks=RunIf(lightning=f">={since}"))


def with_a_logger(*given):
    return {"callbacks": list(given), "logger": Notebook(), "log_every_n_steps": 1}


AIDS = [
    aid("sanity-check", lambda: {"num_sanity_val_steps": -1}),
    aid("summary", lambda: {"callbacks": [callbacks.ModelSummary(max_depth=-1)], "enable_model_summary": True}),
    aid("progress-bar", lambda: {"callbacks": [callbacks.TQDMProgressBar()], "enable_progress_bar": True}),
    aid(
        "monitors", lambda: with_a_logger(callbacks.LearningRateMonitor(), callbacks.DeviceStatsMonitor(cpu_stats=True))
    ),
    aid("throughput", lambda: with_a_logger(callbacks.ThroughputMonitor(len, window_size=2)), since="2.2"),
    aid("checkpoints", lambda: {"callbacks": [callbacks.ModelCheckpoint("saved", every_n_train_steps=1)]}),
    aid(
        "patient-stops",
        lambda: {"callbacks": [callbacks.EarlyStopping("score", patience=9), callbacks.Timer("01:00:00:00")]},
    ),
    aid("lambda", lambda: {"callbacks": [callbacks.LambdaCallback(on_before_backward=lambda *_: None)]}),
    aid("no-hyperparameters", lambda: {"logger": Notebook(), "enable_autolog_hparams": False}, since="2.6"),
    aid("profiler", lambda: {"profiler": "simple"}),
    aid("anomalies", lambda: {"detect_anomaly": True}),
    aid("deterministic", lambda: {"deterministic": "warn", "benchmark": False}),
    aid("no-inference-mode", lambda: {"inference_mode": False}),
]


def assert_as_without(world, trainer, module, tolerance=EXACT, logged=True):
    __tracebackhide__ = True
    actual, plain = outcome_of(trainer, module, logged), Sensitive(module.draws)
    assert_close(actual, outcome_of(train(world, plain), plain, logged), tolerance, "a run without it")


@pytest.mark.parametrize("options", AIDS)
def test_an_aid_changes_nothing(world, options):
    module = Sensitive()

    trainer = train(world, module, **options())

    assert_as_without(world, trainer, module)


@pytest.mark.parametrize(
    "options",
    [
        aid("reloading", lambda: {"reload_dataloaders_every_n_epochs": 1}),
        aid("rate-finder", lambda: {"callbacks": [callbacks.LearningRateFinder(1e-4, 0.1, 6, update_attr=False)]}),
    ],
)
def test_an_aid_that_opens_the_loader_again_changes_only_the_random_numbers(world, options):
    module = Sensitive(draws=False)

    assert_as_without(world, train(world, module, **options()), module)


@RunIf(lightning=">=2")
def test_barebones_trains_the_same(world):
    module = Sensitive()

    assert_as_without(world, train(world, module, barebones=True), module, logged=False)


@RunIf(lightning=">=2.1")
def test_spike_detection_changes_nothing_where_it_finds_none(world):
    module = Sensitive()

    trainer = train(world, module, callbacks=[callbacks.SpikeDetection(window=2, warmup=2, atol=1e9, rtol=1e9)])

    assert_as_without(world, trainer, module)


CALLS = {
    "validate": lambda trainer, module: trainer.validate(module, verbose=False),
    "predict": lambda trainer, module: trainer.predict(module, module.val_dataloader()),
    "lr_find": lambda trainer, module: tuner_of(trainer).lr_find(
        module, min_lr=1e-4, max_lr=0.1, num_training=6, update_attr=False
    ),
    "scale_batch_size": lambda trainer, module: tuner_of(trainer).scale_batch_size(
        module, init_val=2, max_trials=2, steps_per_trial=1
    ),
}


@pytest.mark.parametrize("before", CALLS)
def test_what_a_trainer_did_before_fit_changes_nothing(world, before):
    module, trainer = Sensitive(), make_trainer(world, max_epochs=3, num_sanity_val_steps=0)
    CALLS[before](trainer, module)
    module.batch_size = 2

    torch.manual_seed(1)
    trainer.fit(module)

    assert_as_without(world, trainer, module)


class Quiet(Sensitive):
    """It logs outside of the compiled code, which is the workaround."""

    def log(self, *arguments, **options):
        torch._dynamo.disable(super().log)(*arguments, **options)


@RunIf(lightning=">=2", dynamo=True)
@pytest.mark.parametrize("kind", [Sensitive, Quiet], ids=["logging-inside", "logging-outside"])
def test_a_compiled_module_trains_and_logs_the_same(world, kind):
    module = kind(draws=False)

    trainer = train(world, torch.compile(module, backend="eager"))

    assert_as_without(world, trainer, module, ROUNDING)
