"""The optimizers whose rule is about a whole matrix, against that rule written out in double precision."""

import math

import pytest
import torch

from torchmatrix import RunIf
from torchmatrix.kit.compare import ROUNDING, assert_close

pytestmark = [
    pytest.mark.ranks(1, init=False),
    pytest.mark.feature("trainer"),
    pytest.mark.catches("optimizer-step-too-long"),
]

STEPS = 4
START = torch.linspace(-1, 1, 12, dtype=torch.float64).view(4, 3).cos()
# Muon orthogonalises in bf16, which keeps 2 to 3 digits of each step of up to 0.05. The steps add up to over 0.05.
IN_BF16 = 2e-3


def gradient(step):
    return (torch.arange(12, dtype=torch.float64).view(4, 3) ** 2 * step).sin()


def trained(world, make):
    weight = torch.nn.Parameter(START.to(world.device, copy=True))
    optimizer = make([weight])
    for step in range(1, STEPS + 1):
        weight.grad = gradient(step).to(world.device)
        optimizer.step()
    return {"the weight": weight.detach()}


@RunIf(min_torch="2.5")
@pytest.mark.parametrize("foreach", [False, True], ids=["loop", "foreach"])
def test_adafactor_keeps_a_mean_for_each_row_and_column(world, foreach):
    weight, rows, columns = START.clone(), 0, 0
    for step in range(1, STEPS + 1):
        slope, new = -gradient(step), step**-0.5
        rows, columns = ((1 - new) * old + new * slope.square().mean(d, True) for old, d in ((rows, 1), (columns, 0)))
        update = slope / (rows * columns / rows.mean()).sqrt()
        size = max(2.0, float(weight.square().mean().sqrt())) * 0.05
        weight = weight * (1 - 0.05 * 0.1) - size * update / max(1.0, float(update.square().mean().sqrt()) / 1.05)
    options = {"lr": 0.05, "beta2_decay": -0.5, "eps": (1e-30, 2.0), "d": 1.05, "weight_decay": 0.1, "maximize": True}

    actual = trained(world, lambda weights: torch.optim.Adafactor(weights, **options, foreach=foreach))

    assert_close(actual, {"the weight": weight}, ROUNDING, "the formula")


@RunIf(min_torch="2.9")
@pytest.mark.catches("nothing-orthogonalised")
@pytest.mark.parametrize("nesterov", [True, False], ids=["nesterov", "plain"])
def test_muon_evens_out_the_singular_values_of_its_momentum(world, nesterov):
    weight, speed = START.clone(), 0
    for step in range(1, STEPS + 1):
        speed = 0.5 * speed + gradient(step)
        left, values, right = torch.linalg.svd(gradient(step) + 0.5 * speed if nesterov else speed, full_matrices=False)
        values = values / values.norm()
        for _ in range(3):
            values = 1.5 * values - 0.5 * values**3
        weight = weight * (1 - 0.1 * 0.2) - 0.1 * 0.2 * math.sqrt(4) * (left * values) @ right
    options = {"lr": 0.1, "weight_decay": 0.2, "momentum": 0.5, "nesterov": nesterov, "eps": 1e-9, "ns_steps": 3}
    options |= {"ns_coefficients": (1.5, -0.5, 0.0), "adjust_lr_fn": "match_rms_adamw"}

    actual = trained(world, lambda weights: torch.optim.Muon(weights, **options))

    assert_close(actual, {"the weight": weight}, IN_BF16, "the formula")
