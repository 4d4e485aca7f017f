"""Makes sure that no rank, and nothing that a rank started, outlives its test."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import gc
import os
import re
import signal
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from torchmatrix.inject.gpus import driver_is_started
from torchmatrix.machine.keeper import children, signal_when_parent_dies

if sys.platform != "win32":
    import resource

_HUGE_PAGE, _MADV_COLLAPSE = 2 << 20, 25


def die_with_parent() -> None:
    signal_when_parent_dies(signal.SIGKILL)


def wake_without_preempting() -> None:
    """Threads of this process and its children, when they wake, let the running thread finish its turn.

    gloo's socket thread spins while another thread holds a connection's lock. If it has just taken that thread's core,
    it spins for a whole time slice, which with few cores makes every collective take a millisecond or more.
    """
    with contextlib.suppress(AttributeError, OSError):  # Linux only, and a sandbox may refuse
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Imports make many objects and next to no garbage, so nothing is collected in the block, nor its objects after.

    Otherwise each fork's first collection would touch, and so copy, every page.
    """
    thresholds = gc.get_threshold()
    gc.set_threshold(0)  # and not gc.disable, since a module that calls it as it is imported must have its way
    try:
        yield
    finally:
        gc.freeze()
        if not gc.get_threshold()[0]:
            gc.set_threshold(*thresholds)


def gather_into_huge_pages() -> None:
    """A fork copies, and an exit drops, one table entry for each page. With huge pages there are 512 times fewer.

    Linux can do this from 6.1. Elsewhere nothing happens.
    """
    with contextlib.suppress(OSError):
        regions = re.findall(
            r"^(\w+)-(\w+) rw-p \w+ 00:00 .*?^Rss: +(\d+)", Path("/proc/self/smaps").read_text(), re.M | re.S
        )
        for start, end, resident in ((int(low, 16), int(high, 16), 1024 * int(kB)) for low, high, kB in regions):
            if 2 * resident > end - start >= _HUGE_PAGE:  # a sparse one, such as a stack, would only grow
                ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), _MADV_COLLAPSE)


def skip_garbage_collection() -> None:
    """For an interpreter that lives for one test. Collecting, during torch's imports and at exit, doubles its time."""
    gc.disable()
    atexit.register(gc.freeze)


def kill_session(leader: int) -> None:
    """The last resort, when those who should have cleaned up were killed themselves."""
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(process.pid) == leader:
                for victim in [*process.children(recursive=True), process]:
                    victim.kill()


def has_started_cuda() -> bool:
    """Whether this process, or the one that it was forked from, has started CUDA. No fork of it can then use CUDA."""
    cuda: Any = sys.modules.get("torch.cuda")
    # In a fork, is_initialized() is false whatever the parent did. The flag behind it is not.
    if driver_is_started() or (cuda is not None and (cuda.is_initialized() or getattr(cuda, "_initialized", False))):
        return True
    # Short of that, torch.cuda.is_available() can start the driver, which opens this device. NVML does not.
    return any(os.path.realpath(link) == "/dev/nvidia-uvm" for link in Path("/proc/self/fd").glob("*"))


def torch_refuses_cuda_to_forks() -> bool:
    """torch marks every fork of a process that has so much as counted GPUs through CUDA. Only a fork can tell."""
    is_marked = getattr(sys.modules.get("torch.cuda"), "_is_in_bad_fork", None)
    if is_marked is None:
        return False
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Python 3.12 warns of any fork beside a thread
        pid = os.fork()
    if pid == 0:
        os._exit(is_marked())
    return bool(os.waitpid(pid, 0)[1])


def cannot_be_forked(for_gpus: bool) -> bool:
    """Whether this process holds something that would not work in a fork, or that ranks must start for themselves."""
    distributed: Any = sys.modules.get("torch.distributed")
    has_a_group = distributed and distributed.is_available() and distributed.is_initialized()
    return bool(has_a_group or has_started_cuda() or (for_gpus and torch_refuses_cuda_to_forks()))


def has_started_children() -> bool:
    """Whether this process has had child processes, ended or not."""
    return bool(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss or children())
