"""What every rank does, whether it runs a test or a function: it keeps its supervisor informed."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import faulthandler
import io
import os
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from torchmatrix.ranks import covering, processes, warned
from torchmatrix.ranks.debugging import serve_breakpoints
from torchmatrix.ranks.ending import Ending
from torchmatrix.ranks.job import Job
from torchmatrix.ranks.stacks import STACK_SIGNAL
from torchmatrix.ranks.wire import Wire
from torchmatrix.ranks.world import World, gpu_allocations, refresh_after_fork, start_process_group

_kept: list[object] = []  # what would undo its work if it were freed


class Presence:
    def __init__(self, job: Job, rank: int, wire: Wire, output: int) -> None:
        self.job, self.wire, self._output = job, wire, output
        self.world = World(rank, job.plan.size, job.gpus, job.plan.nodes)
        self._pid = os.getpid()
        self._allocations = 0  # on the GPUs, before the test's own
        self._warnings: list[warnings.WarningMessage] = []
        self._save_coverage: Callable[[], None] = lambda: None

    def settle_in(self, captures: Sequence[int] = (), records_warnings: bool = True) -> None:
        """`captures` are other descriptors that stand for this process's output."""
        job, rank = self.job, self.world.rank
        _redirect_output(self._output, captures)
        os.chdir(job.cwd)
        if not job.gpus:
            processes.wake_without_preempting()
        atexit._clear()  # what was registered so far belongs to the process that was copied
        dump = os.open(job.stack_file(rank), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        faulthandler.enable(dump)
        faulthandler.register(STACK_SIGNAL, dump)
        serve_breakpoints(rank, self.wire)
        if records_warnings:
            _kept.append(recording := warnings.catch_warnings(record=True))
            self._warnings = recording.__enter__()
        if job.coverage:
            self._save_coverage = covering.start_measuring(job.coverage, job.started_in, job.coverage_file(rank))
        self.send("started", pid=self._pid)

    def join(self) -> None:
        if self.job.plan.init:
            start_process_group(self.job, self.world)
        self.send("joined")
        self._allocations = gpu_allocations() if self.job.gpus else 0

    def end(self, ending: Ending, properties: Sequence[object], tear_down: Callable[[], Ending]) -> NoReturn:
        fields = {"properties": properties, "on_cpu": self._kept_to_the_cpu(), "warned": self._new_warnings()}
        self.send("ended", ending=dataclasses.asdict(ending), **fields)
        # Staying until told keeps this rank's connections open, so its peers show where they were waiting.
        self.wire.receive()
        ending = tear_down()
        self._save_coverage()
        self.send("torn-down", ending=dataclasses.asdict(ending), warned=self._new_warnings())
        while self.wire.open and not self.job.is_awaited(self.world.rank):
            self.wire.receive()
        os._exit(0)

    def send(self, event: str, **fields: Any) -> None:
        if os.getpid() != self._pid:  # a child that the test forked has returned from the test as well
            os._exit(0)
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        self.wire.send(event, **fields)

    def _new_warnings(self) -> list[warned.Warned]:
        new = warned.as_data(self._warnings)
        self._warnings.clear()
        return new

    def _kept_to_the_cpu(self) -> bool:
        if not self.job.gpus:
            return True
        if self.job.plan.launches_itself and processes.has_started_children():  # its own ranks cannot be asked
            return False
        try:
            return gpu_allocations() == self._allocations
        except RuntimeError:  # the test has left CUDA broken
            return False


def leave_the_server(job: Job, rank: int) -> None:
    wanted = {**job.environ, **job.rank_variables(rank)}
    for name in os.environ.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update({name: value for name, value in wanted.items() if os.environ.get(name) != value})
    sys.path[:] = job.sys_path
    refresh_after_fork()


def end_as_an_interpreter() -> None:
    """Short of freeing objects, where torch can hang."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()


def _redirect_output(output: int, captures: Sequence[int]) -> None:
    for descriptor in (1, 2, *captures):
        os.dup2(output, descriptor)
    os.close(output)
    _kept.extend([sys.stdout, sys.stderr])
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(io.FileIO(number, "w", closefd=False), "utf-8", "backslashreplace", write_through=True)
        for number in (1, 2)
    )
