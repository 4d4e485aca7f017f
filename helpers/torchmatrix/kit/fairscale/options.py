"""What a training run may do beyond the plain path, and the combinations that each way of sharding is put through."""

from __future__ import annotations

import enum
import functools
import operator
from typing import Any

import pytest

from torchmatrix.kit.compare import ROUNDING
from torchmatrix.kit.pairwise import covering_rows

# Weights that differ in their last fp32 bit can round to neighbouring half values, 2**-8 apart in bf16. One such
# weight or activation moves a loss by less than this, and a step with a wrong gradient moves it by far more.
HALF_ROUNDING = 2e-3


class Option(enum.Flag):
    PLAIN = 0  # SGD with momentum, and zero_grad(set_to_none=False), which means the same in every torch
    DEFAULT_ZERO_GRAD = enum.auto()  # zero_grad(), as most scripts call it
    ACCUMULATION = enum.auto()  # two batches in a step, each one reduced
    NO_SYNC = enum.auto()  # two batches in a step, the first under no_sync()
    CLIPPING = enum.auto()
    SCHEDULER = enum.auto()
    GROUPS = enum.auto()  # the body has a learning rate and a weight decay of its own
    ADAM = enum.auto()
    FROZEN = enum.auto()  # the stem
    THAWED = enum.auto()  # the stem is frozen for the first step only
    UNUSED = enum.auto()  # a branch runs in every second step, and not in the first
    BUFFERS = enum.auto()  # batch normalisation in the body
    VALIDATION = enum.auto()  # after each step
    MIXED_PRECISION = enum.auto()
    RECOMPUTED = enum.auto()  # the body is in checkpoint_wrapper, on FairScale's side
    RESUMED = enum.auto()  # FairScale's side is saved half way, built anew and loaded

    @property
    def label(self) -> str:
        names = [str(each.name) for each in Option if each and each in self]
        return "+".join(names).lower().replace("_", "-") or "plain"

    @property
    def tolerance(self) -> float:
        """Not exact even on the plain path: flat buffers move weights to other places in a vectorised kernel."""
        return HALF_ROUNDING if Option.MIXED_PRECISION in self else ROUNDING


def case(options: Option, *faults: str) -> Any:
    if Option.CLIPPING in options:  # which undoes a wrong scale of the gradients, so these need a fault of their own
        faults += ("skipped-clipping",)
    return pytest.param(options, id=options.label, marks=[pytest.mark.catches(*faults)] if faults else [])


# These options and pairs go wrong in some wrapper, and would hide the other pairs of a long case.
_ALONE = Option.DEFAULT_ZERO_GRAD | Option.ACCUMULATION | Option.THAWED
_TROUBLED = (
    Option.CLIPPING | Option.UNUSED,
    Option.MIXED_PRECISION | Option.RECOMPUTED,
    Option.FROZEN | Option.RECOMPUTED,
    Option.GROUPS | Option.RESUMED,
    Option.ADAM | Option.UNUSED,
)
_IMPOSSIBLE = Option.UNUSED | Option.RECOMPUTED  # torch's DDP cannot find unused parameters through a recomputation
_CHOSEN = (
    case(Option.PLAIN),
    case(Option.DEFAULT_ZERO_GRAD),
    case(Option.NO_SYNC),
    case(Option.CLIPPING),
    case(Option.SCHEDULER | Option.GROUPS),
    case(Option.FROZEN),
    case(Option.UNUSED),
    case(Option.BUFFERS),
    case(Option.MIXED_PRECISION),
    case(Option.ADAM | Option.SCHEDULER | Option.RESUMED, "lost-optimizer-state"),
    # Between them, the rest bring together the options that touch the same state.
    case(Option.NO_SYNC | Option.CLIPPING | Option.SCHEDULER | Option.GROUPS | Option.FROZEN | Option.VALIDATION),
    case(Option.NO_SYNC | Option.UNUSED | Option.VALIDATION),
    case(Option.NO_SYNC | Option.BUFFERS | Option.VALIDATION | Option.RECOMPUTED),
    case(Option.NO_SYNC | Option.CLIPPING | Option.BUFFERS | Option.RESUMED),
    *map(case, _TROUBLED),
)


def _other_pairs() -> list[Any]:
    """Long cases, in which any two options meet that no chosen case holds."""
    options = {each.label: each for each in Option if each and each not in _ALONE}
    axes = [(f"no {label}", label) for label in options]
    apart = [pair.label.split("+") for pair in (*_TROUBLED, _IMPOSSIBLE)]
    rows = covering_rows(axes, apart, beyond=[chosen.id.split("+") for chosen in _CHOSEN])
    return [case(functools.reduce(operator.or_, (options.get(label, Option.PLAIN) for label in row))) for row in rows]


COMMON_CASES = (*_CHOSEN, *_other_pairs())
