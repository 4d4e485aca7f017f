"""A clock for deadlines, which leaves out the time that this process spent suspended."""

from __future__ import annotations

import time

TICK = 0.25  # whoever waits must read the clock at least this often, in seconds
_LONGEST_STEP = 4 * TICK


class RunningClock:
    """After Ctrl-Z, a sleep or a frozen container, nothing has hung just because the time is up."""

    def __init__(self) -> None:
        self._read_at = time.monotonic()
        self._seconds = 0.0

    def now(self) -> float:
        before, self._read_at = self._read_at, time.monotonic()
        self._seconds += min(self._read_at - before, _LONGEST_STEP)
        return self._seconds

    def skip(self) -> None:
        """Leaves out the time since the last reading."""
        self._read_at = time.monotonic()
