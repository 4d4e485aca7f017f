"""A whole run: select, measure, record."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Generator
from pathlib import Path

from torchmatrix.base.errors import BadInput, MachineFault
from torchmatrix.base.listener import Listener
from torchmatrix.experiments import shards
from torchmatrix.experiments.here import current_cell
from torchmatrix.experiments.keeping import keep, require_writable
from torchmatrix.experiments.measuring import Measurer, Stopped
from torchmatrix.experiments.request import Request
from torchmatrix.experiments.resuming import resume, unchanged_result
from torchmatrix.experiments.submitting import Measure, submit_cells
from torchmatrix.inject.gpus import served
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.locks import Lock
from torchmatrix.matrix.selectors import select_cells
from torchmatrix.results.record import Result, Status
from torchmatrix.session import suite
from torchmatrix.session.runner import PreparedSession, Session


def choose_cells(matrix: Matrix, request: Request) -> list[Cell]:
    here = request.setup.here
    cells = (
        [current_cell(matrix, request.selectors)] if here else select_cells(matrix, request.selectors, request.patches)
    )
    if request.scenarios:
        cells = [cell for cell in cells if suite.scenarios_for(matrix, cell, here, request.scenarios)]
        if not cells:
            raise BadInput(
                f"No selected cell has the library that {request.scenarios[0]} needs. Add it to the selectors."
            )
    return shards.split(matrix, cells, request.shard[1])[request.shard[0] - 1] if request.shard else cells


def run_cells(measurer: Measurer, cells: list[Cell]) -> Generator[tuple[Cell, Result], None, None]:
    """Yields each result once it is in its file: after Ctrl-C, also that of the cell which it stopped."""
    listener = measurer.session.listener
    cells = servable(measurer.session, cells)
    require_writable(measurer.request.results)
    if measurer.session.slurm:
        yield from submit_cells(measurer.session, cells, _ScenariosAsJobs(measurer))
        return
    for number, cell in enumerate(cells, 1):
        title = f"[{number}/{len(cells)}] {cell}"
        try:
            with listener.working_on(title):
                result, note = measure_and_keep(measurer, cell)
        except Stopped as stopped:
            if stopped.result.scenarios:
                _keep(measurer, stopped.result)
                yield cell, stopped.result
            raise
        listener.cell_ended(title, result, note)
        yield cell, result


def measure_and_keep(measurer: Measurer, cell: Cell) -> tuple[Result, str]:
    """The result, and a note on what --resume took over."""
    result, note = resume(measurer, cell) if measurer.request.resume else (measurer.measure(cell), "")
    _keep(measurer, result)
    return result, note


def servable(session: Session, cells: list[Cell]) -> list[Cell]:
    """Without those whose torch the simulated GPUs do not serve."""
    if torches := dict.fromkeys(cell.torch for cell in cells if not session.can_run(cell)):
        cells = list(filter(session.can_run, cells))
        if not cells:
            raise served.refusal(f"torch {', '.join(torches)}")
        session.listener.note(f"Left out: torch {', '.join(torches)}. Simulated GPUs serve {served.SERVED}.")
    return cells


class _ScenariosAsJobs:
    """The `Work` of `run --slurm`. It resumes, unless the cell is the current environment, which has no lock."""

    def __init__(self, measurer: Measurer) -> None:
        self._measurer = measurer
        self._locks: dict[Cell, Lock | None] = {}

    def settled(self, cell: Cell) -> Result | None:
        return unchanged_result(self._measurer, cell)

    def prepare(self, cell: Cell, held: contextlib.ExitStack) -> Measure:
        session = self._measurer.session
        lock = self._locks[cell] = session.lock_for(cell)
        python = held.enter_context(session.ready(cell, lock))
        return functools.partial(_measure_in_a_job, self._measurer.request, cell, lock, python)

    def not_run(self, cell: Cell, status: Status, reason: str) -> Result:
        return self._measurer.not_run(cell, self._locks.get(cell), status, reason)

    def keep(self, result: Result) -> None:
        _keep(self._measurer, result)

    def shown_log(self, cell: Cell) -> Path | None:
        return self._measurer.log_of(cell) if self._measurer.request.shows_output else None


def _measure_in_a_job(
    request: Request, cell: Cell, lock: Lock | None, python: Path, log: Listener
) -> tuple[Result, str]:
    session = PreparedSession(request.setup, log, lock, python)
    return resume(Measurer(session.matrix, request, session=session), cell)


def _keep(measurer: Measurer, result: Result) -> None:
    folder, session = measurer.request.results, measurer.session
    try:
        kept: Path | None = keep(result, folder)
    except OSError as error:
        rescued = keep(result, session.cache.folder("unsaved"))
        raise MachineFault(
            f"Cannot write the result of {result.label} to {folder}: {error.strerror}. It is in {rescued}. "
            "Make room, or choose another folder with --results."
        ) from None
    if kept is None:
        session.listener.note(f"This run of {result.label} measured nothing, so its earlier result stays.")
