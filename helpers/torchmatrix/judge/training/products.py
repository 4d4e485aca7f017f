"""What a run gives beside its steps: the outputs of forward passes outside training, and the tensors that it saves."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from torchmatrix.judge.training import pairing, samples
from torchmatrix.judge.training.kinds import Difference, What
from torchmatrix.results.traces import FLAT, Output, Sample, Saved, Trace

_LEAST = 1e-4  # a deep model's outputs differ by a tenth of this between torches, in fp32
_WINDOW = 100  # passes, among which the one with the same inputs is looked for
_OF_A_GENERATOR = re.compile(r"rng|random|seed|generator", re.IGNORECASE)
_OF_THE_WEIGHTS = re.compile(r"weight|bias|state|shadow|param|model")  # and so not computed by a forward pass
_OF_AN_OPTIMIZER = re.compile(r"\[state\]\[\d+\]")  # numbered in the order of the parameters


@dataclass
class Products:
    differences: list[Difference] = field(default_factory=list)
    bitwise: bool = True
    not_seen: list[str] = field(default_factory=list)
    passes: tuple[Output, Output] | None = None  # the first that differ


def compare_products(
    old: Trace, new: Trace, drift: Callable[[int], float] = lambda steps: 0.0, noise: float = 0
) -> Products:
    """`drift` is how far rounding may have taken the weights apart after some steps, and `noise` one pass's outputs."""
    found = Products()
    for after in sorted({each.after for own in old.outputs.values() for each in own}):
        if after <= new.length:
            _compare_outputs(old, new, after, max(drift(after), noise), found)
    for after in sorted({each.after for each in old.saved if each.after or not old.ranks}):
        if after <= new.length:
            _compare_saved(old, new, after, drift(after), noise, found)
    found.not_seen = list(dict.fromkeys(found.not_seen))
    return found


def _compare_outputs(old: Trace, new: Trace, after: int, tolerance: float, found: Products) -> None:
    ours, theirs = _passes(old, after), _passes(new, after)
    if not theirs or tolerance >= 1:
        found.not_seen += [] if theirs else ["Some of OLD's forward passes outside training: NEW makes none there."]
        return
    tolerance = max(tolerance, _LEAST, 4 * min(ours[0][1].epsilon, theirs[0][1].epsilon))
    if {each.parameters for _, each in ours} != {each.parameters for _, each in theirs}:
        ours, theirs = ours[-1:], theirs[-1:]  # one side calls the parts of a model, and the other the whole
        pairs, lone, spare = [(ours[0], theirs[0])], list[_Pass](), list[_Pass]()
        if [*_shapes(ours[0][1])][:1] != [*_shapes(theirs[0][1])][:1] and old.ranks:
            found.not_seen.append("Some forward passes outside training: the sides call other modules there.")
            return
    else:
        pairs, lone, spare = _by_their_inputs(ours, theirs)
    rounded = any(_digests(one) != _digests(other) for (_, one), (_, other) in pairs)
    found.bitwise &= not rounded
    difference = _first_other_output(pairs, tolerance, found)
    # Rounding can tip the choice of a token, after which the inputs are others. Libraries try a model out first.
    if difference is None and lone and not (rounded and spare) and (after or not old.ranks):
        difference = _with_other_inputs(lone, spare, tolerance, found, old.outputs.keys() == new.outputs.keys())
    if difference:
        found.differences.append(difference)


_Pass = tuple[int, Output]  # with its rank


def _passes(trace: Trace, after: int) -> list[_Pass]:
    """Of every rank. Ranks that each evaluate all of the data count once."""
    own = {rank: [each for each in outputs if each.after == after] for rank, outputs in trace.outputs.items()}
    distinct = {
        repr([[sample.digest for sample in each.inputs] + _digests(each) for each in own[rank]]): rank
        for rank in sorted(own)[::-1]
    }
    return [(rank, each) for rank in sorted(distinct.values()) for each in own[rank]]


def _by_their_inputs(
    ours: Sequence[_Pass], theirs: Sequence[_Pass]
) -> tuple[list[tuple[_Pass, _Pass]], list[_Pass], list[_Pass]]:
    """The pairs, and what is left of each side."""

    def alike(one: Output, other: Output) -> bool:
        same_kind = one.parameters == other.parameters and bool(one.inputs) == bool(other.inputs)
        return same_kind and not any(map(samples.differ, one.inputs[:1], other.inputs[:1]))

    pairs, lone, spare = [], [], list(theirs)
    for own in ours:
        fitting = [place for place, (_, each) in enumerate(spare[:_WINDOW]) if alike(own[1], each)]
        # NEW may also run another model on the same inputs, such as an average of the weights.
        place = min(fitting, key=lambda n: _digests(spare[n][1]) != _digests(own[1]), default=None)
        if place is None:
            lone.append(own)
        else:
            pairs.append((own, spare.pop(place)))
    return pairs, lone, spare


def _first_other_output(pairs: Sequence[tuple[_Pass, _Pass]], tolerance: float, found: Products) -> Difference | None:
    for (_, one), (rank, other) in pairs:
        both = _paired_outputs(one, other)
        floats_round = any(a.epsilon and a.digest != b.digest for a, b in both)
        for ours, theirs in both:
            if (ours.epsilon or not floats_round) and samples.differ(ours, theirs, tolerance):
                found.passes = found.passes or (one, other)
                size = samples.gap(ours, theirs)
                detail = "" if math.isfinite(size) else f"their shapes are {(*ours.shape,)} and {(*theirs.shape,)}"
                return Difference(one.after, rank, What.OUTPUTS, other.module, size if not detail else None, detail)
    return None


def _with_other_inputs(
    lone: Sequence[_Pass], spare: Sequence[_Pass], tolerance: float, found: Products, same_ranks: bool
) -> Difference | None:
    """The same rows in other batches, or in another order, give the same sum."""
    (rank, first), (ours, theirs) = (
        lone[0],
        ([_main(each) for _, each in side if each.outputs] for side in (lone, spare)),
    )
    gap = samples.gap_in_total(ours, theirs) if theirs else math.inf
    if gap is not None and gap <= tolerance:
        found.bitwise &= gap < 1e-7
        return None
    if gap is None or (gap == math.inf and not same_ranks):  # a sampler pads what it deals out to several ranks
        found.not_seen.append("Some forward passes outside training, whose batches the sides make otherwise.")
        return None
    if gap == math.inf:
        detail = f"OLD evaluates {samples.rows_of(ours)} rows where NEW evaluates {samples.rows_of(theirs)}"
        return Difference(first.after, rank, What.OUTPUTS, first.module, detail=detail)
    return Difference(first.after, rank, What.OUTPUTS, first.module, gap, "their inputs differ too")


def _paired_outputs(one: Output, other: Output) -> list[tuple[Sample, Sample]]:
    """By key, unless one side returns a tuple and the other a mapping or a tensor."""
    if common := [key for key in one.outputs if key in other.outputs]:
        return [(one.outputs[key], other.outputs[key]) for key in common]
    return [(_main(one), _main(other))] if one.outputs and other.outputs else []


def _main(output: Output) -> Sample:
    """The first that has rows, since a loss may come before it."""
    return min(output.outputs.values(), key=lambda each: not each.shape)


def _digests(output: Output) -> list[str]:
    return [each.digest for each in output.outputs.values()]


def _shapes(output: Output) -> Iterator[list[int]]:
    return (each.shape for each in output.outputs.values() if each.shape)


def _compare_saved(old: Trace, new: Trace, after: int, drift: float, noise: float, found: Products) -> None:
    ours, theirs = _files(old, after), _files(new, after)
    if not pairing.shards_alike(old.ranks, new.ranks) and _holds_shards([*ours, *theirs], old, new):
        found.not_seen.append("The saved tensors: the sides shard them otherwise.")
        return
    is_the_last = not (old.stopped or new.stopped) and all(each.after <= after for each in old.saved)
    if not theirs and not (is_the_last and all(each.after < after for each in new.saved)):
        found.not_seen.append("Some of the files that OLD saves: NEW saves none at that step.")
        return
    every = [sample for each in theirs for sample in each.tensors.values()]
    digests, epsilon = (
        {each.digest for each in every},
        max((s.epsilon for s in pairing.at_step(old.ranks, 0)), default=0),
    )
    for file in ours:
        twins = [each for each in theirs if each.tensors.keys() == file.tensors.keys()]
        named = [each for each in twins if os.path.basename(each.file) == os.path.basename(file.file)] or twins
        for key, sample in file.tensors.items():
            if math.prod(sample.shape) < 2 or _OF_A_GENERATOR.search(key + os.path.basename(file.file)):
                continue
            by_key = [each.tensors[key] for each in named if not _OF_AN_OPTIMIZER.search(key)]
            if sample.digest in ({each.digest for each in by_key} or digests) or not (sample.epsilon or by_key):
                continue
            found.bitwise = False
            nearest = min(by_key or every, key=lambda each: samples.gap(sample, each), default=None)
            rounding = 0.0 if _OF_THE_WEIGHTS.search(key) else max(noise, 4 * epsilon)
            rounding = 32 * sample.epsilon if _OF_AN_OPTIMIZER.search(key) else rounding
            if nearest is None or _is_ruined(
                sample, nearest, file, drift, max(_LEAST, rounding), exact=not (drift or noise)
            ):
                found.differences.append(_of_a_saved_tensor(file, key, nearest, after))
                return


def _holds_shards(files: Sequence[Saved], old: Trace, new: Trace) -> bool:
    """The parts of a flat buffer look like any other tensor."""
    return any(each.sharded for each in files) or FLAT in (
        pairing.sharding_of(old.ranks),
        pairing.sharding_of(new.ranks),
    )


def _is_ruined(sample: Sample, nearest: Sample, file: Saved, drift: float, rounding: float, exact: bool) -> bool:
    if sample.shape != nearest.shape or (sample.norm and not nearest.norm):
        return True
    if not sample.epsilon:  # such as predicted classes, which rounding can tip
        return exact
    # After a drift, a tensor that only noise ever moved may differ wholly. So the whole file is the scale.
    whole = math.hypot(*(each.norm for each in file.tensors.values() if each.epsilon and each.shape))
    return drift < 1 and samples.differ(sample, nearest, max(rounding, drift * whole / (sample.norm or 1)))


def _of_a_saved_tensor(file: Saved, key: str, nearest: Sample | None, after: int) -> Difference:
    name, size = key.strip("[]").replace("][", "/"), samples.gap(file.tensors[key], nearest) if nearest else math.inf
    place = f"OLD saves it in {os.path.basename(file.file) or 'a checkpoint'}"
    if math.isinf(size):
        return Difference(after, 0, What.SAVED, name, None, f"{place}, and NEW saves no such tensor")
    zeros = ", and NEW saves zeros" if nearest and not nearest.norm else ""
    return Difference(after, 0, What.SAVED, name, size, place + zeros)


def _files(trace: Trace, after: int) -> list[Saved]:
    """As they were last written."""
    return list({each.file or id(each): each for each in trace.saved if each.after == after}.values())
