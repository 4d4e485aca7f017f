"""The processes in which generated programs run, one for each rank."""

from __future__ import annotations

import contextlib
import gc
import os
import runpy
import signal
import sys
import tempfile
import traceback
import types
from multiprocessing.connection import Connection, Pipe, wait
from typing import NoReturn

import psutil
import torch

# Seconds in which no thread of a program computes, or waits for a core, after which it has hung. A program in a new
# process decides what is reported, and must outlast the 5 s for which torch waits for a loader's worker.
_STILL_FOR, _STILL_FOR_IF_NEW = 2, 7
DIED = "Crash: its process died"
_LOOK_EVERY = 0.25
_MOST_PROGRAMS = 200  # in one process, so that what they leak cannot grow
# Libraries patch these for a while, and some leave them patched after an error.
_CLASSES = {kind: dict(vars(kind)) for kind in (torch.utils.data.DataLoader, torch.utils.data.BatchSampler)}


class Workers:
    def __init__(self, ranks: int) -> None:
        self._processes: dict[Connection, psutil.Process] = {}
        self._programs_left = _MOST_PROGRAMS
        gc.freeze()  # or else each fork would copy the pages that its collector walks
        for rank in range(ranks):
            ours, theirs = Pipe()
            if not (child := os.fork()):
                _work(theirs, rank, ranks)
            theirs.close()
            self._processes[ours] = psutil.Process(child)

    @property
    def can_go_on(self) -> bool:
        return self._programs_left > 0

    def run(self, folder: str, seconds: float, reset: str | None) -> tuple[str, list[str]]:
        """Returns the first error, and the modules that were imported. Only time that is spent computing counts."""
        for connection in self._processes:
            with contextlib.suppress(OSError):  # it has died, which shows below
                connection.send((folder, reset))
        waiting, errors, imported = list(self._processes), list[str](), list[str]()
        still, first, last = 0.0, 0.0, 0.0  # how long they have slept, and what they had computed at two looks
        self._programs_left -= 1
        patience = _STILL_FOR_IF_NEW if reset is None else _STILL_FOR
        # After one rank's error, the others need not be given long: they most likely wait for it.
        while waiting and still < (_LOOK_EVERY if any(errors) else patience) and last - first < seconds:
            if not (ready := wait(waiting, _LOOK_EVERY)):
                now, asleep = self._look()
                still = still + _LOOK_EVERY if asleep and now - last < _LOOK_EVERY / 10 else 0
                first, last = first or now, max(last, now)
            for connection in [each for each in waiting if each in ready]:
                waiting.remove(connection)
                try:
                    error, modules = connection.recv()
                except (EOFError, OSError):
                    error, modules, self._programs_left = DIED, [], 0
                errors, imported = [*errors, error], [*imported, *modules]
        if waiting:
            self._programs_left = 0
            errors.append("Hang: its processes all wait" if still else f"Hang: it computed for over {seconds:g} s")
        return next(filter(None, errors), ""), imported

    def end(self) -> None:
        for connection, process in self._processes.items():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.wait()
            connection.close()

    def _look(self) -> tuple[float, bool]:
        """The seconds that they and their children have computed, and whether every thread is asleep."""
        seconds, asleep = 0.0, True
        for process in self._processes.values():
            try:
                for each in (process, *process.children(recursive=True)):
                    seconds += sum(each.cpu_times()[:4])
                    states = {psutil.Process(thread.id).status() for thread in each.threads()}
                    asleep &= states <= {psutil.STATUS_SLEEPING, psutil.STATUS_ZOMBIE}
            except psutil.Error:  # one has just ended, so something moves
                asleep = False
        return seconds, asleep


def last_error() -> str:
    """Of the exception that is being handled. Where that passes on another process's traceback, that one's error."""
    lines = "".join(traceback.format_exception_only(*sys.exc_info()[:2])).strip().splitlines()
    starts = [number for number, line in enumerate(lines) if line.endswith("Traceback (most recent call last):")]
    after = lines[starts[-1] + 1 :] if starts else lines
    return "\n".join(after[next((n for n, line in enumerate(after) if line[:1].strip()), 0) :])[:2000]


def _work(connection: Connection, rank: int, ranks: int) -> NoReturn:
    try:
        os.setpgid(0, 0)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        variables = dict(os.environ)
        while True:
            folder, reset = connection.recv()
            before, error = set(sys.modules), ""
            sys.modules["__main__"] = module = types.ModuleType("__main__")  # pickle looks for classes there
            try:
                _run(folder, rank, ranks, module, whole=reset is None)
            except BaseException:
                error = last_error()
            sys.stdout.flush()
            connection.send((error, sorted(sys.modules.keys() - before)))
            if reset is not None:
                exec(reset, vars(module))
                _reset(variables)
    finally:
        os._exit(0)


def _run(folder: str, rank: int, ranks: int, module: types.ModuleType, whole: bool) -> None:
    """Unless it runs the whole script, it does this rank's part of what the script's last lines do."""
    with open(f"{folder}/output", "ab") as output:
        os.dup2(output.fileno(), 1)
    tempfile.tempdir = folder
    if whole:
        runpy.run_path(f"{folder}/program.py", run_name="__main__")
        return
    os.chdir(f"{folder}/work")
    with open(f"{folder}/program.py") as script:
        exec(compile(script.read().rpartition("if __name__")[0], script.name, "exec"), vars(module))
    module.one_rank(rank) if ranks > 1 else module.main()
    if rank == 0 and hasattr(module, "note_files"):
        module.note_files()


def _reset(variables: dict[str, str]) -> None:
    sys.stdout = sys.__stdout__
    os.environ.clear()
    os.environ.update(variables)
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
    for kind, own in _CLASSES.items():
        for name in vars(kind).keys() | own.keys():
            if name not in own:
                delattr(kind, name)
            elif vars(kind).get(name) is not own[name]:
                setattr(kind, name, own[name])
    torch.set_default_dtype(torch.float32)
    torch.set_grad_enabled(True)
    torch.set_anomaly_enabled(False)
    torch._C._set_deterministic_algorithms(False)  # the public function imports the compiler
