"""Runs a command, and makes sure that nothing which it started outlives it, or outlives whoever asked for it.

Run as a script, with only the standard library: `python keeper.py PARENT_PID COMMAND...`. It ends as the command did.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
import time

NOT_STARTED = 127  # as in a shell
WATCHED = {signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT}
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_SECONDS_TO_CLEAN_UP = 5


def kept(command: list[str]) -> list[str]:
    """The command line that runs `command` under a keeper. SIGTERM to the keeper stops all of it."""
    return [sys.executable, "-I", __file__, str(os.getpid()), *command]


def adopt_orphans() -> None:
    """Descendants whose parent dies become this process's children, even those that left its session."""
    _set(_PR_SET_CHILD_SUBREAPER, 1)


def signal_when_parent_dies(number: int) -> None:
    _set(_PR_SET_PDEATHSIG, int(number))


def kill_descendants() -> None:
    """Kills and reaps one generation after another, as each is adopted."""
    while generation := children():
        for pid in generation:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        for pid in generation:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)


def children() -> list[int]:
    """Of this process's main thread, which is also where orphans go."""
    with contextlib.suppress(OSError), open(f"/proc/self/task/{os.getpid()}/children") as listing:
        return [int(pid) for pid in listing.read().split()]
    try:  # it reads every process on the machine, so only where the kernel keeps no list
        import psutil
    except ImportError:
        return []
    return [child.pid for child in psutil.Process().children(recursive=True)]


def _set(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def keep(parent: int, command: list[str]) -> int:
    """Runs the command, ends all that it left, and returns its status."""
    signal.pthread_sigmask(signal.SIG_BLOCK, WATCHED)
    adopt_orphans()
    signal_when_parent_dies(signal.SIGTERM)
    if os.getppid() != parent:
        return 1
    try:
        restored = (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ)
        child = os.posix_spawnp(command[0], command, os.environ, setsigmask=(), setsigdef=restored)
    except OSError as error:
        sys.stderr.write(f"{command[0]}: {error.strerror}\n")
        return NOT_STARTED
    status = None
    # Ctrl-C reaches the command by itself, which may well go on, as a shell does.
    while status is None and signal.sigwait(WATCHED) not in (signal.SIGTERM, signal.SIGHUP):
        status = _reap(child)
    if status is None:
        status = _stop(child)
    kill_descendants()
    return status


def _reap(child: int) -> int | None:
    """Reaps whatever has ended, and returns the child's status if it is among them."""
    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
        if ended[0] == child:
            return os.waitstatus_to_exitcode(ended[1])
    return None


def _stop(child: int) -> int:
    os.kill(child, signal.SIGINT)
    deadline = time.monotonic() + _SECONDS_TO_CLEAN_UP
    while (status := _reap(child)) is None and time.monotonic() < deadline:
        time.sleep(0.02)
    if status is None:
        os.kill(child, signal.SIGKILL)
    return -signal.SIGKILL if status is None else status


def end_as(status: int) -> None:
    if status < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the command has left its own
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
        os.kill(os.getpid(), -status)
    sys.exit(status)


if __name__ == "__main__":
    end_as(keep(int(sys.argv[1]), sys.argv[2:]))
