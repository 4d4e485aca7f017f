"""Which rank and which tensor of NEW stands for which of OLD."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from torchmatrix.judge.training.kinds import Difference, Ranks, What
from torchmatrix.results.traces import FLAT, Step


def paired_ranks(old: Ranks, new: Ranks) -> list[tuple[int, int]]:
    """Each of NEW's, after its counterpart. Ranks that hold whole weights can all be compared with any other."""
    return [(rank if rank in old else min(old), rank) for rank in sorted(new)] if old else []


def shards_alike(old: Ranks, new: Ranks) -> bool:
    """Whether a rank holds the same part of the weights on both sides."""
    ours, theirs = sharding_of(old), sharding_of(new)
    return not (ours or theirs) or (ours == theirs and old.keys() == new.keys())


def can_be_followed(old: Ranks, new: Ranks) -> bool:
    """A DTensor can be gathered. A flat buffer does not tell which weights it holds."""
    return shards_alike(old, new) or FLAT not in (sharding_of(old), sharding_of(new))


def sharding_of(ranks: Ranks) -> str:
    return max((steps[0].sharding for steps in ranks.values() if steps), default="")


def split_alike(old: Ranks, new: Ranks, index: int) -> bool:
    """Whether a step's batch is dealt out to the same ranks and passes."""
    return old.keys() == new.keys() and all(
        one.passes == other.passes for rank in old for one, other in zip(old[rank][index:][:1], new[rank][index:][:1])
    )


def at_step(ranks: Ranks, index: int) -> list[Step]:
    return [steps[index] for steps in ranks.values() if index < len(steps)]


def uneven_ends(old: Ranks, new: Ranks) -> Iterator[Difference]:
    lengths = [(rank, len(old[other]), len(new[rank])) for other, rank in paired_ranks(old, new)]
    if not (old and new):
        lengths = [(0, max(map(len, old.values()), default=0), max(map(len, new.values()), default=0))]
    for rank, ours, theirs in (each for each in lengths if each[1] != each[2]):
        ended, other = ("NEW", "OLD") if theirs < ours else ("OLD", "NEW")
        detail = f"{ended} ends after {min(ours, theirs)} steps, and {other} goes on"
        yield Difference(min(ours, theirs) + 1, rank, What.UPDATE, detail=detail)


def olds_names(old: Ranks, new: Ranks) -> dict[str, str]:
    """For NEW's tensors that OLD names otherwise. They are known by their initial values.

    Of those that start equal, as biases do, the first gradients tell which is which.
    """
    if not (old and new):
        return {}
    (ours, our_norms), (theirs, their_norms) = _by_initial_value(old[min(old)]), _by_initial_value(new[min(new)])
    found: dict[str, str] = {}
    for digest in ours.keys() & theirs.keys():
        one = sorted(ours[digest], key=lambda name: our_norms.get(name, 0.0))
        other = sorted(theirs[digest], key=lambda name: their_norms.get(name, 0.0))
        norms = [(our_norms.get(a, 0.0), their_norms.get(b, 0.0)) for a, b in zip(one, other)]
        swapped = all(a and a == b for a, b in norms) and len(set(norms)) == len(norms)
        if len(one) == len(other) and ({*one} != {*other} or swapped):
            found.update(zip(other, one))
    # A buffer has no gradient, and goes with the weights of its layer.
    layers = {_layer(a): _layer(b) for a, b in found.items() if a in their_norms}
    every = {name for names in ours.values() for name in names}
    for name in (name for name in found if name not in their_norms and _layer(name) in layers):
        if (beside := layers[_layer(name)] + name[len(_layer(name)) :]) in every:
            found[name] = beside
    return {name: olds for name, olds in found.items() if name != olds}


def gradient_norm(ranks: Ranks, index: int) -> float:
    """Of the whole model. Infinite where a gradient is not finite."""
    steps = at_step(ranks, index)
    return math.hypot(*map(norm_of, steps if sharding_of(ranks) else steps[:1]))


def norm_of(step: Step) -> float:
    return math.hypot(*(math.inf if norm is None else norm for norm in step.norms))


def mean_loss(ranks: Ranks, index: int) -> float | None:
    losses = [step.loss for step in at_step(ranks, index)]
    return math.fsum(filter(None, losses)) / len(losses) if losses and None not in losses else None


def _by_initial_value(steps: Sequence[Step]) -> tuple[dict[str, list[str]], dict[str, float]]:
    groups: dict[str, list[str]] = {}
    for name, digest in {name: digest for step in steps[::-1] for name, digest in step.initial.items()}.items():
        groups.setdefault(digest, []).append(name)
    return groups, {name: norm or 0.0 for step in steps[::-1] for name, norm in zip(step.names, step.norms)}


def _layer(name: str) -> str:
    return name.rpartition(".")[0]
