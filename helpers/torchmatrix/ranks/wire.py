"""JSON lines over Unix sockets: from a rank to its supervisor, and between pytest and the fork server."""

from __future__ import annotations

import contextlib
import json
import os
import socket
from collections.abc import Sequence
from typing import Any

from torchmatrix.ranks.job import Job

Message = dict[str, Any]


class Wire:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.open = True
        self.descriptors: list[int] = []  # passed along with messages
        self._pending = b""

    def fileno(self) -> int:
        return self.connection.fileno()

    def send(self, event: str, descriptors: Sequence[int] = (), **fields: Any) -> None:
        """Never raises: a peer that is gone is noticed by reading."""
        # The leading newline ends whatever half a message a killed rank left before this one.
        line = "\n" + json.dumps({"event": event, **fields}, default=repr) + "\n"
        with contextlib.suppress(OSError):
            sent = socket.send_fds(self.connection, [b"\n"], descriptors) if descriptors else 0
            self.connection.sendall(line.encode()[sent:])

    def receive(self) -> list[Message]:
        """Blocks for one read, and returns the messages that it completed."""
        try:
            data, descriptors, _, _ = socket.recv_fds(self.connection, 1 << 16, 2)
        except OSError:
            data, descriptors = b"", []
        self.descriptors += descriptors
        self.open = bool(data)
        *lines, self._pending = (self._pending + data).split(b"\n")
        messages = []
        for line in filter(None, lines):
            with contextlib.suppress(ValueError):
                messages.append(json.loads(line))
        return messages

    def close(self) -> None:
        self.open = False
        self.connection.close()


def attach(job: Job, rank: int, size: int) -> tuple[Wire, int]:
    """Announces a rank that is about to start. Returns its wire, and the descriptor for its output.

    The rank's parent calls this and keeps the wire, to report an exit that the rank cannot report itself.
    """
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(None)
    connection.connect(job.socket)
    read_end, write_end = os.pipe()
    hello = json.dumps({"event": "attached", "rank": rank, "size": size}) + "\n"
    socket.send_fds(connection, [hello.encode()], [read_end])
    os.close(read_end)
    return Wire(connection), write_end
