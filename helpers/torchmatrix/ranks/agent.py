"""Runs one node's ranks on another host, for hosts.py: `srun python -m torchmatrix.ranks.agent`.

Its standard streams, which SLURM carries, are its only link with pytest. It passes on all that its ranks say, and kills
them when the link closes or falls silent.
"""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import functools
import json
import os
import pickle
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torchmatrix.machine.hardware import Gpu, find_gpus, visibility_variables
from torchmatrix.machine.keeper import adopt_orphans, kill_descendants
from torchmatrix.ranks import launchers
from torchmatrix.ranks.job import Job
from torchmatrix.ranks.leases import lease_gpus, lease_port
from torchmatrix.ranks.wire import Message, Wire

SILENCE_SECONDS = 30  # after which each end takes the other for lost. They speak once a second
_CONNECT_SECONDS = 10
_PIECE = 1 << 15  # of output or of a file, in one message


class Agent:
    _job: Job
    _node: int

    def __init__(self, folder: Path, cleanup: contextlib.ExitStack) -> None:
        self._folder, self._cleanup = folder, cleanup
        self._selector = selectors.DefaultSelector()
        self._speaking = threading.Lock()
        self._heard = b""
        self._gpus: Sequence[Gpu] = ()
        self._peers: Sequence[tuple[str, int]] = ()
        self._launchers: list[subprocess.Popen[bytes]] = []
        self._ranks: dict[Wire, int] = {}
        self._pids: dict[int, int] = {}
        self._sent: dict[Path, int] = {}  # of each file, how many bytes

    def serve(self) -> None:
        self._selector.register(0, selectors.EVENT_READ, self._hear_pytest)
        while True:
            self._pump(0.02)
            for file in (*self._folder.glob("stack-*"), *self._folder.glob("launch.log")):
                self._send_file(file)
            for launcher in [each for each in self._launchers if each.poll() is not None]:
                self._launchers.remove(launcher)
                self._send_file(self._job.launch_log)
                self._send("launcher-exited", status=launcher.returncode)

    def _pump(self, seconds: float) -> bool:
        for key, _ in (ready := self._selector.select(seconds)):
            if key.fd in self._selector.get_map():  # an earlier one may have read it to its end
                key.data()
        return bool(ready)

    def _send(self, event: str, **fields: Any) -> None:
        with self._speaking:
            print(json.dumps({"event": event, **fields}), flush=True)

    def _send_file(self, path: Path) -> None:
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            file.seek(self._sent.get(path, 0))
            while piece := file.read(_PIECE):
                self._send("file", name=path.name, data=piece.decode("latin-1"))
            self._sent[path] = file.tell()

    def _hear_pytest(self) -> None:
        if not (data := os.read(0, 1 << 20)):
            raise SystemExit
        signal.alarm(SILENCE_SECONDS)
        *lines, self._heard = (self._heard + data).split(b"\n")
        for message in map(json.loads, filter(None, lines)):
            self._obey(message)

    def _obey(self, message: Message) -> None:
        event = message["event"]
        if event == "ping":
            self._send("pong")
        elif event == "prepare":
            job = pickle.loads(base64.b64decode(message["job"]))
            self._job, self._node = dataclasses.replace(job, folder=self._folder), message["node"]
            # It may wait long for GPUs, and pings must be answered meanwhile.
            threading.Thread(target=self._prepare, args=[Path(message["shared"])], daemon=True).start()
        elif event == "start":
            self._start(message["nodes"])
        elif event == "for-rank":
            next(wire for wire, rank in self._ranks.items() if rank == message["rank"]).send(**message["message"])
        elif event == "signal":
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pids[message["rank"]], message["number"])
        elif event == "sweep":
            self._sweep()

    def _prepare(self, shared: Path) -> None:
        job, hold = self._job, self._cleanup.enter_context
        try:
            if not shared.exists():
                raise OSError(f"it does not share {shared.parent}. Give pytest a --basetemp that every node sees")
            for folder in (job.cwd, job.started_in):
                folder.stat()
            if count := min(job.gpus, job.plan.per_node):
                if len((inventory := find_gpus()).together(count)) < count:
                    raise OSError(f"the test needs {count} of its GPUs, and found {inventory}")
                self._gpus = hold(lease_gpus(inventory.together(count), count))
            door = hold(socket.create_server(("", 0)))  # at which the others knock, and which never opens
            ports = {"port": hold(lease_port()), "store": hold(lease_port()), "door": door.getsockname()[1]}
        except OSError as error:
            self._send("unfit", why=str(error))
        else:
            self._send("ready", host=socket.gethostname(), **ports)

    def _start(self, nodes: Sequence[Message]) -> None:
        job, first = self._job, nodes[0]
        self._peers = [(each["host"], each["door"]) for each in nodes]
        # A job lists the GPUs of all its nodes, and each node takes its own part.
        gpus = [*self._gpus] * (job.plan.nodes if job.gpus >= job.plan.size else 1)
        meeting = {"MASTER_ADDR": first["host"], "MASTER_PORT": str(first["port"])}
        environ = {**job.environ, **meeting, **visibility_variables(gpus)}
        job = dataclasses.replace(
            job, port=first["port"], environ=environ, store=f"tcp://{first['host']}:{first['store']}"
        )
        job.save()
        listener = socket.create_server(job.socket, family=socket.AF_UNIX)
        self._selector.register(listener, selectors.EVENT_READ, lambda: self._accept(listener))
        commands = launchers.commands(job)
        each = len(commands) // job.plan.nodes
        with job.launch_log.open("ab") as log:
            for command, variables in commands[self._node * each :][:each]:
                streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
                self._launchers.append(subprocess.Popen(command, env=variables, **streams))

    def _accept(self, listener: socket.socket) -> None:
        wire = Wire(listener.accept()[0])
        self._selector.register(wire, selectors.EVENT_READ, functools.partial(self._hear_rank, wire))

    def _hear_rank(self, wire: Wire) -> None:
        for message in wire.receive():
            if message["event"] == "attached":
                self._ranks[wire], pipe = message["rank"], wire.descriptors.pop()
                self._selector.register(
                    pipe, selectors.EVENT_READ, functools.partial(self._read, pipe, message["rank"])
                )
            rank = self._ranks[wire]
            if message["event"] == "started":
                self._pids[rank] = message["pid"]
            # The supervisor reads these files when it hears such a message.
            files = {
                "torn-down": [self._job.coverage_file(rank)],
                "exited": [self._job.stack_file(rank), self._job.launch_log],
            }
            for file in files.get(message["event"], ()):
                self._send_file(file)
            self._send("from-rank", rank=rank, message=message)
        if not wire.open:
            self._selector.unregister(wire)

    def _read(self, pipe: int, rank: int) -> None:
        if data := os.read(pipe, _PIECE):
            self._send("output", rank=rank, data=data.decode("latin-1"))
        else:
            self._selector.unregister(pipe)

    def _sweep(self) -> None:
        self._launchers.clear()
        kill_descendants()
        while self._pump(0):
            pass
        # pytest may still reach two hosts that no longer reach each other.
        self._send("swept", unreached=next((n for n, peer in enumerate(self._peers) if not _answers(*peer)), None))


def _answers(host: str, port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection((host, port), _CONNECT_SECONDS):
        return True
    return False


def main() -> None:
    adopt_orphans()
    for number in (signal.SIGALRM, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(f"ended by {signal.Signals(number).name}"))
    signal.alarm(SILENCE_SECONDS)
    with tempfile.TemporaryDirectory(prefix="tm-", dir="/tmp") as folder, contextlib.ExitStack() as cleanup:
        try:
            Agent(Path(folder), cleanup).serve()
        finally:
            kill_descendants()
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # what is left to say could wait for ever on a cut link


if __name__ == "__main__":
    main()
