"""A rank's output, labelled, and bounded however much it prints."""

from __future__ import annotations

import sys

_KEPT_AT_EACH_END = 64 * 1024
_LAST_WORDS = 1024


class RankOutput:
    def __init__(self, rank: int, live: bool) -> None:
        self._label = f"[rank {rank}] "
        self._live = live  # under `pytest -s`: whole lines are passed on as they come
        self._head = b""
        self._tail = b""
        self._dropped = 0
        self._last = b""

    @property
    def last_lines(self) -> list[str]:
        return self._last.decode(errors="replace").splitlines()

    def add(self, data: bytes) -> None:
        self._last = (self._last + data)[-_LAST_WORDS:]
        if self._live:
            pending = self._head + data
            end = len(pending) if len(pending) > _KEPT_AT_EACH_END else pending.rfind(b"\n") + 1
            self._write(pending[:end])
            self._head = pending[end:]
            return
        room = _KEPT_AT_EACH_END - len(self._head)
        self._head += data[:room]
        tail = self._tail + data[room:]
        self._tail = tail[-_KEPT_AT_EACH_END:]
        self._dropped += len(tail) - len(self._tail)

    def finish(self) -> None:
        """Writes what is held to pytest's standard output, which pytest captures as the test's."""
        gap = f"\n[... {self._dropped:,} bytes left out ...]\n".encode() if self._dropped else b""
        self._write(self._head + gap + self._tail)
        self._head = self._tail = b""

    def _write(self, data: bytes) -> None:
        if data:
            text = "".join(f"{self._label}{line}\n" for line in data.decode(errors="replace").splitlines())
            encoding = sys.stdout.encoding or "utf-8"
            print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)
