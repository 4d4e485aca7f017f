"""torchmatrix check."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

import click

from torchmatrix.advice.adviser import Adviser
from torchmatrix.advice.answer import Answer
from torchmatrix.advice.applying import SourceJudge, judge_source
from torchmatrix.advice.archive import Archive
from torchmatrix.advice.check import check
from torchmatrix.advice.outlook import Forecaster, subjects_of
from torchmatrix.base import paths
from torchmatrix.base.errors import BadInput
from torchmatrix.cli import asking, options
from torchmatrix.cli.answer_text import print_answer
from torchmatrix.cli.printing import Notes, say, say_json
from torchmatrix.judge.judge import Judge
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.matrix.known_issues import KnownIssue
from torchmatrix.readers.installed import is_a_virtual_environment
from torchmatrix.readers.recognise import read_environment, read_file, read_for_a_trial
from torchmatrix.results.merging import Measured
from torchmatrix.results.record import Result


@click.command("check", cls=asking.WithOptionalGpuName)
@click.argument("file", required=False)
@asking.source_option
@asking.question_options
@click.option("--measured-only", is_flag=True, help="Answer unknown, unless just these versions ran.")
@click.option("--python", default="", metavar="VERSION", help="The Python, where the file's markers need one.")
@click.option("--extra", "extras", multiple=True, metavar="NAME", help="An extra or a group of a project file.")
@click.option(
    "--install", is_flag=True, help="Install the whole FILE, try its imports, and find the pins that mend it."
)
@click.option("--run", is_flag=True, help="Measure now: in place, or for a FILE in a new cell.")
@click.option("--target", help="Where --run measures.  [default: cpu-2, or gpu-2 with --gpu]")
@asking.archive_options
@options.json_option
def command(
    file: str | None,
    features: tuple[str, ...],
    strict: bool,
    gpu: str | None,
    driver: str,
    measured_only: bool,
    sources: tuple[Path, ...],
    python: str,
    extras: tuple[str, ...],
    install: bool,
    run: bool,
    target: str | None,
    results: tuple[Path, ...],
    no_published: bool,
    verbose: bool,
    as_json: bool,
) -> None:
    """Say whether a stack works, what does not and why, and the smallest change that mends it.

    FILE may be a project's folder, whose code is then read too, a virtual environment, or - for standard input.
    Without it, the current environment is read.

    Exit status: 0, works; 1, broken; 2, bad input; 3, unknown.
    """
    if python and not re.fullmatch(r"3\.\d+(\.\d+)?", python):
        raise BadInput(f"{python!r} is not a Python version. Write it as --python 3.11.")
    if file is None and (python or extras):
        raise BadInput("--python and --extra are for a file. Give one, or leave them out.")
    if target and (not run or (gpu == "" and not target.startswith("gpu"))):
        raise BadInput("--target says where --run measures. Add --run, and with --gpu choose a GPU target.")
    if install and (run or file in (None, "-") or gpu == ""):
        raise BadInput("--install takes a file or a project's folder, and neither --run nor a bare --gpu.")
    matrix = load_matrix()
    read = read_for_a_trial if install else read_file
    stack = read_environment(matrix) if file is None else read(matrix, file, python, extras)
    if run and results:
        results[0].mkdir(parents=True, exist_ok=True)
    judge, question = Judge(matrix), asking.question_of(features, strict, gpu, driver, stack.python)
    archive = Archive(judge, results or None, not no_published)
    source, unread = _source(archive.issues.every, sources, file)
    stack = dataclasses.replace(stack, notes=(*unread, *stack.notes))
    forecaster = Forecaster(Adviser(archive, question, source), stack)
    fresh = None
    if run and any(matrix.is_compromised(*pin) for pin in stack.exact.items()):
        say("Nothing is run, because that would import a compromised release.", err=True)
    elif run:
        where = (target or ("gpu-2" if gpu == "" else "cpu-2"), results[0] if results else paths.DEFAULT_RESULTS)
        fresh = judge.examine(Measured((_measure(forecaster, file is None, *where),)))
    measured_only |= bool(fresh and fresh.finding().doubt)
    answer, stopped = _install(forecaster) if install else (check(forecaster, measured_only, fresh), False)
    if as_json:
        say_json(answer)
    else:
        print_answer(answer, subjects_of(matrix, stack.found), question.features, verbose)
    if stopped:
        raise KeyboardInterrupt
    raise SystemExit(answer.verdict.exit_status)


def _source(
    issues: Sequence[KnownIssue], sources: Sequence[Path], file: str | None
) -> tuple[SourceJudge | None, list[str]]:
    """The code that was named, or else that of a project's folder. With a note, where the latter cannot be read."""
    if sources:
        return judge_source(sources, issues), []
    if not file or not Path(file).is_dir() or is_a_virtual_environment(Path(file)):
        return None, []
    try:
        return judge_source([Path(file)], issues), []
    except BadInput as refusal:
        return None, [f"No source was read. {refusal}"]


def _install(forecaster: Forecaster) -> tuple[Answer, bool]:
    """With whether Ctrl-C ended the search for a mend."""
    # Only --install needs these, and they are slow to import.
    from torchmatrix.experiments.reviving.revive import SearchStopped, check_by_installing
    from torchmatrix.session.runner import Session

    setup = dataclasses.replace(options.setup_for_commands(False), hasty=True)
    session = Session(forecaster.adviser.matrix, setup, Notes())
    try:
        return check_by_installing(session, forecaster), False
    except SearchStopped as stop:
        return stop.answer, True


def _measure(forecaster: Forecaster, here: bool, target: str, results: Path) -> Result:
    # Only --run needs these, and they are slow to import.
    from torchmatrix.experiments import live
    from torchmatrix.machine.target import Target

    matrix, stack = forecaster.adviser.matrix, forecaster.stack
    if here:
        return live.measure_here(matrix, Target.parse(target), results, Notes())
    versions = forecaster.outlook({}).stack or subjects_of(matrix, stack.found)
    return live.measure_file(matrix, stack, versions, Target.parse(target), results, Notes())
