"""The controller's end of kit/program_server.py."""

from __future__ import annotations

import contextlib
import json
import socket
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from torchmatrix.base.errors import MachineFault, NotMeasured
from torchmatrix.base.wording import first_line, label
from torchmatrix.experiments.proof import damage_in
from torchmatrix.experiments.sweeping.programs import Signatures
from torchmatrix.judge.observations import Noted
from torchmatrix.machine.blame import is_machine_fault
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.families import Family
from torchmatrix.session.commands import CommandJob
from torchmatrix.session.runner import Session
from torchmatrix.session.variables import UsersCode, short_temporary_folder

_VARIABLES = {
    "CUDA_VISIBLE_DEVICES": "",
    "PYTHONHASHSEED": "0",
    "HF_HUB_OFFLINE": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "TOKENIZERS_PARALLELISM": "false",
}


@dataclass(frozen=True)
class SweptSide:
    """An environment that is installed, so that running programs in it needs no network."""

    python: Path
    code: UsersCode
    cell: Cell
    stack: dict[str, str]  # the installed versions of the cell's packages, and of the others that are swept
    beside: dict[str, str]
    is_a_release: bool  # a branch, or the user's own environment, may only call itself by a release's number


class Runner:
    """Runs scripts in one environment, and remembers what each gave."""

    def __init__(self, session: Session, side: SweptSide, connection: Connection, seen: dict[str, Noted]) -> None:
        self._session, self.side, self._connection, self._seen = session, side, connection, seen
        self.runs = 0

    def signatures(self, family: Family) -> Signatures:
        parts = [part for slot in family.slots.values() for part in slot.parts]
        answer = self._ask("describe", imports=family.imports, parts=parts)
        if error := answer.get("error"):
            if cause := damage_in(self._session, self.side.python) or (is_machine_fault(error) and first_line(error)):
                raise MachineFault(cause)
            raise NotMeasured(f"The programs fail to import in {label(self.side.stack)}: {first_line(error)}")
        return answer["parts"]  # type: ignore[no-any-return]

    def run(self, script: str, seconds: float, ranks: int, reset: str | None, attempt: int = 0) -> Noted:
        """As the server's `run`. Another `attempt` runs it anew."""
        if (key := f"{attempt} {reset!r} {script}") not in self._seen:
            observed = Noted(**self._ask("run", script=script, seconds=seconds, ranks=ranks, reset=reset))
            if is_machine_fault(observed.error):
                raise MachineFault(f"A program met a fault of this machine: {first_line(observed.error)}")
            self._seen[key], self.runs = observed, self.runs + 1
        return self._seen[key]

    def _ask(self, job: str, **arguments: object) -> dict[str, Any]:
        try:
            self._connection.send_bytes(json.dumps([job, arguments]).encode())
            return json.loads(self._connection.recv_bytes())  # type: ignore[no-any-return]
        except (OSError, EOFError):
            raise MachineFault("The programs' server has died. Check the memory, and try again.") from None


@contextlib.contextmanager
def runner_in(session: Session, side: SweptSide, seen: dict[str, Noted]) -> Iterator[Runner]:
    """`seen` has what has already run in just this environment."""
    with contextlib.ExitStack() as held:
        folder = Path(held.enter_context(tempfile.TemporaryDirectory(dir=short_temporary_folder())))
        server = held.enter_context(socket.create_server(str(folder / "socket"), family=socket.AF_UNIX))
        server.settimeout(0.2)
        ended: list[bool] = []
        job = CommandJob(
            ("python", "-m", "torchmatrix.kit.program_server", str(folder / "socket")),
            folder / "log",
            folder,
            variables={**_VARIABLES, "TMPDIR": str(folder)},
            users_code=side.code if side.code != UsersCode() else None,
            should_stop=lambda process, seconds: bool(ended),
        )
        running = held.enter_context(ThreadPoolExecutor(1)).submit(session.run_command, side.python, job)
        held.callback(ended.append, True)
        while not running.done():
            with contextlib.suppress(socket.timeout):
                accepted = server.accept()[0]
                break
        else:
            raise MachineFault(f"The programs' server did not start: {running.result().complaint}")
        yield Runner(session, side, held.enter_context(Connection(accepted.detach())), seen)
