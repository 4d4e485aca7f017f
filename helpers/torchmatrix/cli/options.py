"""The parts of the command line that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from torchmatrix import paths

if TYPE_CHECKING:
    from torchmatrix.session.setup import Setup

_Command = TypeVar("_Command", bound=Callable[..., Any])

# Without -h: click would find it inside an argument that is meant for pytest, such as -kshard.
WITH_PYTEST_ARGUMENTS = {"ignore_unknown_options": True, "help_option_names": ["--help"]}
words_argument = click.argument(
    "words", nargs=-1, type=click.UNPROCESSED, metavar="[SELECTORS] [SCENARIOS] [PYTEST ARGUMENTS]"
)
here_option = click.option("--here", is_flag=True, help="Use the current environment, and install nothing.")
simulate_option = click.option("--simulate-gpus", is_flag=True, help="Use simulated GPUs, on a machine with none.")
patches_option = click.option(
    "--patches", is_flag=True, help="Every patch release too, not only the newest of a series."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the answer as JSON.")
gpu_option = click.option("--gpu", is_flag=True, help="Count only results from real GPUs.")


def results_option(explanation: str) -> Callable[[_Command], _Command]:
    return click.option(
        "--results",
        type=click.Path(path_type=Path),
        default=paths.DEFAULT_RESULTS,
        show_default=True,
        metavar="DIR",
        help=explanation,
    )


def archive_options(command: _Command) -> _Command:
    command = click.option("--no-published", is_flag=True, help="Answer from your own results alone.")(command)
    return click.option(
        "--results",
        type=click.Path(path_type=Path),
        multiple=True,
        metavar="DIR",
        help=f"Your own results, read beside the published ones.  [default: {paths.DEFAULT_RESULTS}]",
    )(command)


class WithCommand(click.Command):
    """Whatever follows `--` reaches the command's function untouched, as `words`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:end])
        ctx.params["words"] = tuple(args[end + 1 :])
        return rest


def additions_options(command: _Command) -> _Command:
    explanation = "Another package, a folder or link that holds one, or a requirements.txt."
    command = click.option("--with", "also", multiple=True, metavar="REQUIREMENT", help=explanation)(command)
    explanation = "The project to install, with its dependencies."
    return click.option("--project", type=click.Path(path_type=Path), metavar="DIR", help=explanation)(command)


def timeout_option(explanation: str) -> Callable[[_Command], _Command]:
    return click.option(
        "--timeout", type=click.FloatRange(0, 10**6, min_open=True), metavar="SECONDS", help=explanation
    )


def setup_for_commands(simulate_gpus: bool) -> Setup:
    """A command finds the machine's GPUs by itself, whatever the target."""
    from torchmatrix.session.setup import Setup  # here, since `check` starts without it
    from torchmatrix.target import Target

    return Setup(Target.parse("gpu-2" if simulate_gpus else "cpu-2"), simulate_gpus=simulate_gpus)
