"""`exec`: any command, in each selected cell."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.base.errors import BadInput, MachineFault, Uninstallable
from torchmatrix.base.wording import first_line
from torchmatrix.experiments.additions import Additions
from torchmatrix.experiments.installations import Installation, installed, libraries_imported_by, with_additions
from torchmatrix.experiments.proof import damage_in
from torchmatrix.matrix.cell import Cell
from torchmatrix.results.record import Word
from torchmatrix.session.commands import CommandJob, Finished
from torchmatrix.session.runner import Session


class Ended(Word):
    OK = "ok"
    FAILED = "failed"
    HUNG = "hung"
    UNINSTALLABLE = "uninstallable"
    ERROR = "error"  # the machine's or ours


@dataclass(frozen=True)
class Execution:
    cell: Cell
    outcome: Ended
    reason: str = ""
    seconds: float = 0.0
    log: Path | None = None


def runnable(words: Sequence[str], may_be_written_later: bool = False) -> tuple[str, ...]:
    """A script alone gets its Python, and one string with spaces its shell. A missing script is refused at once."""
    if not words:
        raise BadInput("Give the command after `--`, as in: -- python train.py")
    if len(words) == 1 and " " in words[0].strip() and not os.path.exists(words[0]):
        return "sh", "-c", words[0]
    words = (
        ["python", *words] if words[0].endswith(".py") else ["env", *words] if re.match(r"\w+=", words[0]) else words
    )
    script = words[1] if re.fullmatch(r"python[\d.]*|(ba)?sh", words[0]) and words[1:] else ""
    if (
        script.endswith((".py", ".sh"))
        and not script.startswith("-")
        and not os.path.exists(script)
        and not may_be_written_later
    ):
        raise BadInput(
            f"There is no {script} in {Path.cwd()}. Correct the command, or run it from the script's folder."
        )
    return tuple(words)


def execute(
    session: Session,
    place: Cell | Installation,
    additions: Additions,
    command: tuple[str, ...],
    timeout: float,
    log: Path | None,
) -> Finished:
    """In a cell, or in the user's own environment. Without a log, the command has the caller's streams."""
    installation = with_additions(session, place, additions, libraries_imported_by(session.matrix, command))
    with installed(session, installation) as (python, code):
        session.listener.command_starts()
        ended = session.run_command(python, CommandJob(command, log, None, timeout, users_code=code))
        if log and ended.status and (damage := damage_in(session, python)):
            raise MachineFault(damage)
        return ended


def execute_logged(
    session: Session, cell: Cell, additions: Additions, command: tuple[str, ...], timeout: float
) -> Execution:
    """Only bad input raises."""
    log = session.cache.folder("logs") / f"exec_{cell.name}_{os.getpid()}.log"
    try:
        ended = execute(session, cell, additions, command, timeout, log)
    except (Uninstallable, MachineFault) as error:
        outcome = Ended.ERROR if isinstance(error, MachineFault) else Ended.UNINSTALLABLE
        return Execution(cell, outcome, first_line(" ".join(str(error).split())))
    outcome = {0: Ended.OK, None: Ended.HUNG}.get(ended.status, Ended.ERROR if ended.blames_machine else Ended.FAILED)
    return Execution(cell, outcome, ended.complaint, ended.seconds, log)
