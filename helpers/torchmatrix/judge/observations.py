"""What a generated program noted as it ran, and where two such records differ."""

from __future__ import annotations

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torchmatrix.base.wording import first_line
from torchmatrix.results.drift import DRIFT_LIMIT

ERROR, NO_ERROR = "error", "no error"
DRAWN = ("samples", "draws")  # random numbers decide these
# A difference in one of these runs through all that follows, and so hides any other. The earliest causes come first.
TRAINING = (*DRAWN, "mode", "rate", "weights", "loss", "gradients", "final weights")
_NOTE = re.compile(r"\[(\d)\] ([\w ]+): (.*)")
_OF_THE_MOMENT = re.compile("version$|runtime|per_second|_time")  # keys that differ by their nature
_ABSENT = "absent"
_DEEPEST_NAME = 4
_STRETCH = 6  # draws in a row, which two runs of a shuffle do not share by chance


@dataclass(frozen=True)
class Noted:
    output: str
    error: str = ""

    @cached_property
    def notes(self) -> Mapping[tuple[str, str], Sequence[tuple[int, str]]]:
        """By rank and name: each value as JSON, with its place among that rank's notes."""
        notes, places = defaultdict(list), Counter[str]()
        for rank, name, text in _NOTE.findall(self.output):
            notes[rank, name].append((places[rank], text))
            places[rank] += 1
        return dict(notes)

    def only(self, name: str) -> Noted:
        """With just the first rank's notes of that name."""
        return Noted("".join(f"[0] {name}: {text}\n" for _, text in self.notes.get(("0", name), ())), self.error)

    def values(self, name: str, rank: str = "0") -> list[Any]:
        return [_decoded(text) for _, text in self.notes.get((rank, name), ())]


@dataclass(frozen=True)
class Mismatch:
    name: str  # what was noted and, after a colon, the key inside it
    old: str
    new: str
    where: str = ""
    gap: float | None = None  # relative, between numbers
    tells_its_cause: bool = False  # as an error's text does, or a new key: in whatever program it shows, it is the same

    @property
    def subject(self) -> str:
        return self.name.partition(":")[0]

    @property
    def key(self) -> str:
        """The innermost, under which a value that is logged is often saved too. Empty where the note has none."""
        return self.name.partition(": ")[2].rpartition(".")[2]

    @property
    def topic(self) -> str:
        return self.subject.partition(" ")[0]

    @property
    def is_loud(self) -> bool:
        return self.subject in (ERROR, *TRAINING)


def differences(old: Noted, new: Noted, tolerance: float = DRIFT_LIMIT) -> list[Mismatch]:
    """The first for each name. An error on one side stands alone, and the earliest in the training itself leads."""
    if old.error or new.error:
        if old.error and new.error:
            return []
        name = f"{ERROR}: {_general(first_line(old.error or new.error, 60))}"
        before, after = (first_line(each.error, 300) or NO_ERROR for each in (old, new))
        return [Mismatch(name, before, after, tells_its_cause=True)]
    found: dict[str, tuple[int, Mismatch]] = {}
    for rank, name in dict.fromkeys([*old.notes, *new.notes]):
        sides = [each.notes.get((rank, name), ()) for each in (old, new)]
        for place, each in _in_one_series(name, rank, sides[0], sides[1], tolerance):
            if each.name not in found or place < found[each.name][0]:
                found[each.name] = place, each
    ordered = [each for _, each in sorted(found.values(), key=lambda each: (_urgency(each[1]), each[0]))]
    return [*ordered, *_in_order_of_hooks(old, new)]


def repeats_in(observed: Noted, name: str) -> object:
    """What is left of random draws when their values are set aside: how often each comes, and whether a run recurs."""
    series = [[*_leaves(observed.values(name, rank))] for rank, each in observed.notes if each == name]
    stretches = Counter(tuple(own[n : n + _STRETCH]) for own in series for n in range(len(own) - _STRETCH + 1))
    return sorted(Counter(each for own in series for each in own).values()), max(stretches.values(), default=1) > 1


def broken_rules(observed: Noted) -> list[Mismatch]:
    """What must hold of any run. `old` has the rule, and `new` what was seen."""
    broken = [
        Mismatch("unreadable file", "a saved file loads", text) for text in observed.values("unreadable file")[:1]
    ]
    for name in (name for rank, name in observed.notes if rank == "0" and name.startswith("mean of ")):
        ranks = [rank for rank, each in observed.notes if each == name]
        parts = [each for rank in ranks for each in observed.values(name.replace("mean", "part", 1), rank)]
        room = DRIFT_LIMIT * max(map(abs, parts), default=0)
        for mean in (each for each in observed.values(name) if parts and each is not None and not math.isnan(each)):
            if mean < min(parts) - room or mean > max(parts) + room:
                seen = f"{mean:.6g}, of parts from {min(parts):.6g} to {max(parts):.6g}"
                broken.append(Mismatch(name, "a logged mean lies between its parts", seen))
                break
    return broken


def _urgency(difference: Mismatch) -> int:
    """Other files have other contents, and almost anything moves some hook."""
    return 0 if difference.is_loud else {"saved": 2, "unreadable": 2, "hook": 3}.get(difference.topic, 1)


def _in_one_series(
    name: str, rank: str, old: Sequence[tuple[int, str]], new: Sequence[tuple[int, str]], tolerance: float
) -> Iterator[tuple[int, Mismatch]]:
    on_rank = f" on rank {rank}" if rank != "0" else ""
    for number, ((place, one), (_, other)) in enumerate(zip(old, new), 1):
        where = (f"note {number} of {len(old)}{on_rank}" if len(old) > 1 else on_rank).strip()
        for keys, before, after, gap in _unequal(_decoded(one), _decoded(other), tolerance) if one != other else ():
            path = ".".join(map(_general, keys[:_DEEPEST_NAME]))
            is_a_key = _ABSENT in (before, after) and (name != "saved" or len(keys) > 1)
            full = f"{name}: {path}" if path else name
            yield place, Mismatch(full, _shown(before), _shown(after), where, gap, tells_its_cause=is_a_key)
    if len(old) != len(new):
        place = max(old, new, key=len)[min(len(old), len(new))][0]
        yield place, Mismatch(name, f"{len(old)} notes", f"{len(new)} notes", on_rank.strip())


def _unequal(old: Any, new: Any, tolerance: float) -> Iterator[tuple[list[str], Any, Any, float | None]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in (key for key in {**old, **new} if not _OF_THE_MOMENT.search(key)):
            inner = _unequal(old.get(key, _ABSENT), new.get(key, _ABSENT), tolerance)
            yield from (([key, *keys], *rest) for keys, *rest in inner)  # type: ignore[misc]
    elif old != new:
        sides = [list(_leaves(old)), list(_leaves(new))]
        if len(sides[0]) == len(sides[1]) and all(type(each) is float for side in sides for each in side):
            if not (gap := _gap(*sides)) <= tolerance:
                yield [], old, new, gap
        elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new) and _has_parts(old):
            for one, other in zip(old, new):
                yield from _unequal(one, other, tolerance)
        else:
            yield [], old, new, None


def _has_parts(values: Sequence[Any]) -> bool:
    return any(isinstance(each, (dict, list, float)) for each in values)


def _gap(old: Sequence[float], new: Sequence[float]) -> float:
    pairs = [(one, other) for one, other in zip(old, new) if one != other and not (one != one and other != other)]
    if not all(math.isfinite(one - other) for one, other in pairs):
        return math.inf
    scale = max((abs(each) for each in (*old, *new) if math.isfinite(each)), default=0)
    return max((abs(one - other) / scale for one, other in pairs), default=0)


def _in_order_of_hooks(old: Noted, new: Noted) -> list[Mismatch]:
    """Among those that both call equally often."""
    keys = [key for key, own in old.notes.items() if key[0] == "0" and key[1].startswith("hook ")]
    alike = [key for key in keys if len(old.notes[key]) == len(new.notes.get(key, ()))]
    orders = [sorted((place, key[1][5:]) for key in alike for place, _ in each.notes[key]) for each in (old, new)]
    for (_, one), (_, other) in zip(*orders):
        if one != other:
            return [Mismatch(f"hook order: {one}", f"{one} first", f"{other} first")]
    return []


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for each in value:
            yield from _leaves(each)
    else:
        yield json.dumps(value) if isinstance(value, dict) else value


def _general(text: str) -> str:
    """Without the numbers, settings and file names by which two sightings of one thing differ."""
    return re.sub(r"\d+", "N", re.sub(r"\{.*\}", "", re.sub(r"^\S+(?=\.ckpt$)|^\S*/", "*", text)))


def _decoded(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:  # two processes wrote at once
        return text


def _shown(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    return first_line(re.sub(r"-?\d+\.\d{7,}(e-?\d+)?", lambda number: f"{float(number[0]):.6g}", text), 120)
