"""The parts of the command line that several commands share."""

from __future__ import annotations

import functools
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from torchmatrix.base import paths
from torchmatrix.base.errors import BadInput

if TYPE_CHECKING:
    from torchmatrix.session.setup import Setup

_Command = TypeVar("_Command", bound=Callable[..., Any])

_PYTEST_OPTIONS = (
    ("-k EXPR, -m EXPR, -x, -n N, -s, -v", "As in pytest, like any other of its options."),
    ("--ranks N", "Ranks for the Fabric parity scenarios.  [default: 2]"),
    ("--time-tolerance FRACTION", "The overhead that timing scenarios allow, such as 0.05."),
    ("--plant K", "Run each scenario with the K-th of the faults that it must catch."),
    ("--tm-timeout SECONDS", "After this, a scenario has hung."),
)
words_argument = click.argument(
    "words", nargs=-1, type=click.UNPROCESSED, metavar="[SELECTORS] [SCENARIOS] [PYTEST ARGUMENTS]"
)
here_option = click.option("--here", is_flag=True, help="Use the current environment, and install nothing.")
simulate_option = click.option("--simulate-gpus", is_flag=True, help="Use simulated GPUs, on a machine with none.")
patches_option = click.option(
    "--patches", is_flag=True, help="Every patch release too, not only the newest of a series."
)
tries_option = click.option(
    "--tries", type=click.IntRange(1, 10_000), help="How many generated programs combine options.  [default: about 100]"
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the answer as JSON.")


def results_option(explanation: str) -> Callable[[_Command], _Command]:
    return click.option(
        "--results",
        type=click.Path(path_type=Path),
        default=paths.DEFAULT_RESULTS,
        show_default=True,
        metavar="DIR",
        help=explanation,
    )


class WithPytestArguments(click.Command):
    """Unknown options go on to pytest. click would find -h inside one such as -kshard, so only a whole -h is help."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        settings["context_settings"] = {"ignore_unknown_options": True, "help_option_names": ["--help"]}
        super().__init__(*arguments, **settings)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, ["--help" if word == "-h" else word for word in args])

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Options that go to pytest"):
            formatter.write_dl(_PYTEST_OPTIONS)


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


def slurm_options(command: Callable[..., None]) -> Callable[..., None]:
    """--slurm and --sbatch. The command gets one argument, `slurm`: a session.slurm.Slurm, or None."""

    @click.option("--slurm", is_flag=True, help="Install here, and run as a SLURM job array.")
    @click.option("--sbatch", multiple=True, metavar="OPTIONS", help='For --slurm, such as "-p gpu --time=30".')
    @functools.wraps(command)
    def with_slurm(slurm: bool, sbatch: tuple[str, ...], **others: Any) -> None:
        if not slurm:
            if sbatch:
                raise BadInput("--sbatch gives options for the jobs of --slurm. Add --slurm, or leave it out.")
            return command(slurm=None, **others)
        from torchmatrix.session.slurm import Slurm  # here, since `check` starts without it

        try:
            words = tuple(word for text in sbatch for word in shlex.split(text))
        except ValueError as error:
            raise BadInput(f"--sbatch is split as a shell would, and cannot be: {error}. Check its quotes.") from None
        return command(slurm=Slurm(words), **others)

    return with_slurm


def timeout_option(explanation: str) -> Callable[[_Command], _Command]:
    return click.option(
        "--timeout", type=click.FloatRange(0, 10**6, min_open=True), metavar="SECONDS", help=explanation
    )


def setup_for_commands(simulate_gpus: bool) -> Setup:
    """A command finds the machine's GPUs by itself, whatever the target."""
    from torchmatrix.machine.target import Target
    from torchmatrix.session.setup import Setup  # here, since `check` starts without it

    return Setup(Target.parse("gpu-2" if simulate_gpus else "cpu-2"), simulate_gpus=simulate_gpus)
