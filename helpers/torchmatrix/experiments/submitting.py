"""Cells as SLURM jobs. This machine installs them and keeps their results, and a job only measures."""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, Protocol

from torchmatrix.base.errors import BadInput, MachineFault, TorchmatrixError, Uninstallable
from torchmatrix.base.listener import Listener
from torchmatrix.environments.cache import NoRoom
from torchmatrix.environments.scratch import scratch_folder
from torchmatrix.experiments.measuring import Stopped
from torchmatrix.experiments.proof import with_doubt
from torchmatrix.matrix.cell import Cell
from torchmatrix.results.record import Result, Status
from torchmatrix.session.runner import Session
from torchmatrix.session.slurm import Task, TaskEnding

Measure = Callable[[Listener], tuple[Result, str]]  # pickled, and called in a job. It gives a result and a note
# Without the current folder on the path, where a module of the user's could hide one that torchmatrix needs.
_JOB = f"import sys; sys.path[:] = filter(None, sys.path); from {__name__} import job; job()"


class Work(Protocol):
    """What a command does in each cell."""

    def settled(self, cell: Cell) -> Result | None:
        """An earlier result that leaves nothing to run."""

    def prepare(self, cell: Cell, held: contextlib.ExitStack) -> Measure:
        """Does all that needs the network. What it installs stays for as long as `held`."""

    def not_run(self, cell: Cell, status: Status, reason: str) -> Result: ...

    def keep(self, result: Result) -> None: ...

    def output_of(self, cell: Cell) -> str:
        """pytest's, if the user has asked to see it."""


@dataclass(frozen=True)
class _Answer:
    result: Result | None = None  # as far as it got, if the job was stopped
    note: str = ""
    error: TorchmatrixError | None = None


def submit_cells(session: Session, cells: Sequence[Cell], work: Work) -> Generator[tuple[Cell, Result], None, None]:
    """Yields each result once it is kept. Cells that do not fit the disk together go in several rounds."""
    assert session.slurm
    session.slurm.try_out(session.setup.real_gpus_needed)
    session.with_its_gpus({})  # builds simulated ones, which may need a download
    with contextlib.closing(_Rounds(session, cells, work).results()) as results:
        for number, (cell, result, note) in enumerate(results, 1):
            session.listener.cell_ended(f"[{number}/{len(cells)}] {cell}", result, note)
            yield cell, result


class _Rounds:
    def __init__(self, session: Session, cells: Sequence[Cell], work: Work) -> None:
        self._session, self._waiting, self._work = session, deque(cells), work

    def results(self) -> Generator[tuple[Cell, Result, str], None, None]:
        while self._waiting:
            with contextlib.ExitStack() as held:
                ready: dict[Cell, Measure] = {}
                yield from self._prepare(ready, held)
                if ready:
                    yield from self._submit(ready, held.enter_context(scratch_folder(self._session.cache)))

    def _prepare(self, ready: dict[Cell, Measure], held: contextlib.ExitStack) -> Iterator[tuple[Cell, Result, str]]:
        """Fills `ready`, and yields the cells that need no job."""
        while self._waiting:
            cell = self._waiting.popleft()
            if earlier := self._work.settled(cell):
                self._work.keep(earlier)
                yield cell, earlier, f"unchanged since {earlier.date[:10]}"
                continue
            try:
                with self._session.listener.working_on(f"Preparing {cell}"):
                    ready[cell] = self._work.prepare(cell, held)
            except (Uninstallable, MachineFault, OSError) as error:
                if isinstance(error, NoRoom) and ready:
                    self._waiting.appendleft(cell)
                    return
                status = Status.UNINSTALLABLE if isinstance(error, Uninstallable) else Status.ERROR
                self._work.keep(result := self._work.not_run(cell, status, str(error)))
                yield cell, result, ""

    def _submit(self, ready: dict[Cell, Measure], folder: Path) -> Iterator[tuple[Cell, Result, str]]:
        session, cells, tasks = self._session, list(ready), []
        for index, cell in enumerate(cells):
            (folder / str(index)).write_bytes(pickle.dumps(ready[cell]))
            tasks.append(Task(str(cell), [sys.executable, "-c", _JOB, folder / str(index)]))
        assert session.slurm
        with (
            session.listener.working_on(f"{len(cells)} job{'s' * (len(cells) > 1)} on SLURM"),
            session.slurm.array(tasks, session.cache, session.listener, session.setup.real_gpus_needed) as endings,
        ):
            for ending in endings:
                yield cells[ending.index], *self._conclude(cells[ending.index], ending, folder / f"{ending.index}.out")

    def _conclude(self, cell: Cell, ending: TaskEnding, file: Path) -> tuple[Result, str]:
        listener, work = self._session.listener, self._work
        answer: _Answer = pickle.loads(file.read_bytes()) if file.exists() else _Answer()
        if isinstance(answer.error, BadInput):
            raise answer.error
        if answer.result:
            listener.output(work.output_of(cell))
            work.keep(answer.result)
            if not ending.fault:
                return answer.result, answer.note
        if ending.details:
            listener.note(ending.details)
        again = "Run the same command again, and only what is missing runs."
        lost = work.not_run(
            cell, Status.ERROR, str(answer.error or f"{ending.fault or 'Its job gave no answer.'} {again}")
        )
        if not answer.result:
            work.keep(lost)
        return lost, "not measured"


class _Log(Listener):
    """The last line of a job's output is shown as its progress."""

    _last = ""

    def progress(self, message: str) -> None:
        if message != self._last:
            self._last = message
            os.write(1, f"{message}\n".encode())


def job() -> NoReturn:
    """Calls the `Measure` in the file that the command line names, and writes the answer beside it."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    file, status = Path(sys.argv[1]), 0
    try:
        answer = _Answer(*pickle.loads(file.read_bytes())(_Log()))
    except TorchmatrixError as error:
        answer = _Answer(error=(BadInput if isinstance(error, BadInput) else MachineFault)(str(error)))
    except Stopped as stopped:
        # SLURM signals the ranks too, whose ends look like crashes.
        partial = with_doubt(stopped.result, "SLURM stopped the job, so this says nothing about the versions.")
        answer, status = _Answer(partial if partial.ran else None), 128 + signal.SIGTERM
    draft = file.with_suffix(".draft")
    draft.write_bytes(pickle.dumps(answer))
    draft.replace(file.with_suffix(".out"))
    sys.exit(status)
