"""Real upstream regressions: a cell that has one, a cell that does not, and the scenario that tells them apart."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from torchmatrix import paths
from torchmatrix.errors import did_you_mean
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.toml_file import checked, reading, texts

FORMAT = 1


@dataclass(frozen=True)
class Regression:
    name: str
    title: str
    scenario: str
    error: re.Pattern[str]  # a part of the scenario's reason in the bad cell
    bad: Cell
    good: Cell
    link: str = ""


def load_regressions(matrix: Matrix, path: Path | None = None) -> list[Regression]:
    regressions: dict[str, Regression] = {}
    with reading(path or paths.scenarios() / "regressions.toml", FORMAT) as data:
        for table in checked(data, "the file", {}, {"regression": list}).get("regression", []):
            regression = _regression(matrix, table)
            if regressions.setdefault(regression.name, regression) is not regression:
                raise ValueError(f"the name {regression.name!r} is used twice.")
    return list(regressions.values())


def _regression(matrix: Matrix, table: Any) -> Regression:
    where = f"the regression {table.get('name', 'with no name')}" if isinstance(table, dict) else "[[regression]]"
    required = {**dict.fromkeys(("name", "title", "scenario", "error"), str), "bad": dict, "good": dict}
    checked(table, where, required, {"link": str})
    if not re.fullmatch(r"(\w[\w-]*/)+\w+\.py::.+", table["scenario"]):
        raise ValueError(f"'scenario' in {where} must be one id, such as lightning/test_ddp_parity.py::test_weights.")
    try:
        error = re.compile(table["error"])
    except re.error as problem:
        raise ValueError(f"'error' in {where} is not a regular expression: {problem}.") from None
    if error.search(""):
        raise ValueError(f"'error' in {where} would fit any failure. Give a part of the expected message.")
    bad, good = (_cell(matrix, table[side], f"{side!r} in {where}") for side in ("bad", "good"))
    changed = {name for name, _ in bad.stack.items() ^ good.stack.items()}
    if len(changed) != 1 or bad.stack.keys() != good.stack.keys():
        raise ValueError(f"'bad' and 'good' in {where} must differ in the version of just one package.")
    return Regression(table["name"], table["title"], table["scenario"], error, bad, good, table.get("link", ""))


def _cell(matrix: Matrix, versions: dict[str, Any], where: str) -> Cell:
    names = ["python", "torch", *matrix.distributions]
    for name, version in zip(versions, texts(list(versions.values()), where)):
        if name not in names:
            raise ValueError(f"{where} names no package of the matrix with {name!r}. {did_you_mean(name, names)}")
        try:
            Version(version)
        except InvalidVersion:
            raise ValueError(f"{where} needs an exact version of {name}, not {version!r}.") from None
    if "torch" not in versions:
        raise ValueError(f"{where} needs a version of torch.")
    return matrix.cell(versions)
