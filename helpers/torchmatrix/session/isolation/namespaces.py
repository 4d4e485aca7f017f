"""Moves this process into namespaces of its own: users, mounts, processes and, unless it may use it, the network."""

from __future__ import annotations

import fcntl
import os
import socket
import struct
from pathlib import Path

from torchmatrix.session.isolation.kernel import call

_MOUNTS, _IPC, _USERS, _PROCESSES, _NETWORK = 0x20000, 0x8000000, 0x10000000, 0x20000000, 0x40000000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 0x1


def enter(network: bool) -> None:
    """The next child is the first process of the new namespace. When it ends, the kernel ends all the others."""
    entered, tell = os.pipe()
    if not (helper := os.fork()):  # only a process outside may map more ids than its own
        os.close(tell)
        os._exit(_map_ids(os.getppid()) if os.read(entered, 1) else 0)
    call("creating them", "unshare", _USERS | _MOUNTS | _PROCESSES | _IPC | (0 if network else _NETWORK))
    os.write(tell, b"!")
    if number := os.waitstatus_to_exitcode(os.waitpid(helper, 0)[1]):
        raise OSError(number, f"mapping the user: {os.strerror(number)}")
    if not network:
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def _map_ids(process: int) -> int:
    """Everyone keeps their id. Root keeps every id, and so can still read other users' files. Returns an errno."""
    try:
        if os.geteuid():
            Path(f"/proc/{process}/setgroups").write_text("deny")
        for name, own in (("uid_map", os.geteuid()), ("gid_map", os.getegid())):
            ranges = [line.split() for line in Path(f"/proc/self/{name}").read_text().splitlines()]
            lines = [f"{own} {own} 1"] if os.geteuid() else [f"{first} {first} {size}" for first, _, size in ranges]
            Path(f"/proc/{process}/{name}").write_text("\n".join(lines))
    except OSError as error:
        return error.errno or 1
    return 0
