"""The built-in callbacks' rarer options, each against its rule in plain Python."""

import inspect
import json
import math
from pathlib import Path

import pytest
import torch

from torchmatrix import RunIf
from torchmatrix.kit.compare import ROUNDING, assert_close
from torchmatrix.kit.lightning.adapter import make_trainer, pl
from torchmatrix.kit.lightning.instruments import Notebook, StepCounter
from torchmatrix.kit.lightning.witness import Witness, fit, numbers

pytestmark = [RunIf(lightning=True), pytest.mark.ranks(1), pytest.mark.feature("trainer")]
misses_no_step = pytest.mark.catches("dropped-optimizer-step")
callbacks = pl.callbacks


@RunIf(lightning=">=2")
@pytest.mark.catches("skipped-validation")
def test_a_lambda_callback_is_called_whenever_a_subclass_is(world):
    class Everything(Witness):
        test_step = Witness.validation_step

        def predict_step(self, batch, batch_idx):
            return batch

    def hooks(calls):
        names = inspect.signature(callbacks.LambdaCallback).parameters
        return {name: lambda *_, name=name, **__: calls.append(name) for name in names}

    by_lambdas, by_subclass, module = [], [], Everything()
    both = [callbacks.LambdaCallback(**hooks(by_lambdas)), type("Own", (pl.Callback,), hooks(by_subclass))()]
    trainer = fit(world, module, numbers(2), numbers(1), num_sanity_val_steps=1, callbacks=both)
    trainer.save_checkpoint("first.ckpt")
    trainer.test(module, numbers(1), ckpt_path="first.ckpt", verbose=False)
    trainer.predict(module, numbers(1))

    assert by_lambdas == by_subclass and by_lambdas.count("on_validation_end") == 2


@RunIf(lightning=">=2.6")
@misses_no_step
@pytest.mark.parametrize("steps", [1, 0], ids=["each-step", "each-epoch"])
def test_an_average_that_starts_at_an_epoch_holds_nothing_from_before(world, steps):
    module = StepCounter()
    options = {"decay": 0.9, "use_buffers": False, "update_every_n_steps": steps, "update_starting_at_epoch": 2}

    fit(world, module, numbers(2), max_epochs=3, callbacks=[callbacks.EMAWeightAveraging(**options)])

    # The third epoch's steps give 5 and 6.
    assert 5 < float(module.count) <= 6, f"the average is {float(module.count):.2f}, of weights from before its start"


class Backboned(pl.LightningModule):
    """The loss falls by 1 with each weight, so each weight counts the rates at which it was trained."""

    def __init__(self):
        super().__init__()
        self.backbone = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.BatchNorm1d(1))
        self.head = torch.nn.Parameter(torch.zeros(()))
        self.frozen = []
        for each in self.parameters():
            torch.nn.init.zeros_(each)

    def training_step(self, batch, batch_idx):
        self.frozen.append(not self.backbone[1].bias.requires_grad)
        return -self.head - self.backbone[0].bias.sum() - self.backbone[1].bias.sum()

    def configure_optimizers(self):
        return torch.optim.SGD([self.head], lr=1.0)


@misses_no_step
def test_a_backbone_that_is_not_aligned_passes_the_heads_rate(world):
    module = Backboned()
    options = {"backbone_initial_lr": 0.5, "should_align": False, "initial_denom_lr": 5, "train_bn": False}

    fit(world, module, numbers(1), max_epochs=4, callbacks=[callbacks.BackboneFinetuning(1, lambda _: 2, **options)])

    trained = {"head": module.head, "backbone": module.backbone[0].bias[0], "batch norm": module.backbone[1].bias[0]}
    expected = {"head": 4.0, "backbone": 0.5 + 1 + 2, "batch norm": 0.0}
    assert_close(trained, {name: torch.tensor(each) for name, each in expected.items()}, ROUNDING, "the rule")


class Prunable(Witness):
    def __init__(self):
        super().__init__()
        self.wide = torch.nn.Linear(4, 4)
        self.wide.bias.data = torch.tensor([4.0, -1.0, 3.0, 2.0])


@pytest.mark.catches("skipped-validation")
def test_pruning_after_each_validation_may_stay_a_mask(world):
    module = Prunable()
    options = {"use_lottery_ticket_hypothesis": False, "make_pruning_permanent": False, "parameter_names": ["bias"]}
    pruning = callbacks.ModelPruning(
        "l1_unstructured", [(module.wide, "bias")], amount=1, prune_on_train_epoch_end=False, **options
    )

    fit(world, module, numbers(2), numbers(1), val_check_interval=1, callbacks=[pruning])

    state = {name: each.tolist() for name, each in module.wide.state_dict().items() if "bias" in name}
    assert state == {"bias_orig": [4, -1, 3, 2], "bias_mask": [1, 0, 1, 0]}


class Scripted(StepCounter):
    """Its losses are given."""

    def training_step(self, batch, batch_idx):
        return self.count - self.count.detach() + self.scores[batch_idx]


@RunIf(lightning=">=2.1")
@pytest.mark.catches("spikes-go-unseen")
@pytest.mark.parametrize(
    ("options", "losses"),
    [
        pytest.param({}, [1.0, 1.0, 2.0, 9.0, 1.0], id="rises"),
        pytest.param({"mode": "max", "rtol": None, "atol": 3.0}, [9.0, 9.0, 19.0, 1.0, 9.0], id="falls"),
        pytest.param({"finite_only": False}, [1.0, math.nan, 1.0, 9.0, 1.0], id="past-a-nan"),
    ],
)
def test_a_spike_stops_the_run_and_names_its_batches(world, options, losses):
    module = Scripted(losses)
    module.count.register_hook(torch.zeros_like)
    detection = callbacks.SpikeDetection(exclude_batches_path=str(Path("bad.json").resolve()), **options)

    with pytest.raises(RuntimeError, match="spike"):
        fit(world, module, numbers(5), callbacks=[detection])

    assert json.loads(Path("bad.json").read_text()) == [2, 3]


class Renamed(Witness):
    def __init__(self):
        super().__init__()
        self.rows, self.speed, self.sizes, self.rates = 1, 0.0, [], []

    def train_dataloader(self):
        return numbers(64, self.rows)

    def val_dataloader(self):
        return numbers(1)

    def training_step(self, batch, batch_idx):
        self.sizes.append(len(batch))
        self.rates.append(self.trainer.optimizers[0].param_groups[0]["lr"])
        return super().training_step(batch, batch_idx)


@RunIf(lightning=">=2.6")
@pytest.mark.catches("batches-seen-twice")
@pytest.mark.parametrize("limit", [12, 10], ids=["a-doubling", "between-doublings"])
def test_the_batch_size_search_keeps_to_its_name_and_limits(world, limit):
    module = Renamed()

    fit(world, module, callbacks=[callbacks.BatchSizeFinder(init_val=3, batch_arg_name="rows", max_val=limit)])

    assert limit // 2 < module.rows <= limit, f"it took {module.rows}, with a limit of {limit}"
    assert module.sizes[-2:] == [module.rows, 64 % module.rows]


@RunIf(lightning=">=2")
@pytest.mark.catches("scheduler-never-steps")
def test_the_rate_search_keeps_to_its_name_and_mode(world):
    module = Renamed()

    fit(world, module, callbacks=[callbacks.LearningRateFinder(0.01, 0.15, 14, "linear", None, attr_name="speed")])

    assert module.rates[3] - module.rates[2] == pytest.approx(0.01)
    assert module.speed in module.rates[10:14]


@RunIf(lightning=">=2.2")
@pytest.mark.catches("monitors-log-nothing")
def test_the_monitors_log_the_decay_and_count_the_samples(world):
    class Decays(Witness):
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1, weight_decay=0.25)

    notebook = Notebook()
    monitors = [
        callbacks.LearningRateMonitor("step", log_weight_decay=True),
        callbacks.ThroughputMonitor(len, length_fn=lambda batch: 10 * len(batch), window_size=2),
    ]

    fit(world, Decays(), numbers(6, 2), callbacks=monitors, logger=notebook, log_every_n_steps=1)

    assert notebook.series("lr-SGD-weight_decay") == [(0, 0.25), (1, 0.25), (2, 0.25)]
    assert [[value for _, value in notebook.series(f"train/{name}")] for name in ("samples", "lengths")] == [
        [2, 4, 6],
        [20, 40, 60],
    ]


@RunIf(lightning=">=2")
@pytest.mark.ranks(2)
@pytest.mark.catches("logged-values-shifted")
def test_without_a_distributed_sampler_each_rank_tests_the_same_first_batches(world):
    class Sums(Witness):
        def test_step(self, batch, batch_idx):
            self.log("sum", batch.float().sum(), reduce_fx="sum")

    trainer = make_trainer(world, use_distributed_sampler=False, limit_test_batches=2)

    assert trainer.test(Sums(), numbers(10, 2), verbose=False) == [{"sum": 0 + 1 + 2 + 3}]
