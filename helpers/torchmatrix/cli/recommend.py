"""torchmatrix recommend."""

from __future__ import annotations

import dataclasses
import importlib.metadata
import shlex
from collections.abc import Iterator
from pathlib import Path

import click

from torchmatrix.advice.adviser import Adviser
from torchmatrix.advice.archive import Archive
from torchmatrix.advice.recommend import Recommendation, recommend
from torchmatrix.advice.selection import Selection, parse_selection
from torchmatrix.base.wording import label
from torchmatrix.cli import asking, options
from torchmatrix.cli.answer_text import Section, print_answer
from torchmatrix.cli.printing import command_lines, say, say_json, say_line
from torchmatrix.judge.judge import Judge
from torchmatrix.judge.verdicts import Verdict
from torchmatrix.matrix.definition import load_matrix


@click.command("recommend", cls=asking.WithOptionalGpuName)
@click.argument("selectors", nargs=-1, required=True)
@asking.question_options
@asking.archive_options
@options.json_option
def command(
    selectors: tuple[str, ...],
    features: tuple[str, ...],
    strict: bool,
    gpu: str | None,
    driver: str,
    verbose: bool,
    results: tuple[Path, ...],
    no_published: bool,
    as_json: bool,
) -> None:
    """Give the newest measured set of versions that works, and the command that installs it.

    \b
    torchmatrix recommend torch=2.1 lightning
    torchmatrix recommend lightning fairscale --feature fsdp

    Exit status: 0, one works; 1, all that were measured are broken; 2, bad input; 3, none is measured.
    """
    matrix = load_matrix()
    selection = parse_selection(matrix, selectors)
    question = asking.question_of(features, strict, gpu, driver, selection.python)
    archive = Archive(Judge(matrix), results or None, not no_published)
    if (found := recommend(Adviser(archive, question), selection.among(archive))) is None:
        if as_json:
            say_json({"verdict": Verdict.UNKNOWN, "stack": None})
        elif question.gpu:
            say(f"UNKNOWN: no measured torch of {' '.join(selectors)} has a build that runs on {question.gpu}.")
        else:
            say(f"UNKNOWN: no {'' if gpu is None else 'GPU '}result decides for {' '.join(selectors)}. To measure it:")
            say_line(shlex.join(["torchmatrix", "run", "cpu-2" if gpu is None else "gpu-2", *selectors]))
        raise SystemExit(Verdict.UNKNOWN.exit_status)
    answer = dataclasses.replace(found.answer, notes=(*_notes(found, selection), *archive.notes))
    if as_json:
        say_json(_as_data(dataclasses.replace(found, answer=answer)))
    else:
        print_answer(answer, found.stack, question.features, verbose, list(_commands(found, verbose)))
    raise SystemExit(answer.verdict.exit_status)


def _as_data(found: Recommendation) -> dict[str, object]:
    """The answer's keys, with those of the recommendation beside them."""
    own = {key: value for key, value in vars(found).items() if key != "answer"}
    own["extra_pins"] = [{"add": pin.add, "why": pin.why} for pin in found.extra_pins]
    return {**vars(found.answer), **own, "within_declared": found.within_declared and _as_data(found.within_declared)}


def _commands(found: Recommendation, verbose: bool) -> Iterator[Section]:
    python = f", on Python {found.python}" if found.python else ""
    which = "No measured set works, and this has the least wrong" if found.answer.problems else "The newest that works"
    yield Section(f"{which}. Install it{python}", [command_lines(found.install or found.lock)])
    if found.install and verbose:
        yield Section("Or with every dependency pinned", [command_lines(found.lock)])
    if (accepted := found.within_declared) and accepted.install:
        yield Section(f"The newest that pip accepts is {label(accepted.stack)}", [command_lines(accepted.install)])


def _notes(found: Recommendation, selection: Selection) -> Iterator[str]:
    torch = found.stack["torch"]
    for name, wanted in found.beyond_declared.items():
        yield f"{name} declares torch{wanted}, so a plain `pip install {name}` would replace torch {torch}."
    if selection.python not in ("", found.python):
        yield f"It was measured on Python {found.python}, and not on {selection.python}."
    installed = next(iter(importlib.metadata.distributions(name="torch")), None)
    if installed and (own := installed.version.partition("+")[0]) != torch:
        keep = "" if selection.names_torch else f" To keep it, add torch={own} to this question."
        yield f"Installing this would replace the torch {installed.version} in this environment.{keep}"
    yield from (f"It needs {', '.join(pin.add)}. {pin.why}" for pin in found.extra_pins)
