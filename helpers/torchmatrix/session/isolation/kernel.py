"""System calls that Python does not offer."""

from __future__ import annotations

import ctypes
import os

_LIBC = ctypes.CDLL(None, use_errno=True)
_LIBC.syscall.restype = ctypes.c_long
_PR_SET_NO_NEW_PRIVS = 38


def call(what: str, function: str | int, *arguments: int | str | bytes | None) -> int:
    """A function of the C library, or a system call by its number. `what` names it in the error."""
    values = [
        ctypes.c_long(each) if isinstance(each, int) else os.fsencode(each) if isinstance(each, str) else each
        for each in arguments
    ]
    if isinstance(function, int):
        answer = _LIBC.syscall(ctypes.c_long(function), *values)
    else:
        answer = getattr(_LIBC, function)(*values)
    if answer < 0:
        raise OSError(ctypes.get_errno(), f"{what}: {os.strerror(ctypes.get_errno())}")
    return int(answer)


def give_up_privileges() -> None:
    """Landlock and seccomp ask for this of an ordinary user. From here on, sudo gives nothing."""
    call("giving up privileges", "prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
