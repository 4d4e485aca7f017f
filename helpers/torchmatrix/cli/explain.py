"""torchmatrix explain."""

from __future__ import annotations

import contextlib
import os
import signal
import stat
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import click

from torchmatrix.advice.adviser import Adviser
from torchmatrix.advice.answer import Question
from torchmatrix.advice.archive import Archive
from torchmatrix.advice.explain import Explained, explain
from torchmatrix.base.errors import Exit
from torchmatrix.base.wording import label
from torchmatrix.catalogue.releases import load_catalogue
from torchmatrix.cli import asking, options
from torchmatrix.cli.printing import say, say_json, say_line
from torchmatrix.judge.judge import Judge
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.readers.errors import read_error
from torchmatrix.readers.logs import excerpt
from torchmatrix.readers.pasted_text import as_text, opened


@click.command("explain")
@click.argument("file", default="-")
@asking.machine_options("Your GPU, such as 'RTX 5090', V100 or sm_120, where the text does not show it.")
@options.json_option
def command(file: str, gpu: str | None, driver: str, as_json: bool) -> None:
    """Name the version fault behind a traceback or a bug report, and its mend.

    Without FILE it reads standard input. A pipe is read to its end, and shown on standard error as it comes.

    Exit status: 0, a cause was found; 2, bad input; 3, the error is not known to be about versions.
    """
    question = Question(gpu=asking.named_gpu(gpu, driver))
    source = "standard input" if file == "-" else file
    with opened(Path(file)) if file != "-" else contextlib.nullcontext(sys.stdin.buffer) as stream:
        text = as_text(excerpt(_chunks(stream.fileno())), source)
    matrix = load_matrix()
    error = read_error(matrix, text, source, {"torch", *matrix.distributions, *load_catalogue().names})
    answer = explain(Adviser(Archive(Judge(matrix), ()), question), error)
    if as_json:
        say_json(answer)
    else:
        _print(answer)
    raise SystemExit(Exit.OK if answer.causes else Exit.NOTHING_RAN)


def _chunks(descriptor: int) -> Iterator[bytes]:
    """A pipe's writer may be a training, which dies if nobody reads on. So nothing stops this before the pipe's end."""
    if os.isatty(descriptor):
        say("Paste the error, and then press Ctrl-D.", err=True)
    mode = os.fstat(descriptor).st_mode
    is_live = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
    if is_live:  # Ctrl-C reaches the training too, which may still have to save its work and say so
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    while chunk := os.read(descriptor, 1 << 16):
        if is_live:
            with contextlib.suppress(OSError):  # whoever watched has gone
                _show(chunk)
        yield chunk


def _show(chunk: bytes) -> None:
    while chunk:
        chunk = chunk[os.write(sys.stderr.fileno(), chunk) :]


def _print(answer: Explained) -> None:
    if not answer.causes:
        say("No known version fault gives this error, so it may not be about versions at all.")
        say("`torchmatrix check` judges the stack, and `torchmatrix bisect` shows whether a version is to blame.")
    for number, cause in enumerate(answer.causes):
        say(f"{'Or else' if number else 'CAUSE' if cause.confirmed else 'LIKELY CAUSE'}: {cause.title}")
        say(f"Why: {cause.cause} {cause.link}", 2)
        if cause.versions:
            say(f"Versions: {'; or '.join(map(_ranges, cause.versions))}", 2)
        say(f"Mend: {cause.mend}", 2)
        if cause.command:
            say_line(cause.command, 4)
        say()
    if answer.causes:
        named = {name for cause in answer.causes for each in cause.versions for name in each} | {"torch", "lightning"}
        shown = label({name: version for name, version in answer.shown.items() if name in named})
        say(
            f"The text shows {shown}." if shown else "The text shows none of these versions. Add `pip list` to be sure."
        )


def _ranges(condition: Mapping[str, str]) -> str:
    def words(name: str, wanted: str) -> str:
        return " or ".join(f"no {name}" if each == "==0" else f"{name} {each}".strip() for each in wanted.split("|"))

    return ", with ".join(words(*each) for each in condition.items())
