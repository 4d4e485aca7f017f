"""Calls functions as SLURM jobs. This machine first installs what each one needs, since a node may have no network."""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, NoReturn, TypeVar

from torchmatrix.base.errors import BadInput, MachineFault, TorchmatrixError
from torchmatrix.base.listener import Listener
from torchmatrix.base.wording import count
from torchmatrix.environments.cache import NoRoom
from torchmatrix.environments.scratch import scratch_folder
from torchmatrix.session.runner import Session
from torchmatrix.session.slurm import Task

Item = TypeVar("Item")
Value = TypeVar("Value")
# Without the current folder on the path, where a module of the user's could hide one that torchmatrix needs.
_JOB = f"import sys; sys.path[:] = filter(None, sys.path); from {__name__} import job; job()"


@dataclass(frozen=True)
class JobAnswer(Generic[Value]):
    value: Value | None = None  # beside a fault, as far as the job got
    error: Exception | None = None  # that preparing raised, or the function
    fault: str = ""  # as in TaskEnding
    details: str = ""


@dataclass
class JobStopped(Exception):
    """A job's function raises it when SLURM has stopped the job."""

    so_far: Any


def call_as_jobs(
    session: Session,
    items: Sequence[Item],
    prepare: Callable[[Item, contextlib.ExitStack], Callable[[Listener], Value]],
    title: Callable[[Item], str] = str,
) -> Generator[tuple[Item, JobAnswer[Value]], None, None]:
    """Yields the answers as they come. Items that do not fit the disk together go in several rounds.

    `prepare` installs what an item needs, for as long as the stack lasts. It gives the function, which must pickle.
    """
    waiting = deque(items)
    while waiting:
        with contextlib.ExitStack() as held:
            ready: list[tuple[Item, Callable[[Listener], Value]]] = []
            while waiting:
                item = waiting.popleft()
                try:
                    with session.listener.working_on(f"Preparing {title(item)}"):
                        ready.append((item, prepare(item, held)))
                except BadInput:
                    raise
                except (TorchmatrixError, OSError) as error:
                    if isinstance(error, NoRoom) and ready:
                        waiting.appendleft(item)
                        break
                    yield item, JobAnswer(error=error)
            if ready:
                yield from _submit(session, ready, title)


def _submit(
    session: Session, ready: Sequence[tuple[Item, Callable[[Listener], Value]]], title: Callable[[Item], str]
) -> Iterator[tuple[Item, JobAnswer[Value]]]:
    assert session.slurm
    with scratch_folder(session.cache) as folder, session.listener.working_on(f"{count(len(ready), 'job')} on SLURM"):
        tasks = []
        for index, (item, function) in enumerate(ready):
            (folder / str(index)).write_bytes(pickle.dumps(function))
            tasks.append(Task(title(item), [sys.executable, "-c", _JOB, folder / str(index)]))
        with session.slurm.array(tasks, session.cache, session.listener, session.setup.real_gpus_needed) as endings:
            for ending in endings:
                file = folder / f"{ending.index}.out"
                answer: JobAnswer[Value] = pickle.loads(file.read_bytes()) if file.exists() else JobAnswer()
                if isinstance(answer.error, BadInput):
                    raise answer.error
                yield ready[ending.index][0], replace(answer, fault=ending.fault, details=ending.details)


class _Log(Listener):
    """The last line of a job's output is shown as its progress."""

    _last = ""

    def progress(self, message: str) -> None:
        if message != self._last:
            self._last = message
            os.write(1, f"{message}\n".encode())


def job() -> NoReturn:
    """Calls the function in the file that the command line names, and writes the answer beside it."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    file, status = Path(sys.argv[1]), 0
    try:
        answer = JobAnswer(pickle.loads(file.read_bytes())(_Log()))
    except TorchmatrixError as error:
        answer = JobAnswer(error=(BadInput if isinstance(error, BadInput) else MachineFault)(str(error)))
    except JobStopped as stopped:
        answer, status = JobAnswer(stopped.so_far), 128 + signal.SIGTERM
    draft = file.with_suffix(".draft")
    draft.write_bytes(pickle.dumps(answer))
    draft.replace(file.with_suffix(".out"))
    sys.exit(status)
