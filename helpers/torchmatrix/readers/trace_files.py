"""Reads what the recorder wrote in one run of a training command."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from torchmatrix.results.traces import LOADED, About, Line, Step


@dataclass(frozen=True)
class Trace:
    ranks: Mapping[int, Sequence[Step]]  # those that took a step. Processes that follow each other count on
    about: About | None  # of the lowest
    stopped: bool  # the command had more steps to take
    error: str  # a fault of the recorder's own
    saw_torch: bool

    @property
    def length(self) -> int:
        return max(map(len, self.ranks.values()), default=0)


def read_trace(folder: Path) -> Trace:
    decoder = msgspec.json.Decoder(Line)
    lines: dict[int, list[Line]] = {}
    for path in sorted(folder.glob("*.trace"), key=lambda path: list(map(int, path.stem.split(".")))):
        whole = path.read_bytes().split(b"\n")[:-1]  # a process may be stopped in the middle of a line
        lines.setdefault(int(path.name.partition(".")[0]), []).extend(map(decoder.decode, whole))
    every = [line for own in lines.values() for line in own]
    return Trace(
        ranks={rank: steps for rank, own in lines.items() if (steps := [line.step for line in own if line.step])},
        about=next((line.about for line in every if line.about), None),
        stopped=any(line.stopped for line in every),
        error=next((line.error for line in every if line.error), ""),
        saw_torch=(folder / LOADED).exists(),
    )
