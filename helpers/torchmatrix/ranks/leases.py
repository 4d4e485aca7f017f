"""Exclusive use of GPUs and ports, across all runs on a machine. The kernel frees a lease when its holder dies."""

from __future__ import annotations

import contextlib
import os
import random
import socket
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from torchmatrix.machine.hardware import Gpu

if sys.platform != "win32":
    import fcntl

_PORTS = range(20_000, 32_000)  # below the range from which Linux gives ports to outgoing connections
_held: set[int] = set()


@contextlib.contextmanager
def lease_gpus(gpus: Sequence[Gpu], count: int) -> Iterator[list[Gpu]]:
    """Waits for `count` of these GPUs.

    Only the test at the head of the queue takes GPUs, and it keeps each one that comes free, so a stream of narrow
    tests cannot starve a wide one. The queue is a lock for each GPU, so runs on separate GPUs never meet.
    """
    if count == 0:
        yield []
        return
    folder = _shared_folder()
    with contextlib.ExitStack() as leases:
        taken: list[Gpu] = []
        with contextlib.ExitStack() as queue:
            for uuid in sorted(gpu.uuid for gpu in gpus):
                queue.enter_context(locked(folder / f"{_file_name(uuid)}.queue"))
            while True:
                for gpu in gpus:
                    if len(taken) < count and gpu not in taken:
                        with contextlib.suppress(BlockingIOError):
                            leases.enter_context(locked(folder / _file_name(gpu.uuid), wait=False))
                            taken.append(gpu)
                if len(taken) == count:
                    break
                time.sleep(0.02)
        yield sorted(taken, key=gpus.index)


@contextlib.contextmanager
def lease_port() -> Iterator[int]:
    """A free TCP port. Holding the UDP port of the same number keeps every other test away from it."""
    for port in map(random.SystemRandom().choice, [_PORTS] * 1000):  # a test may have seeded the global generator
        with socket.socket(type=socket.SOCK_DGRAM) as claim:
            try:
                claim.bind(("127.0.0.1", port))
                with socket.socket() as trial:
                    trial.bind(("", port))
            except OSError:
                continue
            yield port
            return
    raise OSError(f"no port is free from {_PORTS.start} to {_PORTS.stop}")


@contextlib.contextmanager
def locked(path: Path, shared: bool = False, wait: bool = True) -> Iterator[None]:
    try:
        # Without O_CREAT first: Linux refuses that flag for another user's file in a sticky folder.
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    except FileNotFoundError:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_CREAT)
        with contextlib.suppress(PermissionError):
            os.fchmod(descriptor, 0o444)
    _held.add(descriptor)
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        _held.discard(descriptor)
        os.close(descriptor)


def _shared_folder() -> Path:
    # Not the temporary folder of the moment: CI jobs on one machine each have their own.
    folder = Path(os.environ.get("TORCHMATRIX_LEASES") or "/tmp/torchmatrix-leases")
    with contextlib.suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    return folder


def _file_name(uuid: str) -> str:
    return uuid.replace("/", "-")


def _drop_in_child() -> None:
    """A fork shares its parent's locks, and would keep them after the parent let go."""
    while _held:
        os.close(_held.pop())


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_drop_in_child)
