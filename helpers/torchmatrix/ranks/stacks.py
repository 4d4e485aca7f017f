"""Reads faulthandler's dumps into stacks that hold only the test's own frames and what they called."""

from __future__ import annotations

import linecache
import re
import signal
from dataclasses import dataclass

# Unlike SIGUSR1 and SIGUSR2, no job scheduler or library gives this one a meaning.
STACK_SIGNAL = getattr(signal, "SIGRTMAX", getattr(signal, "SIGUSR2", 0))
_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')
_HARNESS = re.compile(r"/(_pytest|pluggy|xdist)/|/torchmatrix/(plugin/|ranks/(?!world))|^<frozen runpy>")


@dataclass(frozen=True)
class Frame:
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        source = linecache.getline(self.file, self.line).strip()
        return f"  {self.file}:{self.line} in {self.function}" + (f"\n    {source}" if source else "")


@dataclass(frozen=True)
class CallStack:
    main: tuple[Frame, ...] = ()  # outermost first
    others: tuple[Frame, ...] = ()  # the innermost frame of each other thread

    @property
    def place(self) -> str:
        if not self.main:
            return "an unknown place"
        frame = self.main[-1]
        return f"{frame.function} ({frame.file.rpartition('/')[2]}:{frame.line})"

    def __str__(self) -> str:
        lines = [*map(str, self.main)] or ["  no Python stack"]
        return "\n".join([*lines, *(f"  another thread is in{str(frame)[1:]}" for frame in self.others)])


def parse_dump(dump: str) -> CallStack:
    threads = [
        [Frame(file, int(line), function) for file, line, function in _FRAME.findall(block)]
        for block in re.split(r"^(?:Current thread|Thread) 0x.*$", dump, flags=re.MULTILINE)[1:]
    ]
    threads = [frames for frames in threads if frames]
    if not threads:
        return CallStack()
    main = next((frames for frames in threads if any(_HARNESS.search(f.file) for f in frames)), threads[-1])
    # From the innermost frame that is not pytest's, out to where pytest called it.
    start = next((index for index, frame in enumerate(main) if not _HARNESS.search(frame.file)), 0)
    end = next((index for index in range(start + 1, len(main)) if _HARNESS.search(main[index].file)), len(main))
    return CallStack(tuple(reversed(main[start:end])), tuple(frames[0] for frames in threads if frames is not main))
