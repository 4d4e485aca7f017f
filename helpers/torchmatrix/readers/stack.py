"""Settles a file's entries into one stack, or says why they make none."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.version import InvalidVersion, Version

from torchmatrix.base.errors import BadInput
from torchmatrix.catalogue.builds import UsersGpu
from torchmatrix.catalogue.releases import marker_variables
from torchmatrix.matrix.ranges import admits, as_specifier, is_exact, overlaps
from torchmatrix.readers.listing import LOCK, Entry, Listing

NAMES_NONE = "names none of"  # in the message for a file that is about other packages
_PYTHONS = tuple(f"3.{minor}" for minor in range(8, 16))
_USUAL = ("3.11", "3.10", "3.12", "3.9", "3.8")
_MOST_ENTRIES = 50  # different ones, for one package


@dataclass(frozen=True)
class Stack:
    source: str
    found: Mapping[str, str]  # name -> an exact version without its local part, a specifier, or "" for any
    listing: Listing  # with the minor packages too
    resolved: bool = True  # it shows what is or will be installed, not what is asked for
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()  # why no result can speak for it
    complete: bool = False  # what it does not hold is not installed, which a file cannot promise
    platforms: tuple[str, ...] = ()  # those that it shows, beside the one that the results are for
    gpu: UsersGpu | None = None  # that it shows
    misfits: Mapping[str, str] = field(default_factory=dict)  # each package that is compiled for another torch, and why
    bitsandbytes_misfit: str = ""  # why it cannot use a GPU beside this torch

    @property
    def python(self) -> str:
        """Such as 3.10, where the stack allows only one."""
        fitting = pythons_within(self.found.get("python", ""))
        return fitting[0] if len(fitting) == 1 else ""

    @property
    def exact(self) -> dict[str, str]:
        return {name: wanted for name, wanted in self.found.items() if is_exact(wanted)}


def settle(listing: Listing, subjects: Collection[str], python: str = "", need_torch: Collection[str] = ()) -> Stack:
    """`subjects` are torch and the libraries. Doubt about one of them is refused, and about another package noted.

    A file that is yet to be installed may name none of them, if it names a package of `need_torch`.
    """
    by_name: dict[str, list[Entry]] = {}
    main = listing.main_entries
    for entry in {(e.name, e.wanted, str(e.marker), e.from_source, e.constraint): e for e in main}.values():
        by_name.setdefault(entry.name, []).append(entry)
    for name, entries in by_name.items():
        if len(entries) > _MOST_ENTRIES:
            raise BadInput(f"{listing.source} gives {name} in {len(entries)} ways. Give the list of one environment.")
    stated = by_name.pop("python", [])
    found = {"python": python if python.count(".") > 1 else f"=={python}.*"} if python else {}
    if not python and (wanted := _combine(stated) or ""):
        found["python"] = wanted
    pythons = [python] if python else pythons_within(found.get("python", "")) or list(_PYTHONS)
    notes, doubts = list(listing.notes), [f"{where} includes a URL, which is not followed." for where in listing.unread]
    doubts += listing.doubts
    asked = not listing.resolved and not listing.seen.isdisjoint(need_torch)
    for name, entries in by_name.items():
        cases = [case for version in pythons if (case := [entry for entry in entries if applies(entry, version)])]
        used = [entry for entry in entries if any(entry in case for case in cases)]
        asked |= name in subjects and any(not entry.constraint for entry in used)
        if not used or (name in subjects and name != "torch" and all(entry.constraint for entry in used)):
            continue
        choices = {_combine(case) for case in cases}
        if len(choices) == 1 and None not in choices:
            found[name] = choices.pop() or ""
        elif name in subjects and listing.kind == LOCK:
            usual = next(case for v in in_order_of_use(pythons) if (case := [e for e in used if applies(e, v)]))
            found[name] = max((_combine([entry]) or "0" for entry in usual), key=Version)
            notes.append(f"The lock has more than one {name}: {_places(used)}. This answer is for {found[name]}.")
        elif name in subjects:
            hint = "Keep one of them." if None in choices else "It depends on the Python: give --python."
            raise BadInput(f"{name} is given in ways that disagree: {_places(used)}. {hint}")
        else:
            found[name] = _span(used)
            hint = "" if None in choices else " --python chooses between them."
            notes.append(f"{name} is given in more than one way: {_places(used)}.{hint}")
        if name in subjects and (built := next((entry for entry in used if entry.from_source), None)):
            doubts.append(f"{name} comes from a repository or a folder ({built.where}), so it is no measured release.")
    if not asked:
        platform = " for Linux on x86-64" if any(e.marker for n in subjects for e in by_name.get(n, ())) else ""
        hints = "".join(f"{hint} " for hint in (*notes[:2], *doubts[:1]))
        raise BadInput(
            f"{listing.source} {NAMES_NONE} {', '.join(subjects)}{platform}. {hints}"
            "Give a requirements file, a lock, a conda environment, or the output of `pip freeze`."
        )
    return Stack(f"{listing.source} ({listing.kind})", found, listing, listing.resolved, tuple(notes), tuple(doubts))


def in_order_of_use(pythons: Sequence[str]) -> list[str]:
    """The order in which they are assumed, where a file leaves a choice."""
    return sorted(pythons, key=lambda python: _USUAL.index(python) if python in _USUAL else len(_USUAL))


def pythons_within(wanted: str) -> list[str]:
    return [python for python in _PYTHONS if overlaps(wanted, f"=={python}.*")] if wanted else list(_PYTHONS)


def marker_environment(python: str) -> dict[str, str]:
    """In lower case, as a file's markers are by then."""
    return {name: value.lower() for name, value in marker_variables(python).items()}


def applies(entry: Entry, python: str) -> bool:
    if entry.marker is None:
        return True
    # A lock's entry for an extra may be installed, whichever extra that is.
    extras = ["", *re.findall(r'extra == "([^"]*)"', str(entry.marker))][:_MOST_ENTRIES]
    try:
        return any(entry.marker.evaluate({**marker_environment(python), "extra": extra}) for extra in extras)
    except (UndefinedEnvironmentName, KeyError):  # a lock's own names, such as dependency_groups
        return True
    except (UndefinedComparison, InvalidVersion):
        raise BadInput(f"{entry.where}: the marker after {entry.name} cannot be evaluated. Correct it.") from None


def surely_applies(entry: Entry, python: str) -> bool:
    """For a settled stack, in which only a minor package's marker can still be faulty."""
    try:
        return applies(entry, python)
    except BadInput:
        return False


def _combine(entries: Sequence[Entry]) -> str | None:
    """What all of them allow, or None if that is nothing."""
    clauses = list(dict.fromkeys(clause for entry in entries for clause in sorted(entry.wanted, key=_bound)))
    if len(clauses) > _MOST_ENTRIES:
        raise BadInput(f"{entries[0].where} gives {entries[0].name} {len(clauses)} limits. Give one version or range.")
    wanted = ",".join(map(str, clauses))
    exact = next((c.version for c in clauses if c.operator == "==" and not c.version.endswith("*")), None)
    if exact:
        return exact if admits(wanted, exact) else None
    return wanted if overlaps(wanted, wanted) else None


def _bound(clause: object) -> tuple[bool, str]:
    """Lower bounds first, as people write them."""
    return not str(clause).startswith(">"), str(clause)


def _span(entries: Sequence[Entry]) -> str:
    versions = [_combine([entry]) or "" for entry in entries]
    if not all(map(is_exact, versions)):
        return ""
    return f">={min(versions, key=Version)},<={max(versions, key=Version)}"


def _places(entries: Sequence[Entry]) -> str:
    return " and ".join(f"{as_specifier(str(entry.wanted)) or 'any'} ({entry.where})" for entry in entries[:4])
