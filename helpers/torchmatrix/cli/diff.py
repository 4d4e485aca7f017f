"""torchmatrix diff."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from torchmatrix.advice.adviser import Adviser
from torchmatrix.advice.applying import judge_source
from torchmatrix.advice.archive import Archive
from torchmatrix.advice.changes import step_of
from torchmatrix.advice.comparison import Comparison, Resumed
from torchmatrix.advice.diff import Diffed, diff, of_sweeps
from torchmatrix.base import paths
from torchmatrix.base.errors import BadInput, NotMeasured
from torchmatrix.base.wording import count, label
from torchmatrix.cli import asking, options
from torchmatrix.cli.answer_text import run_in_words
from torchmatrix.cli.change_text import say_changes, say_what_ran
from torchmatrix.cli.printing import say, say_json, say_line, say_list
from torchmatrix.judge.judge import Judge
from torchmatrix.judge.verdicts import Applies, Basis, Flaw, Verdict
from torchmatrix.machine.target import Target
from torchmatrix.matrix.definition import Matrix, load_matrix
from torchmatrix.readers.sweep_files import read_sweeps
from torchmatrix.results.changes import Sweep
from torchmatrix.results.drift import Agreement, Drift

if TYPE_CHECKING:
    from torchmatrix.session.slurm import Slurm

_MOST_NAMED = 3  # scenarios under one heading; --json has them all


@click.command("diff")
@click.argument("old")
@click.argument("new")
@click.option("--run", "runs", is_flag=True, help="Install both sides, and run generated programs on them.")
@options.tries_option
@click.option("--seed", type=int, default=0, help="Of the generated programs.")
@click.option("-v", "--verbose", is_flag=True, help="Give every change in behaviour, with its script.")
@asking.gpu_option
@asking.source_option
@asking.archive_options
@options.json_option
@options.slurm_options
def command(
    old: str,
    new: str,
    runs: bool,
    tries: int | None,
    seed: int,
    verbose: bool,
    gpu: bool,
    sources: tuple[Path, ...],
    results: tuple[Path, ...],
    no_published: bool,
    as_json: bool,
    slurm: Slurm | None,
) -> None:
    """Show what changes from OLD to NEW: two cells, or two folders of results.

    With --run, a side may be any release, a git URL or a wheel.

    \b
    torchmatrix diff "torch=2.1 lightning=2.1" "torch=2.5 lightning=2.5"
    torchmatrix diff results runs
    torchmatrix diff --run "torch=2.13 lightning=2.6" git+https://github.com/Lightning-AI/pytorch-lightning

    Exit status: 0, nothing breaks; 1, something does; 2, bad input; 3, nothing could be compared.
    """
    if runs and (gpu or sources):
        raise BadInput("--run tries generated programs on the CPU. Leave out --gpu and --source, or use `compare`.")
    if not runs and (tries or seed or slurm):
        raise BadInput("--tries, --seed and --slurm are for the programs of --run. Add that.")
    own = [each for each in results if each.exists() or not runs]
    archive = Archive(Judge(load_matrix()), own or None, not no_published)
    source = judge_source(sources, archive.issues.every) if sources else None
    adviser, swept = Adviser(archive, asking.question_of((), False, "" if gpu else None, "", ""), source), None
    places = [*([] if no_published else [paths.PUBLISHED_RESULTS]), *(results or [paths.DEFAULT_RESULTS])]
    try:
        if runs:
            swept = _run(archive.matrix, [old, new], (seed, tries), [*results, paths.DEFAULT_RESULTS][0], slurm)
            answer = dataclasses.replace(of_sweeps(adviser, [swept]), coverage=swept.coverage)
        else:
            answer = diff(adviser, old, new, [] if gpu else read_sweeps(places))
    except NotMeasured as error:
        if not as_json:
            raise
        answer = Diffed(Verdict.UNKNOWN, reason=str(error))
    if as_json:
        say_json(answer)
    else:
        _print(answer, swept, verbose)
    raise SystemExit(answer.verdict.exit_status)


def _run(
    matrix: Matrix, sides: Sequence[str], effort: tuple[int, int | None], results: Path, slurm: Slurm | None
) -> Sweep:
    # Without --run, diff starts sooner for not importing these.
    from torchmatrix.cli.terminal import Terminal
    from torchmatrix.experiments.sweeping.batches import run_sweeps
    from torchmatrix.experiments.sweeping.sweep import Effort
    from torchmatrix.session.runner import Session
    from torchmatrix.session.setup import Setup

    session = Session(matrix, Setup(Target.parse("cpu-2")), Terminal(on_stderr=True), slurm)
    (swept,) = run_sweeps(session, [sides], Effort(*effort), results)
    if isinstance(swept, NotMeasured):
        raise swept
    return swept


def _print(answer: Diffed, swept: Sweep | None, verbose: bool) -> None:
    if answer.cells or answer.only_old or answer.only_new:
        _print_cells(answer)
    else:
        headlines = {Verdict.BROKEN: "Behaviour changes.", Verdict.WORKS: "Nothing that ran on both sides breaks."}
        say(headlines.get(answer.verdict, "Not all was compared, so there is no answer."))
    if answer.changes or swept:
        steps = (
            {step_of(each.old, each.new) for each in answer.changes} if not swept else {step_of(swept.old, swept.new)}
        )
        title = f"{count(len(answer.changes), 'change')} in generated programs"
        say_changes(title if len(steps) > 1 else f"{title}: {min(steps)}", answer.changes, verbose, len(steps) > 1)
    if swept:
        say_what_ran(swept, verbose)
    if answer.not_swept:
        say()
        say(f"Generated programs have not compared {_some(answer.not_swept, '; ')}. --run does.")


def _print_cells(answer: Diffed) -> None:
    headlines = {Verdict.BROKEN: "Something breaks.", Verdict.WORKS: "Nothing that ran on both sides breaks."}
    say(headlines.get(answer.verdict, "No scenario ran on both sides, so nothing was compared."))
    cells = answer.cells
    shown = [cell for cell in cells if len(cells) == 1 or cell.shows_a_change]
    for cell in shown:
        say()
        _print_cell(cell)
    if len(shown) < len(cells):
        dates = sorted(side.date[:10] for cell in cells for side in (cell.old, cell.new))
        say(f"No change in {count(len(cells) - len(shown), 'cell')}, measured from {dates[0]} to {dates[-1]}.")
    for side, unpaired in (("OLD", answer.only_old), ("NEW", answer.only_new)):
        if alone := [
            f"{label(each.stack)} on {' '.join(filter(None, [each.target, each.variant]))}" for each in unpaired
        ]:
            say(f"Only in {side}, so not compared: {_some(alone, '; ')}")


def _print_cell(cell: Comparison) -> None:
    for side, measured in (("OLD", cell.old), ("NEW", cell.new)):
        say(f"{label(measured.stack)}: {run_in_words(measured, False)}", bullet=f"{side}  ")
    sections = {
        "Breaks": cell.breaks,
        "No longer supported": cell.removed,
        "Mended": cell.mended,
        "New, and goes wrong": cell.added_but_wrong,
        "Wrong in both": cell.still_wrong,
    }
    for title, groups in sections.items():
        reaching = sorted(
            (each for each in groups if each.applies is not Applies.NO), key=lambda g: g.applies is Applies.MAYBE
        )
        rest = [f"{len(groups) - len(reaching)} that do not reach your code"] if len(reaching) < len(groups) else []
        say_list(title, [*map(_in_words, reaching), *rest])
    say_list("Newly supported", [_some(cell.added)] if cell.added else [])
    say_list("Ran on one side only", [_some(cell.not_compared)] if cell.not_compared else [])
    absent = "Not measured on both sides." if cell.like_hardware else "Not compared: the two ran on different hardware."
    say_list("Numbers", _drift_lines(cell.drift) or [absent])
    directions = {
        "written by OLD, resumed by NEW": cell.checkpoints.old_to_new,
        "written by NEW, resumed by OLD": cell.checkpoints.new_to_old,
    }
    say_list(
        "Checkpoints, of one small network with AdamW",
        (f"{words}: {_resumed(readings)}" for words, readings in directions.items()),
    )
    if not cell.overhead:
        say_list("Overhead", [absent])
        return
    say()
    say("Overhead over plain torch")
    width = max(len(each.scenario) for each in cell.overhead)
    for each in cell.overhead:
        say_line(f"{each.scenario:{width}}  {each.old:+7.1%} -> {each.new:+7.1%}  {each.change}")


def _drift_lines(drifts: Sequence[Drift]) -> list[str]:
    same = sum(drift.agreement is Agreement.BITWISE for drift in drifts)
    words = {Agreement.ROUNDING: "differs by rounding", Agreement.DIFFERENT: "differs"}
    lines = [f"{d.scenario} {words[d.agreement]}, by up to {d.difference:.1e}" for d in drifts if d.agreement in words]
    return [f"bitwise the same in {same} of {count(len(drifts), 'fixed training run')}", *lines] if drifts else []


def _resumed(readings: Sequence[Resumed]) -> str:
    if not readings:
        return "not measured"
    tally = ", ".join(f"{number} {verdict}" for verdict, number in Counter(each.verdict for each in readings).items())
    details = [f" {each.scenario}: {each.reason or each.verdict}" for each in readings if each.failed][:_MOST_NAMED]
    return f"{tally}, on {max(each.date for each in readings)[:10]}.{';'.join(details)}"


def _in_words(flaw: Flaw) -> str:
    basis = ", expected from its range" if flaw.basis is Basis.EXPECTED and flaw.known_issue else ""
    which = f" ({flaw.harm.label}{basis})" if flaw.known_issue or flaw.cause else f" ({_some(flaw.scenarios)})"
    reach = {Applies.YES: ". It reaches your code", Applies.MAYBE: ". It may reach your code", None: ""}
    where = f", at {_some(flaw.where)}" if flaw.where else ""
    return f"{flaw.title}{which if flaw.known_issue or flaw.scenarios else ''}{reach[flaw.applies]}{where}"


def _some(items: Sequence[str], separator: str = ", ") -> str:
    more = f" and {len(items) - _MOST_NAMED} more" if len(items) > _MOST_NAMED else ""
    return separator.join(items[:_MOST_NAMED]) + more
