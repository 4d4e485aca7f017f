"""torchmatrix check."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from torchmatrix import paths
from torchmatrix.advice.adviser import Adviser, Basis, Question
from torchmatrix.advice.archive import Archive
from torchmatrix.advice.check import Admitted, Checked, check, likely_versions, other_packages_of, subjects_of
from torchmatrix.advice.evidence import parse_features
from torchmatrix.advice.hazards import compromised_in
from torchmatrix.advice.mending import Mend
from torchmatrix.cli import grounds, options
from torchmatrix.cli.printing import Notes, say, say_json, say_line, say_list
from torchmatrix.errors import BadInput
from torchmatrix.judge.judge import Judge
from torchmatrix.judge.verdicts import Verdict
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.matrix.ranges import is_exact
from torchmatrix.readers.recognise import read_current_environment, read_file
from torchmatrix.readers.stack import Stack
from torchmatrix.results.record import Result
from torchmatrix.wording import count, label


@click.command("check")
@click.argument("file", required=False)
@grounds.feature_option
@grounds.strict_option
@options.gpu_option
@click.option("--neighbours", is_flag=True, help="Let a neighbouring release's result decide.")
@click.option("--python", default="", metavar="VERSION", help="The Python, where the file's markers need one.")
@click.option("--extra", "extras", multiple=True, metavar="NAME", help="An extra or a group of a pyproject.toml.")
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

    Without FILE it reads the current environment, and with - standard input.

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
    fresh = None
    if run and compromised_in(adviser, stack):
        say("Nothing is run, because that would import a compromised release.", err=True)
    elif run:
        where = (target or ("gpu-2" if gpu else "cpu-2"), results[0] if results else paths.DEFAULT_RESULTS)
        fresh = _measure(adviser, stack if file else None, *where)
    answer = check(adviser, stack, neighbours, fresh)
    if as_json:
        say_json(answer)
    else:
        _print(answer, subjects_of(matrix, answer.found), verbose)
    raise SystemExit(answer.verdict.exit_status)


def _measure(adviser: Adviser, stack: Stack | None, target: str, results: Path) -> Result:
    # Only --run needs these, and they are slow to import.
    from torchmatrix.experiments import live
    from torchmatrix.target import Target

    if stack is None:
        return live.measure_here(adviser.matrix, Target.parse(target), results, Notes())
    return live.measure_file(
        adviser.matrix, stack, likely_versions(adviser, stack), Target.parse(target), results, Notes()
    )


def _print(answer: Checked, wanted: Mapping[str, str], verbose: bool) -> None:
    verdict = answer.verdict
    scope = f" for {', '.join(answer.features)}" if answer.features else ""
    caveats = len(grounds.caveats_in_scope(answer, answer.features)) if verdict is Verdict.WORKS else 0
    qualified = f", with {count(caveats, 'caveat')}" if caveats else ""
    say(f"{verdict.name}{scope}{qualified}: {label(wanted)}")
    others = {name: each for name, each in answer.found.items() if name not in wanted}
    say(f"Read from {answer.source}{', with ' if others else ''}{label(others)}.")
    if verdict is not answer.with_neighbours:
        say(f"Only a neighbour was measured, and its verdict is {answer.with_neighbours}. --neighbours accepts that.")
    if answer.admits:
        _print_admitted(answer.admits, wanted)
        if answer.assessed:
            say(f"The rest of this answer is for the newest of them: {label(answer.assessed)}.", 2)
    grounds.say_problems("What is broken" if verdict is Verdict.BROKEN else "What may be broken", answer.problems)
    say_list("What is not certain", answer.doubts)
    say_list("Warnings", answer.warnings)
    if answer.mend:
        _print_mend(answer.mend, verdict, "torchvision" in answer.found)
    elif verdict is Verdict.BROKEN:
        say()
        say("No change of versions is measured to mend it.")
    grounds.say_caveats(answer, answer.features, verbose)
    grounds.say_evidence(answer)
    say_list("Notes", answer.notes)
    if verdict is Verdict.UNKNOWN:
        say()
        say("To measure this very stack, add --run.")


def _print_admitted(admitted: Admitted, wanted: Mapping[str, str]) -> None:
    ranged = [name for name in wanted if not is_exact(wanted[name])]
    lists = (f"{name}{wanted[name]}: {', '.join(admitted.versions[name]) or 'none'}" for name in ranged)
    say_list("The ranges admit these releases of the matrix, and others that were not measured", lists)
    for verdict in Verdict:
        groups: dict[str, list[str]] = {}
        for asked in (dict(pair.asked) for pair in admitted.pairs if pair.indicates is verdict):
            torch = asked.pop("torch")
            groups.setdefault(f"{label(asked)} with torch" if asked else "torch", []).append(torch)
        for group, torches in groups.items():
            say(f"{group} {_runs(torches, admitted.versions['torch'])}", 4, f"{verdict}: ")


def _runs(chosen: Sequence[str], every: Sequence[str]) -> str:
    """Versions that follow one another become "first to last"."""
    runs = (list(run) for inside, run in itertools.groupby(every, chosen.__contains__) if inside)
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 2 else ", ".join(run) for run in runs)


def _print_mend(mend: Mend, verdict: Verdict, has_torchvision: bool) -> None:
    lead = (
        "The smallest change that mends it" if verdict is Verdict.BROKEN else "The nearest stack that is shown to work"
    )
    say()
    say(f"{lead if mend.measured else 'A change that it needs in any case'}: {', '.join(mend.changes)}")
    say_line(mend.command)
    if has_torchvision and any(change.startswith("torch==") for change in mend.changes):
        say("torchvision must move with torch.", 2)
    if not mend.measured:
        say("No result shows that the stack works then. Check it again with --run.", 2)
    for part in mend.measured.evidence if mend.measured else ():
        if part.measured:
            neighbour = "Its neighbour " if part.basis is Basis.NEIGHBOUR else ""
            say(f"{neighbour}{label(part.measured.stack)} was measured {grounds.measured_words(part.measured)}", 2)
