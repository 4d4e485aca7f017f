"""Shows that every scenario can fail, by planting faults in the library under test."""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from torchmatrix.base.errors import Exit
from torchmatrix.experiments.keeping import require_writable
from torchmatrix.experiments.measuring import Measurer
from torchmatrix.experiments.run import choose_cells, measure_and_keep
from torchmatrix.judge.verdicts import exit_status
from torchmatrix.machine.blame import is_machine_fault
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.selectors import default_cells
from torchmatrix.results.record import Outcome, Scenario, Status

# A fault whose own code does not fit these versions makes a scenario fail too, and shows nothing.
_OF_A_BROKEN_FAULT = ("TypeError", "AttributeError", "NameError", "ImportError", "ModuleNotFoundError")


@dataclass
class Catches:
    passed: set[str] = field(default_factory=set)  # scenarios, with no fault planted
    planted: set[str] = field(default_factory=set)  # "library: fault"
    caught: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    problems: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # the machine's or ours, which say nothing about a scenario
    misses: dict[str, str] = field(default_factory=dict)

    def add(self, scenario: Scenario) -> None:
        observed = scenario.observed or scenario.outcome
        if observed is Outcome.ERROR and (is_machine_fault(scenario.reason) or "SIGKILL" in scenario.reason):
            self.errors.append(f"{scenario.id} could not be run: {scenario.reason}")
            return
        if "planted" not in scenario.measurements or observed is Outcome.ERROR:
            self.problems.append(f"cannot plant in {scenario.id}: {scenario.reason}")
            return
        fault = f"{scenario.id.partition('/')[0]}: {scenario.measurements['planted']}"
        self.planted.add(fault)
        if observed.went_wrong and scenario.exception not in _OF_A_BROKEN_FAULT:
            self.caught[fault].add(scenario.id)
        else:
            self.misses[scenario.id] = f"with {fault}, it {observed} {scenario.reason}".strip()

    @property
    def catching(self) -> set[str]:
        return set().union(*self.caught.values())

    @property
    def complaints(self) -> list[str]:
        if self.errors:  # what was not run would look as if it had escaped
            return [*self.problems, *self.errors]
        blind = self.passed - self.catching
        return [
            *self.problems,
            *(f"escaped: {fault}" for fault in sorted(self.planted - set(self.caught))),
            *(f"catches none: {id_} ({self.misses.get(id_, 'it has no catches mark')})" for id_ in sorted(blind)),
        ]

    @property
    def exit_status(self) -> Exit:
        return Exit.of(bad=self.problems if self.errors else self.complaints, good=self.caught and not self.errors)


def plant_faults(measurer: Measurer) -> Catches:
    request, tally = measurer.request, Catches()
    require_writable(request.results)
    for cell in _cells(measurer):
        with measurer.session.listener.working_on(str(cell)):
            _plant_in(measurer, cell, tally)
    return tally


def _cells(measurer: Measurer) -> Sequence[Cell]:
    request = measurer.request
    if request.selectors or request.setup.here:
        return choose_cells(measurer.matrix, dataclasses.replace(request, scenarios=()))
    return list(filter(measurer.session.can_run, default_cells(measurer.matrix, "faults")))


def _plant_in(measurer: Measurer, cell: Cell, tally: Catches) -> None:
    request, (baseline, _) = measurer.request, measure_and_keep(measurer, cell)
    if baseline.red:
        red = [f"{scenario.id} {scenario.outcome}" for scenario in baseline.scenarios if scenario.outcome.red]
        complaints = tally.problems if exit_status([baseline]) is Exit.RED else tally.errors
        complaints.append(f"{cell} is red with no fault planted: {', '.join(red) or baseline.reason}")
    # A scenario that an earlier cell has already shown to fail is not planted again.
    fresh = {scenario.id for scenario in baseline.scenarios if scenario.outcome is Outcome.PASSED} - tally.catching
    tally.passed |= fresh
    for number in itertools.count(1) if fresh else ():
        planting = dataclasses.replace(
            request, scenarios=tuple(sorted(fresh)), pytest_args=(*request.pytest_args, f"--plant={number}")
        )
        result = measurer.measure(cell, planting)
        if result.status is not Status.RAN:
            tally.errors.append(f"{cell} could not be planted: {result.reason}")
        planted = [scenario for scenario in result.scenarios if not scenario.agreed or scenario.id in fresh]
        for scenario in planted:
            tally.add(scenario)
        if not any(scenario.id in fresh for scenario in planted):
            return
