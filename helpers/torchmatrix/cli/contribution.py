"""What `torchmatrix run --contribute` says."""

from __future__ import annotations

import functools
from pathlib import Path

from torchmatrix.base.errors import Exit
from torchmatrix.cli.terminal import Terminal
from torchmatrix.experiments.contributing import contribute
from torchmatrix.judge.verdicts import exit_status
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.matrix.repeat import repeat_command
from torchmatrix.readers.contributions import objection_to
from torchmatrix.session.setup import Setup


def run_for_contribution(setup: Setup, folder: Path) -> Exit:
    matrix, terminal = load_matrix(), Terminal()
    made = contribute(matrix, setup, folder, terminal)
    again = functools.partial(repeat_command, matrix, made.seen)
    terminal.failures(made.seen, again, str(made.log) if made.log.exists() else "")
    terminal.table([made.seen])
    terminal.not_run([made.seen])
    if made.file is None:
        terminal.line("No scenario ran, so there is nothing to contribute, and no file was written.", "bold yellow")
    elif objection := objection_to(made.public, matrix):
        terminal.line(f"Wrote {made.file}. It cannot be published: {objection}.", "bold yellow")
    else:
        terminal.line(f"Wrote {made.file}")
        terminal.line(
            "Read it, and add it to results/contributed/ in a pull request. A failure is as welcome as a pass."
        )
    return exit_status([made.seen])
