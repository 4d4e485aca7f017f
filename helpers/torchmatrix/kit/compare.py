"""Assertions that show what differs, by how much, and what was allowed."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from torchmatrix.results.record import Gap

Tensors = Mapping[str, torch.Tensor]

# Tolerances on the largest absolute difference. Those that only one library needs stand in its own kit.
EXACT = 0.0  # the same operations in the same order give the same bits
ROUNDING = 1e-6  # fp32 sums in another order, on values of about 1, over a few steps: some units in the last place
FIVE_DECIMALS = 1e-5  # losses of a Trainer against a plain loop


@dataclass(frozen=True)
class Training:
    initial: Tensors
    final: Tensors
    losses: Sequence[float] = ()


def weights_of(model: Any) -> dict[str, torch.Tensor]:
    """A copy on the CPU of the parameters and buffers. Pass the model itself, not its wrapper."""
    return {name: tensor.detach().cpu().clone() for name, tensor in model.state_dict().items()}


def gradients_of(model: Any) -> dict[str, torch.Tensor]:
    return {name: p.grad.detach().cpu().clone() for name, p in model.named_parameters() if p.grad is not None}


def difference(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """The largest absolute difference. NaN where either holds one, which no tolerance admits."""
    gaps = (actual.detach().cpu().double() - expected.detach().cpu().double()).abs()
    return float(gaps.max()) if gaps.numel() else 0.0


def assert_close(
    actual: Tensors,
    expected: Tensors,
    tolerance: float = EXACT,
    what: str = "the reference",
    *,
    relative: bool = False,
    step: int | None = None,
    by_step: Collection[str] = (),
) -> float:
    """Returns the largest difference. `what` ends the sentence "0.weight differs from ...".

    With `relative`, each difference is a fraction of the largest value in that tensor of `expected`. A failure records
    the `step` that the tensors are from. Those named in `by_step` hold a value for each step, and so give their own.
    """
    __tracebackhide__ = True
    if not expected:
        raise AssertionError(f"there is nothing in {what} to compare with")
    if actual.keys() != expected.keys():
        missing, extra = sorted(expected.keys() - actual.keys()), sorted(actual.keys() - expected.keys())
        raise _failure(f"the tensors differ from {what}: missing {missing}, extra {extra}", not_finite(actual))
    gaps: dict[str, float] = {}
    for name, wanted in expected.items():
        if actual[name].shape == wanted.shape:
            scale = difference(wanted, torch.zeros_like(wanted)) if relative else 1.0
            gaps[name] = difference(actual[name], wanted) / (scale or 1.0)
    first = next((name for name in expected if not gaps.get(name, math.nan) <= tolerance), None)
    if first is None:
        return max(gaps.values())
    if first not in gaps:
        shapes = f"{tuple(actual[first].shape)}, and {tuple(expected[first].shape)}"
        raise _failure(f"{first} has shape {shapes} in {what}", not_finite(actual))
    # A known issue may explain the first difference, so a worse one must not hide behind it.
    worst = max(gaps, key=lambda name: math.inf if math.isnan(gaps[name]) else gaps[name])
    if first in by_step:
        step = next(
            n for n, pair in enumerate(zip(actual[first], expected[first]), 1) if not difference(*pair) <= tolerance
        )
    message = f"{first} differs from {what}: max {gaps[first]:.1e}, allowed {tolerance:.1g}"
    message += " of its largest value" if relative else ""
    message += f"\nThe largest gap is in {worst}: {gaps[worst]:.1e}" if worst != first else ""
    raise _failure(message, Gap(worst, gaps[worst] if math.isfinite(gaps[worst]) else None, tolerance, step))


def assert_finite(tensors: Tensors) -> None:
    """For the tensors that a comparison would only come to after another has failed."""
    __tracebackhide__ = True
    if gap := not_finite(tensors):
        raise _failure(f"{gap.what} holds NaN or infinity", gap)


def not_finite(tensors: Tensors) -> Gap | None:
    return next((Gap(name) for name, tensor in tensors.items() if not tensor.isfinite().all()), None)


def _failure(message: str, gap: Gap | None) -> AssertionError:
    error = AssertionError(message)
    vars(error)["gap"] = gap  # the plugin records it
    return error


def assert_trained(training: Training, by_more_than: float = EXACT) -> None:
    """Two runs that both did nothing would agree too."""
    __tracebackhide__ = True
    if not any(difference(training.final[name], start) > by_more_than for name, start in training.initial.items()):
        raise AssertionError(f"no weight moved from its initial value by more than {by_more_than:.1g}")


def assert_same_training(
    actual: Training, expected: Training, tolerance: float = EXACT, what: str = "the reference"
) -> float:
    """The same start, the same losses and the same end, which is further from the start than the tolerance."""
    __tracebackhide__ = True
    assert_close(actual.initial, expected.initial, tolerance, f"{what} before training", step=0)
    assert_trained(expected, tolerance)
    losses, wanted = ({"the loss": torch.tensor(run.losses, dtype=torch.float64)} for run in (actual, expected))
    assert_finite(losses)
    largest = assert_close(
        actual.final, expected.final, tolerance, f"{what} after training", step=len(actual.losses) or None
    )
    assert_close(losses, wanted, tolerance, what, by_step=losses)
    return largest


def from_every_rank(value: Any) -> list[Any]:
    """Each rank's value, as JSON carries it. torch's own all_gather_object needs a NumPy that fits the torch."""
    text = torch.tensor(list(json.dumps(value).encode()), dtype=torch.uint8)
    lengths = [int(length) for length in _gather(torch.tensor([len(text)]))]
    padded = _gather(torch.cat([text, text.new_zeros(max(lengths) - len(text))]))
    return [json.loads(bytes(each[:length].tolist())) for each, length in zip(padded, lengths)]


def assert_same_on_every_rank(tensors: Tensors) -> None:
    __tracebackhide__ = True
    first = {name: _gather(tensor.double())[0] for name, tensor in tensors.items()}
    assert_close(tensors, first, EXACT, "rank 0")


def _gather(tensor: torch.Tensor) -> list[torch.Tensor]:
    mine = tensor.detach().to("cuda" if dist.get_backend() == "nccl" else "cpu").contiguous()
    gathered = [torch.empty_like(mine) for _ in range(dist.get_world_size())]
    dist.all_gather(gathered, mine)
    return [each.cpu() for each in gathered]
