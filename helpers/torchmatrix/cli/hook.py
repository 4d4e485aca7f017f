"""What the pre-commit hook runs: `check` on each changed file."""

from __future__ import annotations

import json
import subprocess
import sys

import click

from torchmatrix.base.errors import Exit
from torchmatrix.readers.stack import NAMES_NONE


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="[--OPTION=VALUE] FILES")
def main(words: tuple[str, ...]) -> None:
    """Fail for a stack that is broken, or a file that cannot be read. Options go to `check`."""
    options, failed = [word for word in words if word.startswith("-")], False
    for file in (word for word in words if word not in options):
        command = [sys.executable, "-m", "torchmatrix", "check", *options, file]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode == Exit.BAD_INPUT and NAMES_NONE in done.stderr:
            continue
        bad = done.returncode not in (Exit.OK, Exit.NOTHING_RAN)
        said = done.stdout + done.stderr
        click.echo(f"{json.dumps(file)}: {said if bad else said.partition(chr(10))[0]}")
        failed |= bad
    sys.exit(Exit.RED if failed else Exit.OK)
