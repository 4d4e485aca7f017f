"""Stopping at any step and resuming must equal not stopping, whatever the options."""

from pathlib import Path

import pytest
import torch

from torchmatrix import RunIf
from torchmatrix.kit.compare import assert_close
from torchmatrix.kit.lightning.adapter import pl
from torchmatrix.kit.lightning.instruments import just
from torchmatrix.kit.lightning.sensitive import ROWS, Sensitive, outcome_of, train

pytestmark = [
    RunIf(lightning=True),
    pytest.mark.ranks(1),
    pytest.mark.feature("checkpoints"),
    pytest.mark.catches("forgotten-optimizer-state"),
]

callbacks = pl.callbacks


class ByPosition(Sensitive):
    """A resumed loader starts again, so it takes its rows by the batch's index."""

    def __init__(self):
        super().__init__(draws=False)

    def training_step(self, batch, batch_idx):
        return super().training_step(ROWS.view(4, 2, 2)[batch_idx].to(batch.device), batch_idx)


class Manual(ByPosition):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        self.optimizers().zero_grad()
        self.manual_backward(super().training_step(batch, batch_idx))
        self.optimizers().step()
        self.lr_schedulers()[0].step()


class Streamed(ByPosition):
    def train_dataloader(self):
        return just([ROWS[:2]] * 4)


class OneCycle(ByPosition):
    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters())
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, self.trainer.estimated_stepping_batches)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


class Worsens(ByPosition):
    def validation_step(self, batch, batch_idx):
        self.log("score", float(self.current_epoch))


def forgetful_detection():
    return type("Forgetful", (callbacks.SpikeDetection,), {"load_state_dict": lambda self, state: None})(rtol=1e9)


def case(name, kind=ByPosition, options=dict, since="1.8"):
    return pytest.param(kind, options, id=name, marks=RunIf(lightning=f">={since}"))


def assert_resumes(world, kind, options, saver):
    __tracebackhide__ = True

    def run(*more, **resumed):
        module, given = kind(), options()
        trainer = train(world, module, **{**given, "callbacks": [*given.get("callbacks", ()), *more]}, **resumed)
        return outcome_of(trainer, module, logged=False)

    unbroken = run(saver)
    stops = sorted(int(file.stem.partition("=")[2]) for file in Path("saved").iterdir())
    assert len(stops) > 1
    for step in stops[:-1]:
        assert_close(run(ckpt_path=f"saved/step={step}.ckpt"), unbroken, what=f"not stopping at step {step}")


LOOPS = [
    case("default"),
    case("accumulated", options=lambda: {"accumulate_grad_batches": 3}),
    case("manual", Manual),
    case("streamed", Streamed),
    case("one-cycle", OneCycle),
    case("max-steps", options=lambda: {"max_epochs": -1, "max_steps": 10}),
    case("limited", options=lambda: {"limit_train_batches": 3, "limit_val_batches": 1}),
    case("validated-across-epochs", options=lambda: {"val_check_interval": 3, "check_val_every_n_epoch": None}),
]


@pytest.mark.parametrize(("kind", "options"), LOOPS)
def test_a_run_resumes_after_any_step(world, kind, options):
    saver = callbacks.ModelCheckpoint("saved", "{step}", save_top_k=-1, every_n_train_steps=1)

    assert_resumes(world, kind, lambda: {"max_epochs": 2, **options()}, saver)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *LOOPS[:5],
        case(
            "early-stopping",
            Worsens,
            lambda: {"max_epochs": 6, "callbacks": [callbacks.EarlyStopping("score", patience=3)]},
        ),
        case(
            "accumulation-schedule",
            options=lambda: {"callbacks": [callbacks.GradientAccumulationScheduler({0: 4, 1: 2, 2: 1})]},
        ),
        case("spike-detection", options=lambda: {"callbacks": [callbacks.SpikeDetection(rtol=1e9)]}, since="2.1"),
        case("spike-detection-without-state", options=lambda: {"callbacks": [forgetful_detection()]}, since="2.1"),
        case("weight-averaging", options=lambda: {"callbacks": [callbacks.EMAWeightAveraging(decay=0.5)]}, since="2.6"),
    ],
)
def test_a_run_resumes_after_any_epoch(world, kind, options):
    saver = callbacks.ModelCheckpoint("saved", "{step}", save_top_k=-1, save_on_train_epoch_end=True)

    assert_resumes(world, kind, options, saver)
