"""torchmatrix compare."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from torchmatrix.cli import options
from torchmatrix.cli.printing import say, say_json, say_line, say_list
from torchmatrix.cli.terminal import Terminal
from torchmatrix.environments.cache import parse_size
from torchmatrix.errors import BadInput
from torchmatrix.experiments.comparing.compare import DEFAULT_STEPS, TrainingQuestion, compare_training
from torchmatrix.judge.training import sentences
from torchmatrix.judge.training.answer import TrainingAnswer
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.report.training_page import require_free_page, write_training_page
from torchmatrix.session.isolation.sandbox import Permissions
from torchmatrix.session.runner import Session


@click.command("compare", cls=options.WithCommand)
@click.argument("sides", nargs=-1, metavar="OLD NEW -- COMMAND")
@options.additions_options
@click.option(
    "--steps",
    type=click.IntRange(1, 100_000),
    default=DEFAULT_STEPS,
    show_default=True,
    help="The most optimizer steps.",
)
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
    network: bool,
    writable: tuple[Path, ...],
    no_isolation: bool,
    simulate_gpus: bool,
    as_json: bool,
    **asked: Any,
) -> None:
    """Run your training command on two stacks, and name the first step that differs.

    A side is selectors in quotes, a requirements or lock file, or a virtual environment.

    \b
    torchmatrix compare "torch=2.1 lightning=2.0" "torch=2.1 lightning=2.2" -- python train.py
    torchmatrix compare .venv requirements-new.txt --seed 0 -- torchrun --nproc-per-node=2 train.py

    Exit status: 0, the same or only rounding; 1, different or fails; 2, bad input; 3, no answer.
    """
    if len(sides) != 2:
        raise BadInput(
            f"compare takes two sides, and got {len(sides)}. Put each in quotes, and the command after `--`, as in: "
            "compare 'torch=2.1 lightning=2.0' 'torch=2.1 lightning=2.2' -- python train.py"
        )
    if out:
        require_free_page(out)
    session = Session(load_matrix(), options.setup_for_commands(simulate_gpus), Terminal(on_stderr=True))
    asked["permissions"] = Permissions(network, writable, not no_isolation)
    question = TrainingQuestion(sides[0], sides[1], words, store_budget=parse_size(store_budget), **asked)
    answer = compare_training(session, question)
    page = write_training_page(answer, words, out) if out else None
    if as_json:
        say_json({**_as_json(answer), **_verdict(answer.worst)})
    else:
        _print(answer)
    if page:
        say_line(f"Open {page}", 0, err=as_json)
    raise SystemExit(answer.worst.verdict.exit_status)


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
    if answer.old.steps or answer.new.steps:
        say(sentences.other_packages(answer))
    say_list("Not seen", answer.not_seen)
