"""Recorded upstream faults."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from torchmatrix import paths
from torchmatrix.errors import did_you_mean
from torchmatrix.matrix.definition import Condition, Matrix, parse_condition
from torchmatrix.matrix.signs import Use, parse_shows_as, parse_use
from torchmatrix.matrix.toml_file import checked, reading, texts
from torchmatrix.matrix.triggers import Trigger, parse_trigger
from torchmatrix.results.probes import PROBES
from torchmatrix.results.record import Status, Word

FORMAT = 1
# Packages that results record beside the stack, and that a known issue may therefore depend on.
OTHER_PACKAGES = (
    "numpy",
    "setuptools",
    "torchmetrics",
    "torchvision",
    "transformers",
    "lightning-cloud",
    "pydantic",
    "fastapi",
)


class Harm(Word):
    """What a known issue does to its user, the worst first."""

    WRONG_RESULTS = "wrong-results"  # silently
    LOSES_WORK = "loses-work"
    STOPS = "stops"  # with an error or a hang
    CHANGED = "changed"  # on purpose

    @property
    def rank(self) -> int:
        return list(Harm).index(self)

    @property
    def label(self) -> str:
        return ("silently wrong", "loses work", "stops the run", "changed on purpose")[self.rank]


@dataclass(frozen=True, eq=False)
class KnownIssue:
    id: str
    title: str
    when: tuple[Condition, ...]  # any one may hold
    error: re.Pattern[str]
    cause: str
    link: str
    workaround: str
    scenarios: tuple[str, ...] = ()  # ids, in which * stands for any text
    status: Status | None = None  # for a fault of the whole cell
    device: str = ""  # "cpu" or "gpu", where it shows on only one
    intended: bool = False  # a deliberate change of behaviour
    may_hit: tuple[str, ...] = ()  # further ids, which may as well pass
    harm: Harm = Harm.WRONG_RESULTS
    max_gaps: tuple[tuple[str, float], ...] = ()  # ids, and the largest difference that it explains in those
    max_initial_gap: float | None = None  # takes the place of those, for a difference before training
    nan: bool = False  # it explains values that are NaN or infinite
    workaround_scenarios: tuple[str, ...] = ()  # ids that run the workaround, and pass
    python_probe: str = ""  # where a result has this probe, that decides in place of Python's version
    shows_as: tuple[str, ...] = ()  # what `compare` finds first where it strikes
    uses: tuple[Use, ...] = ()  # what a training must have for it to strike
    trigger: Trigger = ()  # what a source must hold for it to strike
    common_error: bool = False  # other faults give its error too, so `explain` needs the versions to name it
    everyday: bool = False  # ordinary code meets it, so the report names it first among those of its harm

    def affects(self, matrix: Matrix, versions: Mapping[str, str], probes: Mapping[str, bool] | None = None) -> bool:
        if not probes or self.python_probe not in probes:
            return any(matrix.holds(condition, versions) for condition in self.when)
        others = ({name: wanted for name, wanted in each.items() if name != "python"} for each in self.when)
        return probes[self.python_probe] and any(matrix.holds(condition, versions) for condition in others)

    def covers(self, scenario_id: str) -> bool:
        """Whether this scenario must go wrong where the issue holds."""
        return bool(self._covered.fullmatch(scenario_id))

    def may_explain(self, scenario_id: str) -> bool:
        return bool(self._reached.fullmatch(scenario_id))

    def max_gap(self, scenario_id: str, step: int | None = None) -> float:
        """Of the bounds that are given by scenario, the first that fits."""
        if step == 0 and self.max_initial_gap:
            return self.max_initial_gap
        return next((bound for ids, bound in self.max_gaps if _pattern_of([ids]).fullmatch(scenario_id)), math.inf)

    @cached_property
    def packages(self) -> tuple[str, ...]:
        """Those whose versions decide whether it holds."""
        return tuple({name: None for condition in self.when for name in condition})

    @cached_property
    def _covered(self) -> re.Pattern[str]:
        return _pattern_of(self.scenarios)

    @cached_property
    def _reached(self) -> re.Pattern[str]:
        return _pattern_of([*self.scenarios, *self.may_hit])


def load_known_issues(matrix: Matrix, folder: Path | None = None) -> list[KnownIssue]:
    """From known_issues.toml in the scenarios' folder, and in each library's."""
    issues: dict[str, KnownIssue] = {}
    names = ["python", "torch", *matrix.distributions, *OTHER_PACKAGES]
    for path in sorted((folder or paths.scenarios()).rglob("known_issues.toml")):
        with reading(path, FORMAT) as data:
            parts = checked(data, "the file", {}, {"issue": list, "parts": dict}).get("parts", {})
            texts(list(parts.values()), "[parts]")
            for table in data.get("issue", []):
                issue = _issue(table, names, parts)
                if issues.setdefault(issue.id, issue) is not issue:
                    raise ValueError(f"the id {issue.id!r} is used twice.")
    return list(issues.values())


def _pattern_of(ids: Sequence[str]) -> re.Pattern[str]:
    return re.compile("|".join(".*".join(map(re.escape, each.split("*"))) for each in ids) or "$^.")


def _issue(table: Any, names: list[str], parts: Mapping[str, str]) -> KnownIssue:
    where = f"the issue {table.get('id', 'with no id')}" if isinstance(table, dict) else "[[issue]]"
    required = {**dict.fromkeys(("id", "title", "error", "cause", "workaround"), str), "when": object}
    optional = {"scenarios": list, "may-hit": list, "status": str, "link": str, "device": str, "intended": bool}
    optional.update(
        {
            "workaround-scenarios": list,
            "shows-as": list,
            "uses": list,
            "trigger": list,
            "common-error": bool,
            "everyday": bool,
        }
    )
    optional.update({"harm": str, "max-gap": object, "max-initial-gap": object, "nan": bool, "python-probe": str})
    checked(table, where, required, optional)
    for key, choices in (("harm", [harm.value for harm in Harm]), ("python-probe", list(PROBES))):
        if table.get(key, choices[0]) not in choices:
            raise ValueError(f"{key!r} in {where} cannot be {table[key]!r}. {did_you_mean(table[key], choices)}")
    gaps = table["max-gap"] if isinstance(table.get("max-gap"), dict) else {"*": table.get("max-gap", 1)}
    for bound in [*gaps.values(), table.get("max-initial-gap", 1)]:
        if type(bound) not in (int, float) or not 0 < bound <= sys.float_info.max:
            raise ValueError(f"'max-gap' in {where} must be a number above 0.")
    if list(gaps)[-1:] != ["*"]:
        raise ValueError(f"""'max-gap' in {where} must end with "*", the bound for every other scenario.""")
    # A file from before harms has none. Where nothing says better, the worst is assumed.
    harm = Harm.CHANGED if table.get("intended") else Harm.STOPS if "status" in table else Harm.WRONG_RESULTS
    conditions = table["when"] if isinstance(table["when"], list) else [table["when"]]
    if not all(isinstance(condition, dict) for condition in conditions):
        raise ValueError(f"'when' in {where} must be a table of version ranges, or a list of them.")
    if ("status" in table) == ("scenarios" in table) or table.get("status", "") not in (
        "",
        "uninstallable",
        "broken-import",
    ):
        raise ValueError(f"{where} needs either scenarios, or a status of uninstallable or broken-import.")
    if table.get("device", "cpu") not in ("cpu", "gpu"):
        raise ValueError(f"'device' in {where} must be cpu or gpu.")
    try:
        error = re.compile(table["error"])
    except re.error as problem:
        raise ValueError(f"'error' in {where} is not a regular expression: {problem}.") from None
    if error.search(""):
        raise ValueError(f"'error' in {where} would excuse any failure. Give a part of the expected message.")
    return KnownIssue(
        id=table["id"],
        title=table["title"],
        when=tuple(parse_condition(condition, names) for condition in conditions),
        error=error,
        cause=table["cause"].strip(),
        link=table.get("link", ""),
        workaround=table["workaround"].strip(),
        scenarios=texts(table.get("scenarios", []), where),
        status=Status(table["status"]) if table.get("status") else None,
        device=table.get("device", ""),
        intended=table.get("intended", False),
        may_hit=texts(table.get("may-hit", []), where),
        harm=Harm(table.get("harm", harm)),
        max_gaps=tuple((ids, float(bound)) for ids, bound in gaps.items()) if "max-gap" in table else (),
        max_initial_gap=table.get("max-initial-gap"),
        nan=table.get("nan", False),
        workaround_scenarios=texts(table.get("workaround-scenarios", []), where),
        python_probe=table.get("python-probe", ""),
        shows_as=tuple(parse_shows_as(text, where) for text in texts(table.get("shows-as", []), where)),
        uses=tuple(parse_use(text, where) for text in texts(table.get("uses", []), where)),
        trigger=parse_trigger(texts(table.get("trigger", []), where), parts, where),
        everyday=table.get("everyday", False),
        common_error=table.get("common-error", False),
    )
