"""The controller's end of kit/program_server.py."""

from __future__ import annotations

import contextlib
import json
import socket
import tempfile
from collections.abc import Callable, Collection, Iterator, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from torchmatrix.base.errors import MachineFault, NotMeasured
from torchmatrix.base.wording import first_line, label
from torchmatrix.environments.layers import inventory_of
from torchmatrix.experiments.additions import name_of
from torchmatrix.experiments.installations import Installation, installed
from torchmatrix.experiments.proof import damage_in
from torchmatrix.experiments.sweeping.programs import Signatures
from torchmatrix.judge.observations import Observed
from torchmatrix.machine.blame import is_machine_fault
from torchmatrix.matrix.families import Family
from torchmatrix.matrix.known_issues import OTHER_PACKAGES
from torchmatrix.session.commands import CommandJob
from torchmatrix.session.runner import Session
from torchmatrix.session.variables import short_temporary_folder

_VARIABLES = {
    "CUDA_VISIBLE_DEVICES": "",
    "PYTHONHASHSEED": "0",
    "HF_HUB_OFFLINE": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "TOKENIZERS_PARALLELISM": "false",
}


Versions = tuple[dict[str, str], dict[str, str]]  # those that a side names, and those of other packages


class Runner:
    """Runs scripts in one environment, and remembers what each gave."""

    def __init__(
        self, connection: Connection, versions: Versions, damage: Callable[[], str], seen: MutableMapping[str, Observed]
    ) -> None:
        self._connection, self._damage, self._seen = connection, damage, seen
        self.stack, self.beside = versions
        self.runs = 0

    def signatures(self, family: Family) -> Signatures:
        parts = [part for slot in family.slots.values() for part in slot.parts]
        answer = self._ask("describe", imports=family.imports, parts=parts)
        if error := answer.get("error"):
            if cause := self._damage() or (is_machine_fault(error) and first_line(error)):
                raise MachineFault(cause)
            raise NotMeasured(
                f"The programs fail to import in {label(self.stack)}: {first_line(error)}"
            )
        return answer["parts"]  # type: ignore[no-any-return]

    def run(self, script: str, seconds: float, ranks: int, reset: str | None, attempt: int = 0) -> Observed:
        """As the server's `run`. Another `attempt` runs it anew."""
        if (key := f"{attempt} {reset!r} {script}") not in self._seen:
            observed = Observed(**self._ask("run", script=script, seconds=seconds, ranks=ranks, reset=reset))
            if is_machine_fault(observed.error):
                raise MachineFault(f"A program met a fault of this machine: {first_line(observed.error)}")
            self._seen[key], self.runs = observed, self.runs + 1
        return self._seen[key]

    def _ask(self, job: str, **arguments: object) -> dict[str, Any]:
        try:
            self._connection.send_bytes(json.dumps([job, arguments]).encode())
            return json.loads(self._connection.recv_bytes())  # type: ignore[no-any-return]
        except (OSError, EOFError):
            raise MachineFault(
                "The programs' server has died. Check the memory, and try again."
            ) from None


@contextlib.contextmanager
def runner_in(
    session: Session, installation: Installation, also: Collection[str], seen: MutableMapping[str, Observed]
) -> Iterator[Runner]:
    """`also` has the packages outside the matrix that are swept. `seen` has what has run in just this installation."""
    with contextlib.ExitStack() as held:
        python, code = held.enter_context(installed(session, installation))
        folder = Path(held.enter_context(tempfile.TemporaryDirectory(dir=short_temporary_folder())))
        server = held.enter_context(socket.create_server(str(folder / "socket"), family=socket.AF_UNIX))
        server.settimeout(0.2)
        ended: list[bool] = []
        job = CommandJob(
            ("python", "-m", "torchmatrix.kit.program_server", str(folder / "socket")),
            folder / "log",
            folder,
            variables={**_VARIABLES, "TMPDIR": str(folder)},
            users_code=code if code.layers or code.own_environment else None,
            should_stop=lambda process, seconds: bool(ended),
        )
        running = held.enter_context(ThreadPoolExecutor(1)).submit(session.run_command, python, job)
        held.callback(ended.append, True)
        while not running.done():
            with contextlib.suppress(socket.timeout):
                accepted = server.accept()[0]
                break
        else:
            raise MachineFault(f"The programs' server did not start: {running.result().complaint}")
        found = inventory_of(python, code.layers, code.own_environment).versions
        pinned = [name for name in map(name_of, installation.additions.requirements) if name in also]
        stack = {name: found[name].partition("+")[0] for name in (*installation.cell.stack, *pinned)}
        others = found.keys() - stack.keys()
        beside = {name: found[name] for name in ("python", *OTHER_PACKAGES, *also) if name in others}
        connection = held.enter_context(Connection(accepted.detach()))
        yield Runner(connection, (stack, beside), lambda: damage_in(session, python), seen)
