"""Follows a recorded command: shows its progress, ends it after its last step, and tells when it hangs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from pathlib import Path

import psutil

from torchmatrix.readers.trace_files import read_trace

IDLE_SECONDS, BUSY_SECONDS = 45, 600  # without a step, and without or with any use of the processor
_LEAST_WORK = 0.02  # of a core: below it, a process only polls
_LAST_STEPS_SECONDS = 5  # that the other ranks get, at the least, once one has stopped


class Watcher:
    def __init__(
        self, traces: Path, log: Path, steps: int, progress: Callable[[int], None], limits: tuple[float, float]
    ) -> None:
        """`limits` are the seconds without a step after which an idle and a busy command have hung."""
        self._traces, self._log, self._steps, self._progress, self._limits = traces, log, steps, progress, limits
        self._read: dict[Path, int] = {}  # bytes
        self._lines: dict[Path, int] = {}
        self._stepped_at = self._worked_at = 0.0
        self._work: tuple[float, int] = (0.0, 0)
        self.longest_wait = 0.0
        self.hang = ""

    def should_stop(self, keeper: int, now: float) -> bool:
        waited = now - self._stepped_at
        self.longest_wait = max(self.longest_wait, waited)
        if self._has_stepped():
            self._stepped_at = self._worked_at = now
            waited = 0
            self._progress(min(self._steps, max(self._lines.values())))
        if max(self._lines.values(), default=0) > self._steps and (trace := read_trace(self._traces)).stopped:
            enough = [len(steps) >= self._steps for steps in trace.ranks.values()]
            slowest = max(step.seconds for steps in trace.ranks.values() for step in steps[-5:])
            every_rank = trace.about is not None and len(enough) >= trace.about.ranks and all(enough)
            return every_rank or waited > _LAST_STEPS_SECONDS + slowest
        if waited > 1 and self._has_worked(keeper, now):
            self._worked_at = now
        if now - self._worked_at > self._limits[0]:
            self.hang = f"It hung: for {self._limits[0]:g} s it took no step, printed nothing and used no processor."
        elif waited > self._limits[1]:
            self.hang = (
                f"It took no step for {self._limits[1]:.0f} s, and was stopped. If it is only slow, raise --timeout."
            )
        return bool(self.hang)

    def _has_stepped(self) -> bool:
        before = sum(self._lines.values())
        for path in self._traces.glob("*.trace"):
            with path.open("rb") as file:
                file.seek(self._read.get(path, 0))
                self._lines[path] = self._lines.get(path, 0) + file.read().count(b"\n")
                self._read[path] = file.tell()
        return sum(self._lines.values()) > before

    def _has_worked(self, keeper: int, now: float) -> bool:
        seconds = 0.0
        with contextlib.suppress(psutil.Error):
            for process in psutil.Process(keeper).children(recursive=True):
                seconds += sum(process.cpu_times()[:4])
        work = (seconds, self._log.stat().st_size)
        if work[1] == self._work[1] and abs(work[0] - self._work[0]) <= _LEAST_WORK * max(10, now - self._worked_at):
            return False
        self._work = work
        return True
