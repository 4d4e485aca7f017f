"""Finds the command, runs it, and turns its failure into a short message."""

from __future__ import annotations

import importlib
import sys

import click

from torchmatrix.base.errors import BadInput, MachineFault, TorchmatrixError, did_you_mean
from torchmatrix.cli import interrupted
from torchmatrix.results.scrub import without_secrets

# Each is `command` in the module of its name. That is imported on use, so each pays only for its own dependencies.
_GROUPS = {
    "Can I use these versions?": ("check", "recommend", "diff"),
    "Why did it break?": ("explain", "bisect"),
    "Does a change alter my training, or my tests?": ("compare", "test", "exec"),
    "How do the versions fare on my machines?": ("run", "report", "merge", "list", "plan", "lock", "doctor", "prune"),
    "For maintainers of a matrix": ("update", "probe", "faults", "replay", "search", "surface", "portability"),
}
COMMANDS = tuple(name for names in _GROUPS.values() for name in names)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            raise BadInput(f"{cmd_name!r} is not a command. {did_you_mean(cmd_name, COMMANDS)}")
        command: click.Command = importlib.import_module(f"{__package__}.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for question, names in _GROUPS.items():
            formatter.write(f"\n{question}\n")
            with formatter.indentation():
                formatter.write_dl(
                    [(f"{name:11}", self.get_command(ctx, name).get_short_help_str(200)) for name in names]
                )

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would exit with 1, which means a red outcome
            interrupted()


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="torchmatrix")
def _torchmatrix() -> None:
    """Measure which versions of PyTorch, Lightning and other training libraries really work together."""


def dispatch() -> None:
    try:
        _torchmatrix(prog_name="torchmatrix")
    except TorchmatrixError as error:
        click.echo(f"torchmatrix: {without_secrets(str(error))}", err=True)
        sys.exit(error.status)
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        click.echo(
            f"torchmatrix: {error.strerror or error}{place}. Check the path, its permissions and the disk.", err=True
        )
        sys.exit(MachineFault.status)
