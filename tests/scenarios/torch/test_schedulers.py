"""Each scheduler against its closed form, and stopped at every step against not stopping."""

import copy
import math

import pytest
import torch
from torch.optim import lr_scheduler as lr
from torch.optim.swa_utils import SWALR

from torchmatrix.kit.compare import assert_close

pytestmark = [pytest.mark.ranks(1, init=False), pytest.mark.feature("trainer")]

STEPS = 10
DOUBLES = 1e-12  # rates of about 1, by another formula in Python's doubles


def cosine(fraction, start=1.0, end=0.0):
    return end + (start - end) * (1 + math.cos(math.pi * fraction)) / 2


def triangle(t, up, down):
    return min(t % (up + down) / up, (up + down - t % (up + down)) / down)


# How each is built, and its rate at step t from a rate of 1.
SCHEDULES = {
    "StepLR": (lambda o, **at: lr.StepLR(o, 3, 0.5, **at), lambda t: 0.5 ** (t // 3)),
    "MultiStepLR": (
        lambda o, **at: lr.MultiStepLR(o, [2, 5, 5], 0.5, **at),
        lambda t: 0.5 ** ((t >= 2) + 2 * (t >= 5)),
    ),
    "ExponentialLR": (lambda o, **at: lr.ExponentialLR(o, 0.8, **at), lambda t: 0.8**t),
    "ConstantLR": (lambda o, **at: lr.ConstantLR(o, 0.25, 4, **at), lambda t: 0.25 if t < 4 else 1),
    "LinearLR": (lambda o, **at: lr.LinearLR(o, 0.2, 0.8, 6, **at), lambda t: 0.2 + 0.1 * min(t, 6)),
    "PolynomialLR": (lambda o, **at: lr.PolynomialLR(o, 8, 2.0, **at), lambda t: (1 - min(t, 8) / 8) ** 2),
    "LambdaLR": (lambda o, **at: lr.LambdaLR(o, lambda t: 1 / (1 + t), **at), lambda t: 1 / (1 + t)),
    "MultiplicativeLR": (lambda o, **at: lr.MultiplicativeLR(o, lambda t: t / (1 + t), **at), lambda t: 1 / (1 + t)),
    "CosineAnnealingLR": (lambda o, **at: lr.CosineAnnealingLR(o, 6, 0.1, **at), lambda t: cosine(t / 6, end=0.1)),
    "CosineAnnealingWarmRestarts": (
        lambda o, **at: lr.CosineAnnealingWarmRestarts(o, 3, 2, 0.1, **at),
        lambda t: cosine(t / 3 if t < 3 else (t - 3) / 6 if t < 9 else 0, end=0.1),
    ),
    "CyclicLR": (
        lambda o, **at: lr.CyclicLR(o, 0.2, 1.0, 2, 3, "triangular2", **at),
        lambda t: 0.2 + 0.8 * triangle(t, 2, 3) / 2 ** (t // 5),
    ),
    "CyclicLR-exponential": (
        lambda o, **at: lr.CyclicLR(o, 0.2, 1.0, 2, mode="exp_range", gamma=0.9, cycle_momentum=False, **at),
        lambda t: 0.2 + 0.8 * triangle(t, 2, 2) * 0.9**t,
    ),
    "OneCycleLR-by-epochs": (
        lambda o, **at: lr.OneCycleLR(o, 1.0, epochs=3, steps_per_epoch=4, pct_start=0.25, cycle_momentum=False, **at),
        lambda t: cosine(t / 2, 0.04, 1) if t <= 2 else cosine((t - 2) / 9, 1, 4e-6),
    ),
    "OneCycleLR": (
        lambda o, **at: lr.OneCycleLR(o, 1.0, 12, pct_start=0.5, div_factor=10, final_div_factor=10, **at),
        lambda t: cosine(t / 5, 0.1, 1) if t <= 5 else cosine((t - 5) / 6, 1, 0.01),
    ),
    "SWALR": (lambda o, **at: SWALR(o, 0.2, 4, "linear", **at), lambda t: 1 - 0.2 * min(t, 4)),
}
COMBINED = {
    "SequentialLR": (
        lambda o: lr.SequentialLR(o, [lr.LinearLR(o, 0.25, 1.0, 3), lr.CosineAnnealingLR(o, 8)], [3]),
        lambda t: 0.25 + 0.25 * t if t < 3 else cosine((t - 3) / 8),
    ),
    "SequentialLR-of-three": (
        lambda o: lr.SequentialLR(
            o, [lr.ConstantLR(o, 0.5, 2), lr.ExponentialLR(o, 0.8), lr.LinearLR(o, 0.2, 1.0, 4)], [2, 5]
        ),
        lambda t: 0.5 if t < 2 else 0.8 ** (t - 2) if t < 5 else 0.2 + 0.2 * (t - 5),
    ),
    "ChainedScheduler": (
        lambda o: lr.ChainedScheduler([lr.ConstantLR(o, 0.5, 3), lr.ExponentialLR(o, 0.8)]),
        lambda t: (0.5 if t < 3 else 1) * 0.8**t,
    ),
}
EVERY = {**SCHEDULES, **COMBINED}


def new_optimizer():
    return torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], lr=1.0, momentum=0.9)


def rates_of(optimizer, scheduler, steps, metrics=()):
    rates = []
    for step in range(steps):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step(*metrics[step : step + 1])
    return rates


def assert_rates(actual, expected, what):
    __tracebackhide__ = True
    actual, expected = ({"the rate": torch.tensor(each, dtype=torch.float64)} for each in (actual, expected))
    assert_close(actual, expected, DOUBLES, what, by_step=actual)


@pytest.mark.catches("scheduler-steps-twice")
@pytest.mark.parametrize("name", EVERY)
def test_a_scheduler_follows_its_closed_form(name):
    make, rate_at = EVERY[name]

    rates = rates_of(optimizer := new_optimizer(), make(optimizer), STEPS)

    assert_rates(rates, list(map(rate_at, range(STEPS))), "its closed form")


@pytest.mark.feature("checkpoints")
@pytest.mark.catches("scheduler-steps-twice")
@pytest.mark.parametrize(
    ("name", "way"), [*((name, "state") for name in EVERY), *((name, "last-epoch") for name in SCHEDULES)]
)
def test_a_scheduler_resumes_at_any_step(name, way):
    """By its state, which is loaded after both are built; or built anew, with `last_epoch`, on a loaded optimizer."""
    make, rate_at = EVERY[name]
    for stop in range(1, STEPS):
        first, optimizer = new_optimizer(), new_optimizer()
        rates = rates_of(first, stopped := make(first), stop)

        scheduler = make(optimizer) if way == "state" else None
        optimizer.load_state_dict(copy.deepcopy(first.state_dict()))
        if scheduler:
            torch.save(stopped.state_dict(), "scheduler.pt")
            scheduler.load_state_dict(torch.load("scheduler.pt", weights_only=False))
        rates += rates_of(optimizer, scheduler or make(optimizer, last_epoch=stop - 1), STEPS - stop)

        assert_rates(rates, list(map(rate_at, range(STEPS))), f"not stopping at {stop}")


@pytest.mark.catches("plateau-has-no-patience")
@pytest.mark.parametrize("mode", ["min", "max"])
def test_a_plateau_lowers_the_rate_whether_or_not_the_run_stops(mode):
    options = {
        "factor": 0.5,
        "patience": 1,
        "threshold": 0.1,
        "threshold_mode": "abs",
        "cooldown": 1,
        "min_lr": 0.3,
        "eps": 0.1,
    }
    metrics = [value * (1 if mode == "min" else -1) for value in (5, 4, 3.95, 4, 4, 4, 4, 3, 3, 3, 3, 3)]
    # The second bad step in a row halves the rate, and the step after that is not counted.
    expected = [1, 1, 1, 1, 0.5, 0.5, 0.5, 0.3, 0.3, 0.3, 0.3, 0.3]
    for stop in range(len(metrics)):
        first, optimizer = new_optimizer(), new_optimizer()
        stopped, scheduler = (lr.ReduceLROnPlateau(each, mode, **options) for each in (first, optimizer))
        rates = rates_of(first, stopped, stop, metrics)

        optimizer.load_state_dict(first.state_dict())
        scheduler.load_state_dict(stopped.state_dict())
        rates += rates_of(optimizer, scheduler, len(metrics) - stop, metrics[stop:])

        assert_rates(rates, expected, f"the rule, after a stop at {stop}")


@pytest.mark.catches("scheduler-steps-twice")
def test_one_cycle_turns_the_momentum_against_the_rate():
    optimizer, momenta = new_optimizer(), []
    scheduler = lr.OneCycleLR(
        optimizer,
        1.0,
        10,
        pct_start=0.3,
        anneal_strategy="linear",
        three_phase=True,
        base_momentum=0.75,
        max_momentum=0.85,
    )

    for _ in range(6):
        momenta.append(optimizer.param_groups[0]["momentum"])
        rates_of(optimizer, scheduler, 1)

    assert_rates(momenta, [0.85, 0.8, 0.75, 0.8, 0.85, 0.85], "the momentum of its closed form")


@pytest.mark.catches("scheduler-steps-twice")
def test_a_cycle_by_the_users_own_scale_turns_the_momentum_too():
    optimizer, rates, momenta = new_optimizer(), [], []
    options = {"scale_fn": lambda t: 1 / (1 + t), "scale_mode": "iterations", "base_momentum": 0.5, "max_momentum": 0.7}
    scheduler = lr.CyclicLR(optimizer, 0.2, 1.0, 2, **options)

    for _ in range(STEPS):
        momenta.append(optimizer.param_groups[0]["momentum"])
        rates += rates_of(optimizer, scheduler, 1)

    heights = [triangle(t, 2, 2) / (1 + t) for t in range(STEPS)]
    assert_rates(rates + momenta, [*(0.2 + 0.8 * h for h in heights), *(0.7 - 0.2 * h for h in heights)], "its rule")
