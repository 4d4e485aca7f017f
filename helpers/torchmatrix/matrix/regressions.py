"""Real upstream regressions: a cell that has one, a cell that does not, and the scenario that tells them apart."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.base import paths
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.definition import Matrix, exact_stack
from torchmatrix.matrix.toml_file import Table, error_pattern, reading, typed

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


class _RegressionTable(Table, frozen=True):
    name: str
    title: str
    scenario: str
    error: re.Pattern[str]
    bad: dict[str, str]
    good: dict[str, str]
    link: str = ""


class _RegressionFile(Table, frozen=True):
    regression: tuple[_RegressionTable, ...] = ()


def load_regressions(matrix: Matrix, path: Path | None = None) -> list[Regression]:
    regressions: dict[str, Regression] = {}
    with reading(path or paths.scenarios() / "regressions.toml", FORMAT) as data:
        for table in typed(data, _RegressionFile, parsers={re.Pattern[str]: error_pattern}).regression:
            if table.name in regressions:
                raise ValueError(f"the name {table.name!r} is used twice.")
            regressions[table.name] = _regression(matrix, table)
    return list(regressions.values())


def _regression(matrix: Matrix, table: _RegressionTable) -> Regression:
    where, names = f"the regression {table.name}", ["python", "torch", *matrix.distributions]
    if not re.fullmatch(r"(\w[\w-]*/)+\w+\.py::.+", table.scenario):
        raise ValueError(f"'scenario' in {where} must be one id, such as lightning/test_ddp_parity.py::test_weights.")
    bad, good = (matrix.cell(exact_stack(side, names)) for side in (table.bad, table.good))
    changed = {name for name, _ in bad.stack.items() ^ good.stack.items()}
    if len(changed) != 1 or bad.stack.keys() != good.stack.keys():
        raise ValueError(f"'bad' and 'good' in {where} must differ in the version of just one package.")
    return Regression(table.name, table.title, table.scenario, table.error, bad, good, table.link)
