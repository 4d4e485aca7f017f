"""Answers the system calls that would change a file or reach a service, and notes each that it refuses.

So a refusal has a name, whichever program meets it. It also closes what Landlock leaves open: a file's mode and times,
the user's files in shared memory, the network, and the sockets of local services. It guards against accidents, and not
against a program that is written to get out.
"""

from __future__ import annotations

import errno
import json
import os
import re
import socket
import struct
from collections.abc import Iterator
from pathlib import Path

from torchmatrix.session.isolation.seccomp import HeldCall
from torchmatrix.session.isolation.terms import SHARED_MEMORY, Mechanism, Note, Terms

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _LONGEST_PATH = -100, 0x100, 4096
_BY_DESCRIPTOR = ("fchmod", "fchown", "fsetxattr", "fremovexattr")
_CREATE = ("open", "creat", "openat", "mkdir", "mkdirat")
_NEVER_FOLLOW = ("mkdir", "rmdir", "unlink", "rename", "link", "lchown", "lsetxattr", "lremovexattr")
_FLAGS_AT = {"fchmodat2": 3, "fchownat": 4, "utimensat": 3}
# The sockets of the GPU driver, and of the services that give users their names.
_NEEDED_SOCKETS = re.compile(r"nvidia|/nscd/|/sss/pipes/nss|/systemd/userdb/")
_LISTENING = "0A"  # in /proc/net/tcp


class Gatekeeper:
    def __init__(self, terms: Terms, notes: int) -> None:
        self._network, self._notes = terms.network, notes
        own = terms.layered if terms.mechanism == Mechanism.NAMESPACES else [terms.layer]
        self._writable = tuple(f"{place}/" for place in [*own, *terms.shared])
        self._shares_memory = terms.mechanism == Mechanism.LANDLOCK  # with the whole machine
        self._noted: set[tuple[Note, str]] = set()
        self._own_sockets: set[str] = set()  # inodes

    def answer(self, call: HeldCall) -> int:
        if call.name in ("bind", "listen"):
            self._own_sockets.add(os.readlink(f"/proc/{call.process}/fd/{call.integer(0)}")[len("socket:[") : -1])
            return 0
        if call.name in ("connect", "sendto", "sendmsg"):
            return 0 if self._network else self._answer_connection(call)
        for number, path in enumerate(_paths_of(call)):
            creates, exists = call.name in _CREATE or number > 0, os.path.lexists(path)
            fails_anyway = exists if call.name.startswith("mkdir") else not (exists or creates)
            if not fails_anyway and not self._may_write(path):
                self._note(Note.WRITE, path)
                return errno.EROFS
        return 0

    def _may_write(self, path: str) -> bool:
        if f"{path}/".startswith(self._writable):
            return True
        if self._shares_memory and path.startswith(f"{SHARED_MEMORY}/"):
            top = str(Path(*Path(path).parts[:4]))
            if not os.path.lexists(top):
                self._note(Note.SHARED_MEMORY, top)
            return (Note.SHARED_MEMORY, top) in self._noted
        return path.startswith(("/dev/", "/proc/"))

    def _answer_connection(self, call: HeldCall) -> int:
        place, size = call.arguments[4:] if call.name == "sendto" else call.arguments[1:3]
        if call.name == "sendmsg":
            place, size = struct.unpack("PI", call.memory(place, 12))
        address = call.memory(place, min(size & 0xFFFFFFFF, 128)) if place else b""
        family = struct.unpack("H", address[:2])[0] if address[2:] else socket.AF_UNSPEC
        if family == socket.AF_UNIX:
            return self._answer_local_socket(call, os.fsdecode(address[2:]))
        if family not in (socket.AF_INET, socket.AF_INET6):
            return 0
        host = socket.inet_ntop(family, address[4:8] if family == socket.AF_INET else address[8:24])
        port = int.from_bytes(address[2:4], "big")
        if not _is_this_machine(family, host):
            self._note(Note.CONNECTION, "a name server" if port == 53 else f"{host}, port {port}")
            return errno.ENETUNREACH
        if (listeners := set(_listeners_on(port))) and listeners <= self._own_sockets:
            return 0
        if port and (listeners or not self._shares_memory):  # in a private network, no other listener can be seen
            self._note(Note.CONNECTION, "a name server" if port == 53 else f"port {port} of this machine")
        return errno.ECONNREFUSED

    def _answer_local_socket(self, call: HeldCall, name: str) -> int:
        if name.startswith("\0"):  # an abstract one
            name = name.replace("\0", "@")
            rows = (line.split(None, 7) for line in Path("/proc/net/unix").read_text(errors="replace").splitlines())
            allowed = any(row[7:] == [name] and row[6] in self._own_sockets for row in rows)
        else:
            name = os.path.realpath(os.path.join(f"/proc/{call.process}/cwd", name.partition("\0")[0]))
            allowed = not os.path.exists(name) or name.startswith(self._writable)
        if allowed or _NEEDED_SOCKETS.search(name):
            return 0
        self._note(Note.CONNECTION, name)
        return errno.ECONNREFUSED

    def _note(self, note: Note, what: str) -> None:
        if (note, what) not in self._noted:
            self._noted.add((note, what))
            os.write(self._notes, json.dumps([note, what]).encode() + b"\n")


def _paths_of(call: HeldCall) -> Iterator[str]:
    """The real path of each file that the call would change."""
    process, at = f"/proc/{call.process}", call.name.rstrip("2").endswith("at") and call.name != "creat"
    if call.name in _BY_DESCRIPTOR or (at and not call.arguments[1]):
        yield os.path.realpath(f"{process}/fd/{call.integer(0)}")
        return
    flags = call.arguments[_FLAGS_AT[call.name]] if call.name in _FLAGS_AT else 0
    follows = not call.name.startswith(_NEVER_FOLLOW) and not flags & _AT_SYMLINK_NOFOLLOW
    for index in range(at, (2 if call.name.startswith(("rename", "link")) else 1) * (1 + at), 1 + at):
        given = os.fsdecode(call.memory(call.arguments[index], _LONGEST_PATH).partition(b"\0")[0])
        given = re.sub(r"^(/proc/self/fd|/dev/fd)/", f"{process}/fd/", given)
        start = call.integer(index - 1) if at else _AT_FDCWD
        whole = os.path.join(f"{process}/cwd" if start == _AT_FDCWD else f"{process}/fd/{start}", given)
        folder, name = os.path.split(whole.rstrip("/"))
        yield os.path.realpath(whole) if follows else os.path.join(os.path.realpath(folder), name)


def _is_this_machine(family: int, host: str) -> bool:
    try:
        with socket.socket(family) as trial:
            trial.bind((host, 0))
    except OSError:
        return False
    return True


def _listeners_on(port: int) -> Iterator[str]:
    for table in filter(Path.exists, (Path("/proc/net", name) for name in ("tcp", "tcp6", "udp", "udp6"))):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            if int(row[1].rpartition(":")[2], 16) == port and (row[3] == _LISTENING or "udp" in table.name):
                yield row[9]
