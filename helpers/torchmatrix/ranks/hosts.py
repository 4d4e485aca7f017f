"""In a SLURM allocation of several nodes, puts each node of a test on a host of its own.

    supervisor <-> Hosts <-> srun <-> agent <-> ranks

To the supervisor, `Hosts` is a fork server, and the ranks are as near as ever. A test counts only if, after it, every
host still answers and reaches the others.
"""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import os
import pickle
import select
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from torchmatrix.base import paths
from torchmatrix.inject.gpus import simulated_count
from torchmatrix.machine.allocation import Allocation, find_allocation
from torchmatrix.machine.clock import TICK, RunningClock
from torchmatrix.ranks.agent import SILENCE_SECONDS
from torchmatrix.ranks.job import Job, Launcher, Plan
from torchmatrix.ranks.supervisor import Answer, Observed, Supervisor
from torchmatrix.ranks.variables import outside_any_job
from torchmatrix.ranks.wire import Message, Wire, attach

_FIRST_WORD_SECONDS = 120  # for SLURM to start a step, and Python to start from a network disk
_LEAVING_SECONDS = 10
_DOWN_OR_CUT = "the host is down, or the link to it is cut"  # from outside, the two look the same
_NO_PID = 1 << 23  # above any on Linux. With its rank added, it stands for a rank's, which means nothing on this host
# One task, which shares all that the job has on that host, whatever else runs there.
_SRUN = ("srun", "--overlap", "--nodes=1", "--ntasks=1", "--cpu-bind=none", "--mpi=none", "--export=ALL", "--quiet")

_lost: dict[str, str] = {}  # for each host that has fallen silent, its fault: later tests do not wait for it again


def allocation_for(plan: Plan) -> Allocation | None:
    """None for a test that stays on this machine. So do MPI's ranks and simulated GPUs, which meet in its memory."""
    allocation = find_allocation() if plan.nodes > 1 and plan.launcher is not Launcher.MPI else None
    return allocation if allocation and plan.nodes <= len(allocation.hosts) and not simulated_count() else None


def share_temporary_folders(plans: Iterable[Plan]) -> None:
    """Ranks share `tmp_path`, and a cluster's /tmp is each host's own. pytest's --basetemp still wins."""
    if any(map(allocation_for, plans)):
        with contextlib.suppress(OSError):  # each test then says what is not shared
            (root := paths.cache() / paths.CACHE_DATA / "shared").mkdir(parents=True, exist_ok=True)
            os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", str(root))


def run_on_hosts(job: Job, allocation: Allocation, live_output: bool, answer: Answer | None) -> Observed:
    """Each host leases its own part of the job's GPUs."""
    assert job.test
    plan = dataclasses.replace(job.plan, launcher=Launcher.SPAWN) if job.plan.launcher is Launcher.FORK else job.plan
    environ = {name: value for name, value in job.environ.items() if not (name.endswith("_IFNAME") and value == "lo")}
    job = dataclasses.replace(job, plan=plan, environ=environ, test=dataclasses.replace(job.test, post_mortem=False))
    with contextlib.ExitStack() as cleanup:
        hosts = Hosts(allocation, cleanup)
        seen = Supervisor(job, hosts, live_output, None, answer).run()
    seen.harness_fault = hosts.fault or seen.harness_fault
    return seen


@dataclass
class _Node:
    number: int
    host: str
    srun: subprocess.Popen[bytes]
    wire: Wire
    silent_at: float  # when it is lost, unless it speaks
    ready: Message | None = None
    swept: bool = False

    def __str__(self) -> str:
        return f"node {self.number} ({self.host})"


class Hosts:
    _job: Job

    def __init__(self, allocation: Allocation, cleanup: contextlib.ExitStack) -> None:
        self._allocation, self._cleanup = allocation, cleanup
        self.wire, self._to_supervisor = (Wire(cleanup.enter_context(end)) for end in socket.socketpair())
        self.fault = ""
        self._nodes: list[_Node] = []
        self._ranks: dict[int, tuple[Wire, int]] = {}  # each one's wire to the supervisor, and its output
        self._clock, self._ping_at = RunningClock(), 0.0
        self._sweeping = False
        self._relay = threading.Thread(target=self._relay_until, args=[self._all_swept], daemon=True)

    def start(self, job: Job) -> None:
        assert job.test
        self._job, hosts = job, self._allocation.hosts[: job.plan.nodes]
        if faults := [_lost[host] for host in hosts if host in _lost]:
            self._fail(f"in an earlier test, {faults[0]}")
            return
        self._cleanup.callback(self._dismiss)
        for number, host in enumerate(hosts):
            self._nodes.append(self._launch(number, host))
        with tempfile.NamedTemporaryFile(dir=job.test.basetemp) as shared:
            sent = base64.b64encode(pickle.dumps(job)).decode()
            for node in self._nodes:  # in order, or two tests could each hold the GPUs that the other waits for
                node.wire.send("prepare", job=sent, node=node.number, shared=shared.name)
                self._relay_until(lambda: bool(node.ready))  # noqa: B023
        if not self.fault:
            self._tell_all("start", nodes=[node.ready for node in self._nodes])
            self._relay.start()

    def signal(self, pid: int, number: int) -> None:
        self._wire_to(pid - _NO_PID).send("signal", rank=pid - _NO_PID, number=number)

    def sweep(self) -> None:
        self._sweeping = True
        if self._relay.is_alive():
            self._tell_all("sweep")
            self._relay.join()

    def _launch(self, number: int, host: str) -> _Node:
        ours, theirs = socket.socketpair()
        self._cleanup.enter_context(ours).settimeout(SILENCE_SECONDS)
        theirs.settimeout(None)
        command = [*_SRUN, f"--jobid={self._allocation.job}", f"--nodelist={host}"]
        with theirs, (self._job.folder / f"srun-{number}").open("wb") as log:
            srun = subprocess.Popen(
                [*command, sys.executable, "-m", "torchmatrix.ranks.agent"],
                env={**outside_any_job(), **self._allocation.settings},
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=log,
                start_new_session=True,  # Ctrl-C is for pytest
            )
        return _Node(number, host, srun, Wire(ours), self._clock.now() + _FIRST_WORD_SECONDS)

    def _dismiss(self) -> None:
        """Their links have closed, so the agents leave. srun would wait for one that it cannot reach."""
        for node in self._nodes:
            for end in (node.srun.terminate, node.srun.kill):
                try:
                    node.srun.wait(1 if node.host in _lost else _LEAVING_SECONDS)
                except subprocess.TimeoutExpired:
                    end()
            node.srun.wait()

    def _all_swept(self) -> bool:
        return all(node.swept for node in self._nodes)

    def _relay_until(self, done: Callable[[], bool]) -> None:
        try:
            while not (self.fault or done()):
                self._relay_once()
        except (OSError, ValueError) as error:  # the latter where Ctrl-C has closed the links
            self._fail(f"cannot follow the ranks on other hosts: {error}")

    def _relay_once(self) -> None:
        if self._clock.now() >= self._ping_at:
            self._ping_at = self._clock.now() + 1
            self._tell_all("ping")
        near = {wire: rank for rank, (wire, _) in self._ranks.items() if wire.open}
        readable = select.select([*near, *(node.wire for node in self._nodes)], [], [], TICK)[0]
        for wire in near.keys() & readable:
            for message in wire.receive():
                self._wire_to(near[wire]).send("for-rank", rank=near[wire], message=message)
        for node in self._nodes:
            if node.wire in readable:
                self._hear(node)
            elif self._clock.now() > node.silent_at:
                _lost[node.host] = f"{node} stopped answering: {_DOWN_OR_CUT}"
                self._fail(_lost[node.host])

    def _hear(self, node: _Node) -> None:
        for message in (each for each in node.wire.receive() if isinstance(each, dict)):  # a site's prolog may print
            self._take(node, message)
            node.silent_at = self._clock.now() + SILENCE_SECONDS
        if not node.wire.open:
            said = (self._job.folder / f"srun-{node.number}").read_text(errors="replace")[-2000:]
            self._fail(f"{node} was lost: its SLURM step has ended\n{said}")

    def _take(self, node: _Node, message: Message) -> None:
        event = message.get("event")
        if event == "ready":
            node.ready = message
        elif event == "unfit":
            self._fail(f"{node} cannot run its ranks: {message['why']}")
        elif event == "from-rank":
            self._pass_on(message["rank"], message["message"])
        elif event == "output" and message["rank"] in self._ranks:
            self._write(self._ranks[message["rank"]][1], message["data"].encode("latin-1"))
        elif event == "file":
            with (self._job.folder / message["name"]).open("ab") as file:
                file.write(message["data"].encode("latin-1"))
        elif event == "launcher-exited":
            self._to_supervisor.send(**message)
        elif event == "swept":
            node.swept = True
            if message["unreached"] is not None:
                self._fail(f"{node} cannot reach {self._nodes[message['unreached']]}: {_DOWN_OR_CUT}")

    def _pass_on(self, rank: int, message: Message) -> None:
        if self._sweeping:  # nobody listens any more
            return
        if message["event"] == "attached":
            wire, output = self._ranks[rank] = attach(self._job, rank, message["size"])
            self._cleanup.callback(wire.close)
            self._cleanup.callback(os.close, output)
            wire.connection.settimeout(_LEAVING_SECONDS)
            os.set_blocking(output, False)
        else:
            self._ranks[rank][0].send(**{**message, **({"pid": _NO_PID + rank} if "pid" in message else {})})

    def _write(self, output: int, data: bytes) -> None:
        """While the supervisor sweeps it does not read, so what its pipe has no room for is dropped."""
        while data:
            if select.select([], [output], [], 0 if self._sweeping else TICK)[1]:
                data = data[os.write(output, data) :]
            elif self._sweeping:
                return

    def _wire_to(self, rank: int) -> Wire:
        return self._nodes[rank // self._job.plan.per_node].wire

    def _tell_all(self, event: str, **fields: Any) -> None:
        for node in self._nodes:
            node.wire.send(event, **fields)

    def _fail(self, fault: str) -> None:
        """The first fault stands. The supervisor stops waiting, as it does for a fork server that has gone."""
        self.fault = self.fault or fault
        with contextlib.suppress(OSError):
            self._to_supervisor.connection.shutdown(socket.SHUT_WR)
