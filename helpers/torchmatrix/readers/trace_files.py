"""Reads what the recorder writes in one run of a training command, while it runs."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

import msgspec

from torchmatrix.results.traces import DIGESTS, LOADED, About, Line, Output, Step, Trace

_DECODER = msgspec.json.Decoder(Line)


class TraceReader:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._read: dict[Path, int] = {}  # bytes
        self._lines: dict[tuple[int, ...], list[Line]] = {}  # by rank and process
        self.steps: dict[int, int] = {}  # that each rank has begun to write
        self.stopped: set[int] = set()  # the ranks that have come to the limit
        self.abouts: list[About] = []  # of every process
        self.error = ""  # a fault of the recorder's own

    @property
    def saw_torch(self) -> bool:
        return (self._folder / LOADED).exists()

    def read_on(self) -> bool:
        """Whether there was anything new."""
        before = sum(self._read.values())
        for path in self._folder.glob("*.trace"):
            with path.open("rb") as file:
                file.seek(self._read.get(path, 0))
                whole, end, _ = file.read().rpartition(b"\n")  # a process may be in the middle of a line
            self._read[path] = self._read.get(path, 0) + len(whole + end)
            for line in map(_DECODER.decode, whole.splitlines()):
                self._take(tuple(map(int, path.stem.split("."))), line)
        return sum(self._read.values()) > before

    def trace(self) -> Trace:
        parts: dict[int, dict[int, list[Step]]] = {}
        outputs: dict[int, list[Output]] = {}
        every = [(rank, line) for (rank, _), lines in sorted(self._lines.items()) for line in lines]
        for rank, line in every:
            if line.step:
                parts.setdefault(rank, {}).setdefault(line.step.number, []).append(line.step)
            leads_to_a_step = line.output and (line.output.after < self.steps.get(rank, 0) or rank in self.stopped)
            if line.output and not (line.output.trains and leads_to_a_step):
                outputs.setdefault(rank, []).append(line.output)
        abouts = sorted((line for _, line in every if line.about), key=lambda line: line.step is None)
        # A loss or a transform is compared only in a run that has no model.
        has_a_model = bool(parts) or any(each.parameters for own in outputs.values() for each in own)
        kept = {r: [each for each in own if each.parameters or not has_a_model] for r, own in outputs.items()}
        return Trace(
            ranks={rank: [_joined(steps[number]) for number in sorted(steps)] for rank, steps in parts.items()},
            outputs={rank: own for rank, own in kept.items() if own},
            saved=[line.saved for _, line in every if line.saved],
            about=abouts[0].about if abouts else None,
            stopped=bool(self.stopped),
            unseen=list(dict.fromkeys(line.unseen for _, line in every if line.unseen)),
        )

    def _take(self, process: tuple[int, ...], line: Line) -> None:
        self._lines.setdefault(process, []).append(line)
        if line.step:
            self.steps[process[0]] = max(line.step.number, self.steps.get(process[0], 0))
        self.stopped |= {process[0]} if line.stopped else set()
        self.abouts += filter(None, [line.about])
        self.error = self.error or line.error


def _joined(parts: Sequence[Step]) -> Step:
    """The first part has the passes that led up to the step."""
    if len(parts) == 1:
        return parts[0]
    sketched, followed = (
        {kind for part in parts for kind in getattr(part, name)} for name in ("sketches", "distances")
    )
    return dataclasses.replace(
        parts[0],
        seconds=sum(part.seconds for part in parts),
        memory=parts[-1].memory,
        gpu_memory=parts[-1].gpu_memory,
        weight_bytes=sum(part.weight_bytes for part in parts),
        weight_epsilon=max(part.weight_epsilon for part in parts),
        weight_norm=math.hypot(*(part.weight_norm for part in parts)),
        sharding=max(part.sharding for part in parts),
        digests={kind: sum(part.digests.get(kind, 0) for part in parts) % DIGESTS for kind in parts[0].digests},
        sketches={
            kind: list(map(math.fsum, zip(*(part.sketches[kind] for part in parts if kind in part.sketches))))
            for kind in sketched
        },
        names=[name for part in parts for name in part.names],
        norms=[norm for part in parts for norm in part.norms],
        settings=[each for part in parts for each in part.settings],
        initial={name: digest for part in parts for name, digest in part.initial.items()},
        groups=[group for part in parts for group in part.groups],
        distances={
            kind: {name: each for part in parts for name, each in part.distances.get(kind, {}).items()}
            for kind in followed
        },
    )
