"""Narrows what has changed since a file was written to the fewest pins with which it works today."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from packaging.utils import canonicalize_name

from torchmatrix.experiments.additions import name_of
from torchmatrix.experiments.reviving.attempts import INSTALL, Attempt, Attempter
from torchmatrix.readers.errors import last_line

_MOST_ATTEMPTS = 24  # after which the smallest set that has worked is the answer
_MOST_SUSPECTS = 3  # for one failure
_KNOWN_AS = {"pkg_resources": "setuptools", "distutils": "setuptools", "np": "numpy", "descriptors": "protobuf"}
_OF_TORCH = re.compile(r"nvidia-.*|cuda-.*")  # they follow torch's own pin


def narrow(attempter: Attempter, today: Attempt, then: Mapping[str, str]) -> Attempt | None:
    """The attempt that proves the pins. It may still have the failures that the file had on its day too.

    The packages that an error names are tried first, so that most files need no install of their day's torch.
    """
    changed = {name: f"{name}=={each}" for name, each in then.items() if today.versions.get(name) != each}
    changed = {name: pin for name, pin in changed.items() if not _OF_TORCH.fullmatch(name)}
    best = today
    while best.failures and (better := _with_a_suspect(attempter, best, changed)):
        best = better
    if best.failures and is_better(whole := attempter.attempt(_with_the_rest(best, changed)), best):
        best = _by_halves(attempter, [pin for pin in best.pins if pin in whole.pins], whole)
    if not is_better(best, today):
        return None
    for pin in best.pins[:-1] if len(best.pins) < _MOST_ATTEMPTS else ():  # a later pin may have made it needless
        if attempter.count < _MOST_ATTEMPTS and _is_as_good(
            fewer := attempter.attempt([p for p in best.pins if p != pin]), best
        ):
            best = fewer
    return best


def _with_the_rest(current: Attempt, changed: Mapping[str, str]) -> list[str]:
    """Every package as on the file's day, and the pins that hold one which that day did not change."""
    return [*(pin for pin in current.pins if name_of(pin) not in changed), *changed.values()]


def _with_a_suspect(attempter: Attempter, current: Attempt, changed: Mapping[str, str]) -> Attempt | None:
    """With one more pin, that removes one of the errors. A file's own lower limit is often what its author had."""
    limits = (re.match(r"([\w.-]+).*>=([\w.]+)", text) for text in attempter.plan.requirements)
    floors = {each[1]: f"{each[1]}=={each[2]}" for each in limits if each}
    # A file that was put together by hand may pin a release that never suited the others.
    exact = (re.match(r"([\w.-]+).*==([\w.]+)$", text) for text in attempter.plan.requirements)
    newer = {each[1]: f"{each[1]}>{each[2]}" for each in exact if each and each[1] != "torch"}
    errors = {last_line(error): error for error in current.failures.values()}
    for line, error in errors.items():
        free = {*changed, *floors, *newer} - {*map(name_of, current.pins)}
        suspects = list(_suspects(error, current, free))[:_MOST_SUSPECTS]
        for pin in (pins[name] for pins in (changed, floors, newer) for name in suspects if name in pins):
            if attempter.count >= _MOST_ATTEMPTS // 2:
                return None
            tried = attempter.attempt([*current.pins, pin])
            installs = INSTALL not in tried.failures or INSTALL in current.failures
            keeps_torch = pin not in newer.values() or tried.versions.get("torch") == current.versions.get("torch")
            if installs and keeps_torch and line not in map(last_line, tried.failures.values()):
                return tried
    return None


def _suspects(error: str, current: Attempt, among: Collection[str]) -> Iterator[str]:
    """The packages that the message names, and then those of its frames, the innermost first."""
    frames = re.findall(r"site-packages/(\w+)", error)[::-1]
    built = re.findall(r"`([\w.-]+)(?:==[^`]*)?`", error) if INSTALL in current.failures else []
    words = [*built, *re.findall(r"[\w-]+", last_line(error)), *frames]
    names = (_KNOWN_AS.get(word.lower()) or current.holders.get(word) or canonicalize_name(word) for word in words)
    return (name for name in dict.fromkeys(names) if name in among)


def _by_halves(attempter: Attempter, needed: Sequence[str], good: Attempt) -> Attempt:
    """Finds one needed pin at a time: the last of the shortest list that is enough."""
    rest = [pin for pin in good.pins if pin not in needed]
    while rest and attempter.count < _MOST_ATTEMPTS:
        if _is_as_good(tried := attempter.attempt(needed), good):
            return tried
        low, high = 0, len(rest)
        while high - low > 1 and attempter.count < _MOST_ATTEMPTS:
            middle = (low + high) // 2
            if _is_as_good(tried := attempter.attempt([*needed, *rest[:middle]]), good):
                high, good = middle, tried
            else:
                low = middle
        needed, rest = [*needed, rest[high - 1]], rest[: high - 1]
    return good


def _is_as_good(one: Attempt, other: Attempt) -> bool:
    return one.failures.keys() <= other.failures.keys()


def is_better(one: Attempt, other: Attempt) -> bool:
    return INSTALL not in one.failures and (INSTALL in other.failures or one.failures.keys() < other.failures.keys())
