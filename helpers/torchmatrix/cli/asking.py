"""The options that check, recommend and diff share."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import click

from torchmatrix.advice.answer import REAL_GPUS, Question
from torchmatrix.base import paths
from torchmatrix.base.errors import BadInput
from torchmatrix.catalogue.builds import UsersGpu, capability_of, with_driver
from torchmatrix.judge.verdicts import FEATURES, parse_features
from torchmatrix.matrix.definition import load_matrix

_Command = TypeVar("_Command", bound=Callable[..., Any])
_PATH = click.Path(path_type=Path)

gpu_option = click.option("--gpu", is_flag=True, help="Count only results from real GPUs.")
source_option = click.option(
    "--source", "sources", multiple=True, type=_PATH, metavar="PATH", help="Your code, which is read and never run."
)


class WithOptionalGpuName(click.Command):
    """--gpu takes the next word, unless that is another option, a file or a selector."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        def is_a_name(word: str) -> bool:
            return not re.search(r"^-|[=<>/]|\.[a-z]+$", word) and not os.path.exists(word) and not _is_a_library(word)

        following = zip(args, [*args[1:], "-"])
        return super().parse_args(ctx, ["--gpu=" if a == "--gpu" and not is_a_name(b) else a for a, b in following])


def _is_a_library(word: str) -> bool:
    return not capability_of(word) and word in ("torch", *load_matrix().distributions)


def machine_options(about_the_gpu: str) -> Callable[[_Command], _Command]:
    driver = click.option("--driver", default="", metavar="VERSION", help="Your NVIDIA driver, such as 550.54.")
    return lambda command: click.option("--gpu", metavar="NAME", help=about_the_gpu)(driver(command))


def question_options(command: _Command) -> _Command:
    features = f"Let only these decide: {', '.join(FEATURES)}."
    for option in (
        click.option("-v", "--verbose", is_flag=True, help="Give all of the answer, and not one screen of it."),
        machine_options("Your GPU, such as 'RTX 5090', V100 or sm_120. With no name, only real GPUs' results count."),
        click.option("--strict", is_flag=True, help="Let each known issue decide, unless it is a change on purpose."),
        click.option("--feature", "features", multiple=True, metavar="NAME", help=features),
    ):
        command = option(command)
    return command


def archive_options(command: _Command) -> _Command:
    command = click.option("--no-published", is_flag=True, help="Answer from your own results alone.")(command)
    explanation = f"Your own results, read beside the published ones.  [default: {paths.DEFAULT_RESULTS}]"
    return click.option("--results", type=_PATH, multiple=True, metavar="DIR", help=explanation)(command)


def question_of(features: Iterable[str], strict: bool, gpu: str | None, driver: str, python: str) -> Question:
    """`gpu` is empty where --gpu has no name."""
    hardware = REAL_GPUS if gpu == "" else Question.hardware
    return Question(parse_features(features), strict, hardware, python, gpu=named_gpu(gpu, driver))


def named_gpu(name: str | None, driver: str) -> UsersGpu | None:
    if driver and not re.fullmatch(r"[3-9]\d\d(\.\d+){0,2}", driver):
        raise BadInput(f"{driver[:40]!r} is not a driver's version. Give it as nvidia-smi does: --driver 550.54.14.")
    if name and not capability_of(name):
        raise BadInput(
            f"{name[:60]!r} is not an NVIDIA GPU that torchmatrix knows. Give its architecture, as in --gpu sm_86: "
            "`nvidia-smi --query-gpu=compute_cap --format=csv` shows it."
        )
    return with_driver(name or "", capability_of(name or ""), driver) if name or driver else None
