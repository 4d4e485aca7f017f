"""Makes sure that no rank, and nothing that a rank started, outlives its test."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import gc
import os
import signal
import sys
from pathlib import Path

import psutil

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_libc = ctypes.CDLL(None) if sys.platform == "linux" else None


def adopt_orphans() -> None:
    """Descendants whose parent dies become this process's children, even those that left its session."""
    if _libc:
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    if _libc:
        _libc.prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


def wake_without_preempting() -> None:
    """Threads of this process and its children, when they wake, let the running thread finish its turn.

    gloo's socket thread spins while another thread holds a connection's lock. If it has just taken that thread's core,
    it spins for a whole time slice, which with few cores makes every collective take a millisecond or more.
    """
    with contextlib.suppress(AttributeError, OSError):  # Linux only, and a sandbox may refuse
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def skip_garbage_collection() -> None:
    """For an interpreter that lives for one test. Collecting, during torch's imports and at exit, doubles its time."""
    gc.disable()
    atexit.register(gc.freeze)


def kill_descendants() -> None:
    """Kills and reaps one generation after another, as each is adopted."""
    while children := _children():
        for pid in children:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        for pid in children:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)


def kill_session(leader: int) -> None:
    """The last resort, when those who should have cleaned up were killed themselves."""
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(process.pid) == leader:
                for victim in [*process.children(recursive=True), process]:
                    victim.kill()


def has_started_cuda() -> bool:
    """Whether CUDA is unusable in a fork of this process."""
    cuda = sys.modules.get("torch.cuda")
    if cuda is not None and cuda.is_initialized():
        return True
    # Short of that, torch.cuda.is_available() can start the driver, which opens this device. NVML does not.
    return any(os.path.realpath(link) == "/dev/nvidia-uvm" for link in Path("/proc/self/fd").glob("*"))


def _children() -> list[int]:
    try:  # psutil would read every process on the machine, for each test
        return [int(pid) for pid in Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()]
    except OSError:
        return [child.pid for child in psutil.Process().children(recursive=True)]
