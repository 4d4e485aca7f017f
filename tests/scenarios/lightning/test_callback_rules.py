"""The built-in callbacks that decide how long and what is trained, against their rules in plain Python and torch."""

import copy
import datetime
import math

import pytest
import torch
from torch.nn.utils import prune

from torchmatrix import RunIf
from torchmatrix.kit.compare import ROUNDING, assert_close, from_every_rank, weights_of
from torchmatrix.kit.lightning.adapter import make_trainer, pl
from torchmatrix.kit.lightning.instruments import StepCounter
from torchmatrix.kit.lightning.witness import Witness, fit, numbers
from torchmatrix.kit.models import seeded

pytestmark = [RunIf(lightning=True), pytest.mark.ranks(1), pytest.mark.feature("trainer")]
misses_no_step = pytest.mark.catches("dropped-optimizer-step")
callbacks = pl.callbacks

SCORES = [5.0, 4.0, 3.9, 4.5, 3.0, 3.5, 3.6, 9.0, 3.7, 3.8]
STOPS = {  # the options, the scores, and the validation that is the last
    "patience": ({"patience": 2}, SCORES, 7),
    "min-delta": ({"patience": 2, "min_delta": 0.5}, SCORES, 4),
    "max": ({"patience": 2, "mode": "max", "min_delta": 0.5}, [-each for each in SCORES], 4),
    "good-enough": ({"patience": 9, "stopping_threshold": 3.2}, SCORES, 5),
    "diverged": ({"patience": 9, "divergence_threshold": 8.0}, SCORES, 8),
    "not-finite": ({"patience": 9}, [5.0, 4.0, math.inf, *SCORES], 3),
    "unchecked": ({"patience": 3, "check_finite": False, "strict": False}, [5.0, math.inf, *[6.0] * 8], 4),
}


@pytest.mark.catches("never-stops-early")
@pytest.mark.parametrize("name", STOPS)
def test_early_stopping_follows_its_rule(world, name):
    options, scores, last = STOPS[name]
    for at_the_end, interval, steps in ((True, 1.0, 2), (False, 1, 1)):
        module, stopper = (
            StepCounter(scores),
            callbacks.EarlyStopping("score", check_on_train_epoch_end=at_the_end, **options),
        )

        fit(
            world,
            module,
            numbers(2),
            numbers(1),
            max_epochs=5 * steps,
            val_check_interval=interval,
            callbacks=[stopper],
        )

        assert (int(module.validations), int(module.count)) == (last, last * steps)


HOUR = datetime.timedelta(hours=1)


class LateInStep3(pl.Callback):
    """Tells the timer that two hours have passed, as a resumed run would."""

    def on_train_batch_start(self, trainer, *arguments, **options):
        if trainer.global_step == 2:
            timer = next(each for each in trainer.callbacks if isinstance(each, callbacks.Timer))
            timer.load_state_dict({"time_elapsed": {"train": 2 * HOUR.total_seconds()}})


@misses_no_step
@pytest.mark.parametrize(
    ("options", "steps"),
    [
        pytest.param(lambda: {"max_time": HOUR, "callbacks": [LateInStep3()]}, 3, id="max-time"),
        pytest.param(lambda: {"callbacks": [callbacks.Timer(HOUR, "epoch"), LateInStep3()]}, 8, id="timer"),
        pytest.param(lambda: {"fast_dev_run": 3}, 3, id="fast-dev-run"),
        pytest.param(lambda: {"limit_train_batches": 0.4}, 9, id="a-fraction"),
    ],
)
def test_a_limit_gives_its_number_of_steps(world, options, steps):
    module = StepCounter()

    fit(world, module, numbers(8), max_epochs=3, **options())

    assert int(module.count) == steps


@misses_no_step
@pytest.mark.parametrize("annealing", ["linear", "cos"])
def test_weight_averaging_anneals_the_rate_and_takes_its_own_mean(world, annealing):
    module = StepCounter()
    options = {
        "annealing_epochs": 3,
        "annealing_strategy": annealing,
        "avg_fn": lambda mean, new, count: (mean + new) / 2,
    }

    fit(
        world,
        module,
        numbers(2),
        max_epochs=6,
        callbacks=[callbacks.StochasticWeightAveraging(0.1, 0.5, device=None, **options)],
    )

    count, starts = 0.0, []
    for epoch in range(6):  # it begins with the third
        starts.append(count)
        done = min(1, max(0, epoch - 2) / 3)
        count += 2 * (1 - 0.9 * (done if annealing == "linear" else (1 - math.cos(math.pi * done)) / 2))
    expected = starts[2]
    for start in starts[3:]:
        expected = (expected + start) / 2
    assert_close({"count": module.count}, {"count": torch.tensor(expected)}, ROUNDING, "the rule", relative=True)


@RunIf(lightning=">=2.6")
@misses_no_step
@pytest.mark.parametrize(
    ("make", "expected"),
    [
        pytest.param(lambda: callbacks.WeightAveraging(use_buffers=False), 3.5, id="mean"),
        pytest.param(lambda: callbacks.EMAWeightAveraging(decay=0.5, use_buffers=False), 5.03125, id="ema"),
        # Steps count from 0: it takes the weights after the third and the fifth.
        pytest.param(
            lambda: callbacks.EMAWeightAveraging(
                decay=0.5, use_buffers=False, update_every_n_steps=2, update_starting_at_step=2
            ),
            4.0,
            id="sparse-ema",
        ),
    ],
)
def test_the_averaged_weights_are_validated_and_kept(world, make, expected):
    class Looks(StepCounter):
        def validation_step(self, batch, batch_idx):
            self.log("seen", self.count.detach().clone(), batch_size=1)

    module = Looks()

    trainer = fit(world, module, numbers(6), numbers(1), max_epochs=2, accumulate_grad_batches=2, callbacks=[make()])

    assert (float(module.count), float(trainer.callback_metrics["seen"])) == (expected, expected)


class TwoParts(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.backbone = seeded(lambda: torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4)))
        self.head = torch.nn.Linear(4, 1)

    def training_step(self, batch, batch_idx):
        rows = (batch[:, None] * torch.arange(1, 5, device=batch.device)).sin()
        return (self.head(self.backbone(rows)) - rows[:, :1]).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.head.parameters(), lr=0.1)


def plain_epoch(world, model, optimizer):
    for batch in numbers(8, 4):
        optimizer.zero_grad()
        model.training_step(batch.to(world.device), 0).backward()
        optimizer.step()


@misses_no_step
def test_a_backbone_thaws_at_its_own_rate_until_that_meets_the_heads(world):
    module, model = TwoParts(), TwoParts().to(world.device)
    optimizer = model.configure_optimizers()
    model.backbone[0].requires_grad_(False)
    for epoch, rate in enumerate([None, 0.02, 0.06, 0.1]):
        if epoch == 1:  # `train_bn` leaves batch norm unfrozen from the start, and in the optimizer only from now
            optimizer.add_param_group({"params": model.backbone.requires_grad_().parameters()})
        optimizer.param_groups[-1]["lr"] = rate or 0.1
        plain_epoch(world, model, optimizer)
    thaws = callbacks.BackboneFinetuning(
        1, lambda epoch: 3, backbone_initial_ratio_lr=0.2, should_align=True, train_bn=True
    )

    fit(world, module, numbers(8, 4), max_epochs=4, callbacks=[thaws])

    assert_close(weights_of(module), weights_of(model), ROUNDING, "a plain loop")


class Whole(TwoParts):
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


PRUNINGS = {
    "each-layer": ("l1_unstructured", {"use_global_unstructured": False}),
    "all-layers": ("l1_unstructured", {"use_global_unstructured": True}),
    "rows": ("ln_structured", {"use_global_unstructured": False, "pruning_dim": 1, "pruning_norm": 2}),
    "lottery-ticket": ("l1_unstructured", {"use_global_unstructured": False, "use_lottery_ticket_hypothesis": True}),
    "own-ticket": ("l1_unstructured", {"use_global_unstructured": False}),  # reset by a callback of the user's
}


@misses_no_step
@pytest.mark.parametrize("name", PRUNINGS)
def test_pruning_is_torchs_own_after_each_epoch(world, name):
    (method, options), module, model = PRUNINGS[name], Whole(), Whole().to(world.device)
    layers, optimizer = [model.backbone[0], model.head], model.configure_optimizers()
    tickets = [copy.deepcopy(layer.weight.data) for layer in layers]
    for epoch in range(3):
        plain_epoch(world, model, optimizer)
        if epoch < 2 and name == "all-layers":
            prune.global_unstructured([(layer, "weight") for layer in layers], prune.L1Unstructured, amount=0.25)
        for layer, ticket in zip(layers, tickets) if epoch < 2 and name != "all-layers" else ():
            getattr(prune, method)(layer, "weight", 0.25, *([2, 1] if name == "rows" else []))
            if name.endswith("ticket"):
                layer.weight_orig.data.copy_(ticket)
    for layer in layers:
        prune.remove(layer, "weight")
    chosen = [(module.backbone[0], "weight"), (module.head, "weight")]
    settings = {
        "amount": 0.25,
        "apply_pruning": lambda epoch: epoch < 2,
        "use_lottery_ticket_hypothesis": False,
        **options,
    }

    def reset(trainer, _):
        for (layer, _), ticket in zip(chosen, tickets) if name == "own-ticket" and trainer.current_epoch < 2 else ():
            layer.weight_orig.data.copy_(ticket)

    both = [callbacks.ModelPruning(method, chosen, **settings), callbacks.LambdaCallback(on_train_epoch_end=reset)]
    fit(world, module, numbers(8, 4), max_epochs=3, callbacks=both)

    assert_close(weights_of(module), weights_of(model), ROUNDING, "a plain loop")


@pytest.mark.ranks(2)
@pytest.mark.feature("data")
@pytest.mark.catches("batches-seen-twice")
def test_a_prediction_writer_is_told_which_samples_it_gets(world):
    told = []

    class Writes(callbacks.BasePredictionWriter):
        def write_on_batch_end(self, trainer, module, prediction, indices, *rest):
            told.extend(zip(indices, prediction.tolist()))

        def write_on_epoch_end(self, trainer, module, predictions, indices):
            assert [
                each.tolist() for each in (predictions[0] if isinstance(predictions[0], list) else predictions)
            ] == indices[0]

    class Echo(Witness):
        def predict_step(self, batch, batch_idx):
            return batch

    make_trainer(world, callbacks=[Writes("batch_and_epoch")], limit_predict_batches=2).predict(Echo(), numbers(11, 2))

    assert sorted(tuple(pair) for own in from_every_rank(told) for pair in own) == [(n, n) for n in range(8)]


@RunIf(lightning=">=2")
@pytest.mark.feature("data")
@pytest.mark.catches("batches-seen-twice")
@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("min_size", [[0, 0], [1, 1]]),
        ("max_size_cycle", [[0, 0], [1, 1], [2, 0]]),
        ("max_size", [[0, 0], [1, 1], [2, None]]),
    ],
)
def test_combined_loaders_follow_their_mode_in_each_epoch(world, mode, expected):
    seen = []

    class Notes(StepCounter):
        def training_step(self, batch, batch_idx):
            seen.append([None if each is None else int(each) for each in batch.values()])
            return -self.count

    fit(world, Notes(), pl.utilities.CombinedLoader({"long": numbers(3), "short": numbers(2)}, mode), max_epochs=2)

    assert seen == 2 * expected
