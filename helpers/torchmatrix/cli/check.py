"""torchmatrix check."""

from __future__ import annotations

import re
from pathlib import Path

import click

from torchmatrix import paths
from torchmatrix.advice.adviser import Adviser, Question
from torchmatrix.advice.applying import judge_source
from torchmatrix.advice.archive import Archive
from torchmatrix.advice.check import check, likely_versions, other_packages_of, subjects_of
from torchmatrix.advice.evidence import parse_features
from torchmatrix.advice.hazards import compromised_in
from torchmatrix.cli import grounds, options
from torchmatrix.cli.check_text import print_answer
from torchmatrix.cli.printing import Notes, say, say_json
from torchmatrix.errors import BadInput
from torchmatrix.judge.judge import Judge
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.readers.recognise import read_current_environment, read_file
from torchmatrix.readers.stack import Stack
from torchmatrix.results.record import Result


@click.command("check")
@click.argument("file", required=False)
@grounds.feature_option
@grounds.strict_option
@options.gpu_option
@click.option("--neighbours", is_flag=True, help="Let a neighbouring release's result decide.")
@click.option("--expected", "by_expectation", is_flag=True, help="Let the exit status follow what is expected.")
@grounds.source_option
@click.option("--python", default="", metavar="VERSION", help="The Python, where the file's markers need one.")
@click.option("--extra", "extras", multiple=True, metavar="NAME", help="An extra or a group of a project file.")
@click.option("--run", is_flag=True, help="Measure now: in place, or for a FILE in a new cell.")
@click.option("--target", help="Where --run measures.  [default: cpu-2, or gpu-2 with --gpu]")
@options.archive_options
@grounds.verbose_option
@options.json_option
def command(
    file: str | None,
    features: tuple[str, ...],
    strict: bool,
    gpu: bool,
    neighbours: bool,
    by_expectation: bool,
    sources: tuple[Path, ...],
    python: str,
    extras: tuple[str, ...],
    run: bool,
    target: str | None,
    results: tuple[Path, ...],
    no_published: bool,
    verbose: bool,
    as_json: bool,
) -> None:
    """Say whether a stack works, what does not and why, and the smallest change that mends it.

    FILE may be a project's folder, or - for standard input. Without it, the current environment is read.

    Exit status: 0, works; 1, broken; 2, bad input; 3, unknown.
    """
    if python and not re.fullmatch(r"3\.\d+(\.\d+)?", python):
        raise BadInput(f"{python!r} is not a Python version. Write it as --python 3.11.")
    if file is None and (python or extras):
        raise BadInput("--python and --extra are for a file. Give one, or leave them out.")
    if target and (not run or (gpu and not target.startswith("gpu"))):
        raise BadInput("--target says where --run measures. Add --run, and with --gpu choose a GPU target.")
    matrix = load_matrix()
    stack = read_current_environment(matrix) if file is None else read_file(matrix, file, python, extras)
    if run and results:
        results[0].mkdir(parents=True, exist_ok=True)
    question = Question(parse_features(features), strict, gpu, stack.python, other_packages_of(matrix, stack))
    adviser = Adviser(Archive(Judge(matrix), results, not no_published), question)
    source = judge_source(sources, adviser.issues.values()) if sources else None
    fresh = None
    if run and compromised_in(adviser, stack):
        say("Nothing is run, because that would import a compromised release.", err=True)
    elif run:
        where = (target or ("gpu-2" if gpu else "cpu-2"), results[0] if results else paths.DEFAULT_RESULTS)
        fresh = _measure(adviser, stack if file else None, *where)
    answer = check(adviser, stack, neighbours, fresh, source)
    if as_json:
        say_json(answer)
    else:
        print_answer(answer, subjects_of(matrix, answer.found), verbose)
    raise SystemExit((answer.expected if by_expectation else answer.verdict).exit_status)


def _measure(adviser: Adviser, stack: Stack | None, target: str, results: Path) -> Result:
    # Only --run needs these, and they are slow to import.
    from torchmatrix.experiments import live
    from torchmatrix.target import Target

    if stack is None:
        return live.measure_here(adviser.matrix, Target.parse(target), results, Notes())
    return live.measure_file(
        adviser.matrix, stack, likely_versions(adviser, stack), Target.parse(target), results, Notes()
    )
