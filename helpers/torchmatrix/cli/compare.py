"""torchmatrix compare."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any

import click

from torchmatrix.advice.adviser import Adviser
from torchmatrix.advice.answer import Question
from torchmatrix.advice.archive import Archive
from torchmatrix.advice.explain import explain
from torchmatrix.base.errors import BadInput, Exit
from torchmatrix.base.wording import count
from torchmatrix.cli import options
from torchmatrix.cli.printing import say, say_json, say_line, say_list
from torchmatrix.cli.terminal import Terminal
from torchmatrix.environments.cache import parse_size
from torchmatrix.experiments.comparing.compare import DEFAULT_STEPS, TrainingQuestion, compare_training
from torchmatrix.experiments.comparing.comparison import Wishes
from torchmatrix.experiments.comparing.saving import require_free_record, run_and_save
from torchmatrix.experiments.executing import runnable
from torchmatrix.judge.judge import Judge
from torchmatrix.judge.training import sentences
from torchmatrix.judge.training.answer import SideSeen, TrainingAnswer
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.readers.errors import read_error
from torchmatrix.report.training_page import require_free_page, write_training_page
from torchmatrix.session.isolation.sandbox import Permissions
from torchmatrix.session.process import end_of
from torchmatrix.session.runner import Session


@click.command("compare", cls=options.WithCommand)
@click.argument("sides", nargs=-1, metavar="[OLD [NEW]] [-- COMMAND]")
@click.option("--old-ref", default="", metavar="REF", help="OLD runs this commit. Your checkout stays as it is.")
@click.option("--new-ref", default="", metavar="REF", help="NEW runs this commit, in place of the working tree.")
@click.option("--new-command", default="", metavar="COMMAND", help="NEW runs this, as for another config or launcher.")
@click.option(
    "--save",
    type=click.Path(path_type=Path, dir_okay=False),
    metavar="FILE",
    help="Keep a record of NEW, to be a side later. Alone, it runs the command once, as it is and not isolated.",
)
@options.additions_options
@click.option("--steps", type=click.IntRange(1, 100_000), help=f"The most optimizer steps.  [default: {DEFAULT_STEPS}]")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), help="Seed Python, NumPy and torch as each process starts.")
@click.option("--resume", default="", metavar="COMMAND", help="Also compare this, in copies of what OLD's run wrote.")
@click.option("--bisect", is_flag=True, help="Find the package, and its first release that shows the difference.")
@click.option(
    "--out", type=click.Path(path_type=Path, file_okay=False), metavar="DIR", help="Write a page with the curves."
)
@options.timeout_option("Without a step, after which the command has hung.")
@click.option(
    "--store-budget", default="10GB", show_default=True, metavar="SIZE", help="For OLD's weights and gradients."
)
@click.option("--network", is_flag=True, help="Let the command reach the network. Trackers stay offline.")
@click.option(
    "--writable",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="PATH",
    help="One more folder in which each run may write. Your files there stay as they are.",
)
@click.option("--no-isolation", is_flag=True, help="For a machine that is thrown away: writes outside the folder last.")
@options.simulate_option
@options.json_option
def command(
    sides: tuple[str, ...],
    words: tuple[str, ...],
    out: Path | None,
    store_budget: str,
    bisect: bool,
    network: bool,
    writable: tuple[Path, ...],
    no_isolation: bool,
    simulate_gpus: bool,
    as_json: bool,
    **asked: Any,
) -> None:
    """Run your training before and after a change, and name the first thing that differs.

    A side is selectors in quotes, a requirements or lock file, a virtual environment, or a saved record. One that you
    leave out is the active environment.

    \b
    torchmatrix compare "torch=2.1 lightning=2.0" "torch=2.1 lightning=2.2" -- python train.py
    torchmatrix compare --old-ref main -- python train.py
    torchmatrix compare --new-command "torchrun --nproc-per-node=2 train.py" -- python train.py
    torchmatrix compare --save baseline.json -- python train.py
    torchmatrix compare baseline.json -- python train.py

    Exit status: 0, the same or only rounding; 1, different or fails; 2, bad input; 3, no answer.
    """
    if len(sides) > 2:
        raise BadInput(
            f"compare takes two sides, and got {len(sides)}. Put each in quotes, and the command after `--`, as in: "
            "compare 'torch=2.1 lightning=2.0' 'torch=2.1 lightning=2.2' -- python train.py"
        )
    if not all(side.strip() for side in sides):
        raise BadInput("A side is empty. Name it, or leave it out for the active environment.")
    old, new = (*sides, "", "")[:2]
    question = TrainingQuestion(
        old,
        new,
        words,
        wishes=Wishes(parse_size(store_budget), bisect, whole_runs=bool(out or asked["save"])),
        permissions=Permissions(network, writable, not no_isolation),
        **asked,
    )
    if question.save:
        require_free_record(question.save)
    session = Session(load_matrix(), options.setup_for_commands(simulate_gpus), Terminal(on_stderr=True))
    if question.save and not (sides or question.refs or question.new_command):
        if out or bisect or question.resume or question.project or question.also:
            raise BadInput(
                "A lone --save runs the command as it is. Leave out --out, --bisect, --resume, --project and --with."
            )
        raise SystemExit(_save(session, question, question.save, as_json))
    if out:
        require_free_page(out)
    answer = _explained(session, compare_training(session, question))
    page = write_training_page(answer, words, out) if out else None
    if as_json:
        say_json({**_as_json(answer), **_verdict(answer.worst)})
    else:
        _print(answer)
    if page:
        say_line(f"Open {page}", 0, err=as_json)
    raise SystemExit(answer.worst.verdict.exit_status)


def _save(session: Session, question: TrainingQuestion, path: Path, as_json: bool) -> Exit:
    run = run_and_save(
        session, runnable(question.command), path, question.steps or DEFAULT_STEPS, question.seed, as_json
    )
    trace = run.record.trace if run.record else None
    if as_json:
        say_json({"saved": str(path) if trace else None, "steps": trace.length if trace else 0, "status": run.status})
    if trace:
        steps = f"{'the first ' * trace.stopped}{count(trace.length, 'step')}" if trace.ranks else "the outputs"
        say(f"Saved {steps} in {path} ({path.stat().st_size / 1000:,.0f} kB).", err=True)
        if trace.about and not trace.about.seeded:
            say("The command never seeded torch, so no other run will agree with it. Add --seed 0.", err=True)
    elif not run.status:
        say("Nothing was saved: the command took no step of a torch optimizer, and called no module.", err=True)
    if run.status:
        say(f"The command ended with status {run.status}{'' if trace else ', and nothing was saved'}.", err=True)
    return Exit.of(bad=run.status, good=trace)


def _explained(session: Session, answer: TrainingAnswer) -> TrainingAnswer:
    """With what `explain` makes of each side's failure."""

    def explained(side: SideSeen) -> SideSeen:
        if not side.log or not (output := end_of(Path(side.log))):
            return side
        error = read_error(session.matrix, output, side.log, ())
        error = dataclasses.replace(
            error, versions={name: text.partition("+")[0] for name, text in side.versions.items()}
        )
        causes = explain(Adviser(Archive(Judge(session.matrix), ()), Question()), error).causes[:1]
        lines = (line for each in causes for line in (f"Likely cause: {each.title}.", f"Mend: {each.mend}"))
        return dataclasses.replace(side, explained=tuple(lines))

    resume = answer.resume and _explained(session, answer.resume)
    return dataclasses.replace(answer, old=explained(answer.old), new=explained(answer.new), resume=resume)


def _verdict(answer: TrainingAnswer) -> dict[str, Any]:
    return {
        "verdict": answer.verdict,
        "first": answer.first,
        "known_issues": [each.issue.id for each in answer.suspects],
    }


def _as_json(answer: TrainingAnswer) -> dict[str, Any]:
    rest = {name: value for name, value in vars(answer).items() if name not in ("suspects", "resume")}
    summary = [sentences.headline(answer), *filter(None, sentences.explanation(answer))]
    return {**_verdict(answer), "summary": summary, **rest, "resume": answer.resume and _as_json(answer.resume)}


def _print(answer: TrainingAnswer) -> None:
    for each in filter(None, [answer, answer.resume]):
        if each is not answer:
            say("\nResumed from what OLD wrote:")
        say(sentences.headline(each))
        for line in filter(None, sentences.explanation(each)):
            say(line, 2)
        if each is not answer:
            say_list("Not seen after resuming", (line for line in each.not_seen if line not in answer.not_seen))
            break
        if answer.resume:
            say()
    say()
    for name, side in (("OLD", answer.old), ("NEW", answer.new)):
        for number, line in enumerate(sentences.about_side(side)):
            say(line, 0, "     " if number else f"{name}: ")
    if answer.old.imported or answer.new.imported:
        say(sentences.other_packages(answer))
    say_list("Not seen", answer.not_seen)
