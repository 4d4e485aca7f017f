"""Whether a side agrees with itself. Unless it does, no difference can be put down to the change."""

from __future__ import annotations

from torchmatrix.judge.training import causes, sizes
from torchmatrix.judge.training.free_runs import compare_free_runs, first_unequal
from torchmatrix.judge.training.kinds import Ranks, What
from torchmatrix.results.traces import Trace

_MOST_ON_A_CPU, _MOST_ON_A_GPU = 1e-4, 0.05  # the usual gap that threads or atomic sums may make between two runs
_GENERATORS = {"torch": "torch's generator", "numpy": "NumPy's generator", "random": "Python's random"}
_OTHERS = "a generator of the script's own, the order of a set, the clock, or a file that something else changes"


def why_it_parts(side: str, first: Trace, again: Trace) -> str:
    """Where two free runs of one side differ by plainly more than rounding. Otherwise empty."""
    first, again = _as_far_as_both(first, again)
    found = compare_free_runs(first, again)
    if not found.first:
        return ""
    if found.first.what is What.UPDATE and first.length != again.length:
        return f"{side} took {first.length} steps, and then {again.length}."
    what, step = found.first.what, found.first.step
    when = f"at step {step}" if not what.is_between_steps else f"after step {step}" if step else "before any step"
    return _sentence(side, f"the {what.replace('-', ' ').replace('saved', 'saved tensors')} {when}", first, again)


def more_than_rounding(first: Trace, again: Trace, noise: Ranks, on_gpu: bool) -> str:
    """`noise` is a third run of OLD, which followed the second. What it shows must be rounding, to count as noise."""
    parted = first_unequal(*(each.ranks for each in _as_far_as_both(first, again)))
    for rank, steps in noise.items():
        for own, other in zip(again.ranks.get(rank, ()), steps):
            if causes.batches([own], [other]) or causes.mode(own, other):
                return _sentence("OLD", f"the data or the mode at step {own.number}", first, again)
        for what, measure in (("gradients", sizes.gradients), ("update", sizes.update), ("buffers", sizes.buffers)):
            gaps = [measure(step).value for step in steps]
            usual = max(_MOST_ON_A_GPU if on_gpu else _MOST_ON_A_CPU, 40 * steps[0].epsilon)
            if parted and (sizes.median(gaps) > usual or max(gaps) > max(usual, 2 * sizes.LARGE)):
                return _sentence("OLD", f"the {what}, from step {parted}", first, again)
    return ""


def _as_far_as_both(first: Trace, again: Trace) -> tuple[Trace, Trace]:
    limits = [each.length for each in (first, again) if each.stopped]
    return (first.up_to(min(limits)), again.up_to(min(limits))) if limits else (first, again)


def _sentence(side: str, what: str, first: Trace, again: Trace) -> str:
    starts = [steps[0] for each in (first, again) for steps in list(each.ranks.values())[:1]]
    names = causes.unseeded(*starts) if len(starts) == 2 else ["torch"] * bool(first.about and not first.about.seeded)
    loose = [_GENERATORS[name] for name in names if name in _GENERATORS]
    cause = f"Unseeded: {' and '.join(loose)}" if loose else f"The global generators agree, so look for {_OTHERS}"
    return f"Two runs of {side} differ in {what}. {cause}."
