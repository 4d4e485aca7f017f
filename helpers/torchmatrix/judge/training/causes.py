"""What else differs at a step: the learning rate, and the data, mode and random state that gradients come from."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

from torchmatrix.results.traces import Sample, Step


def rates(old: Step, new: Step) -> str:
    """Like each of these functions, it says how they differ, or nothing."""
    ours, theirs = old.rates, new.rates
    if len(ours) != len(theirs):  # the same parameters in other groups
        ours, theirs = sorted(set(ours)), sorted(set(theirs))
    if len(ours) == len(theirs) and all(math.isclose(a, b, rel_tol=1e-6, abs_tol=1e-15) for a, b in zip(ours, theirs)):
        return ""
    return f"{_listed(ours)} in OLD, and {_listed(theirs)} in NEW"


def data(old: Sequence[Step], new: Sequence[Step]) -> str:
    """Of the last of these steps. A loader may have fetched its batch during an earlier one."""
    ours, theirs = ({name: each for step in steps for name, each in step.batches.items()} for steps in (old, new))
    return _first_other(ours, theirs) or _first_other(old[-1].inputs, new[-1].inputs)


def fresh_data(old: Step, new: Step) -> str:
    """Only what came in during this very step."""
    return data([old], [new])


def derived_data(old: Step, new: Step) -> str:
    return _first_other(old.derived, new.derived)


def mode(old: Step, new: Step) -> str:
    other = [name for name, training in old.modes.items() if new.modes.get(name, training) != training]
    if not other:
        return ""
    words = ("train", "eval") if old.modes[other[0]] else ("eval", "train")
    more = f" and {len(other) - 1} more layers are" if other[1:] else " is"
    return f"{other[0]}{more} in {words[0]} mode in OLD, and in {words[1]} mode in NEW"


def random_state(old: Step, new: Step) -> str:
    if old.draws == new.draws:
        return ""
    if not (old.draws and new.draws):
        return f"only {'OLD' if old.draws else 'NEW'} draws random numbers in its forward pass"
    same_start = old.draws[0].partition(">")[0] == new.draws[0].partition(">")[0]
    return "the forward pass " + (
        "draws other numbers from the same state" if same_start else "starts from another one"
    )


def unseeded(first: Step, again: Step) -> list[str]:
    """The generators that stand elsewhere in two runs of one side."""
    return [name for name, state in first.generators.items() if again.generators.get(name, state) != state]


def _first_other(ours: Mapping[str, Sample], theirs: Mapping[str, Sample]) -> str:
    def differs(one: Sample, other: Sample) -> bool:
        margin = max(one.margin, other.margin)
        return one.digest != other.digest and (not margin or abs(one.value - other.value) > margin)

    return next((name.partition("[")[0] for name in ours if name in theirs and differs(ours[name], theirs[name])), "")


def _listed(values: Iterable[float]) -> str:
    return "/".join(dict.fromkeys(f"{value:.6g}" for value in values)) or "none"
