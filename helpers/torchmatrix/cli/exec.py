"""torchmatrix exec."""

from __future__ import annotations

import math
import os
import signal
from pathlib import Path

import click
from rich import box
from rich.table import Table
from rich.text import Text

from torchmatrix.base.errors import BadInput, Exit
from torchmatrix.cli import options
from torchmatrix.cli.printing import Notes, say
from torchmatrix.cli.terminal import Terminal
from torchmatrix.experiments.additions import AdditionsReader
from torchmatrix.experiments.executing import Ended, Execution, execute, execute_logged, runnable
from torchmatrix.experiments.installations import own_environment_in
from torchmatrix.experiments.run import servable
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.matrix.selectors import select_cells
from torchmatrix.readers.project_folder import read_project_folder
from torchmatrix.session.process import end_of
from torchmatrix.session.runner import Session

_TIMED_OUT = 124  # as with timeout(1)
_LINES_SHOWN = 10  # of each cell's output


class _InOneCell(Notes):
    def progress(self, message: str) -> None:
        if message.startswith(("installing", "waiting")):
            say(f"torchmatrix: {message}", err=True)

    def command_starts(self) -> None:
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the command's, which may go on, as a shell does


@click.command("exec", cls=options.WithCommand)
@click.argument("selectors", nargs=-1, metavar="SELECTORS|VENV [-- COMMAND]")
@options.patches_option
@options.additions_options
@options.timeout_option("After which the command is stopped, in each cell.")
@options.simulate_option
def command(
    selectors: tuple[str, ...],
    words: tuple[str, ...],
    patches: bool,
    project: Path | None,
    also: tuple[str, ...],
    timeout: float | None,
    simulate_gpus: bool,
) -> None:
    """Run a command in each selected cell, or in a virtual environment. With no command, start a shell in one.

    \b
    torchmatrix exec torch=2.1.2 lightning=2.1.4 -- python train.py
    torchmatrix exec torch=2.1 lightning --with timm -- python -c "import model"

    In one cell, the streams and the exit status are the command's. In many: 0, all ended well; 1, one did not; 3, the
    machine failed.
    """
    if not selectors:
        raise BadInput("Say which cells, as in: torchmatrix exec torch=2.1.2 -- python train.py")
    matrix, terminal = load_matrix(), Terminal()
    own = own_environment_in(matrix, selectors)
    cells = [own.cell] if own else select_cells(matrix, selectors, patches)
    if len(cells) > 1 and not words:
        raise BadInput(
            f"A shell needs one cell, and these are {len(cells)}. Give exact versions, or a command after `--`."
        )
    words = runnable(words or [os.environ.get("SHELL") or "sh"])
    folder = read_project_folder(project) if project else None
    session = Session(matrix, options.setup_for_commands(simulate_gpus), terminal if cells[1:] else _InOneCell())
    alone, cells = len(cells) == 1, servable(session, cells)
    additions = AdditionsReader(session, lambda: cells[0]).read(folder, also)
    if alone:
        status = execute(session, own or cells[0], additions, words, timeout or math.inf, None).status
        raise SystemExit(_TIMED_OUT if status is None else 128 - status if status < 0 else status)
    ended: list[Execution] = []
    try:
        for number, cell in enumerate(cells, 1):
            with terminal.working_on(f"[{number}/{len(cells)}] {cell}"):
                ended.append(execute_logged(session, cell, additions, words, timeout or math.inf))
            _show(terminal, ended[-1])
    finally:
        _summarise(terminal, ended, simulate_gpus)
    outcomes = {each.outcome for each in ended}
    raise SystemExit(Exit.of(bad=outcomes - {Ended.OK, Ended.ERROR}, good=Ended.ERROR not in outcomes))


def _show(terminal: Terminal, execution: Execution) -> None:
    lines = end_of(execution.log).splitlines() if execution.log else []
    if terminal.console.is_terminal:
        terminal.line(f"{execution.cell}: {execution.outcome}", "bold")
    if lines[_LINES_SHOWN:]:
        terminal.line(f"  ... the whole output is in {execution.log}", "dim")
    for line in lines[-_LINES_SHOWN:]:
        terminal.line(f"  {line}")


def _summarise(terminal: Terminal, ended: list[Execution], simulated: bool) -> None:
    table = Table("cell", "outcome", "time", "why", box=box.SIMPLE_HEAD, pad_edge=False)
    for each in ended:
        outcome = Text(each.outcome, "green" if each.outcome is Ended.OK else "red")
        table.add_row(str(each.cell), outcome, f"{each.seconds:.0f} s", Text(" ".join(each.reason.split())))
    terminal.console.print(table)
    if simulated:
        terminal.line("The GPUs were simulated: nothing here ran on a real one.", "yellow")
