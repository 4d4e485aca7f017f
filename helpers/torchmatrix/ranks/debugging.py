"""A debugger's prompt in a rank. The supervisor lends its terminal to one rank at a time."""

from __future__ import annotations

import bdb
import contextlib
import io
import os
import pdb
import sys
import time
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any

from torchmatrix.ranks.wire import Wire

Terminal = Callable[[], contextlib.AbstractContextManager[object]]  # in its block, descriptors 0 and 1 are the user's
_FOR_A_STEP = 0.5  # seconds for which a rank keeps the prompt after `next`. Any longer, and it may wait for its peers


class RankDebugger(pdb.Pdb):
    def __init__(self, rank: int, wire: Wire) -> None:
        super().__init__(stdout=io.StringIO(), nosigint=True)  # with a stream given, it reads from self.stdin
        self.prompt, self._wire = f"(Pdb rank {rank}) ", wire

    def interaction(self, frame: FrameType | None, traceback: Any) -> None:
        self._wire.send("wants-prompt")
        while self._wire.open and not (answers := self._wire.receive()):
            pass
        if not self._wire.open or answers[0]["event"] != "prompt":
            sys.settrace(None)
            raise RuntimeError("A rank has no terminal for a debugger under pytest-xdist. Run this test without -n.")
        reading, writing = self._wire.descriptors.pop(0), self._wire.descriptors.pop(0)
        # Unbuffered, or this rank would swallow piped commands that are meant for the next.
        with open(reading, "rb", buffering=0) as typed, open(writing, "w", buffering=1) as shown:
            self.stdin, self.stdout = _Lines(typed), shown  # type: ignore[assignment]
            self.quitting = False
            try:
                super().interaction(frame, traceback)
            finally:
                shown.flush()
                self.stdout = io.StringIO()
                self._wire.send("left-prompt", quit=self.quitting, stepping=self.stoplineno != -1 or self.returnframe)

    def setup(self, frame: FrameType | None, traceback: Any) -> None:
        super().setup(frame, traceback)
        while frame is None and self.curindex and self.stack[self.curindex][0].f_locals.get("__tracebackhide__"):
            self.do_up("")  # out of the likes of pytest.fail

    def preloop(self) -> None:
        super().preloop()
        if self.intro:
            self.message(self.intro)
            self.intro = None

    def post_mortem(self, traceback: TracebackType | None, said: str) -> None:
        self.reset()
        self.intro = said
        with contextlib.suppress(bdb.BdbQuit, RuntimeError):
            self.interaction(None, traceback)


class _Lines:
    def __init__(self, file: io.FileIO) -> None:
        self._file = file

    def readline(self) -> str:
        return self._file.readline().decode(errors="replace")


def serve_breakpoints(rank: int, wire: Wire) -> None:
    """`breakpoint()` calls pdb.set_trace."""

    def set_trace(*, header: str | None = None, **_: object) -> None:
        debugger = RankDebugger(rank, wire)
        debugger.intro = header
        debugger.set_trace(sys._getframe(1))

    for module in filter(None, [pdb, sys.modules.get("pytest")]):
        module.set_trace = set_trace  # type: ignore[attr-defined]


class Prompts:
    """The supervisor's side."""

    def __init__(self, terminal: Terminal | None) -> None:
        self._terminal = terminal
        self._waiting: list[Wire] = []
        self._holder: Wire | None = None
        self._stepper: tuple[Wire | None, float] = (None, 0.0)
        self.quit = False

    @property
    def busy(self) -> bool:
        return bool(self._holder or self._waiting)

    def ask(self, wire: Wire) -> None:
        if self._terminal:
            self._waiting.insert(0 if wire is self._stepper[0] else len(self._waiting), wire)
        else:
            wire.send("no-prompt")

    def leave(self, wire: Wire, quit: bool = False, stepping: bool = False) -> None:
        """Also for a rank that has died."""
        self._waiting = [each for each in self._waiting if each is not wire]
        if wire is self._holder:
            self._holder, self._stepper = None, (wire, time.monotonic() + _FOR_A_STEP * stepping)
        self.quit |= quit

    def lend(self) -> None:
        stepper, until = self._stepper
        if self._holder or not self._waiting or self.quit or not self._terminal:
            return
        if self._waiting[0] is stepper or time.monotonic() >= until:
            self._holder = self._waiting.pop(0)
            with self._terminal():
                os.write(1, b"" if self._holder is stepper else b"\n")
                self._holder.send("prompt", descriptors=(0, 1))
