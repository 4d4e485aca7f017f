"""What else differs where two trainings first do, with both values. One of these is usually the cause."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from torchmatrix.judge.training import pairing, samples
from torchmatrix.judge.training.kinds import Difference, What
from torchmatrix.results.traces import WHOLE_MODEL, Layer, Output, Step, Trace

_MOST_OF_A_KIND = 3
_OF_THE_FORWARD_PASS = (What.INITIAL_WEIGHTS, What.DATA, What.MODE, What.RANDOM_STATE, What.GRADIENTS)


def first_other_layer(
    old: Trace, new: Trace, first: Difference, passes: tuple[Output, Output] | None
) -> tuple[Layer, Layer | None] | None:
    """NEW's first module whose output differs, and OLD's of that name."""
    if first.what is What.OUTPUTS and passes:
        ours, theirs, epsilon = passes[0].layers, passes[1].layers, passes[0].epsilon
    elif first.what in _OF_THE_FORWARD_PASS and (steps := _steps(old, new, first)):
        is_alike = pairing.split_alike(old.ranks, new.ranks, first.step - 1)
        ours, theirs, epsilon = steps[0].layers * is_alike, steps[1].layers, min(step.epsilon for step in steps)
    else:
        return None
    tolerance, by_name = max(1e-4, 4 * epsilon), {layer.name: layer for layer in ours}
    if any(one.output.digest == other.output.digest for one, other in zip(ours[:1], theirs[:1])):
        tolerance = min(tolerance, (first.size or 1.0) / 30)  # the same kernels, so even a small gap is a lead
    other = [
        place
        for place, layer in enumerate(theirs if ours else ())
        if all(
            samples.gap(layer.output, each.output) > tolerance
            for each in ours
            if each.output.shape == layer.output.shape
        )
    ]
    # A module that only NEW has may show a value that OLD computed out of sight. Then a later one agrees again.
    last_equal = max({*range(len(theirs))} - {*other}, default=-1)
    lasting = (place for place in other if place > last_equal or theirs[place].name in by_name)
    return next(((theirs[place], by_name.get(theirs[place].name)) for place in lasting), None)


def module_name(layer: Layer) -> str:
    name = layer.name.partition(" (no. ")[0]
    return "" if name == WHOLE_MODEL else name


def clues_to(first: Difference, old: Trace, new: Trace, layer: tuple[Layer, Layer | None] | None) -> Iterator[str]:
    steps, is_split_alike = _steps(old, new, first), pairing.split_alike(old.ranks, new.ranks, first.step - 1)
    if steps and first.what in _OF_THE_FORWARD_PASS:
        yield from _unlike(steps[0].keywords, steps[1].keywords, "The model's argument ", absent="not given")
        yield from _unlike(steps[0].arithmetic, steps[1].arithmetic)
        skipped = [{"The number of steps that the gradient scaler skipped": str(step.skipped)} for step in steps]
        yield from _unlike(skipped[0], skipped[1])
        if not is_split_alike and any(
            "BatchNorm" in said and said.endswith("train") for said in steps[1].modes.values()
        ):
            yield "The sides split the batch otherwise, and batch norm takes its statistics from each part alone."
    if old.about and new.about:
        near = f"{layer[0].name}." if layer else ""
        ours = dict(sorted(old.about.attributes.items(), key=lambda pair: not pair[0].startswith((near, "the "))))
        yield from _unlike(ours, new.about.attributes)
    if steps:
        kinds = [{"The optimizer": " and ".join(sorted({each.optimizer for each in s.settings}))} for s in steps]
        yield from _unlike(kinds[0], kinds[1])
    if layer:
        own, olds = layer[0], layer[1] or layer[0]
        kind = own.kind if own.kind == olds.kind else f"{olds.kind} in OLD, and {own.kind} in NEW"
        yield f"The first module whose output differs is {own.name} ({kind})."
        yield from _unlike({"Its output": olds.output.dtype}, {"Its output": own.output.dtype})
    elif first.what is What.GRADIENTS and steps and all(step.layers for step in steps) and is_split_alike:
        yield "No module's output differs in the step's first pass, so look at the loss and the backward pass."
    if steps:
        losses = [_number(pairing.mean_loss(each.ranks, first.step - 1)) for each in (old, new)]
        norms = [_number(pairing.gradient_norm(each.ranks, first.step - 1)) for each in (old, new)]
        yield f"Loss: {losses[0]} in OLD, {losses[1]} in NEW. Gradient norm: {norms[0]} in OLD, {norms[1]} in NEW."


def _steps(old: Trace, new: Trace, first: Difference) -> Sequence[Step]:
    sides = (each.ranks.get(first.rank) or next(iter(each.ranks.values()), []) for each in (old, new))
    found = [step for own in sides for step in own[first.step - 1 : first.step]]
    return found if len(found) == 2 and not first.what.is_between_steps else ()


def _unlike(old: Mapping[str, str], new: Mapping[str, str], lead: str = "", absent: str = "") -> Iterator[str]:
    both = {name: (old.get(name, absent), new.get(name, absent)) for name in {**old, **new}}
    other = [(name, *values) for name, values in both.items() if all(values) and values[0] != values[1]]
    for name, ours, theirs in other[:_MOST_OF_A_KIND]:
        subject = lead + (name.capitalize() if name.startswith(("the ", "autocast")) else name)
        yield f"{subject} is {ours} in OLD, and {theirs} in NEW."


def _number(value: float | None) -> str:
    return f"{value:.6g}" if value is not None and math.isfinite(value) else "not finite" if value else "none"
