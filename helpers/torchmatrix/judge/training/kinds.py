"""The ways in which two trainings can differ."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from torchmatrix.results.record import Word
from torchmatrix.results.traces import Step

Ranks = Mapping[int, Sequence[Step]]


class What(Word):
    """In the order in which one leads to the next."""

    INITIAL_WEIGHTS = "initial-weights"
    DATA = "data"
    MODE = "mode"
    RANDOM_STATE = "random-state"
    GRADIENTS = "gradients"
    LEARNING_RATE = "learning-rate"
    UPDATE = "update"
    BUFFERS = "buffers"
    OUTPUTS = "outputs"  # of a forward pass outside training
    SAVED = "saved"  # tensors in a file

    @property
    def is_between_steps(self) -> bool:
        return self in (What.OUTPUTS, What.SAVED)


@dataclass(frozen=True)
class Difference:
    step: int  # counted from 1. For what is between steps, the steps taken before it
    rank: int
    what: What
    tensor: str = ""
    size: float | None = None  # relative; for data, mode and random state, that of the gradients
    detail: str = ""
    module: str | None = None  # the first whose output differs, as named_modules() calls it

    @property
    def order(self) -> tuple[int, int, int]:
        """A pass between two steps may be part of the later one, as a teacher's is. That step tells more."""
        return self.step + self.what.is_between_steps, list(What).index(self.what), self.rank


@dataclass(frozen=True)
class StepGap:
    """Of one step's gradients, on the rank where it is largest."""

    size: float | None  # None for NaN or infinity on one side
    tolerance: float


def first_of_each_kind(differences: Iterable[Difference]) -> tuple[Difference, ...]:
    firsts: dict[What, Difference] = {}
    for difference in sorted(differences, key=lambda each: each.order):
        firsts.setdefault(difference.what, difference)
    return tuple(firsts.values())
