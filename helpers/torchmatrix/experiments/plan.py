"""The jobs of a run on several machines, and the check that every job delivered."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from torchmatrix.base.errors import Exit
from torchmatrix.base.wording import first_line
from torchmatrix.experiments import shards
from torchmatrix.machine.target import Target
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.definition import Matrix
from torchmatrix.results.record import Evidence, Hardware, Outcome, Result

# What shows that a scenario ran on the hardware that a target names.
_EVIDENCE = {"cpu": (Evidence.CPU, Evidence.CPU_STAND_IN), "gpu": (Evidence.GPU,)}
_NOT_THE_CELL = {"here", "no-extra-pins", "own-pins"}  # any other variant is a build of torch, which may deliver


@dataclass(frozen=True)
class Delivery:
    remarks: tuple[str, ...]  # on each shard or cell that is missing, or could not use the hardware
    cells: int
    delivered: int
    erred: int  # the cells that met a fault of the machine
    ran: int  # the cells that ran scenarios on the target's hardware

    @property
    def exit_status(self) -> Exit:
        return Exit.of(bad=self.delivered + self.erred < self.cells, good=self.ran and not self.erred)


def plan_jobs(matrix: Matrix, cells: Sequence[Cell], most: int) -> list[list[Cell]]:
    """There are never more jobs than torches, so none is empty."""
    return shards.split(matrix, cells, min(most, len({cell.torch for cell in cells})))


def torches_in_turn(cells: Sequence[Cell], turn: int, turns: int) -> list[str]:
    """One of several parts, for a schedule that cannot run them all at once. Each has old and new torches."""
    torches = list(dict.fromkeys(cell.torch for cell in sorted(cells, key=lambda cell: cell.order)))
    return torches[(turn - 1) % len(torches) :: turns]


def check_delivery(target: Target, jobs: Sequence[Sequence[Cell]], results: Sequence[Result]) -> Delivery:
    on_target = [result for result in results if _is_planned(result, target)]
    found = {cell: [result for result in on_target if _is_of(result, cell)] for job in jobs for cell in job}
    gaps = {cell: gap for cell, own in found.items() if (gap := _gap(own))}
    remarks = []
    for number, job in enumerate(jobs, 1):
        shard = f"Shard {number}/{len(jobs)}"
        if not any(found[cell] for cell in job):
            remarks.append(f"{shard} is missing: none of its {len(job)} cells has a result on {target}.")
            continue
        for cell in job:
            if cell in gaps:
                remarks.append(f"{shard}: {cell} {gaps[cell]}.")
            elif lack := _lack(found[cell][0]):
                remarks.append(f"{shard}: {cell} needs hardware: {lack}")
    ran = sum(
        any(
            each.outcome.ran and each.evidence in _EVIDENCE[target.device]
            for result in own
            for each in result.scenarios
        )
        for own in found.values()
    )
    erred = sum(gap.startswith("met an error") for gap in gaps.values())
    return Delivery(tuple(remarks), len(found), len(found) - len(gaps), erred, ran)


def _is_planned(result: Result, target: Target) -> bool:
    on_its_hardware = result.target == str(target) and result.ran_on is Hardware(target.device)
    return on_its_hardware and result.is_compatibility_run and not result.departures & _NOT_THE_CELL


def _is_of(result: Result, cell: Cell) -> bool:
    python = result.versions.get("python", cell.python)
    return result.stack == cell.stack and f"{python}.".startswith(f"{cell.python}.")


def _gap(results: Sequence[Result]) -> str:
    if not results:
        return "has no result"
    if all(result.interrupted for result in results):
        return "was stopped before its end"
    if all(result.met_errors for result in results):
        errors = (each.reason for each in results[0].scenarios if each.outcome is Outcome.ERROR)
        return f"met an error: {first_line(next(errors, results[0].reason))}"
    return ""


def _lack(result: Result) -> str:
    """Why nothing ran, where that is the machine's lack, such as a driver too old for this torch."""
    lacking = [scenario for scenario in result.scenarios if scenario.outcome is Outcome.NEEDS_HARDWARE]
    return first_line(lacking[0].reason) if lacking and not result.ran else ""
