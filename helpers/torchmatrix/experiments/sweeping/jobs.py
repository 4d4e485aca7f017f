"""Runs several sweeps, here or as SLURM jobs, and stores what they find.

A job is `python -m torchmatrix.experiments.sweeping.jobs FILE`, where FILE holds its sides.
"""

from __future__ import annotations

import contextlib
import pickle
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from torchmatrix.base.errors import BadInput, MachineFault, NotMeasured
from torchmatrix.environments.scratch import scratch_folder
from torchmatrix.experiments.sweeping.running import SweptSide
from torchmatrix.experiments.sweeping.sides import installations_for, ready
from torchmatrix.experiments.sweeping.sweep import Effort, sweep
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.readers.sweep_files import sweep_in
from torchmatrix.results.changes import FOLDER, Sweep
from torchmatrix.results.files import write_atomically
from torchmatrix.results.own_files import require_free
from torchmatrix.session.runner import Session
from torchmatrix.session.slurm import Task


def run_sweeps(
    session: Session, asked: Sequence[Sequence[str]], effort: Effort, results: Path
) -> Iterator[Sweep | NotMeasured]:
    """Each of `asked` is one side or two. For a sweep with no answer, it yields why."""
    if session.slurm:
        session.slurm.try_out()
    for batch in [asked] if session.slurm else [[each] for each in asked]:
        with contextlib.ExitStack() as held:
            prepared = []
            for texts in batch:
                try:
                    with session.listener.working_on(" against ".join(texts)):
                        sides = [held.enter_context(ready(session, e)) for e in installations_for(session, texts)]
                        swept = None if session.slurm else sweep(session, sides, effort)
                except NotMeasured as error:
                    yield error
                    continue
                prepared.append(sides)
                if swept:
                    yield _stored(session, swept, sides, results)
            if session.slurm and prepared:
                yield from _submitted(session, prepared, effort, results)


def _submitted(
    session: Session, prepared: Sequence[Sequence[SweptSide]], effort: Effort, results: Path
) -> Iterator[Sweep | NotMeasured]:
    assert session.slurm
    with scratch_folder(session.cache) as folder:
        tasks = []
        for index, sides in enumerate(prepared):
            (file := folder / str(index)).write_bytes(pickle.dumps((session.setup, sides, effort)))
            tasks.append(Task(f"sweep {index + 1}", [sys.executable, "-m", __name__, file]))
        with session.slurm.array(tasks, session.cache, session.listener) as endings:
            for ending in endings:
                if ending.fault:
                    yield NotMeasured(ending.details)
                elif isinstance(swept := pickle.loads((folder / f"{ending.index}.out").read_bytes()), Sweep):
                    yield _stored(session, swept, prepared[ending.index], results)
                else:
                    yield swept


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


def _job(file: Path) -> None:
    setup, sides, effort = pickle.loads(file.read_bytes())
    answer: Sweep | NotMeasured
    try:
        answer = sweep(Session(load_matrix(), setup), sides, effort)
    except (NotMeasured, MachineFault) as error:
        answer = NotMeasured(str(error))
    file.with_suffix(".out").write_bytes(pickle.dumps(answer))


if __name__ == "__main__":
    _job(Path(sys.argv[1]))
