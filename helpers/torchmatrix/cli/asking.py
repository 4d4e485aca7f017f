"""The options that check, recommend and diff share."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import click

from torchmatrix.advice.answer import REAL_GPUS, Question
from torchmatrix.base import paths
from torchmatrix.judge.verdicts import FEATURES, parse_features

_Command = TypeVar("_Command", bound=Callable[..., Any])
_PATH = click.Path(path_type=Path)

gpu_option = click.option("--gpu", is_flag=True, help="Count only results from real GPUs.")
source_option = click.option(
    "--source", "sources", multiple=True, type=_PATH, metavar="PATH", help="Your code, which is read and never run."
)


def question_options(command: _Command) -> _Command:
    features = f"Let only these decide: {', '.join(FEATURES)}."
    for option in (
        click.option("-v", "--verbose", is_flag=True, help="Give all of the answer, and not one screen of it."),
        gpu_option,
        click.option("--strict", is_flag=True, help="Let each known issue decide, unless it is a change on purpose."),
        click.option("--feature", "features", multiple=True, metavar="NAME", help=features),
    ):
        command = option(command)
    return command


def archive_options(command: _Command) -> _Command:
    command = click.option("--no-published", is_flag=True, help="Answer from your own results alone.")(command)
    explanation = f"Your own results, read beside the published ones.  [default: {paths.DEFAULT_RESULTS}]"
    return click.option("--results", type=_PATH, multiple=True, metavar="DIR", help=explanation)(command)


def question_of(features: Iterable[str], strict: bool, gpu: bool, python: str) -> Question:
    return Question(parse_features(features), strict, REAL_GPUS if gpu else Question.hardware, python)
