"""torchmatrix recommend."""

from __future__ import annotations

import shlex
from pathlib import Path

import click

from torchmatrix.advice.adviser import Adviser, Basis, Question
from torchmatrix.advice.archive import Archive
from torchmatrix.advice.evidence import parse_features
from torchmatrix.advice.recommend import Recommended, recommend
from torchmatrix.advice.selection import parse_selection
from torchmatrix.cli import grounds, options
from torchmatrix.cli.printing import say, say_json, say_line, say_list
from torchmatrix.judge.judge import Judge
from torchmatrix.judge.verdicts import Verdict
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.wording import label


@click.command("recommend")
@click.argument("selectors", nargs=-1, required=True)
@grounds.feature_option
@grounds.strict_option
@options.gpu_option
@options.archive_options
@grounds.verbose_option
@options.json_option
def command(
    selectors: tuple[str, ...],
    features: tuple[str, ...],
    strict: bool,
    gpu: bool,
    results: tuple[Path, ...],
    no_published: bool,
    verbose: bool,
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
    question = Question(parse_features(features), strict, gpu, selection.python)
    answer = recommend(Adviser(Archive(Judge(matrix), results, not no_published), question), selection)
    scope = f" for {', '.join(answer.features)}" if answer.features else ""
    if as_json:
        say_json(answer)
    elif isinstance(answer, Recommended):
        _print(answer, scope, verbose)
    else:
        say(f"UNKNOWN{scope}: no {'GPU ' if gpu else ''}result decides for {' '.join(selectors)}. To measure it:")
        say_line(shlex.join(["torchmatrix", "run", "gpu-2" if gpu else "cpu-2", *selectors]))
    raise SystemExit(answer.verdict.exit_status)


def _print(answer: Recommended, scope: str, verbose: bool) -> None:
    if answer.verdict is Verdict.WORKS:
        basis = "" if answer.basis is Basis.EXACT else " It was measured only as a neighbour: see the evidence."
        say(f"WORKS{scope}: {label(answer.stack)} is the newest measured set that does.{basis}")
    else:
        say(f"BROKEN{scope}: no measured set works. Of the newest, {label(answer.stack)} has the least wrong.")
    grounds.say_problems("What is broken", answer.problems)
    python = f", on Python {answer.python}" if answer.python else ""
    if answer.install:
        say()
        say(f"Install it{python}")
        say_line(answer.install)
    say()
    say(f"Or with every dependency pinned{python}" if answer.install else f"Install it from its lock{python}")
    say_line(answer.lock)
    say_list("Extra pins", (f"{', '.join(pin.add)}: {pin.why}" for pin in answer.extra_pins))
    say_list("Warnings", answer.warnings)
    grounds.say_caveats(answer, answer.features, verbose)
    grounds.say_evidence(answer)
    if (accepted := answer.within_declared) and accepted.install:
        say()
        say(f"The newest set that works within the declared ranges is {label(accepted.stack)}")
        say_line(accepted.install)
