"""Tries wider combinations and longer sequences than the suite holds, and shrinks those that go wrong."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from torchmatrix.base.errors import MachineFault
from torchmatrix.experiments.measuring import Measurer
from torchmatrix.matrix.cell import Cell
from torchmatrix.results.record import Outcome, Scenario


@dataclass(frozen=True)
class Searched:
    tried: int
    found: tuple[Scenario, ...]  # no part of one can be left out, and no known issue explains it


def search(measurer: Measurer, cell: Cell, seed: int, tries: int) -> Searched:
    first = _run(measurer, cell, {"seed": seed, "tries": tries})
    seen = dict(first)
    shrinking = {id_ for id_, each in first.items() if each.against_the_versions and not _is_known(each)}
    smallest = set()
    while shrinking:
        if wanted := {each for id_ in shrinking for each in _without_one_part(id_)} - seen.keys():
            seen.update(_run(measurer, cell, {"cases": _cases(wanted)}))
        smaller = {id_: _still_wrong(id_, seen) for id_ in shrinking}
        smallest |= {id_ for id_, each in smaller.items() if not each}
        shrinking = {each for each in smaller.values() if each}
    tried = sum(each.outcome.ran for each in first.values())
    return Searched(tried, tuple(seen[id_] for id_ in sorted(smallest) if not _is_known(seen[id_])))


def _run(measurer: Measurer, cell: Cell, asked: Mapping[str, object]) -> dict[str, Scenario]:
    request = dataclasses.replace(measurer.request, pytest_args=("-m", "searchable"))
    result = measurer.measure(cell, request, variables={"TORCHMATRIX_SEARCH": json.dumps(asked)})
    if result.met_errors:
        raise MachineFault(f"The search met an error in {cell}. See {measurer.log_of(cell, request)}.")
    return {scenario.id: scenario for scenario in result.scenarios if "[" in scenario.id}


def _is_known(scenario: Scenario) -> bool:
    return scenario.outcome is Outcome.KNOWN_ISSUE


def _still_wrong(id_: str, seen: Mapping[str, Scenario]) -> str:
    return next((each for each in _without_one_part(id_) if each in seen and seen[each].against_the_versions), "")


def _without_one_part(id_: str) -> list[str]:
    test, parts = _split(id_)
    return [f"{test}[{'+'.join(parts[:n] + parts[n + 1 :])}]" for n in range(len(parts)) if len(parts) > 1]


def _cases(ids: Iterable[str]) -> dict[str, list[list[str]]]:
    cases: dict[str, list[list[str]]] = {}
    for test, parts in map(_split, sorted(ids)):
        cases.setdefault(test.rpartition("::")[2], []).append(parts)
    return cases


def _split(id_: str) -> tuple[str, list[str]]:
    test, _, case = id_.removesuffix("]").partition("[")
    return test, case.split("+")
