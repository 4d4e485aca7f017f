"""Plain text and JSON for the terminal."""

from __future__ import annotations

import dataclasses
import json
import textwrap
from collections.abc import Iterable
from typing import Any

import click

from torchmatrix.base.listener import Listener
from torchmatrix.results.scrub import in_all_text, without_secrets

WIDTH = 100


class Notes(Listener):
    """For a command whose standard output is its answer: it tells only its notes, and on standard error."""

    def note(self, message: str) -> None:
        say(message, err=True)


def say(text: str = "", indent: int = 0, bullet: str = "", err: bool = False) -> None:
    """A paragraph, wrapped."""
    click.echo("\n".join(wrapped(text, " " * indent + bullet, break_words=False)), err=err)


def wrapped(text: str, lead: str = "", break_words: bool = True) -> list[str]:
    """A paragraph's lines. `lead` begins the first, and the others are indented as far."""
    wrapper = textwrap.TextWrapper(WIDTH, lead, " " * len(lead), break_long_words=break_words, break_on_hyphens=False)
    return wrapper.wrap(_harmless(text))


def command_lines(command: str) -> list[str]:
    """A command to copy, which a backslash continues on the next line."""
    lines = textwrap.wrap(_harmless(command), WIDTH - 6, break_long_words=False, break_on_hyphens=False)
    return ("  " + " \\\n    ".join(lines)).split("\n")


def say_line(text: str, indent: int = 2, err: bool = False) -> None:
    """A row of a table, or a command to copy: never wrapped."""
    click.echo(" " * indent + _harmless(text).rstrip(), err=err)


def say_list(title: str, items: Iterable[str]) -> None:
    for number, item in enumerate(items):
        if number == 0:
            click.echo(f"\n{title}")
        say(item, 2, "- ")


def say_json(data: Any) -> None:
    """A record's fields are the keys. A field such as `from_` loses its underscore."""

    def keys_of(record: Any) -> dict[str, Any]:
        return {field.name.rstrip("_"): getattr(record, field.name) for field in dataclasses.fields(record)}

    click.echo(json.dumps(in_all_text(json.loads(json.dumps(data, default=keys_of)), without_secrets), indent=1))


def _harmless(text: str) -> str:
    """Text from a file or a script is never a terminal command, and a job's log is often public."""
    return "".join(character if character.isprintable() else " " for character in without_secrets(text))
