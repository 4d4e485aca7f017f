"""The controller's end of kit/program_server.py."""

from __future__ import annotations

import contextlib
import json
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from torchmatrix.base.errors import MachineFault, Uninstallable
from torchmatrix.base.wording import first_line, label
from torchmatrix.environments.layers import inventory_of
from torchmatrix.experiments.installations import Installation, installed
from torchmatrix.experiments.proof import damage_in
from torchmatrix.experiments.sweeping.programs import Signatures
from torchmatrix.judge.observations import Observed
from torchmatrix.machine.blame import is_machine_fault
from torchmatrix.matrix.families import Family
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


class Runner:
    """Runs scripts in one environment, and remembers what each gave."""

    def __init__(self, connection: Connection, versions: dict[str, str], damage: Callable[[], str]) -> None:
        self._connection, self._damage, self.versions = connection, damage, versions
        self._seen: dict[object, Observed] = {}
        self.runs = 0

    def signatures(self, family: Family) -> Signatures:
        parts = [part for slot in family.slots.values() for part in slot.parts]
        answer = self._ask("describe", imports=family.imports, parts=parts)
        if error := answer.get("error"):
            if cause := self._damage() or (is_machine_fault(error) and first_line(error)):
                raise MachineFault(cause)
            stack = label({name: self.versions[name] for name in ("torch", family.library) if name in self.versions})
            raise Uninstallable(f"The programs of {family.name} cannot make their imports in {stack}: {first_line(error)}")
        return answer["parts"]  # type: ignore[no-any-return]

    def run(self, script: str, seconds: float, ranks: int, reset: str | None, attempt: int = 0) -> Observed:
        """As the server's `run`. Another `attempt` runs it anew."""
        if (key := (script, reset, attempt)) not in self._seen:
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
            raise MachineFault("The process that runs the programs has died. Check the memory, and try again.") from None


@contextlib.contextmanager
def runner_in(session: Session, installation: Installation, packages: Sequence[str]) -> Iterator[Runner]:
    """`packages` are those whose versions it is to know, where they are installed."""
    with contextlib.ExitStack() as stack:
        python, code = stack.enter_context(installed(session, installation))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=short_temporary_folder())))
        server = stack.enter_context(socket.create_server(str(folder / "socket"), family=socket.AF_UNIX))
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
        running = stack.enter_context(ThreadPoolExecutor(1)).submit(session.run_command, python, job)
        stack.callback(ended.append, True)
        while not running.done():
            with contextlib.suppress(socket.timeout):
                accepted = server.accept()[0]
                break
        else:
            raise MachineFault(f"The process that runs the programs did not start: {running.result().complaint}")
        found = inventory_of(python, code.layers, code.own_environment).versions
        versions = {name: found[name].partition("+")[0] for name in packages if name in found}
        yield Runner(stack.enter_context(Connection(accepted.detach())), versions, lambda: damage_in(session, python))
