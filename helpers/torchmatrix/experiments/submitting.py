"""Cells as SLURM jobs. This machine installs them and keeps their results, and a job only measures."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Protocol

from torchmatrix.base.errors import Uninstallable
from torchmatrix.base.listener import Listener
from torchmatrix.experiments.jobs import JobAnswer, JobStopped, call_as_jobs
from torchmatrix.experiments.measuring import Stopped
from torchmatrix.experiments.proof import with_doubt
from torchmatrix.matrix.cell import Cell
from torchmatrix.results.record import Result, Status
from torchmatrix.session.runner import Session

Measure = Callable[[Listener], tuple[Result, str]]  # pickled, and called in a job. It gives a result and a note


class Work(Protocol):
    """What a command does in each cell."""

    def settled(self, cell: Cell) -> Result | None:
        """An earlier result that leaves nothing to run."""

    def prepare(self, cell: Cell, held: contextlib.ExitStack) -> Measure:
        """Does all that needs the network. What it installs stays for as long as `held`."""

    def not_run(self, cell: Cell, status: Status, reason: str) -> Result: ...

    def keep(self, result: Result) -> None: ...

    def shown_log(self, cell: Cell) -> Path | None:
        """pytest's output, if the user has asked to see it."""


def submit_cells(session: Session, cells: Sequence[Cell], work: Work) -> Generator[tuple[Cell, Result], None, None]:
    """Yields each result once it is kept."""
    assert session.slurm
    session.slurm.try_out(session.setup.real_gpus_needed)
    session.with_its_gpus({})  # builds simulated ones, which may need a download
    with contextlib.closing(_results(session, cells, work)) as results:
        for number, (cell, result, note) in enumerate(results, 1):
            session.listener.cell_ended(f"[{number}/{len(cells)}] {cell}", result, note)
            yield cell, result


def _results(session: Session, cells: Sequence[Cell], work: Work) -> Generator[tuple[Cell, Result, str], None, None]:
    def prepare(cell: Cell, held: contextlib.ExitStack) -> Measure:
        return functools.partial(_until_stopped, work.prepare(cell, held))

    waiting = []
    for cell in cells:
        if earlier := work.settled(cell):
            work.keep(earlier)
            yield cell, earlier, f"unchanged since {earlier.date[:10]}"
        else:
            waiting.append(cell)
    with contextlib.closing(call_as_jobs(session, waiting, prepare)) as answers:
        for cell, answer in answers:
            yield cell, *_conclude(cell, answer, work, session.listener)


def _until_stopped(measure: Measure, log: Listener) -> tuple[Result, str]:
    try:
        return measure(log)
    except Stopped as stopped:
        # SLURM signals the ranks too, whose ends look like crashes.
        partial = with_doubt(stopped.result, "SLURM stopped the job, so this says nothing about the versions.")
        raise JobStopped((partial, "") if partial.ran else None) from None


def _conclude(cell: Cell, answer: JobAnswer[tuple[Result, str]], work: Work, listener: Listener) -> tuple[Result, str]:
    if isinstance(answer.error, Uninstallable):
        work.keep(result := work.not_run(cell, Status.UNINSTALLABLE, str(answer.error)))
        return result, ""
    if answer.value:
        if (log := work.shown_log(cell)) and log.exists():
            listener.output(log.read_text(errors="replace"))
        work.keep(answer.value[0])
        if not answer.fault:
            return answer.value
    if answer.details:
        listener.note(answer.details)
    again = f"{answer.fault or 'Its job gave no answer.'} Run the same command again, and only what is missing runs."
    lost = work.not_run(cell, Status.ERROR, str(answer.error or again))
    if not answer.value:
        work.keep(lost)
    return lost, "not measured"
