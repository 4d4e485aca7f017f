"""Isolates itself, and then runs a command: `python -I launcher.py TERMS COMMAND...`.

It needs only the standard library, and ends as the command did.
"""

from __future__ import annotations

import json
import os
import signal
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[3]))

from torchmatrix.machine import keeper
from torchmatrix.session.isolation import kernel, landlock, mounts, namespaces, seccomp
from torchmatrix.session.isolation.gatekeeper import Gatekeeper
from torchmatrix.session.isolation.terms import NOT_ISOLATED, Changes, Mechanism, Terms


def launch(terms: Terms, command: list[str]) -> int:
    parent, notes = os.getppid(), os.open(terms.notes, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.setsid()  # so that it is still there to end the command, when the controller's whole group is killed
    if terms.mechanism == Mechanism.LANDLOCK:
        _watch(terms, notes)
        landlock.allow_writes_only_in([terms.layer, *terms.shared])
        os.chdir(terms.folder)
        return keeper.keep(parent, command)
    namespaces.enter(terms.network)
    keeper.signal_when_parent_dies(signal.SIGKILL)
    reading, writing = os.pipe()
    if first := os.fork():
        os.close(writing)
        status = os.waitstatus_to_exitcode(os.waitpid(first, 0)[1])
        return int(os.read(reading, 16) or status) if os.getppid() == parent else 1
    keeper.signal_when_parent_dies(signal.SIGKILL)
    mounts.make_private(terms)
    if terms.changes:
        Changes(**json.loads(Path(terms.changes).read_text())).apply(mounts.cleared)
    os.chdir(terms.folder)
    _watch(terms, notes)
    os.write(writing, str(keeper.keep(0, command)).encode())  # a namespace's first process cannot end by a signal
    os._exit(0)


def _watch(terms: Terms, notes: int) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, keeper.WATCHED)  # the gatekeeper's thread must not take them
    kernel.give_up_privileges()
    try:
        seccomp.hold_calls(Gatekeeper(terms, notes).answer)
    except OSError:
        if terms.mechanism == Mechanism.LANDLOCK:  # namespaces isolate without it, and only the names are lost
            raise


if __name__ == "__main__":
    try:
        ending = launch(Terms(**json.loads(sys.argv[1])), sys.argv[2:])
    except OSError as error:
        sys.stderr.write(f"{error.strerror}{f' ({error.filename})' if error.filename else ''}\n")
        ending = NOT_ISOLATED
    keeper.end_as(ending)
