"""The fork server: a copy of pytest as it was after collection, from which every rank is started.

    pytest -> keeper -> server -> ranks

The keeper imports what ranks would otherwise each import, and replaces the server if it dies. Both adopt orphans,
and kill all their descendants when pytest goes away, however it goes.

CUDA does not survive a fork. Where collection has started it, the keeper is a fresh interpreter that imports only
torch, and each rank collects its own test.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import select
import shutil
import signal
import socket
import sys
import tempfile
import threading
import traceback
import warnings
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from torchmatrix.machine.keeper import adopt_orphans, kill_descendants
from torchmatrix.ranks import launchers, processes
from torchmatrix.ranks.job import Job, Launcher
from torchmatrix.ranks.wire import Message, Wire, attach

RunRank = Callable[[Job, int, Wire, int], NoReturn]  # job, rank, wire, output descriptor
# The first optimizer imports torch._dynamo, which would cost every rank a second or more. The first step of DDP imports
# the profiler's module, in the releases that have it.
TORCH_PRELOAD = ("torch", "torch.distributed", "torch._dynamo", "torch.profiler._cupti_monitor", "numpy.random")
_PATIENCE = 300  # seconds for the imports, which can be slow on a cold network disk


_open_wires: weakref.WeakSet[Wire] = weakref.WeakSet()
if sys.platform != "win32":
    # A process that a test forks must not hold these open: their closing is how pytest's death shows.
    os.register_at_fork(after_in_child=lambda: list(map(Wire.close, _open_wires)))


class ServerLost(Exception):
    pass


class ForkServer:
    """pytest's handle on the server."""

    def __init__(self, prepare: Callable[[], RunRank] | None, preload: Sequence[str]) -> None:
        """With `prepare`, a copy of this process, in which that gives the function that runs a rank."""
        short = len(tempfile.gettempdir()) < 40  # a socket's path holds about 100 bytes
        self.folder = Path(tempfile.mkdtemp(prefix="tm-", dir=None if short else "/tmp"))
        ours, theirs = socket.socketpair()
        ours.settimeout(None)
        theirs.settimeout(None)
        self.wire = Wire(ours)
        self._ready: Message | None = None
        _open_wires.add(self.wire)
        if prepare:
            self.pid = _fork_from_new_thread(lambda: _keep(Wire(theirs), self.folder, prepare, preload))
        else:
            theirs.set_inheritable(True)
            command = [sys.executable, "-m", __name__, str(theirs.fileno()), str(self.folder), *preload]
            self.pid = os.posix_spawn(sys.executable, command, os.environ)
        theirs.close()

    def can_fork(self, for_gpus: bool) -> bool:
        """Waits for the imports. False if they, or collection, have made CUDA unusable in a fork."""
        if self._ready is None:
            self._ready = self._expect("ready")
        return not (self._ready["started_cuda"] or (for_gpus and self._ready["refuses_cuda"]))

    def is_alive(self) -> bool:
        """Also drops the news of a server that was replaced between two tests."""
        while self._ready is not None and self.wire.open and select.select([self.wire], [], [], 0)[0]:
            self.wire.receive()
        return self.wire.open

    def start(self, job: Job) -> None:
        job.save()
        self.wire.send("start", folder=str(job.folder))

    def signal(self, pid: int, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)

    def sweep(self) -> None:
        """Returns when the test's last process is gone, and with it its GPU memory."""
        self.wire.send("sweep")
        self._expect("swept", again="sweep")

    def close(self) -> None:
        self.wire.close()
        if self._ready is None:  # still importing, with nothing to clean up
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            if os.waitpid(self.pid, 0)[1]:
                processes.kill_session(self.pid)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _expect(self, event: str, again: str = "") -> Message:
        while self.wire.open and select.select([self.wire], [], [], _PATIENCE)[0]:
            messages = {message["event"]: message for message in self.wire.receive()}
            if event in messages:
                return messages[event]
            if again and "server-died" in messages:  # perhaps with the request in hand
                self.wire.send(again)
        self.wire.close()
        processes.kill_session(self.pid)
        log = self.folder / "server.log"
        raise ServerLost(f"the fork server is gone. {log.read_text(errors='replace')[-2000:] if log.exists() else ''}")


def _fork_from_new_thread(child: Callable[[], None]) -> int:
    """OpenMP keeps a pool for each thread that has used it, and a fork of such a thread hangs in its next use."""
    pids = []
    thread = threading.Thread(target=lambda: pids.append(_fork(child)), name="MainThread", daemon=False)
    sys.stdout.flush()
    sys.stderr.flush()
    thread.start()
    thread.join()
    if not pids:
        raise ServerLost("the fork server could not be started")
    return pids[0]


def _fork(child: Callable[[], None]) -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Python 3.12 warns of any fork beside a thread
        pid = os.fork()
    if pid:
        return pid
    status = 1
    try:
        child()
        status = 0
    except BaseException:
        os.write(2, traceback.format_exc().encode())
    finally:
        os._exit(status)


def _keep(wire: Wire, folder: Path, prepare: Callable[[], RunRank], preload: Sequence[str]) -> None:
    os.setsid()  # Ctrl-C is for pytest. This process must stay to clean up.
    adopt_orphans()
    log = os.open(folder / "server.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for descriptor, source in ((0, os.open(os.devnull, os.O_RDONLY)), (1, log), (2, log)):
        os.dup2(source, descriptor)
    run_rank = prepare()
    with warnings.catch_warnings(), processes.importing():
        warnings.simplefilter("ignore")
        for module in preload:
            with contextlib.suppress(Exception):  # a test that needs it will fail with the real error
                importlib.import_module(module)
    processes.gather_into_huge_pages()
    wire.send("ready", started_cuda=processes.has_started_cuda(), refuses_cuda=processes.torch_refuses_cuda_to_forks())
    # `pkill pytest` signals these copies too. They leave once pytest has.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    while status := os.waitpid(_fork(_Server(wire, run_rank).serve), 0)[1]:
        kill_descendants()
        wire.send("server-died", status=os.waitstatus_to_exitcode(status))
    shutil.rmtree(folder, ignore_errors=True)


class _Server:
    def __init__(self, wire: Wire, run_rank: RunRank) -> None:
        self._wire = wire
        self._run_rank = run_rank
        self._ranks: dict[int, Wire] = {}
        self._launchers: set[int] = set()
        self._wakeup = (-1, -1)

    def serve(self) -> None:
        adopt_orphans()
        self._wakeup = os.pipe()
        os.set_blocking(self._wakeup[1], False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._wakeup[1], warn_on_full_buffer=False)
        while self._wire.open:
            readable = select.select([self._wire.fileno(), self._wakeup[0]], [], [])[0]
            if self._wakeup[0] in readable:
                os.read(self._wakeup[0], 4096)
                self._reap()
            for message in self._wire.receive() if self._wire.fileno() in readable else ():
                if message["event"] == "start":
                    self._start(Job.load(message["folder"]))
                else:
                    self._sweep()
                    self._wire.send("swept")
        self._sweep()

    def _start(self, job: Job) -> None:
        if job.plan.launcher is Launcher.FORK:
            for rank in range(job.plan.processes):
                self._fork_rank(job, rank)
            return
        log = (os.POSIX_SPAWN_OPEN, 1, str(job.launch_log), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        for command, environ in launchers.commands(job):
            actions = [log, (os.POSIX_SPAWN_DUP2, 1, 2)]
            self._launchers.add(os.posix_spawn(command[0], command, environ, file_actions=actions))

    def _fork_rank(self, job: Job, rank: int) -> None:
        wire, output = attach(job, rank, job.plan.processes)

        def become_rank() -> None:
            processes.die_with_parent()
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, signal.SIG_DFL)
            for other in (self._wire, *self._ranks.values()):
                other.close()
            for descriptor in self._wakeup:
                os.close(descriptor)
            self._run_rank(job, rank, wire, output)

        self._ranks[_fork(become_rank)] = wire
        os.close(output)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = child[0], os.waitstatus_to_exitcode(child[1])
                if pid in self._ranks:
                    self._ranks[pid].send("exited", status=status)
                    self._ranks.pop(pid).close()
                elif pid in self._launchers:
                    self._wire.send("launcher-exited", status=status)

    def _sweep(self) -> None:
        kill_descendants()
        for wire in self._ranks.values():
            wire.close()
        self._ranks.clear()
        self._launchers.clear()


if __name__ == "__main__":
    from torchmatrix.ranks.rank import collect_in_fork

    _connection = socket.socket(fileno=int(sys.argv[1]))
    _connection.set_inheritable(False)
    _keep(Wire(_connection), Path(sys.argv[2]), lambda: collect_in_fork, sys.argv[3:])
    os._exit(0)
