"""Follows a recorded command: shows its progress, ends it once enough is known, and tells when it hangs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from pathlib import Path

import psutil

from torchmatrix.readers.trace_files import TraceReader
from torchmatrix.results.traces import Trace

IDLE_SECONDS, BUSY_SECONDS = 45, 600  # without a step, and without or with any use of the processor
_LEAST_WORK = 0.02  # of a core: below it, a process only polls
_LAST_STEPS_SECONDS = 10  # that the other ranks get, at the least, once one has stopped
Enough = Callable[[Trace], bool]  # whether the steps so far settle the answer


class Watcher:
    def __init__(
        self,
        reader: TraceReader,
        log: Path,
        progress: Callable[[int], None],
        limits: tuple[float, float],
        enough: Enough | None = None,
    ) -> None:
        """`limits` are the seconds without a step after which an idle and a busy command have hung."""
        self._reader, self._log, self._progress, self._limits, self._enough = reader, log, progress, limits, enough
        self._stepped_at = self._worked_at = 0.0
        self._work: tuple[float, int] = (0.0, 0)
        self._asked_at = 0  # steps
        self.longest_wait = 0.0
        self.settled_at = 0  # the steps after which it was ended early
        self.hang = ""

    def should_stop(self, keeper: int, now: float) -> bool:
        reader, waited = self._reader, now - self._stepped_at
        self.longest_wait = max(self.longest_wait, waited)
        if reader.read_on():
            self._stepped_at = self._worked_at = now
            waited = 0
            self._progress(max(reader.steps.values(), default=0))
        ranks = max([len(reader.steps), *(about.ranks for about in reader.abouts)])
        if reader.stopped:
            return len(reader.stopped) >= ranks or waited > _LAST_STEPS_SECONDS + self.longest_wait / 2
        if reader.steps and len(reader.steps) >= ranks and self._is_settled(min(reader.steps.values()) - 1):
            return True
        if waited > 1 and self._has_worked(keeper, now):
            self._worked_at = now
        if now - self._worked_at > self._limits[0]:
            self.hang = f"It hung: for {self._limits[0]:g} s it took no step, printed nothing and used no processor."
        elif waited > self._limits[1]:
            self.hang = (
                f"It took no step for {self._limits[1]:.0f} s, and was stopped. If it is only slow, raise --timeout."
            )
        return bool(self.hang)

    def _is_settled(self, whole_steps: int) -> bool:
        if self._enough and whole_steps > 1.1 * self._asked_at:  # each time, all the steps are looked at
            self._asked_at = whole_steps
            self.settled_at = whole_steps if self._enough(self._reader.trace().up_to(whole_steps)) else 0
        return bool(self.settled_at)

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
