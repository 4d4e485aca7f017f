"""A short run in the user's own environment, whose one file is safe to publish."""

from __future__ import annotations

import dataclasses
import signal
from pathlib import Path

from torchmatrix.base.listener import Listener
from torchmatrix.experiments.here import current_cell
from torchmatrix.experiments.keeping import require_writable
from torchmatrix.experiments.measuring import Measurer, Stopped
from torchmatrix.experiments.proof import with_doubt
from torchmatrix.experiments.request import Request
from torchmatrix.judge.judge import Judge
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.definition import Matrix
from torchmatrix.readers.contributions import contributed_modules
from torchmatrix.results.contributed import as_contribution, contribution_name, contribution_text
from torchmatrix.results.files import write_atomically
from torchmatrix.results.record import Result
from torchmatrix.results.scrub import without_own_names
from torchmatrix.session import suite
from torchmatrix.session.setup import Setup

MOST_SECONDS = 9 * 60  # which leaves a minute of the ten, to start and to stop


@dataclasses.dataclass(frozen=True)
class Contribution:
    seen: Result  # all that the run recorded, for its user
    public: Result
    file: Path | None  # None where no scenario ran
    log: Path


def contribute(matrix: Matrix, setup: Setup, folder: Path, listener: Listener) -> Contribution:
    cell = current_cell(matrix)
    chosen = tuple(suite.scenarios_for(matrix, cell, True, contributed_modules()))
    request = Request(dataclasses.replace(setup, here=True), scenarios=chosen, results=folder)
    measurer = Measurer(matrix, request, listener)
    require_writable(folder)
    with listener.working_on(str(cell)):
        seen = _measure_in_time(measurer, cell)
    listener.cell_ended(str(cell), seen, f"stopped after {MOST_SECONDS / 60:g} minutes" if seen.interrupted else "")
    public = _public_form(dataclasses.replace(seen, selection=chosen), measurer.judge)
    file = folder / contribution_name(public) if seen.ran else None
    if file:
        write_atomically(file, contribution_text(public))
    return Contribution(seen, public, file, measurer.log_of(cell))


def _public_form(seen: Result, judge: Judge) -> Result:
    """A known issue whose message has lost a telling word would be read as a new failure, so it is left out."""
    public = as_contribution(dataclasses.replace(seen, scenarios=without_own_names(seen.scenarios)))
    judged = {each.id: each.outcome for each in judge.apply(public).scenarios}
    return dataclasses.replace(public, scenarios=tuple(s for s in public.scenarios if judged[s.id] is s.outcome))


def _measure_in_time(measurer: Measurer, cell: Cell) -> Result:
    """The deadline stops the run as Ctrl-C would, and what has been seen by then is the result."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, MOST_SECONDS)
    try:
        return measurer.measure(cell)
    except Stopped as stopped:
        if signal.getitimer(signal.ITIMER_REAL)[0]:  # time is left, so it was the user
            raise
        return with_doubt(stopped.result, "Time ran out before a control could show that the machine is sound.")
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
