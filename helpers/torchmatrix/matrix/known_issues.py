"""Known issues: the recorded faults of some versions. docs/maintaining/known-issues.md describes their keys."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Optional, Union

import msgspec
from packaging.requirements import Requirement

from torchmatrix.base import paths
from torchmatrix.base.errors import BadInput, did_you_mean
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.old_known_issues import tables_of
from torchmatrix.matrix.ranges import ABSENT, validate_condition
from torchmatrix.matrix.toml_file import Table, error_pattern, reading, typed
from torchmatrix.matrix.triggers import Trigger, parse_trigger
from torchmatrix.results.quirks import QUIRKS
from torchmatrix.results.record import Result, Status, Word

# Optional and Union, and not `|`: msgspec reads these annotations as it decodes, also on Python 3.9.
# ruff: noqa: UP007, UP045

FORMAT = 2
# Packages that results record beside the stack.
OTHER_PACKAGES = (
    *("numpy", "setuptools", "torchmetrics", "torchvision", "transformers", "accelerate"),
    *("lightning-cloud", "pydantic", "fastapi"),
)
_Bound = Annotated[float, msgspec.Meta(gt=0, lt=1e300)]
_Difference = Literal[
    "initial-weights", "data", "mode", "random-state", "gradients", "learning-rate", "update", "buffers", "outputs",
    "saved",
]  # fmt: skip


class Harm(Word):
    """What a known issue does to its user, the worst first."""

    WRONG_RESULTS = "wrong-results"  # silently
    LOSES_WORK = "loses-work"
    STOPS = "stops"  # with an error or a hang
    CHANGED = "changed"  # on purpose

    @cached_property
    def rank(self) -> int:
        return list(Harm).index(self)

    @property
    def label(self) -> str:
        return ("silently wrong", "loses work", "stops the run", "changed on purpose")[self.rank]


class KnownIssue(Table, frozen=True, eq=False, dict=True, kw_only=True):
    id: str
    title: str
    harm: Harm
    cause: str
    workaround: str
    error: re.Pattern[str]
    link: str = ""

    # Which stacks have it.
    when: tuple[dict[str, str], ...] = ()  # any one may hold. Without any, only its error shows it
    distribution: str = ""  # limits it to one of a library's distributions
    device: Literal["", "cpu", "gpu"] = ""  # where it shows on only one
    python_quirk: str = ""  # where a result records this quirk, that decides in place of Python's version

    # Whom it reaches.
    breaks: bool = False  # every stack that has it is broken, and not only for those who meet its trigger
    strikes: str = ""  # in a few words, such as "if you resume inside an epoch"
    by_default: bool = False  # it needs no unusual setting
    features: tuple[str, ...] = ()
    trigger: Trigger = Trigger()  # what a source must hold
    uses: Trigger = Trigger()  # what a running training must hold
    shows_as: tuple[_Difference, ...] = ()  # what `compare` finds first
    noted_as: tuple[str, ...] = ()  # which notes of a generated program it alters first, where `shows_as` does not tell
    common_error: bool = False  # other faults give its error too, so `explain` needs more to name it

    # How a run meets it. In a scenario's id, * stands for any text.
    scenarios: Optional[tuple[str, ...]] = None  # those that must go wrong
    may_hit: tuple[str, ...] = ()  # those that may as well pass
    status: Optional[Status] = None  # in place of scenarios, for a fault of the whole cell
    max_gap: Union[_Bound, dict[str, _Bound]] = math.inf  # the largest difference that it explains
    max_initial_gap: Optional[_Bound] = None  # takes its place, for a difference before training
    nan: bool = False  # it explains values that are NaN or infinite
    workaround_scenarios: tuple[str, ...] = ()  # those that run the workaround, and pass

    # How it shows in an install, and what mends that.
    add: tuple[str, ...] = ()  # requirements
    companion: str = ""  # the package that is built for another torch
    some_uses_only: bool = False  # the package imports, so a probe that does not use the faulty part works
    in_the_build: bool = False  # it stops pip's build of a source archive, and not what is installed

    def __post_init__(self) -> None:
        if self.status and (self.scenarios is not None or not self.status.unusable):
            raise ValueError("It needs either scenarios, or a status of uninstallable or broken-import")
        if isinstance(self.max_gap, dict) and list(self.max_gap)[-1:] != ["*"]:
            raise ValueError('max-gap must end with "*", the bound for every other scenario')
        if self.python_quirk not in ("", *QUIRKS):
            raise ValueError(f"No quirk is named {self.python_quirk!r}. {did_you_mean(self.python_quirk, QUIRKS)}")
        list(map(Requirement, self.add))

    @property
    def is_hazard(self) -> bool:
        """Whether it stops a stack whatever the code does, as a failing import does."""
        return self.breaks or self.scenarios is None

    @property
    def stops_one_import(self) -> bool:
        """Whether one part of a package cannot load, which surely stops any code that imports that part."""
        return {sign.kind for part in self.trigger for sign in part} == {"import"}

    def holding(self, matrix: Matrix, versions: Mapping[str, str]) -> Mapping[str, str] | None:
        """The first of its conditions that these versions meet."""
        return next((each for each in self.when if matrix.holds(each, versions, self.distribution)), None)

    def affects(self, matrix: Matrix, versions: Mapping[str, str], quirks: Mapping[str, bool] | None = None) -> bool:
        if not quirks or self.python_quirk not in quirks:
            return self.holding(matrix, versions) is not None
        others = ({name: wanted for name, wanted in each.items() if name != "python"} for each in self.when)
        return quirks[self.python_quirk] and any(matrix.holds(each, versions, self.distribution) for each in others)

    def covers(self, scenario_id: str) -> bool:
        """Whether this scenario must go wrong where the issue holds."""
        return bool(self._covered.fullmatch(scenario_id))

    def may_explain(self, scenario_id: str) -> bool:
        return bool(self._reached.fullmatch(scenario_id))

    def largest_gap(self, scenario_id: str, step: int | None = None) -> float:
        """Of the bounds that are given by scenario, the first that fits."""
        if step == 0 and self.max_initial_gap:
            return self.max_initial_gap
        bounds = self.max_gap if isinstance(self.max_gap, dict) else {"*": self.max_gap}
        return next(bound for ids, bound in bounds.items() if _pattern_of([ids]).fullmatch(scenario_id))

    @cached_property
    def packages(self) -> tuple[str, ...]:
        """Those whose versions decide whether it holds."""
        return tuple({name: None for condition in self.when for name in condition})

    @cached_property
    def _covered(self) -> re.Pattern[str]:
        return _pattern_of(self.scenarios or ())

    @cached_property
    def _reached(self) -> re.Pattern[str]:
        return _pattern_of([*(self.scenarios or ()), *self.may_hit])


class _IssueFile(Table, frozen=True):
    issue: tuple[dict[str, Any], ...] = ()
    hazard: tuple[dict[str, Any], ...] = ()  # format 1 alone has these
    parts: dict[str, str] = {}  # noqa: RUF012


def packages_of(result: Result) -> dict[str, str]:
    """The other packages that a run had, with those that it is known to have lacked."""
    return {**dict.fromkeys(OTHER_PACKAGES if result.packages else (), ABSENT), **result.packages}


def load_known_issues(matrix: Matrix, folder: Path | None = None) -> list[KnownIssue]:
    """From known_issues.toml in the scenarios' folder, and in each library's."""
    issues: dict[str, KnownIssue] = {}
    names = ["python", "torch", *matrix.distributions, *OTHER_PACKAGES]
    for path in sorted((folder or paths.scenarios()).rglob("known_issues.toml")):
        for issue in read_known_issues(path, names):
            if issues.setdefault(issue.id, issue) is not issue:
                raise BadInput(f"{path}: the id {issue.id!r} is used twice. Rename one.")
    return list(issues.values())


def read_known_issues(path: Path, names: Collection[str] = ()) -> list[KnownIssue]:
    """`names` are the packages that a `when` may name. By default, any."""
    with reading(path, FORMAT) as data:
        file, issues = typed(data, _IssueFile), []
        parsers = {
            re.Pattern[str]: error_pattern,
            Trigger: lambda value: parse_trigger(typed(value, tuple[str, ...]), file.parts),
        }
        for table in tables_of(file.issue, file.hazard):
            when = table.get("when", [])
            table["when"] = [when] if isinstance(when, dict) else when
            issues.append(typed(table, KnownIssue, f"the issue {table.get('id', 'with no id')}", parsers))
            for condition in issues[-1].when:
                validate_condition(condition, names)
        return issues


def _pattern_of(ids: Sequence[str]) -> re.Pattern[str]:
    return re.compile("|".join(".*".join(map(re.escape, each.split("*"))) for each in ids) or "$^.")
