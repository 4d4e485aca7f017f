"""Each optimizer against its formula, in each implementation, and stopped at every step against not stopping."""

import copy
import inspect
import math

import pytest
import torch

from torchmatrix import RunIf
from torchmatrix.kit.compare import ROUNDING, assert_close
from torchmatrix.kit.torch.update_rules import follow
from torchmatrix.kit.versions import unsupported

pytestmark = [pytest.mark.ranks(1, init=False), pytest.mark.feature("trainer")]

STEPS, START = 8, [0.9, -0.4, 0.2]
DECAYED = {"weight_decay": 0.1, "maximize": True}
SETTINGS = {  # each is tried with every implementation
    "SGD": [{}, {"momentum": 0.9, "dampening": 0.2}, {"momentum": 0.9, "nesterov": True, **DECAYED}],
    "Adam": [
        {},
        {"betas": (0.8, 0.5), "eps": 1e-2, "amsgrad": True, **DECAYED},
        {"weight_decay": 0.1, "decoupled_weight_decay": True},
    ],
    "AdamW": [{}, {"betas": (0.8, 0.5), "eps": 1e-2, "amsgrad": True, **DECAYED}],
    "Adamax": [{}, {"eps": 1e-2, "betas": (0.8, 0.5), **DECAYED}],
    "NAdam": [
        {},
        {"momentum_decay": 0.5, "betas": (0.8, 0.5), "eps": 1e-2, **DECAYED},
        {"weight_decay": 0.1, "decoupled_weight_decay": True},
    ],
    "RAdam": [{}, {"betas": (0.8, 0.9), "eps": 1e-2, **DECAYED}, {"weight_decay": 0.1, "decoupled_weight_decay": True}],
    "Adagrad": [{}, {"lr_decay": 0.1, "eps": 1e-2, "initial_accumulator_value": 0.5, **DECAYED}],
    "Adadelta": [{}, {"rho": 0.5, "eps": 1e-2, **DECAYED}],
    "RMSprop": [{}, {"alpha": 0.8, "eps": 1e-2, "momentum": 0.5, "centered": True, **DECAYED}],
    "Rprop": [{}, {"etas": (0.3, 1.5), "step_sizes": (0.02, 0.06), "maximize": True}],
    "ASGD": [{}, {"lambd": 0.5, "alpha": 0.5, **DECAYED}],
}


def gradient(weight, step):
    """It depends on the weight, changes sign and shrinks, so that every part of a rule has its effect."""
    return (0.3 * weight + math.sin(2.0 * step)) / step


def weights_at(world, values=START, dtype=torch.float64):
    return [torch.nn.Parameter(torch.tensor([value], dtype=dtype, device=world.device)) for value in values]


def take_steps(weights, optimizer, steps):
    for step in steps:
        for weight in weights:
            weight.grad = gradient(weight.detach(), step)
        optimizer.step()
    return {"the weights": torch.cat(weights).detach()}


def settings_of(name, **more):
    """Less the options that came with a later release."""
    known = inspect.signature(getattr(torch.optim, name).__init__).parameters
    if not more.keys() <= known.keys():
        unsupported(f"this {name} has no {', '.join(more)}")
    return [{"lr": 0.05, **{key: value for key, value in each.items() if key in known}} for each in SETTINGS[name]]


@pytest.mark.catches("optimizer-step-too-long")
@pytest.mark.parametrize(
    ("name", "way"),
    [
        *((name, way) for name in SETTINGS for way in ("loop", "foreach")),
        *(pytest.param(name, "fused", marks=RunIf(min_torch="2.4")) for name in ("SGD", "Adam", "AdamW", "Adagrad")),
    ],
)
def test_an_optimizer_follows_its_formula(world, name, way):
    if (name, way) == ("Adagrad", "fused") and world.gpus:
        unsupported("fused Adagrad is for the CPU")
    implementation = {"fused": True} if way == "fused" else {"foreach": way == "foreach"}
    for options in settings_of(name, **implementation):
        weights = weights_at(world)

        actual = take_steps(
            weights, getattr(torch.optim, name)(weights, **options, **implementation), range(1, STEPS + 1)
        )

        expected = torch.tensor(
            [follow(name, start, gradient, STEPS, **options) for start in START], dtype=torch.float64
        )
        # Some keep their step count and their factors in fp32.
        assert_close(actual, {"the weights": expected}, ROUNDING, f"the formula, with {options}")


@pytest.mark.feature("checkpoints")
@pytest.mark.catches("load-forgets-optimizer-state")
@pytest.mark.parametrize("name", SETTINGS)
def test_an_optimizer_resumes_at_any_step(world, name):
    def started(values=START):
        weights = weights_at(world, values, torch.float32)
        return weights, getattr(torch.optim, name)(weights, **settings_of(name)[1])

    unbroken = take_steps(*started(), range(1, STEPS + 1))
    for stop in range(1, STEPS):
        weights, optimizer = started()
        resumed, fresh = started(take_steps(weights, optimizer, range(1, stop + 1))["the weights"].tolist())
        fresh.load_state_dict(copy.deepcopy(optimizer.state_dict()))

        assert_close(take_steps(resumed, fresh, range(stop + 1, STEPS + 1)), unbroken, what=f"not stopping at {stop}")


@pytest.mark.feature("checkpoints")
@pytest.mark.catches("load-forgets-optimizer-state")
def test_a_loaded_state_is_the_optimizers_own(world):
    """One state is loaded twice, as when a run goes back to its best step more than once."""
    weights = weights_at(world)
    optimizer = torch.optim.Adam(weights, lr=0.05)
    there = take_steps(weights, optimizer, range(1, 4))["the weights"].tolist()
    state, ends = copy.deepcopy(optimizer.state_dict()), []
    unbroken = take_steps(weights, optimizer, range(4, 7))

    for _ in range(2):
        optimizer = torch.optim.Adam(weights := weights_at(world, there), lr=0.05)
        optimizer.load_state_dict(copy.deepcopy(state))
        ends.append(take_steps(weights, optimizer, range(4, 7)))

    for end in ends:
        assert_close(end, unbroken, what="the run that went on")


@pytest.mark.catches("optimizer-step-too-long")
def test_each_group_has_its_own_settings_and_a_weight_without_a_gradient_stays(world):
    weights, (idle,) = weights_at(world), weights_at(world, [0.7])
    optimizer = torch.optim.AdamW(
        [{"params": [weights[0], idle], "weight_decay": 0.3}, {"params": weights[1:2]}], lr=0.05
    )
    optimizer.add_param_group({"params": weights[2:], "lr": 0.01})

    actual = take_steps(weights, optimizer, range(1, STEPS + 1))

    groups = [{"lr": 0.05, "weight_decay": 0.3}, {"lr": 0.05}, {"lr": 0.01}]
    expected = [follow("AdamW", start, gradient, STEPS, **options) for start, options in zip(START, groups)]
    assert_close(actual, {"the weights": torch.tensor(expected, dtype=torch.float64)}, ROUNDING, "the formula")
    assert idle.item() == 0.7


@pytest.mark.catches("optimizer-step-too-long")
def test_sparse_adam_moves_only_the_rows_that_were_used(world):
    table = torch.nn.Embedding.from_pretrained(torch.ones(3, 1).double(), freeze=False, sparse=True).to(world.device)
    optimizer = torch.optim.SparseAdam(
        list(table.parameters()), **(options := {"lr": 0.05, "betas": (0.8, 0.5), "maximize": True}), eps=1e-12
    )

    for _ in range(4):
        optimizer.zero_grad()
        table(torch.tensor([0, 2, 2], device=world.device)).square().sum().backward()
        optimizer.step()

    used = [follow("Adam", 1.0, lambda weight, _, n=times: 2 * n * weight, 4, **options, eps=1e-12) for times in (1, 2)]
    expected = torch.tensor([[used[0]], [1.0], [used[1]]], dtype=torch.float64)
    assert_close({"the table": table.weight}, {"the table": expected}, ROUNDING, "Adam on the used rows")


@pytest.mark.catches("optimizer-step-too-long")
@pytest.mark.parametrize("search", [None, "strong_wolfe"])
def test_lbfgs_finds_the_least_squares(world, search):
    rows = torch.randn(12, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64).to(world.device)
    weight = torch.nn.Parameter(rows.new_zeros(3))
    optimizer = torch.optim.LBFGS(
        [weight],
        lr=0.9,
        max_iter=50,
        max_eval=200,
        history_size=5,
        tolerance_change=0,
        tolerance_grad=1e-10,
        line_search_fn=search,
    )

    def closure():
        optimizer.zero_grad()
        (loss := (rows @ weight - 1).square().mean()).backward()
        return loss

    optimizer.step(closure)

    solution = torch.linalg.solve(rows.cpu().T @ rows.cpu(), rows.cpu().sum(0))
    assert_close({"the weight": weight}, {"the weight": solution}, ROUNDING, "the normal equations")


@pytest.mark.catches("clipping-halves-the-limit")
@pytest.mark.parametrize("kind", [1.0, 2.0, math.inf, "value"])
def test_clipping(world, kind):
    weights, slopes = weights_at(world), [3.0, -4.0, 0.5]
    for weight, slope in zip(weights, slopes):
        weight.grad = torch.full_like(weight, slope)

    if kind == "value":
        torch.nn.utils.clip_grad_value_(iter(weights), 1.0)
        expected = [1.0, -1.0, 0.5]
    else:
        norm = 4.0 if kind == math.inf else sum(abs(slope) ** kind for slope in slopes) ** (1 / kind)
        assert float(torch.nn.utils.clip_grad_norm_(iter(weights), 1.0, kind)) == pytest.approx(norm)
        expected = [slope / norm for slope in slopes]

    actual = torch.cat([weight.grad for weight in weights])
    assert_close({"the gradients": actual}, {"the gradients": torch.tensor(expected)}, ROUNDING, "the formula")


@pytest.mark.catches("average-skips-an-update")
@pytest.mark.parametrize("kind", ["mean", pytest.param("ema", marks=RunIf(min_torch="2.1"))])
def test_an_averaged_model(world, kind):
    model, values, utils = torch.nn.BatchNorm1d(1).to(world.device), [1.0, 4.0, 2.0, 9.0], torch.optim.swa_utils
    options = {"multi_avg_fn": utils.get_ema_multi_avg_fn(0.75)} if kind == "ema" else {}
    averaged, expected = utils.AveragedModel(model, **options), values[0]

    for count, value in enumerate(values, 1):
        torch.nn.init.constant_(model.weight, value)
        averaged.update_parameters(model)
        expected += (value - expected) * (0.25 if kind == "ema" else 1 / count)
    utils.update_bn([torch.tensor([[0.0], [2.0]]), torch.tensor([[4.0], [6.0]])], averaged, world.device)

    actual = {"weight": averaged.module.weight, "mean": averaged.module.running_mean}
    assert_close(actual, {"weight": torch.tensor([expected]), "mean": torch.tensor([3.0])}, ROUNDING, "the formula")


@pytest.mark.catches("average-skips-an-update")
def test_an_average_by_the_users_own_rule_takes_in_the_buffers(world):
    model = torch.nn.BatchNorm1d(1).to(world.device)
    averaged = torch.optim.swa_utils.AveragedModel(model, avg_fn=lambda old, new, count: old + new, use_buffers=True)

    for value in (1.0, 4.0, 2.0):
        torch.nn.init.constant_(model.running_mean, value)
        averaged.update_parameters(model)

    assert (averaged.module.running_mean.item(), averaged.module.weight.item()) == (7, 3)


@pytest.mark.catches("optimizer-step-too-long")
def test_asgd_averages_the_weights_after_its_start(world):
    weights = weights_at(world)
    optimizer = torch.optim.ASGD(weights, lr=0.05, t0=3, foreach=False)

    trail = [take_steps(weights, optimizer, [step])["the weights"] for step in range(1, STEPS + 1)]

    later = [[follow("ASGD", start, gradient, step, lr=0.05) for start in START] for step in range(5, STEPS + 1)]
    actual = {"the mean": torch.cat([optimizer.state[each]["ax"] for each in weights]), "the weights": trail[-1]}
    expected = torch.tensor(later, dtype=torch.float64)
    assert_close(actual, {"the mean": expected.mean(0), "the weights": expected[-1]}, ROUNDING, "the formula")
