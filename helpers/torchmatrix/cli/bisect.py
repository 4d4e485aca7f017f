"""torchmatrix bisect."""

from __future__ import annotations

import functools
import textwrap
from pathlib import Path

import click

from torchmatrix.base.wording import count, label
from torchmatrix.cli.options import json_option
from torchmatrix.cli.printing import say, say_json, say_line, say_list
from torchmatrix.experiments.bisection.bisection import Bisected, Bisection, make_criterion
from torchmatrix.experiments.bisection.search import Goodness, Trial
from torchmatrix.experiments.bisection.span import parse_span
from torchmatrix.experiments.bisection.trials import Trials
from torchmatrix.machine.target import Target
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.session.setup import Setup


@click.command("bisect")
@click.argument("words", nargs=-1, metavar="PACKAGE=FIRST..LAST [SELECTORS]")
@click.option("-k", "expression", metavar="EXPR", help="The scenarios that decide: pytest's -k, or a scenario's id.")
@click.option("--script", type=click.Path(path_type=Path), metavar="FILE", help="Your script, where exit 0 is good.")
@click.option("--all", "every", is_flag=True, help="Try every release, and report each change.")
@click.option("--with", "also", multiple=True, metavar="REQUIREMENT", help="Another package that the script needs.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 10**6, min_open=True),
    default=300,
    show_default=True,
    metavar="SECONDS",
    help="After this, the script has hung, which is bad.",
)
@click.option(
    "--repeat", type=click.IntRange(1), default=1, show_default=True, help="More runs of each side of a boundary."
)
@click.option("--target", default="cpu-2", show_default=True, help="Where scenarios run.")
@click.option("--fresh", is_flag=True, help="Start again, where an interrupted bisection would go on.")
@json_option
def command(
    words: tuple[str, ...],
    expression: str | None,
    script: Path | None,
    every: bool,
    also: tuple[str, ...],
    timeout: float,
    repeat: int,
    target: str,
    fresh: bool,
    as_json: bool,
) -> None:
    """Find the release at which a scenario, or your own script, changes.

    \b
    torchmatrix bisect lightning=2.3.3..2.6.6 torch=2.13 --script resume.py --all
    torchmatrix bisect torch=1.13.1..2.1.2 fairscale=0.4.13 -k zero_grad

    Exit status: 0, answered; 1, a boundary was flaky; 2, bad input; 3, no answer.
    """
    matrix = load_matrix()
    span = parse_span(matrix, words)
    criterion = make_criterion(Setup(Target.parse(target)), expression, script, timeout, also)
    bisection = Bisection(matrix, span, criterion, fresh, functools.partial(say, err=True))

    def tried(release: str, number: int, trial: Trial) -> None:
        said = textwrap.shorten(f"{trial.mark.value}{', ' if trial.reason else ''}{trial.reason}", 80)
        say_line(f"{bisection.span.package} {release}{' again' if number else ''}: {said}", err=True)

    answer = bisection.run(every, repeat, tried)
    if as_json:
        say_json(answer)
    else:
        _print(answer, every, bisection.trials)
    raise SystemExit(answer.exit_status(every))


def _print(answer: Bisected, every: bool, trials: Trials) -> None:
    package, tried = answer.package, answer.decided
    say()
    for boundary in answer.boundaries:
        step = f"{package} {boundary.from_} -> {boundary.to}"
        if boundary.flaky:
            say(f"{step}: flaky. {' and '.join(boundary.flaky)} gave another answer when run again.")
            say("This is no boundary to trust. Make the check repeatable, and bisect again.", 2)
        else:
            say(f"{step}: became {boundary.became.value}")
        say(f"The bad side: {boundary.reason}", 2)
        if boundary.between:
            say(f"The change may lie in a release between them: {', '.join(boundary.between)}.", 2)
        if moved := [f"{name} {old} -> {new}" for name, (old, new) in boundary.also_changed.items()]:
            say(f"These had to change with it: {', '.join(moved)}.", 2)
    if len(tried) < 2:
        say("No answer: fewer than two releases could be tried.")
    elif not answer.boundaries:
        ends, mark = f"{package} {tried[0].version} and {tried[-1].version}", tried[0].mark.value
        if every:
            say(f"No change: {ends} are {mark}, and so is each release between them that could be tried.")
        else:
            say(f"No answer: {ends} are both {mark}. A fault may come and go between them: --all tries every release.")
        if mark == Goodness.BAD:
            say(f"{tried[-1].reason}. The whole output is in {trials.log_of(tried[-1].version)}", 2)
    say_list("Stepped round", (f"{release}: {reason}" for release, reason in answer.skipped.items()))
    say()
    say(
        f"{count(len(answer.trials), 'run')} over {count(answer.releases, 'release')}, "
        f"with {label(answer.held)}, on {answer.date}."
    )
