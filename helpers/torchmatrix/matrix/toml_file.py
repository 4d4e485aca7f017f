"""Reads the TOML files that people edit into typed records."""

from __future__ import annotations

import difflib
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from torchmatrix.base.errors import BadInput
from torchmatrix.matrix.text import decoded

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_Record = TypeVar("_Record")
_MOST_PARTS = 100
_LONG_KEY = re.compile(
    rf"""(?:\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.){{0,200}}"|'[^'\n]{{0,200}}')[ \t]*){{{_MOST_PARTS}}}"""
)


class Table(msgspec.Struct, frozen=True, rename="kebab", forbid_unknown_fields=True):
    """The base of each record that a TOML table is read into."""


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


def typed(
    data: object, kind: type[_Record], where: str = "", parsers: Mapping[Any, Callable[[Any], Any]] | None = None
) -> _Record:
    """`data` as a `kind`, or a ValueError that names the key. `parsers` make the fields that msgspec does not know."""
    try:
        return msgspec.convert(data, kind, dec_hook=lambda field, value: (parsers or {})[field](value))
    except msgspec.ValidationError as error:
        unknown = re.findall(r"unknown field `(.*?)`", str(error))
        keys = {key for table in Table.__subclasses__() for key in table.__struct_encode_fields__} - {*unknown}
        near = [key for word in unknown for key in difflib.get_close_matches(word, keys, n=1)]
        # An unquoted 2.10 is the number 2.1.
        hint = "Put it in quotes." if re.match("Expected `str`, got `(float|int)`", str(error)) else "Correct it."
        message = f"{str(error).replace('`$.', '`').rstrip('.')}. {f'Did you mean {near[0]}?' if near else hint}"
        raise ValueError(f"{where}: {message}" if where else message) from None


def error_pattern(text: str) -> re.Pattern[str]:
    """The regular expression by which a failure's message is known."""
    try:
        pattern = re.compile(text)
    except re.error as problem:
        raise ValueError(f"It is not a regular expression: {problem}") from None
    if pattern.search(""):
        raise ValueError("It would fit any failure, and must hold a part of the expected message")
    return pattern
