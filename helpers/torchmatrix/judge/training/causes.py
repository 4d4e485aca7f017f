"""What else differs at a step: the optimizer's settings, and the data, mode and random state behind the gradients.

Each function says how they differ, or nothing.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from torchmatrix.judge.training import pairing, samples
from torchmatrix.judge.training.kinds import Difference, Ranks, What
from torchmatrix.results.traces import STATE, Sample, Step

# What torch's optimizers keep. Another's state may hold an eigenvector, whose sign is free.
_PLAIN_STATES = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq", "momentum_buffer", "square_avg", "sum")


def of_the_gradients(old: Ranks, new: Ranks, index: int, only_fresh: bool = False) -> list[Difference]:
    """On any rank: DDP spreads one rank's other data to them all. `only_fresh` leaves out what came in earlier."""
    alike, found = pairing.split_alike(old, new, index), []
    for other, rank in pairing.paired_ranks(old, new):
        start = index if only_fresh else 0
        ours, theirs = old[other][start : index + 1], new[rank][start : index + 1]
        said = {
            What.DATA: data(ours, theirs) if alike else _data_in_total(old, new, index, lambda step: step.inputs),
            What.MODE: mode(ours[-1], theirs[-1]),
            What.RANDOM_STATE: random_state(ours[-1], theirs[-1], alike),
        }
        found += [Difference(index + 1, rank, what, detail=detail) for what, detail in said.items() if detail]
    # What a module may have computed counts last, since another mode or random state would have changed it too.
    for other, rank in pairing.paired_ranks(old, new) if not (found or only_fresh) else ():
        detail = (
            _first_other(_targets(old[other][index]), _targets(new[rank][index]))
            if alike
            else _data_in_total(old, new, index, _targets)
        )
        found += [Difference(index + 1, rank, What.DATA, detail=detail)] if detail else []
    return sorted(found, key=lambda each: each.order)


def of_the_update(old: Step, new: Step, rank: int, state_tolerance: float) -> Difference | None:
    if detail := setting(old, new, "lr"):
        return Difference(new.number, rank, What.LEARNING_RATE, detail=detail)
    detail = other_settings(old, new) or state(old, new, state_tolerance)
    return Difference(new.number, rank, What.UPDATE, detail=detail) if detail else None


def setting(old: Step, new: Step, name: str) -> str:
    """The same parameters may be in other groups, in another order."""
    ours, theirs = _sizes_by_value(old, name), _sizes_by_value(new, name)
    if not (ours and theirs):
        return ""
    pairs = [pair for one, other in zip(sorted(ours), sorted(theirs)) for pair in zip(one, other)]
    if len(ours) != len(theirs) or not all(math.isclose(*pair, rel_tol=1e-6, abs_tol=1e-15) for pair in pairs):
        return f"{_listed(ours)} in OLD, and {_listed(theirs)} in NEW"
    sizes = [[each[value] for value in sorted(each)] for each in (ours, theirs)]
    if sizes[0] != sizes[1] and sum(sizes[0]) == sum(sizes[1]) and not (old.sharding or new.sharding):
        one, other = (" / ".join(map(str, each)) for each in sizes)
        return f"{_listed(ours)} for {one} weights in OLD, and for {other} in NEW"
    return ""


def other_settings(old: Step, new: Step) -> str:
    names = dict.fromkeys(name for group in old.settings for name in group.values if name != "lr")
    return "; ".join(f"the optimizer's {name} is {said}" for name in names if (said := setting(old, new, name)))


def state(old: Step, new: Step, tolerance: float) -> str:
    """In half precision an update may round to nothing, and the state still tells where it was going."""
    allowed = max(1e-3, 32 * old.weight_epsilon, 32 * new.weight_epsilon, tolerance)
    same_kind = {group.optimizer for group in old.settings} == {group.optimizer for group in new.settings}
    for key in (STATE + name for name in _PLAIN_STATES if same_kind):
        if (
            key in old.sketches
            and key in new.sketches
            and samples.apart(old.sketches[key], new.sketches[key]) > allowed
        ):
            return f"the optimizer's {key.removeprefix(STATE)} differs"
    return ""


def data(old: Sequence[Step], new: Sequence[Step]) -> str:
    """Of the last of these steps. A loader may have fetched its batch during an earlier one."""
    return batches(old, new) or _first_other(old[-1].inputs, new[-1].inputs)


def batches(old: Sequence[Step], new: Sequence[Step]) -> str:
    return _first_other(
        *({name: each for step in steps for name, each in step.batches.items()} for steps in (old, new))
    )


def mode(old: Step, new: Step) -> str:
    if old.modes.keys() == new.modes.keys():
        other = [name for name, said in old.modes.items() if said.split()[-1] != new.modes[name].split()[-1]]
    else:  # renamed, so the layers of each class are counted
        lost, gained = Counter(old.modes.values()) - Counter(new.modes.values()), Counter(new.modes.values())
        gained -= Counter(old.modes.values())
        flipped = {said for said in lost if any(each.split()[0] == said.split()[0] for each in gained)}
        other = [name for name, said in old.modes.items() if said in flipped]
    if not other:
        return ""
    words = ("train", "eval") if old.modes[other[0]].endswith("train") else ("eval", "train")
    more = f" and {len(other) - 1} more layers are" if other[1:] else " is"
    return f"{other[0]}{more} in {words[0]} mode in OLD, and in {words[1]} mode in NEW"


def random_state(old: Step, new: Step, split_alike: bool = True) -> str:
    if old.draws == new.draws and (split_alike or not old.draws):
        return ""
    if not (old.draws and new.draws):
        return f"only {'OLD' if old.draws else 'NEW'} draws random numbers in its forward pass"
    if not split_alike:
        return "the forward pass draws random numbers, and a batch that is split otherwise gets others"
    same_start = old.draws[0].partition(">")[0] == new.draws[0].partition(">")[0]
    return "the forward pass " + (
        "draws other numbers from the same state" if same_start else "starts from another one"
    )


def unseeded(first: Step, again: Step) -> list[str]:
    """The generators that stand elsewhere in two runs."""
    return [name for name, state in first.generators.items() if again.generators.get(name, state) != state]


def _targets(step: Step) -> dict[str, Sample]:
    return {name: each for name, each in step.derived.items() if "target" in name or not each.epsilon}


def _first_other(ours: Mapping[str, Sample], theirs: Mapping[str, Sample]) -> str:
    for name in (name for name in ours if name in theirs and samples.differ(ours[name], theirs[name])):
        one, other = ours[name], theirs[name]
        shapes = f", of shape {(*one.shape,)} in OLD, and {(*other.shape,)} in NEW" if one.shape != other.shape else ""
        place, _, path = name.partition("[")
        return place + "".join(f", at {key}" for key in re.findall(r"([A-Za-z_]\w*)\]", path)[-1:]) + shapes
    return ""


def _data_in_total(old: Ranks, new: Ranks, index: int, part: Callable[[Step], Mapping[str, Sample]]) -> str:
    """Of all ranks and passes together."""

    def named(ranks: Ranks) -> Iterator[tuple[str, Sample]]:
        return (
            (name.partition("[")[2], each)
            for step in pairing.at_step(ranks, index)
            for name, each in part(step).items()
        )

    for key in dict(named(old)):
        ours, theirs = ([each for name, each in named(side) if name == key] for side in (old, new))
        if (gap := samples.gap_in_total(ours, theirs)) == math.inf:
            return f"the whole batch has {samples.rows_of(ours)} rows in OLD, and {samples.rows_of(theirs)} in NEW"
        if gap is not None and gap > max(1e-5, 4 * max(each.epsilon for each in [*ours, *theirs])):
            return "the ranks and passes together hold other samples"
    return ""


def _sizes_by_value(step: Step, name: str) -> Counter[tuple[float, ...]]:
    sizes: Counter[tuple[float, ...]] = Counter()
    for group in (group for group in step.settings if name in group.values):
        sizes[tuple(group.values[name])] += group.size
    return sizes


def _listed(values: Iterable[tuple[float, ...]]) -> str:
    return " / ".join(", ".join(f"{number:.6g}" for number in value) for value in sorted(values))
