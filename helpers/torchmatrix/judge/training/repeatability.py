"""Whether OLD agrees with itself. Unless it does, no difference can be put down to the versions."""

from __future__ import annotations

from torchmatrix.judge.training import causes, sizes
from torchmatrix.judge.training.differences import Ranks, first_unequal
from torchmatrix.results import traces
from torchmatrix.results.traces import Step

_MOST_ON_A_CPU, _MOST_ON_A_GPU = 1e-4, 0.05  # the usual gap that threads or atomic sums may make between two runs
_GENERATORS = {"torch": "torch's generator", "numpy": "NumPy's generator", "random": "Python's random"}
_OTHERS = "a generator of the script's own, the order of a set, the clock, or a file that a run changes"


def other_start(first: Ranks, again: Ranks) -> str:
    """Why two free runs of OLD part, where that is plainly more than rounding. Otherwise empty."""
    if not (number := first_unequal(first, again)):
        return ""
    for rank in sorted({*first, *again}):
        one, other = first.get(rank, ())[:number], again.get(rank, ())[:number]
        if min(len(one), len(other)) < number:
            return f"OLD took {len(first.get(rank, ()))} steps, and then {len(again.get(rank, ()))}."
        found = {
            "initial weights": _initial(one[0]) != _initial(other[0]),
            "data": causes.data(one, other) or causes.derived_data(one[-1], other[-1]),
            "mode": causes.mode(one[-1], other[-1]),
            "random state": causes.random_state(one[-1], other[-1]),
            "learning rate": causes.rates(one[-1], other[-1]),
        }
        if what := next((name for name, differs in found.items() if differs), ""):
            return _sentence(f"the {what} at step {number}", one[-1], other[-1])
    return ""


def more_than_rounding(first: Ranks, again: Ranks, noise: Ranks, on_gpu: bool) -> str:
    """For runs that part with no plain cause. `noise` is a third run of OLD, which followed the second."""
    number = first_unequal(first, again)
    for rank, steps in noise.items() if number else ():
        for what, measure in (("gradients", sizes.gradients), ("update", sizes.update), ("buffers", sizes.buffers)):
            gaps = [measure(step).value for step in steps]
            usual = max(_MOST_ON_A_GPU if on_gpu else _MOST_ON_A_CPU, 4 * steps[0].epsilon)
            if sizes.median(gaps) > usual or max(gaps) > 2 * sizes.LARGE:
                return _sentence(f"the {what}, from step {number}", first[rank][0], again[rank][0])
    return ""


def _initial(step: Step) -> list[str]:
    return [group.digest for group in step.groups if group.kind in (traces.INITIAL_WEIGHTS, traces.BEFORE)]


def _sentence(what: str, one: Step, other: Step) -> str:
    loose = [_GENERATORS[name] for name in causes.unseeded(one, other) if name in _GENERATORS]
    cause = f"Unseeded: {' and '.join(loose)}" if loose else f"The global generators agree, so look for {_OTHERS}"
    return f"Two runs of OLD differ in {what}. {cause}."
