"""Reads the TOML files that people edit, and says exactly what is wrong with them."""

from __future__ import annotations

import numbers
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torchmatrix.errors import BadInput, did_you_mean
from torchmatrix.matrix.text import decoded

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_MOST_PARTS = 100
_LONG_KEY = re.compile(
    rf"""(?:\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.){{0,200}}"|'[^'\n]{{0,200}}')[ \t]*){{{_MOST_PARTS}}}"""
)
_KINDS: dict[type, str] = {
    str: "text in quotes",
    list: "a list",
    dict: "a table",
    bool: "true or false",
    int: "a whole number",
}
_KINDS[numbers.Real] = "a number"


def parse_toml(text: str) -> dict[str, Any]:
    """Raises ValueError. The parser's memory grows with the square of a key's length, so long ones never reach it."""
    if _LONG_KEY.search(text):
        raise ValueError(f"a key has over {_MOST_PARTS} parts. Shorten it")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply. Flatten it") from None


@contextmanager
def reading(path: Path, newest_format: int) -> Iterator[dict[str, Any]]:
    """Yields the file's contents. A ValueError in the block becomes a message that names the file."""
    try:
        data = parse_toml(decoded(path.read_bytes()))
        found = data.pop("format", 1)
        if not isinstance(found, int) or found > newest_format:
            raise BadInput(
                f"{path} has format {found!r}, and this release reads up to {newest_format}. Upgrade torchmatrix."
            )
        yield data
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise BadInput(f"{path}: {error}") from None


def checked(table: Any, where: str, required: Mapping[str, type], optional: Mapping[str, type]) -> dict[str, Any]:
    """The table, once its keys and their types are right."""
    if not isinstance(table, dict):
        raise ValueError(f"{where} must be a table.")
    kinds = {**required, **optional}
    for key, value in table.items():
        if key not in kinds:
            raise ValueError(f"{where} has an unknown key {key!r}. {did_you_mean(key, kinds)}")
        if not isinstance(value, kinds[key]):
            raise ValueError(f"{key!r} in {where} must be {_KINDS.get(kinds[key], 'a date, without quotes')}.")
    for key in required:
        if key not in table:
            raise ValueError(f"{where} needs the key {key!r}.")
    return table


def texts(values: Any, where: str) -> tuple[str, ...]:
    # An unquoted 2.10 would be read as the number 2.1.
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise ValueError(f"{where} must hold only text in quotes.")
    return tuple(values)
