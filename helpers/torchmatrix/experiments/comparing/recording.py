"""One isolated run of the user's command under the recorder."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchmatrix.base.errors import NotMeasured
from torchmatrix.environments.layers import CellContents
from torchmatrix.experiments.comparing.revisions import Revision
from torchmatrix.experiments.comparing.watching import BUSY_SECONDS, IDLE_SECONDS, Enough, Watcher
from torchmatrix.experiments.installations import Installation
from torchmatrix.readers.trace_files import TraceReader
from torchmatrix.results.traces import ORDERS, About, Orders, Trace
from torchmatrix.session.commands import CommandJob
from torchmatrix.session.isolation.sandbox import Sandbox
from torchmatrix.session.process import end_of
from torchmatrix.session.runner import Session
from torchmatrix.session.variables import UsersCode

HOOK = "torchmatrix.inject.recorder"


@dataclass(frozen=True)
class ReadySide:
    name: str
    asked: str  # empty where it was not named, and so is the active environment
    installation: Installation
    python: Path
    code: UsersCode
    inventory: CellContents
    revision: Revision | None = None


@dataclass(frozen=True)
class TrainingCommand:
    command: tuple[str, ...]
    steps: int
    new_command: tuple[str, ...] = ()
    start: Path | None = None  # what an earlier run left, in place of the user's folder

    def command_of(self, side: str) -> tuple[str, ...]:
        return self.new_command if side == "NEW" and self.new_command else self.command


@dataclass(frozen=True)
class Recorded:
    trace: Trace
    folder: Path  # of the traces
    failure: str  # empty if it ended well, or was stopped after its last step
    log: Path
    abouts: Sequence[About]  # of every process
    saw_torch: bool
    refused: Sequence[str]  # the writes and connections that it went on without


@dataclass(frozen=True)
class Seeds:
    seed: int | None = None
    of_hashes: str = ""
    threads: int = 0  # they decide the order of sums. 0 leaves them as a cell has them

    @property
    def hash_seed(self) -> str:
        """Left to chance, it would order each set of strings anew, and two runs would agree or not by luck."""
        given = os.environ.get("PYTHONHASHSEED", "")
        return self.of_hashes or (str(self.seed) if self.seed is not None else given if given.isdigit() else "0")


class Recordings:
    def __init__(
        self, session: Session, sandbox: Sandbox, work: Path, watch: Sequence[str], seeds: Seeds, timeout: float | None
    ) -> None:
        self.session, self.work, self.seeds = session, work, seeds
        self._sandbox, self._watch, self._timeout = sandbox, list(watch), timeout
        self._numbers = itertools.count(1)
        self._longest_waits: dict[tuple[object, ...], float] = {}

    def run(
        self,
        side: ReadySide,
        training: TrainingCommand,
        why: str,
        keep: Path | None = None,
        enough: Enough | None = None,
        hash_seed: str = "",
        **orders: Any,
    ) -> Recorded:
        """`keep` is where what it wrote is moved to. Faults of the machine, the isolation and the recorder raise."""
        session, traces = self.session, self.work / f"traces-{next(self._numbers)}"
        log, reader, command = traces.with_suffix(".log"), TraceReader(traces), training.command_of(side.name)
        (compiled := self.work / f"compiled-{side.name}-{side.installation.cell.torch}").mkdir(exist_ok=True)
        traces.mkdir()
        limits = self._limits(kind := (command, side.revision))
        watcher = Watcher(reader, log, lambda step: session.listener.progress(f"step {step}"), limits, enough)
        changes = side.revision.changes if side.revision else None
        moved = {changes.root: str(self._sandbox.seen_at(Path(changes.root)))} if changes else {}
        given = Orders(str(traces), training.steps, seed=self.seeds.seed, watch=self._watch, moved=moved, **orders)
        (file := traces.with_suffix(".json")).write_text(json.dumps(vars(given)))
        variables = {ORDERS: str(file), "TORCHINDUCTOR_CACHE_DIR": str(compiled), **self._variables(given, hash_seed)}
        if not side.installation.own_python:  # which may have them built already. DeepSpeed's take minutes
            variables["TORCH_EXTENSIONS_DIR"] = str(compiled / "extensions")
        job = CommandJob(
            command, log, variables=variables, users_code=side.code, hook=HOOK, should_stop=watcher.should_stop
        )
        shared = [traces, compiled, *([Path(given.store)] if given.store else [])]
        with (
            session.listener.working_on(f"{side.name}, {why}"),
            self._sandbox.around(job, shared, training.start, keep, changes) as (job, refusals),
        ):
            ended = session.run_command(side.python, job)
        reader.read_on()
        failure = watcher.hang or ended.complaint
        if failure and (refused := refusals.explaining(end_of(log))):
            raise NotMeasured(f"{refused} This says nothing about either side.")
        if reader.error or ended.blames_machine:
            whose = f"The recorder failed, which is torchmatrix's fault: {reader.error}" if reader.error else ""
            raise NotMeasured(whose or f"The machine failed, not {side.name}: {ended.complaint}. Run it again.")
        if not failure and not watcher.settled_at:
            self._longest_waits[kind] = max(watcher.longest_wait, self._longest_waits.get(kind, 0))
        trace = reader.trace().up_to(watcher.settled_at) if watcher.settled_at else reader.trace()
        return Recorded(
            trace, traces, failure, log, reader.abouts, reader.saw_torch, [*refusals.writes, *refusals.connections]
        )

    def seen_at(self, revision: Revision) -> Path:
        """Where a run finds that commit's checkout."""
        return self._sandbox.seen_at(Path(revision.changes.root))

    def _limits(self, kind: tuple[object, ...]) -> tuple[float, float]:
        """Once the command has run, its longest wait for a step is known."""
        if self._timeout:
            return self._timeout, self._timeout
        if (longest := self._longest_waits.get(kind)) is None:
            return IDLE_SECONDS, BUSY_SECONDS
        return IDLE_SECONDS, max(2 * IDLE_SECONDS, 20 * longest)

    def _variables(self, orders: Orders, hash_seed: str) -> Mapping[str, str]:
        return {
            "PYTHONUNBUFFERED": "1",
            "PYTHONHASHSEED": hash_seed or self.seeds.hash_seed,
            **({"OMP_NUM_THREADS": str(self.seeds.threads)} if self.seeds.threads else {}),
            **({"TORCHDYNAMO_DISABLE": "1"} if orders.same_draws else {}),
        }


def require_success(run: Recorded, side: ReadySide) -> Recorded:
    """For a command that has run well before."""
    if run.failure or run.trace.is_empty:
        raise NotMeasured(
            f"{side.name} ran once, and then did not: {run.failure or 'it took no step'}. "
            "The command fails only sometimes, or the fault is torchmatrix's. This says nothing about either side."
        )
    return run
