"""torchmatrix faults: shows that every scenario can fail, by planting faults in the library under test."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import click

from torchmatrix.errors import Exit
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.definition import Matrix, load_matrix
from torchmatrix.report.terminal import Terminal
from torchmatrix.results.files import write_result
from torchmatrix.results.record import Outcome, Scenario, Status
from torchmatrix.session.measuring import Measurer
from torchmatrix.session.options import command_with_pytest_arguments, here_option, results_option, words_argument
from torchmatrix.session.request import Request, split_arguments
from torchmatrix.session.run import choose_cells, require_writable
from torchmatrix.target import Target

# Between them, these run every scenario that can run on a CPU.
DEFAULT_CELLS = (
    ("torch=2.13.0",),
    ("torch=2.13.0", "lightning=2.6.6"),
    ("torch=2.5.1", "colossalai=0.5.0"),
    ("torch=1.13.1", "lightning=1.9.5", "fairscale=0.4.13"),
    ("torch=1.8.1", "fairscale=0.1.4"),
    ("torch=2.5.1", "fairscale=0.4.6"),
)
# A fault whose own code does not fit these versions makes a scenario fail too, and shows nothing.
_BROKEN_FAULT = re.compile(r"ranks? [\d, ]+: (TypeError|AttributeError|NameError|ImportError|ModuleNotFoundError)")


@dataclass
class Tally:
    passed: set[str] = field(default_factory=set)  # scenarios, with no fault planted
    planted: set[str] = field(default_factory=set)  # "library: fault"
    caught: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    problems: list[str] = field(default_factory=list)
    misses: dict[str, str] = field(default_factory=dict)

    def add(self, scenario: Scenario) -> None:
        if "planted" not in scenario.measurements or scenario.outcome is Outcome.ERROR:
            self.problems.append(f"cannot plant in {scenario.id}: {scenario.reason}")
            return
        fault = f"{scenario.id.partition('/')[0]}: {scenario.measurements['planted']}"
        self.planted.add(fault)
        if scenario.outcome.went_wrong and not _BROKEN_FAULT.match(scenario.reason):
            self.caught[fault].add(scenario.id)
        else:
            self.misses[scenario.id] = f"with {fault}, it {scenario.outcome} {scenario.reason}".strip()

    def verdict(self) -> list[str]:
        blind = self.passed.difference(*self.caught.values())
        return [
            *self.problems,
            *(f"escaped: {fault}" for fault in sorted(self.planted - set(self.caught))),
            *(f"catches none: {id_} ({self.misses.get(id_, 'it has no catches mark')})" for id_ in sorted(blind)),
        ]


@command_with_pytest_arguments
@words_argument
@click.option("--target", default="cpu-8", show_default=True)
@here_option
@results_option("Where the runs with no fault planted are written.")
@click.option("--resume", is_flag=True, help="Take the run with no fault from --results, where it is unchanged.")
def faults(words: tuple[str, ...], target: str, here: bool, results: Path, resume: bool) -> None:
    """Plant faults in the libraries, and print which scenario catches which.

    Exits 1 if a fault escapes, or if a scenario that passes here catches none.
    """
    matrix, terminal, tally = load_matrix(), Terminal(), Tally()
    request = Request(
        Target.parse(target), *split_arguments(words), results=results, here=here, resume=resume and not here
    )
    require_writable(results)
    chosen = [request.selectors] if request.selectors or here else DEFAULT_CELLS
    cells = [
        cell
        for each in chosen
        for cell in choose_cells(matrix, dataclasses.replace(request, selectors=each, scenarios=()))
    ]
    for cell in cells:
        with terminal.working_on(str(cell)):
            _plant_in(matrix, cell, request, terminal, tally)
    _print_table(terminal, tally)
    complaints = tally.verdict()
    for complaint in complaints:
        terminal.line(complaint, "red")
    catching = set().union(*tally.caught.values())
    terminal.line(f"{len(tally.caught)} of {len(tally.planted)} faults caught")
    terminal.line(f"{len(catching)} of {len(tally.passed)} scenarios catch one")
    raise SystemExit(Exit.RED if complaints else Exit.OK if tally.caught else Exit.NOTHING_RAN)


def _plant_in(matrix: Matrix, cell: Cell, request: Request, terminal: Terminal, tally: Tally) -> None:
    measurer = Measurer(matrix, request, terminal.progress)
    baseline = (measurer.still_valid(cell) if request.resume else None) or measurer.measure(cell)
    write_result(baseline, request.results)
    if baseline.red:
        red = [f"{scenario.id} {scenario.outcome}" for scenario in baseline.scenarios if scenario.outcome.red]
        tally.problems.append(f"{cell} is red with no fault planted: {', '.join(red) or baseline.reason}")
    # A scenario that an earlier cell has already shown to fail is not planted again.
    fresh = {s.id for s in baseline.scenarios if s.outcome is Outcome.PASSED}.difference(*tally.caught.values())
    tally.passed |= fresh
    for number in itertools.count(1) if fresh else ():
        planting = dataclasses.replace(
            request, scenarios=tuple(sorted(fresh)), pytest_args=(*request.pytest_args, f"--plant={number}")
        )
        result = Measurer(matrix, planting, terminal.progress).observe(cell)
        if result.status is not Status.RAN:
            tally.problems.append(f"{cell} could not be planted: {result.reason}")
        if not result.scenarios:
            return
        for scenario in result.scenarios:
            tally.add(scenario)


def _print_table(terminal: Terminal, tally: Tally) -> None:
    for fault, ids in sorted(tally.caught.items()):
        terminal.line(f"\n{fault}", "bold")
        for test, cases in itertools.groupby(sorted(ids), key=lambda id_: id_.partition("[")[0]):
            count = len(list(cases))
            terminal.line(f"  {test}{f' ({count} cases)' if count > 1 else ''}")
    terminal.line()
