"""One run of the user's command under the recorder, in a fresh copy of their folder."""

from __future__ import annotations

import dataclasses
import itertools
import json
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchmatrix.environments.layers import Inventory
from torchmatrix.environments.scratch import remove
from torchmatrix.environments.workspace import copy_around, copy_lightly, place_in
from torchmatrix.errors import NotMeasured
from torchmatrix.experiments.comparing.watching import BUSY_SECONDS, IDLE_SECONDS, Watcher
from torchmatrix.experiments.installations import Installation
from torchmatrix.readers.trace_files import Trace, read_trace
from torchmatrix.results.traces import ORDERS, Orders
from torchmatrix.session.commands import CommandJob
from torchmatrix.session.outside_writes import undone_afterwards
from torchmatrix.session.process import end_of
from torchmatrix.session.runner import Session
from torchmatrix.session.variables import UsersCode, short_temporary_folder

_SYSTEM = ("/dev", "/proc", "/sys")
_CACHES = ("~/.cache", "~/.config", "~/.nv", "~/.triton", "~/nltk_data")
_CACHE_VARIABLES = ("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME", "TRITON_CACHE_DIR")


@dataclass(frozen=True)
class ReadySide:
    name: str
    asked: str
    installation: Installation
    python: Path
    code: UsersCode
    inventory: Inventory


@dataclass(frozen=True)
class Training:
    command: tuple[str, ...]
    steps: int
    start: Path | None = None  # what an earlier run left, in place of the user's folder


@dataclass(frozen=True)
class Recorded:
    trace: Trace
    folder: Path  # of the traces
    failure: str  # empty if it ended well, or was stopped after its last step
    output: str  # its end
    log: Path


class Recordings:
    def __init__(
        self, session: Session, work: Path, watch: Sequence[str], seed: int | None, timeout: float | None
    ) -> None:
        self.session, self.work = session, work
        self.put_back: list[str] = []  # paths outside the copy that some run changed
        self.seeded = seed is not None
        self._watch, self._seed, self._timeout = list(watch), seed, timeout
        self._copy = work / "copy"  # the same for every run, since a checkpoint may hold paths
        self._numbers = itertools.count(1)
        self._longest_waits: dict[tuple[str, ...], float] = {}

    def run(self, side: ReadySide, training: Training, why: str, keep: Path | None = None, **orders: Any) -> Recorded:
        """`keep` is where what it wrote is moved to. The machine's faults and the recorder's raise."""
        session, traces = self.session, self.work / f"traces-{next(self._numbers)}"
        log, listener = traces.with_suffix(".log"), session.listener
        traces.mkdir()
        watcher = Watcher(
            traces, log, training.steps, lambda n: listener.progress(f"step {n}"), self._limits(training.command)
        )
        with (
            listener.working_on(f"{side.name}, {why}"),
            undone_afterwards(session.cache, self.put_back) as journal,
            tempfile.TemporaryDirectory(prefix="tm-", dir=short_temporary_folder()) as temporary,
        ):
            given = Orders(str(traces), training.steps, str(self._copy), str(journal), self._free(temporary))
            given = dataclasses.replace(given, seed=self._seed, watch=self._watch, **orders)
            (file := traces.with_suffix(".json")).write_text(json.dumps(vars(given)))
            folder = self._fresh_copy(training.start)
            job = CommandJob(
                command=tuple(map(self._in_the_copy, training.command)),
                log=log,
                cwd=folder,
                variables={ORDERS: str(file), "TMPDIR": temporary, "PWD": str(folder), **self._variables(side, given)},
                users_code=side.code,
                hook="torchmatrix.inject.recorder",
                should_stop=watcher.should_stop,
            )
            ended = session.run_command(side.python, job)
        if keep:
            self._copy.rename(keep)
        remove(self._copy)
        trace = read_trace(traces)
        if trace.error or ended.blames_machine:
            whose = f"The recorder failed, which is torchmatrix's fault: {trace.error}" if trace.error else ""
            raise NotMeasured(whose or f"The machine failed, not {side.name}: {ended.complaint}. Run it again.")
        if not (failure := watcher.hang or ended.complaint):
            self._longest_waits.setdefault(training.command, watcher.longest_wait)
        return Recorded(trace, traces, failure.replace(str(self._copy), ""), end_of(log), log)

    def _limits(self, command: tuple[str, ...]) -> tuple[float, float]:
        """Once the command has run, its longest wait for a step is known."""
        if self._timeout:
            return self._timeout, self._timeout
        if (longest := self._longest_waits.get(command)) is None:
            return IDLE_SECONDS, BUSY_SECONDS
        return IDLE_SECONDS, max(2 * IDLE_SECONDS, 20 * longest)

    def _fresh_copy(self, start: Path | None) -> Path:
        if start is None:
            return copy_around(Path.cwd(), self._copy)
        copy_lightly(start, self._copy)
        return place_in(self._copy, Path.cwd())

    def _in_the_copy(self, word: str) -> str:
        """An absolute path, alone or after `=`. A program keeps its own, by which it finds its environment."""
        shape = re.fullmatch(r"([^\s/]*=)?((/[^/\s]+).*)", word)
        if not shape or shape[3] in _SYSTEM or not os.path.isdir(shape[3]) or "/bin/" in word:
            return word
        return f"{shape[1] or ''}{place_in(self._copy, shape[2])}"

    def _free(self, temporary: str) -> list[str]:
        named = filter(None, map(os.environ.get, _CACHE_VARIABLES))
        folders = (os.path.realpath(os.path.expanduser(each)) for each in (*_SYSTEM, *_CACHES, *named))
        return [
            str(self.session.cache.root),
            temporary,
            *(each for each in folders if not Path.cwd().is_relative_to(each)),
        ]

    def _variables(self, side: ReadySide, orders: Orders) -> Mapping[str, str]:
        return {
            "PYTHONUNBUFFERED": "1",
            "GIT_OPTIONAL_LOCKS": "0",  # or `git status` would write to the user's repository
            "TORCHINDUCTOR_CACHE_DIR": str(self.work / f"compiled-{side.installation.cell.torch}"),
            **({} if self._seed is None else {"PYTHONHASHSEED": str(self._seed)}),
            **({"TORCHDYNAMO_DISABLE": "1"} if orders.same_draws else {}),
        }
