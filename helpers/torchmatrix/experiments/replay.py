"""Shows that the scenarios catch real regressions, by running them on both sides of each."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Sequence
from dataclasses import dataclass

from torchmatrix.base.errors import BadInput, did_you_mean
from torchmatrix.experiments.measuring import Measurer
from torchmatrix.matrix.regressions import Regression
from torchmatrix.results.record import Result, Status


class Catch(enum.Enum):
    CAUGHT = "caught"
    MISSED = "missed"  # it passed in the bad cell
    OTHER_ERROR = "other-error"  # it went wrong in the bad cell, but not in the recorded way
    FALSE_ALARM = "false-alarm"  # it went wrong in the good cell
    UNTESTED = "untested"  # it did not run on one side, which says nothing about the scenario


@dataclass(frozen=True)
class Replayed:
    catch: Catch
    result: Result  # of the side that decided it
    reason: str


def choose_regressions(regressions: Sequence[Regression], names: Sequence[str]) -> list[Regression]:
    known = [regression.name for regression in regressions]
    for name in names:
        if name not in known:
            raise BadInput(f"There is no regression {name!r}. {did_you_mean(name, known)}")
    return [regression for regression in regressions if regression.name in names or not names]


def replay(measurer: Measurer, regressions: Sequence[Regression]) -> list[Replayed]:
    """Each cell runs once, with just the scenarios that name it."""
    results = {}
    for cell in sorted({cell for each in regressions for cell in (each.bad, each.good)}, key=lambda cell: cell.order):
        scenarios = sorted({each.scenario for each in regressions if cell in (each.bad, each.good)})
        with measurer.session.listener.working_on(str(cell)):
            results[cell] = measurer.measure(cell, dataclasses.replace(measurer.request, scenarios=tuple(scenarios)))
    return [compare_sides(each, results[each.bad], results[each.good]) for each in regressions]


def compare_sides(regression: Regression, bad: Result, good: Result) -> Replayed:
    """By what was observed, whatever the known issues say."""
    sides = []
    for result in (bad, good):
        scenario = next((each for each in result.scenarios if each.id == regression.scenario), None)
        if result.status is not Status.RAN:
            return Replayed(Catch.UNTESTED, result, f"{result.status}: {result.reason}")
        if scenario is None:
            return Replayed(Catch.UNTESTED, result, "the cell has no such scenario")
        if not scenario.outcome.ran:
            return Replayed(Catch.UNTESTED, result, f"{scenario.outcome}: {scenario.reason}")
        sides.append(scenario)
    in_bad, in_good = sides
    if not in_good.agreed:
        return Replayed(Catch.FALSE_ALARM, good, in_good.reason)
    if in_bad.agreed:
        return Replayed(Catch.MISSED, bad, "it passed")
    if not regression.error.search(in_bad.reason):
        return Replayed(Catch.OTHER_ERROR, bad, f"expected {regression.error.pattern}, and got {in_bad.reason}")
    return Replayed(Catch.CAUGHT, bad, in_bad.reason.partition("\n")[0])
