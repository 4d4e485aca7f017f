"""The checkpoints on disk, and the weights in each, must be those that a small model of the rules predicts."""

import contextlib
import datetime
import math
import threading

import pytest

from torchmatrix import RunIf
from torchmatrix.kit.lightning.adapter import pl
from torchmatrix.kit.lightning.instruments import StepCounter, counts_in, read_checkpoint
from torchmatrix.kit.lightning.witness import fit, numbers
from torchmatrix.kit.pairwise import covering_rows

pytestmark = [
    RunIf(lightning=True),
    pytest.mark.ranks(1),
    pytest.mark.feature("checkpoints"),
    pytest.mark.catches("checkpoint-holds-other-weights"),
]

ModelCheckpoint = pl.callbacks.ModelCheckpoint
EPOCHS, BATCHES = 4, 4
SCORES = [5.0, 2.0, 7.0, 1.0, 8.0, 3.0, 6.0, 4.0, 9.0, 0.5, 9.5, 2.5, 7.5, 1.5, 8.5, 3.5]
# When it saves: the callback's options, the Trainer's, and the steps after which it then does.
TRIGGERS = {
    "each-epoch": ({}, {}, [4, 8, 12, 16]),
    "every-2-epochs": ({"every_n_epochs": 2}, {}, [8, 16]),
    "every-3-steps": ({"every_n_train_steps": 3}, {}, [3, 6, 9, 12, 15]),
    "each-validation": ({"save_on_train_epoch_end": False}, {"val_check_interval": 2}, list(range(2, 17, 2))),
    "sparse-validation": ({}, {"check_val_every_n_epoch": 2}, [8, 16]),
    "accumulated": ({"every_n_train_steps": 2}, {"accumulate_grad_batches": 2}, [2, 4, 6, 8]),
}
KEEPS = {
    "newest": {},
    "all": {"save_top_k": -1},
    "lowest": {"mode": "min"},
    "lowest-2": {"mode": "min", "save_top_k": 2},
    "highest-3": {"mode": "max", "save_top_k": 3},
}
ROWS = covering_rows(
    [list(TRIGGERS), list(KEEPS), ["whole", "weights-only"], ["unbroken", "resumed"]], [("weights-only", "resumed")]
)


def predicted(steps, scores, mode=None, save_top_k=1):
    """The steps whose files are left, the best first."""
    ranked = sorted(steps, key=lambda step: {None: -step, "min": scores[step], "max": -scores[step]}[mode])
    return ranked if save_top_k == -1 else ranked[:save_top_k]


class Killed(Exception):
    pass


class KillsAt(pl.Callback):
    def __init__(self, step):
        self.step = step

    def on_train_batch_start(self, trainer, *arguments, **options):
        if trainer.global_step == self.step:
            raise Killed


@pytest.mark.parametrize(("trigger", "keep", "contents", "run"), ROWS)
def test_the_files_are_those_that_the_rules_predict(world, trigger, keep, contents, run):
    when, options, steps = TRIGGERS[trigger]
    by_step = "every_n_train_steps" in when
    scores = {step: SCORES[step - 1 if by_step else index] for index, step in enumerate(steps)}
    if trigger == "every-2-epochs":
        scores = {step: SCORES[step // BATCHES - 1] for step in steps}
    monitor = {"monitor": "step_score" if by_step else "score"} if "mode" in KEEPS[keep] else {}

    def train(*others, **resumed):
        saver = ModelCheckpoint(
            "saved", "{step}", save_weights_only=contents != "whole", **when, **monitor, **KEEPS[keep]
        )
        loaders = numbers(BATCHES), numbers(1)
        fit(world, StepCounter(SCORES), *loaders, max_epochs=EPOCHS, callbacks=[saver, *others], **options, **resumed)
        return saver

    if run == "resumed":  # as after a crash
        with contextlib.suppress(Killed):
            train(KillsAt(steps[0]))
        saver = train(ckpt_path=f"saved/step={steps[0]}.ckpt")
    else:
        saver = train()

    expected = predicted(steps, scores, **KEEPS[keep])
    # A later Lightning never deletes the file that it resumed from. A validation that was due there may run again.
    spared = [] if run == "unbroken" else [f"step={steps[0]}-v1", *[f"step={steps[0]}"] * (steps[0] not in expected)]
    left = {name: count for name, count in counts_in("saved").items() if name not in spared}
    assert left == {f"step={step}": step for step in expected}, f"it left {left}"
    assert saver.best_model_path.endswith(f"step={expected[0]}.ckpt")
    assert ("optimizer_states" in read_checkpoint(saver.best_model_path)) is (contents == "whole")


def test_a_score_that_is_no_number_is_never_the_best(world):
    saver = ModelCheckpoint("saved", "{step}", monitor="score", save_top_k=2)

    fit(
        world,
        StepCounter([math.nan, 3.0, math.nan, 2.0, math.nan]),
        numbers(1),
        numbers(1),
        max_epochs=5,
        callbacks=[saver],
    )

    assert counts_in("saved") == {"step=2": 2, "step=4": 4}


def test_a_files_name_holds_its_own_values(world):
    named = ModelCheckpoint("saved", "{epoch:02d}_{score:.1f}_{step_score:.1f}", save_top_k=-1)
    bare = ModelCheckpoint("bare", "at{step}", monitor="score", auto_insert_metric_name=False)

    fit(world, StepCounter([5.0, 2.0, 7.0, 1.0]), numbers(2), numbers(1), max_epochs=2, callbacks=[named, bare])

    assert counts_in("saved") == {"epoch=00_score=5.0_step_score=2.0": 2, "epoch=01_score=2.0_step_score=1.0": 4}, (
        f"it left {counts_in('saved')}"
    )
    assert counts_in("bare") == {"at4": 4}


@pytest.mark.parametrize("counter", [True, pytest.param(False, marks=RunIf(lightning=">=2.1"))])
def test_a_second_run_overwrites_the_first_only_when_told(world, counter):
    for epochs in (1, 2):
        saver = ModelCheckpoint("saved", "model", **({} if counter else {"enable_version_counter": False}))
        fit(world, StepCounter(), numbers(2), max_epochs=epochs, callbacks=[saver])

    assert sorted(counts_in("saved").values()) == ([2, 4] if counter else [4])


@pytest.mark.parametrize(
    "when",
    [{"every_n_train_steps": 2}, {"train_time_interval": datetime.timedelta(microseconds=1)}, {}],
    ids=["steps", "time", "epochs"],
)
def test_with_only_the_last_kept_it_is_from_the_last_step(world, when):
    saver = ModelCheckpoint("saved", save_top_k=0, save_last=True, **when)

    fit(world, StepCounter(SCORES), numbers(4), numbers(1), max_epochs=2, callbacks=[saver])

    assert counts_in("saved") == {"last": 8}, f"it left {counts_in('saved')}"


@pytest.mark.parametrize(
    "when", [{"every_n_train_steps": 2}, {"save_on_train_epoch_end": False}], ids=["by-steps", "by-validation"]
)
@pytest.mark.parametrize("best", [1, 2], ids=["first", "second"])
def test_a_save_is_judged_by_the_validation_of_its_own_step(world, when, best):
    saver, scores = ModelCheckpoint("saved", "{step}", monitor="score", **when), [5.0, 6.0, 7.0, 8.0]
    scores[best - 1] = 1.0

    fit(world, StepCounter(scores), numbers(8), numbers(1), val_check_interval=2, callbacks=[saver])

    assert counts_in("saved") == {f"step={2 * best}": 2 * best}, f"it left {counts_in('saved')}"


@pytest.mark.parametrize(
    "saver",
    [
        pytest.param(
            lambda: pl.callbacks.OnExceptionCheckpoint("saved", "rescued"), id="callback", marks=RunIf(lightning=">=2")
        ),
        pytest.param(
            lambda: ModelCheckpoint("saved", "rescued", save_on_exception=True),
            id="option",
            marks=RunIf(lightning=">=2.5.3"),
        ),
    ],
)
def test_an_exception_leaves_a_checkpoint_of_its_step(world, saver):
    with pytest.raises(Killed):
        fit(world, StepCounter(), numbers(5), callbacks=[saver(), KillsAt(3)], enable_checkpointing=True)

    assert counts_in("saved") == {"rescued": 3}


class LateDisk(pl.plugins.TorchCheckpointIO):
    """It writes nothing until the training is over, as the slowest disk would."""

    def __init__(self):
        self.over = threading.Event()

    def save_checkpoint(self, *arguments, **options):
        self.over.wait(60)
        super().save_checkpoint(*arguments, **options)


@pytest.mark.parametrize("disk", ["late", "ready"])
def test_a_save_in_the_background_holds_the_weights_of_its_step(world, disk):
    """With `ready`, the plain plugin saves before the next step, which is the workaround."""
    late, saver = LateDisk(), ModelCheckpoint("saved", "{step}", every_n_train_steps=2, save_top_k=-1)
    at_the_end = pl.callbacks.LambdaCallback(on_train_end=lambda *_: late.over.set())
    plugin = pl.plugins.io.AsyncCheckpointIO(late) if disk == "late" else pl.plugins.TorchCheckpointIO()

    fit(world, StepCounter(), numbers(6), callbacks=[saver, at_the_end], plugins=[plugin])

    assert counts_in("saved") == {"step=2": 2, "step=4": 4, "step=6": 6}, f"it left {counts_in('saved')}"


def test_saves_in_the_background_go_on_in_a_second_fit(world):
    module, saver = StepCounter(), ModelCheckpoint("saved", "{step}", save_top_k=-1)
    trainer = fit(world, module, numbers(2), callbacks=[saver], plugins=[pl.plugins.io.AsyncCheckpointIO()])

    trainer.fit_loop.max_epochs = 2
    trainer.fit(module, numbers(2))

    assert counts_in("saved") == {"step=2": 2, "step=4": 4}


def test_the_default_checkpoint_is_below_the_root_folder(world):
    fit(world, StepCounter(), numbers(2), max_epochs=2, enable_checkpointing=True, default_root_dir="root")

    assert counts_in("root/checkpoints") == {"epoch=1-step=4": 4}
