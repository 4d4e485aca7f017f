"""Watches the ranks of one test from the pytest process, and puts a deadline on every stage."""

from __future__ import annotations

import contextlib
import functools
import os
import selectors
import signal
import socket
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol

from torchmatrix.machine.clock import TICK, RunningClock
from torchmatrix.ranks import covering
from torchmatrix.ranks.debugging import Prompts, Terminal
from torchmatrix.ranks.ending import Ending, EndingKind, describe_exit
from torchmatrix.ranks.job import Job
from torchmatrix.ranks.output import RankOutput
from torchmatrix.ranks.stacks import STACK_SIGNAL
from torchmatrix.ranks.warned import Warned
from torchmatrix.ranks.wire import Message, Wire
from torchmatrix.results.record import Gap

Answer = Callable[[int, str], str]  # to a rank's numbered question
START_SECONDS = 300  # for fresh interpreters to import and collect, which the test's timeout does not count
TEARDOWN_SECONDS = 10
# After a failure, these three waits together keep the report within 2 s.
_FOR_OTHER_FAILURES = 0.3
_FOR_THE_REAL_CAUSE = 1.0  # only while all that is known is a lost connection
_FOR_TEARDOWN_AFTER_FAILURE = 0.7
_FOR_OTHER_SKIPS = 1.0


@dataclass
class RankState:
    rank: int
    wire: Wire
    output: RankOutput
    pid: int = 0  # known once it has started
    joined: bool = False  # past the start of the process group
    running: bool = False  # past its set-up
    ending: Ending | None = None
    kept_to_the_cpu: bool = False  # known once it has ended
    released: bool = False
    teardown: Ending | None = None
    saved_coverage: bool = False
    stack: str = ""
    properties: list[Any] = field(default_factory=list)


@dataclass
class Observed:
    """All that the supervisor saw of one test."""

    size: int
    ranks: dict[int, RankState] = field(default_factory=dict)
    harness_fault: str = ""
    teardown_seconds: float = 0  # set if the deadline for teardown passed
    warned: list[Warned] = field(default_factory=list)
    quit: bool = False  # the user has quit a debugger


class RankStarter(Protocol):
    """The fork server, or several hosts."""

    wire: Wire

    def start(self, job: Job) -> None: ...

    def signal(self, pid: int, number: int) -> None: ...

    def sweep(self) -> None: ...


class _Quit(Exception):
    pass


class Supervisor:
    def __init__(
        self, job: Job, server: RankStarter, live_output: bool, terminal: Terminal | None, answer: Answer | None = None
    ) -> None:
        self._prompts, self._answer = Prompts(terminal), answer
        self._job = job
        self._server = server
        self._live_output = live_output
        self._seen = Observed(job.plan.processes)
        self._ranks = self._seen.ranks
        self._clock = RunningClock()
        self._selector = selectors.DefaultSelector()
        self._cleanup = contextlib.ExitStack()

    def run(self) -> Observed:
        with self._cleanup, self._selector, socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self._job.socket)
            listener.listen(128)
            self._watch(listener, lambda: self._accept(listener))
            self._watch(self._server.wire, self._hear_server)
            try:
                self._server.start(self._job)
                self._await_start()
                self._await_endings()
                self._await_teardown()
            except _Quit:
                self._seen.quit = True
            finally:
                self._finish()
        return self._seen

    def _await_start(self) -> None:
        if not self._wait(lambda: self._troubled() or self._all(lambda state: bool(state.pid)), START_SECONDS):
            self._seen.harness_fault = f"the ranks did not start within {START_SECONDS} s{self._launch_log()}"

    def _await_endings(self) -> None:
        deadline = self._clock.now() + self._job.plan.timeout
        while not self._wait(
            lambda: self._ended() or self._troubled(), min(_FOR_OTHER_SKIPS, deadline - self._clock.now())
        ):
            if self._clock.now() >= deadline:
                break
            self._dismiss_skippers()
        if self._troubled():
            self._wait(self._ended, _FOR_OTHER_FAILURES)
            self._wait(lambda: self._ended() or self._cause_is_known(), _FOR_THE_REAL_CAUSE)
        self._take_stacks(state for state in self._ranks.values() if state.ending is None)

    def _dismiss_skippers(self) -> None:
        """Lets a rank that skipped leave, so that peers who wait for it in a collective find out."""
        if self._all(lambda state: state.running or state.ending is not None):
            for state in list(self._ranks.values()):
                skipped = state.ending if state.ending and state.ending.declined and not state.released else None
                if skipped and time.time() - skipped.at > _FOR_OTHER_SKIPS / 2:
                    self._release(state)
                    if self._wait(lambda: state.teardown is not None, _FOR_TEARDOWN_AFTER_FAILURE):  # noqa: B023
                        self._server.signal(state.pid, signal.SIGKILL)

    def _await_teardown(self) -> None:
        clean = self._ended() and not self._troubled()
        seconds = min(TEARDOWN_SECONDS, self._job.plan.timeout) if clean else _FOR_TEARDOWN_AFTER_FAILURE
        ended = [state for state in self._ranks.values() if state.ending]
        # What the others raise from now on follows from this teardown, and would hide where they were.
        for state in self._ranks.values():
            if not state.ending:
                self._forget(state.wire)
        for state in ended:
            self._release(state)
        if not self._wait(lambda: all(state.teardown for state in ended), seconds) and clean:
            self._seen.teardown_seconds = seconds
            self._take_stacks(state for state in ended if not state.teardown)

    def _finish(self) -> None:
        for key in list(self._selector.get_map().values()):
            if not isinstance(key.fileobj, int):  # only the output is still of interest
                self._forget(key.fileobj)
        try:
            self._server.sweep()
        finally:
            deadline = self._clock.now() + 1
            while self._pump(0) and self._clock.now() < deadline:
                pass
            for rank in sorted(self._ranks):
                self._ranks[rank].output.finish()
                if self._ranks[rank].saved_coverage:
                    covering.take_in(self._job.coverage_file(rank))

    def _all(self, condition: Callable[[RankState], bool]) -> bool:
        return len(self._ranks) >= self._seen.size and all(map(condition, self._ranks.values()))

    def _ended(self) -> bool:
        return bool(self._seen.harness_fault) or self._all(lambda state: state.ending is not None)

    def _troubled(self) -> bool:
        endings = (ending for state in self._ranks.values() for ending in (state.ending, state.teardown))
        return bool(self._seen.harness_fault) or any(ending and ending.bad for ending in endings)

    def _cause_is_known(self) -> bool:
        endings = [state.ending for state in self._ranks.values() if state.ending]
        return any(ending.declined or (ending.bad and not ending.lost_peer) for ending in endings)

    def _release(self, state: RankState) -> None:
        if not state.released:
            state.released = True
            state.wire.send("tear-down")

    def _take_stacks(self, states: Iterable[RankState]) -> None:
        """faulthandler writes them from a signal handler, so they come even from a rank that holds the GIL."""
        pending = [state for state in states if state.pid]
        for state in pending:
            self._server.signal(state.pid, STACK_SIGNAL)
        deadline = self._clock.now() + (0.25 if self._troubled() else 2)
        while pending and self._clock.now() < deadline:
            time.sleep(0.02)
            for state in list(pending):
                before, state.stack = state.stack, self._read_stack(state)
                if before and before == state.stack:
                    pending.remove(state)

    def _read_stack(self, state: RankState) -> str:
        path = self._job.stack_file(state.rank)
        return path.read_text(errors="replace") if path.exists() else ""

    def _launch_log(self) -> str:
        log = self._job.launch_log
        return f"\n{log.read_text(errors='replace')[-4000:]}" if log.exists() else ""

    def _wait(self, condition: Callable[[], bool], seconds: float) -> bool:
        deadline = self._clock.now() + seconds
        while not condition() and (left := deadline - self._clock.now()) > 0:
            self._pump(min(left, TICK))
            self._await_debuggers()
        return condition()

    def _await_debuggers(self) -> None:
        """No deadline runs while a rank has a prompt, or waits for one."""
        while self._prompts.busy and not self._prompts.quit:
            self._prompts.lend()
            self._pump(0.05)
            self._clock.skip()
        if self._prompts.quit:
            raise _Quit

    def _pump(self, seconds: float) -> bool:
        ready = self._selector.select(seconds)
        for key, _ in ready:
            key.data()
        return bool(ready)

    def _watch(self, source: Any, handler: Callable[[], None]) -> None:
        self._selector.register(source, selectors.EVENT_READ, handler)

    def _forget(self, source: Any) -> None:
        with contextlib.suppress(KeyError):
            self._selector.unregister(source)

    def _accept(self, listener: socket.socket) -> None:
        wire = Wire(listener.accept()[0])
        self._cleanup.callback(wire.close)
        self._watch(wire, functools.partial(self._hear_rank, wire))

    def _hear_server(self) -> None:
        wire = self._server.wire
        for message in wire.receive():
            if message["event"] == "server-died":
                self._seen.harness_fault = (
                    f"the fork server {describe_exit(message['status'])}; the next test gets a new one"
                )
            elif message["event"] == "launcher-exited" and not self._seen.harness_fault:
                name = self._job.plan.launcher.value
                self._seen.harness_fault = f"the {name} launcher {describe_exit(message['status'])}{self._launch_log()}"
        if not wire.open:
            self._forget(wire)
            self._seen.harness_fault = "the fork server is gone"

    def _hear_rank(self, wire: Wire) -> None:
        for message in wire.receive():
            if message["event"] == "attached":
                self._attach(wire, message)
            else:
                self._update(next(state for state in self._ranks.values() if state.wire is wire), message)
        if not wire.open:
            self._forget(wire)
            self._prompts.leave(wire)

    def _attach(self, wire: Wire, message: Message) -> None:
        rank, pipe = message["rank"], wire.descriptors.pop()
        self._cleanup.callback(os.close, pipe)
        if rank in self._ranks:
            self._seen.harness_fault = f"rank {rank} was started twice. A standalone test can launch its ranks once."
            rank = max(self._ranks) + 1
        state = self._ranks[rank] = RankState(rank, wire, RankOutput(rank, self._live_output))
        self._seen.size = max(self._seen.size, message["size"])
        self._watch(pipe, functools.partial(self._read_output, pipe, state.output))

    def _read_output(self, pipe: int, output: RankOutput) -> None:
        if data := os.read(pipe, 1 << 20):
            output.add(data)
        else:
            self._forget(pipe)

    def _update(self, state: RankState, message: Message) -> None:
        event = message["event"]
        self._seen.warned += map(tuple, message.get("warned", ()))
        if event == "started":
            state.pid = message["pid"]
        elif event == "joined":
            state.joined = True
        elif event == "running":
            state.running = True
        elif event == "ended":
            state.ending, state.properties = _ending(message), message["properties"]
            state.kept_to_the_cpu = message["on_cpu"]
        elif event == "torn-down":
            state.teardown, state.saved_coverage = _ending(message), bool(self._job.coverage)
        elif event == "asks" and self._answer:
            state.wire.send("answer", answer=self._answer(message["number"], message["question"]))
        elif event == "wants-prompt":
            self._prompts.ask(state.wire)
        elif event == "left-prompt":
            self._prompts.leave(state.wire, message["quit"], bool(message["stepping"]))
        elif event == "exited" and not state.teardown:
            how = describe_exit(message["status"])
            state.stack = self._read_stack(state)
            # No library kills itself so. It is the kernel, a person, or this supervisor after a skip.
            from_outside = message["status"] == -signal.SIGKILL and not state.released
            kind, hint = (
                (EndingKind.ERROR, ", from outside: memory may have run out")
                if from_outside
                else (EndingKind.CRASHED, "")
            )
            state.teardown = Ending(kind, f"{how}{hint}")
            if not state.joined:
                state.ending = state.ending or Ending(
                    EndingKind.ERROR, f"{how} before it reached the test", self._launch_log()
                )
            state.ending = state.ending or Ending(kind, f"{how} before the test ended{hint}")


def _ending(message: Message) -> Ending:
    fields = message["ending"]
    return Ending(**{**fields, "kind": EndingKind(fields["kind"]), "gap": fields["gap"] and Gap(**fields["gap"])})
