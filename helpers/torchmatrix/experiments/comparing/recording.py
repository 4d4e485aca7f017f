"""One run of the user's command under the recorder, in a fresh copy of their folder."""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchmatrix.environments.layers import Inventory
from torchmatrix.errors import NotMeasured
from torchmatrix.experiments.comparing.watching import BUSY_SECONDS, IDLE_SECONDS, Watcher
from torchmatrix.experiments.installations import Installation
from torchmatrix.readers.trace_files import Trace, read_trace
from torchmatrix.results.traces import ORDERS, Orders
from torchmatrix.session.commands import CommandJob
from torchmatrix.session.isolation.sandbox import Sandbox
from torchmatrix.session.process import end_of
from torchmatrix.session.runner import Session
from torchmatrix.session.variables import UsersCode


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
        self,
        session: Session,
        sandbox: Sandbox,
        work: Path,
        watch: Sequence[str],
        seed: int | None,
        timeout: float | None,
    ) -> None:
        self.session, self.work = session, work
        self._sandbox = sandbox
        self.seeded = seed is not None
        self._watch, self._seed, self._timeout = list(watch), seed, timeout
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
        given = Orders(str(traces), training.steps, seed=self._seed, watch=self._watch, **orders)
        (file := traces.with_suffix(".json")).write_text(json.dumps(vars(given)))
        job = CommandJob(
            command=training.command,
            log=log,
            variables={ORDERS: str(file), **self._variables(side, given)},
            users_code=side.code,
            hook="torchmatrix.inject.recorder",
            should_stop=watcher.should_stop,
        )
        (compiled := Path(job.variables["TORCHINDUCTOR_CACHE_DIR"])).mkdir(exist_ok=True)
        shared = [traces, compiled, *([Path(given.store)] if given.store else [])]
        with (
            listener.working_on(f"{side.name}, {why}"),
            self._sandbox.around(job, shared, training.start, keep) as (job, refusals),
        ):
            ended = session.run_command(side.python, job)
        if (ended.complaint or watcher.hang) and (refused := refusals.explaining(end_of(log))):
            raise NotMeasured(f"{refused} This says nothing about either side.")
        trace = read_trace(traces)
        if trace.error or ended.blames_machine:
            whose = f"The recorder failed, which is torchmatrix's fault: {trace.error}" if trace.error else ""
            raise NotMeasured(whose or f"The machine failed, not {side.name}: {ended.complaint}. Run it again.")
        if not (failure := watcher.hang or ended.complaint):
            self._longest_waits.setdefault(training.command, watcher.longest_wait)
        return Recorded(trace, traces, failure, end_of(log), log)

    def _limits(self, command: tuple[str, ...]) -> tuple[float, float]:
        """Once the command has run, its longest wait for a step is known."""
        if self._timeout:
            return self._timeout, self._timeout
        if (longest := self._longest_waits.get(command)) is None:
            return IDLE_SECONDS, BUSY_SECONDS
        return IDLE_SECONDS, max(2 * IDLE_SECONDS, 20 * longest)

    def _variables(self, side: ReadySide, orders: Orders) -> Mapping[str, str]:
        return {
            "PYTHONUNBUFFERED": "1",
            "TORCHINDUCTOR_CACHE_DIR": str(self.work / f"compiled-{side.installation.cell.torch}"),
            **({} if self._seed is None else {"PYTHONHASHSEED": str(self._seed)}),
            **({"TORCHDYNAMO_DISABLE": "1"} if orders.same_draws else {}),
        }
