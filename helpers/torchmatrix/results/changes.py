"""What a sweep found. docs/maintaining/sweep.md describes the file that holds it."""

from __future__ import annotations

from dataclasses import dataclass

from torchmatrix.results.record import Word

FORMAT = 1
FOLDER, SUFFIX = "changes", ".jsonl"


class SetAside(Word):
    """Why a difference is no change."""

    ROUNDING = "rounding"
    DRAWS = "draws"  # other random numbers, of the same kind
    UNSTEADY = "unsteady"  # a second run gave something else, as a time does


@dataclass(frozen=True)
class Found:
    """A change between two releases or, with a `rule`, a fault of one."""

    family: str
    choices: tuple[str, ...]
    name: str  # of what differs first
    old: str
    new: str
    where: str = ""
    also: tuple[str, ...] = ()  # what else differs
    rule: str = ""
    set_aside: str = ""
    script: str = ""
    old_breaks: str = ""  # a rule that this program breaks on that side alone
    new_breaks: str = ""


@dataclass(frozen=True)
class Coverage:
    family: str
    programs: int  # that gave an answer
    no_answer: int  # that every side refused
    not_shrunk: int  # that differ in a way which no finding explains
    pairs: int  # of options
    pairs_met: int
    lacking_values: tuple[str, ...] = ()
    no_effect: tuple[str, ...] = ()


@dataclass(frozen=True)
class Sweep:
    old: dict[str, str]  # empty where one release was checked by itself
    new: dict[str, str]
    date: str
    seed: int
    runs: int
    seconds: float
    coverage: tuple[Coverage, ...]
    found: tuple[Found, ...] = ()
