"""A command as a job."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from torchmatrix.base.wording import first_line
from torchmatrix.machine.blame import is_machine_fault
from torchmatrix.machine.clock import RunningClock
from torchmatrix.session.process import end_of, has_ended, kept_log, kill_at_once, started
from torchmatrix.session.variables import UsersCode

_EXCEPTION = re.compile(r"(\[rank\d+\]: )?[\w.]*(Error|Exception)(: \S|$)")
_OF_A_LAUNCHER = re.compile("ChildFailedError|CalledProcessError|Connection (closed|reset) by peer")  # an echo


@dataclass(frozen=True)
class CommandJob:
    command: tuple[str, ...]  # `python` is the cell's
    log: Path | None = None  # without one, the command has the caller's streams
    cwd: Path | None = None
    timeout: float = math.inf
    variables: Mapping[str, str] = field(default_factory=dict)
    users_code: UsersCode | None = None
    hook: str = ""  # a module of inject/ that starts in each of its Python processes
    leaves_nothing: bool = False  # all that it writes is thrown away, so it gets no time to clean up
    # Asked several times a second, with the id of the process that keeps the command, and the seconds so far.
    should_stop: Callable[[int, float], bool] = lambda process, seconds: False


@dataclass(frozen=True)
class Finished:
    status: int | None  # negative for a signal; None if it was stopped
    seconds: float
    complaint: str = ""  # how it ended, with its last error; empty after a success

    @property
    def blames_machine(self) -> bool:
        """SIGKILL comes from outside, most often from the kernel when memory runs out."""
        return self.status == -9 or ("AssertionError" not in self.complaint and is_machine_fault(self.complaint))


def run_command(job: CommandJob, environ: Mapping[str, str]) -> Finished:
    clock = RunningClock()
    with contextlib.ExitStack() as stack:
        output = stack.enter_context(kept_log(job.log)) if job.log else None
        process = stack.enter_context(started(job.command, {**environ, **job.variables}, job.cwd, output))
        if job.leaves_nothing:
            stack.callback(kill_at_once, process)
        while not has_ended(process) and clock.now() < job.timeout:
            if job.should_stop(process.pid, clock.now()):
                kill_at_once(process)
                return Finished(None, clock.now())
        status, seconds = process.returncode, clock.now()
    if status is None:
        return Finished(None, seconds, f"hung: stopped after {job.timeout:g} s")
    return Finished(status, seconds, _complaint(status, end_of(job.log) if job.log else "") if status else "")


def errors_in(output: str) -> list[str]:
    """The last line of each traceback."""
    return list(filter(_EXCEPTION.match, map(str.strip, output.splitlines())))


def _complaint(status: int, output: str) -> str:
    ending, errors = f"exit {status}" if status > 0 else f"killed by signal {-status}", errors_in(output)
    causes = [line for line in errors if not _OF_A_LAUNCHER.search(line)]
    return ": ".join([ending, *map(first_line, (causes or errors or output.splitlines())[-1:])])
