"""Has the kernel hold some system calls until a thread of ours has answered. See seccomp_unotify(2)."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import os
import platform
import queue
import struct
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from torchmatrix.session.isolation.kernel import call

_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}  # a column of _NUMBERS, and the audit code
# fmt: off
_NUMBERS: Mapping[str, tuple[int | None, int | None]] = {
    "open": (2, None), "creat": (85, None), "openat": (257, 56), "truncate": (76, 45),
    "mkdir": (83, None), "mkdirat": (258, 34), "rmdir": (84, None), "unlink": (87, None), "unlinkat": (263, 35),
    "rename": (82, None), "renameat": (264, 38), "renameat2": (316, 276), "link": (86, None), "linkat": (265, 37),
    "chmod": (90, None), "fchmod": (91, 52), "fchmodat": (268, 53), "fchmodat2": (452, 452),
    "chown": (92, None), "fchown": (93, 55), "lchown": (94, None), "fchownat": (260, 54),
    "utime": (132, None), "utimes": (235, None), "futimesat": (261, None), "utimensat": (280, 88),
    "setxattr": (188, 5), "lsetxattr": (189, 6), "fsetxattr": (190, 7),
    "removexattr": (197, 14), "lremovexattr": (198, 15), "fremovexattr": (199, 16),
    "bind": (49, 200), "listen": (50, 201), "connect": (42, 203), "sendto": (44, 206), "sendmsg": (46, 211),
    "seccomp": (317, 277),
}
# fmt: on
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# These are held only where an argument has one of these bits, so reading a file and sending cost nothing.
_ONLY_IF = {"open": (1, _WRITES), "openat": (2, _WRITES), "sendto": (5, 0xFFFFFFFF)}
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _HOLD = 0x7FFF0000, 0x7FC00000
_SET_FILTER, _NEW_LISTENER, _WAIT_KILLABLY, _GO_ON = 1, 1 << 3, 1 << 5, 1
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_HELD, _ANSWER = struct.Struct("=QIIiIQ6Q"), struct.Struct("=QqiI")


@dataclass(frozen=True)
class HeldCall:
    name: str
    process: int
    arguments: tuple[int, ...]

    def integer(self, index: int) -> int:
        return ctypes.c_int(self.arguments[index]).value

    def memory(self, address: int, size: int) -> bytes:
        """It is shorter where the memory ends."""
        descriptor = os.open(f"/proc/{self.process}/mem", os.O_RDONLY)
        try:
            return os.pread(descriptor, size, address)
        finally:
            os.close(descriptor)


def hold_calls(answer: Callable[[HeldCall], int]) -> None:
    """Of this thread and all that it starts. `answer` returns an errno, or 0 to let the call go on.

    It runs in a thread that is started first, and so is bound by nothing that this one takes on from here.
    """
    if platform.machine() not in _ARCHITECTURES:
        raise OSError(errno.ENOSYS, f"watching system calls: torchmatrix does not know those of {platform.machine()}")
    column, architecture = _ARCHITECTURES[platform.machine()]
    numbers = {name: number for name, both in _NUMBERS.items() if (number := both[column]) is not None}
    seccomp, listeners = numbers.pop("seccomp"), queue.SimpleQueue[int]()
    threading.Thread(
        target=_serve, args=(listeners, {n: name for name, n in numbers.items()}, answer), daemon=True
    ).start()
    code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *each) for each in _filter(numbers, architecture)))
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(code))
    try:  # from Linux 5.19, a signal need not interrupt a call that we are looking at
        listeners.put(call("watching system calls", seccomp, _SET_FILTER, _NEW_LISTENER | _WAIT_KILLABLY, program))
    except OSError:
        listeners.put(call("watching system calls", seccomp, _SET_FILTER, _NEW_LISTENER, program))


def _filter(numbers: Mapping[str, int], architecture: int) -> Iterator[tuple[int, int, int, int]]:
    """Classic BPF: an operation, the instructions to skip if it holds and if not, and an operand."""
    yield from ((_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, architecture), (_RETURN, 0, 0, _ALLOW), (_LOAD, 0, 0, 0))
    for name, number in numbers.items():
        body = [(_RETURN, 0, 0, _HOLD)]
        if name in _ONLY_IF:
            argument, bits = _ONLY_IF[name]
            body = [(_LOAD, 0, 0, 16 + 8 * argument), (_IF_ANY_BIT, 0, 1, bits), *body, (_RETURN, 0, 0, _ALLOW)]
        yield from ((_IF_EQUAL, 0, len(body), number), *body)
    yield _RETURN, 0, 0, _ALLOW


def _serve(listeners: queue.SimpleQueue[int], names: Mapping[int, str], answer: Callable[[HeldCall], int]) -> None:
    listener = listeners.get()
    while True:
        with contextlib.suppress(FileNotFoundError, InterruptedError):  # the caller has ended meanwhile
            fcntl.ioctl(listener, _RECEIVE, held := bytearray(_HELD.size))
            identity, process, _, number, _, _, *arguments = _HELD.unpack(held)
            try:
                error = answer(HeldCall(names[number], process, tuple(arguments)))
            except Exception:  # what cannot be examined is refused
                error = errno.EPERM
            fcntl.ioctl(listener, _SEND, bytearray(_ANSWER.pack(identity, 0, -error, 0 if error else _GO_ON)))
