"""The parts of the command line that the commands which run scenarios share."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from torchmatrix import paths

# Without -h: click would find it inside an argument that is meant for pytest, such as -kshard.
command_with_pytest_arguments = click.command(
    context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]}
)
words_argument = click.argument(
    "words", nargs=-1, type=click.UNPROCESSED, metavar="[SELECTORS] [SCENARIOS] [PYTEST ARGUMENTS]"
)
here_option = click.option("--here", is_flag=True, help="Use the current environment, and install nothing.")


def results_option(explanation: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option(
        "--results",
        type=click.Path(path_type=Path),
        default=paths.DEFAULT_RESULTS,
        show_default=True,
        metavar="DIR",
        help=explanation,
    )
