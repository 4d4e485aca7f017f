"""Families of generated programs, as programs/*.toml in a scenario folder declares them.

docs/maintaining/sweep.md describes the keys.
"""

from __future__ import annotations

from pathlib import Path
from typing import Literal, Optional

from torchmatrix.base import paths
from torchmatrix.matrix.toml_file import Table, reading, typed

# ruff: noqa: RUF012, UP045

FORMAT = 1


class Slot(Table, frozen=True):
    """A place in the template for calls, whose options come from their signatures."""

    parts: tuple[str, ...]  # as the script spells them. A last part such as * stands for a module's classes
    takes: str = "all"  # all of them in every program, any number of them, or one at most
    needs: dict[str, str] = {}  # kinds that come with it

    def __post_init__(self) -> None:
        if self.takes not in ("all", "any", "one"):
            raise ValueError('takes must be "all", "any" or "one"')


class Twin(Table, frozen=True):
    """An addition to a program, which must leave its final weights as they are."""

    rule: str
    add: dict[str, str]
    given: dict[str, str] = {}  # both runs get these
    unless: tuple[str, ...] = ()  # patterns of the options with which the weights may rightly differ
    same_draws: bool = False  # the library promises the same random numbers too


class Family(Table, frozen=True):
    name: str  # such as lightning/trainer
    template: str
    imports: str
    rows: int  # how many programs combine options
    when: dict[str, str] = {}
    # Other packages that its programs use. Unless a side pins one, both take the older or the newer side's.
    also_sweeps: dict[str, Literal["older", "newer"]] = {}
    # Code that clears what the library keeps between programs. Without any, each program gets a new process.
    reset: Optional[str] = None
    kinds: dict[str, tuple[str, ...]] = {}  # what the template can vary, without what it does by itself
    often: tuple[str, ...] = ()  # the kinds, classes and options that most trainings have. Their values are paired
    slow: tuple[str, ...] = ()  # patterns of the choices that take seconds, and so run only alone
    slots: dict[str, Slot] = {}
    given: dict[str, str] = {}  # an argument's pattern, and the code that it gets unless an option is drawn for it
    values: dict[str, tuple[str, ...]] = {}  # an argument's pattern, and the code to try in place of its type's edges
    left_out: dict[str, tuple[str, ...]] = {}  # a reason, and the patterns that it holds for
    twins: tuple[Twin, ...] = ()

    @property
    def library(self) -> str:
        return self.name.partition("/")[0]


def load_families(folder: Path | None = None) -> list[Family]:
    families = []
    for path in sorted((folder or paths.scenarios()).glob("*/programs/*.toml")):
        with reading(path, FORMAT) as data:
            name, template = f"{path.parent.parent.name}/{path.stem}", path.with_suffix(".py.jinja").read_text("utf-8")
            families.append(typed({**data, "name": name, "template": template}, Family))
    return families
