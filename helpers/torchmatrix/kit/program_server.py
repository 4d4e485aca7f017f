"""Runs generated programs for the controller, in forks of a process that has imported the library.

It connects to the socket that its argument names, and answers one JSON request at a time.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import shutil
import sys
import tempfile
from multiprocessing.connection import Client
from pathlib import Path
from typing import Any

from torchmatrix.kit.program_workers import DIED, Workers, last_error
from torchmatrix.kit.signatures import parts_named
from torchmatrix.machine.blame import is_machine_fault

_MOST_OUTPUT = 5 * 10**6


class _ProgramServer:
    def __init__(self) -> None:
        self._kept: dict[int, Workers] = {}  # by their number of ranks

    def describe(self, imports: str, parts: list[str]) -> dict[str, Any]:
        """The arguments of each class and method that the patterns name, in the namespace that `imports` makes."""
        self.close()  # they lack these imports
        namespace: dict[str, Any] = {}
        try:
            exec(imports, namespace)
        except Exception:
            return {"error": last_error()}
        found = {}
        for pattern in parts:
            with contextlib.suppress(AttributeError):  # this release lacks it
                named = parts_named(pattern, lambda holder: eval(holder, namespace))
                found[pattern] = {part.name: list(part.arguments()) for part in named}
        return {"parts": found}

    def run(self, script: str, seconds: float, ranks: int, reset: str | None) -> dict[str, Any]:
        """What it printed, and its error. With no `reset`, it gets a new process, and starts its ranks by itself.

        Otherwise it runs where earlier programs did, and `reset` runs after it. That is several times quicker.
        """
        if reset is not None and ranks in self._kept:
            answer = self._run_in(self._kept.pop(ranks), script, seconds, ranks, reset)
            if answer["error"] != DIED and not is_machine_fault(answer["error"]):
                return answer
            self.close()  # what earlier programs left behind may have caused it
        return self._run_in(Workers(1 if reset is None else ranks), script, seconds, ranks, reset)

    def _run_in(self, workers: Workers, script: str, seconds: float, ranks: int, reset: str | None) -> dict[str, Any]:
        folder = Path(tempfile.mkdtemp())
        (folder / "program.py").write_text(script)
        (folder / "work").mkdir()
        error, imported = workers.run(str(folder), seconds, reset)
        if reset is not None and workers.can_go_on:
            self._kept[ranks] = workers
        else:
            workers.end()
        printed = [*folder.glob("output"), *sorted((folder / "work").glob(".rank*"))]
        output = "\n".join(each.read_text(errors="replace")[:_MOST_OUTPUT] for each in printed)
        shutil.rmtree(folder, ignore_errors=True)  # a loader's worker may still be removing its own files
        for name in imported:  # so that later forks need not
            with contextlib.suppress(Exception):
                importlib.import_module(name)
        return {"output": output, "error": error}

    def close(self) -> None:
        while self._kept:
            self._kept.popitem()[1].end()


def serve(address: str) -> None:
    with (
        Client(address, "AF_UNIX") as connection,
        contextlib.closing(_ProgramServer()) as server,
        contextlib.suppress(EOFError),
    ):
        while True:
            job, arguments = json.loads(connection.recv_bytes())
            connection.send_bytes(json.dumps(getattr(server, job)(**arguments)).encode())


if __name__ == "__main__":
    serve(sys.argv[1])
    os._exit(0)  # a library's handlers at exit may wait for threads that only its forks had
