"""What the GitHub Action runs: one command, with its answer added to the job's summary."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click

from torchmatrix.base.errors import Exit
from torchmatrix.cli.check import command as check
from torchmatrix.environments.layers import inventory_of
from torchmatrix.results.scrub import without_secrets

_COMMANDS = ("test", "compare", "check")
_MOST_SHOWN = 200_000  # characters. GitHub drops a step's summary that is over 1 MiB


def main() -> int:
    """The inputs come in variables, and are split into words here, so that no shell ever reads them."""
    command = os.environ.get("INPUT_COMMAND", "").strip()
    try:
        if command not in _COMMANDS:
            raise ValueError(f"the command must be one of {', '.join(_COMMANDS)}")
        words = [command, *shlex.split(os.environ.get("INPUT_ARGUMENTS", "").replace("\\\n", " "))]
    except ValueError as error:
        click.echo(f"torchmatrix: cannot read the action's inputs: {error}. Correct them in the workflow.", err=True)
        return Exit.BAD_INPUT
    packages = _the_jobs_packages() if _checks_no_file(words) else ""
    status, output = _run([*words, "-"] if packages else words, packages)
    shown = without_secrets(f"$ torchmatrix {shlex.join(words)}\n{output[-_MOST_SHOWN:]}")
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", shown)))
    ending = {Exit.OK: "good", Exit.BAD_INPUT: "bad input", Exit.NOTHING_RAN: "no answer"}
    title = f"### torchmatrix {command}: {next((word for code, word in ending.items() if code == status), 'bad')}"
    _append("GITHUB_STEP_SUMMARY", f"{title}\n\n{fence}text\n{shown.rstrip()}\n{fence}\n")
    _append("GITHUB_OUTPUT", f"status={status}\n")
    return status


def _checks_no_file(words: list[str]) -> bool:
    return words[0] == "check" and check.make_context("check", words[1:], resilient_parsing=True).params["file"] is None


def _the_jobs_packages() -> str:
    """As `pip list` gives them. torchmatrix runs in an environment of its own here, which holds no torch."""
    python = shutil.which("python") or shutil.which("python3") or sys.executable
    versions = inventory_of(Path(python), own=True).versions
    return json.dumps([{"name": name, "version": version} for name, version in versions.items()])


def _run(words: list[str], stdin: str) -> tuple[int, str]:
    command, lines = [sys.executable, "-m", "torchmatrix", *words], []
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    ) as process:
        assert process.stdin is not None
        with contextlib.suppress(BrokenPipeError), process.stdin:  # it may refuse its options before it reads
            process.stdin.write(stdin)
        for line in process.stdout or ():
            click.echo(line, nl=False)
            lines.append(line)
    return process.returncode, "".join(lines)


def _append(variable: str, text: str) -> None:
    with open(os.environ.get(variable) or os.devnull, "a", encoding="utf-8") as file:
        file.write(text)


if __name__ == "__main__":
    sys.exit(main())
