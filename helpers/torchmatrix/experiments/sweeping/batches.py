"""Runs several sweeps, here or as SLURM jobs, and stores what they find."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from torchmatrix.base.errors import BadInput, NotMeasured
from torchmatrix.base.listener import Listener
from torchmatrix.experiments.jobs import call_as_jobs
from torchmatrix.experiments.sweeping.running import SweptSide
from torchmatrix.experiments.sweeping.sides import installations_for, ready
from torchmatrix.experiments.sweeping.sweep import Effort, sweep
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.readers.sweep_files import sweep_in
from torchmatrix.results.changes import FOLDER, Sweep
from torchmatrix.results.files import write_atomically
from torchmatrix.results.own_files import require_free
from torchmatrix.session.runner import Session
from torchmatrix.session.setup import Setup


def run_sweeps(
    session: Session, asked: Sequence[Sequence[str]], effort: Effort, results: Path
) -> Iterator[Sweep | NotMeasured]:
    """Each of `asked` is one side or two. For a sweep with no answer, it yields why."""
    prepared: dict[Sequence[str], list[SweptSide]] = {}

    def prepare(texts: Sequence[str], held: contextlib.ExitStack) -> Callable[[Listener], Sweep]:
        prepared[texts] = [held.enter_context(ready(session, each)) for each in installations_for(session, texts)]
        return functools.partial(_sweep_in_a_job, session.setup, prepared[texts], effort)

    sweeps, title = list(map(tuple, asked)), " against ".join
    if session.slurm:
        session.slurm.try_out()
        with contextlib.closing(call_as_jobs(session, sweeps, prepare, title)) as answers:
            for texts, answer in answers:
                lost = NotMeasured(str(answer.error or answer.details))
                yield _stored(session, answer.value, prepared[texts], results) if answer.value else lost
        return
    for texts in sweeps:
        try:
            with contextlib.ExitStack() as held, session.listener.working_on(title(texts)):
                prepare(texts, held)
                swept = sweep(session, prepared[texts], effort)
        except NotMeasured as error:
            yield error
        else:
            yield _stored(session, swept, prepared[texts], results)


def _sweep_in_a_job(setup: Setup, sides: Sequence[SweptSide], effort: Effort, log: Listener) -> Sweep:
    return sweep(Session(load_matrix(), setup, log), sides, effort)


def _stored(session: Session, swept: Sweep, sides: Sequence[SweptSide], results: Path) -> Sweep:
    def is_a_sweep(content: bytes) -> bool:
        with contextlib.suppress(ValueError):
            return bool(sweep_in(content))
        return False

    try:
        if all(each.is_a_release for each in sides) and swept.old != swept.new:
            require_free(path := results / FOLDER / swept.file_name, is_a_sweep, "--results")
            write_atomically(path, swept.as_text())
    except (BadInput, OSError) as error:
        session.listener.note(f"The answer was not stored. {error}")
    return swept
