"""What a sweep found. docs/maintaining/sweep.md describes the file that holds it."""

from __future__ import annotations

import json
import re
from dataclasses import asdict, dataclass

from torchmatrix.results.files import to_json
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
    name: str  # of what differs first
    old: str = ""
    new: str = ""
    choices: tuple[str, ...] = ()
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
    beside: tuple[dict[str, str], ...]  # for each side, the other packages that a known issue may depend on
    date: str
    seed: int
    runs: int
    seconds: float
    coverage: tuple[Coverage, ...]
    found: tuple[Found, ...] = ()

    @property
    def file_name(self) -> str:
        pins = ["_".join(f"{name}-{version}" for name, version in side.items()) for side in (self.old, self.new)]
        return re.sub(r"[^\w.-]", "-", "..".join(filter(None, pins))) + SUFFIX

    def as_text(self) -> str:
        """A line for the sweep, and one for each thing that it found, so that a second sweep gives a readable diff."""
        head = {"format": FORMAT, **{key: value for key, value in asdict(self).items() if key != "found"}}
        return "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in (head, *map(to_json, self.found)))
