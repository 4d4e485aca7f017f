"""A file or a paste as plain text, without what terminals, editors and web pages add."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from torchmatrix.base.errors import BadInput
from torchmatrix.matrix.text import decoded

LARGEST = 20 * 10**6
MOST_LINES = 100_000  # the largest locks, with a line for each file's hash, have a third of it
_START = 2000  # characters
# Colours from a terminal, and the unseen characters that joined files, web pages and unmarked UTF-16 leave.
_UNSEEN = re.compile("\x1b\\[[0-9;]{0,20}[mK]|[\ufeff\u200b-\u200f\u2060\x1a\0]")
_SPACES = re.compile("[\xa0\u2007\u2009\u202f\u3000]")


def read_text(path: Path) -> str:
    with opened(path) as file:
        return read_stream(file, str(path))


@contextlib.contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            yield file
    except IsADirectoryError:
        raise BadInput(f"{path} is a folder. Give a file in it, such as requirements.txt or pyproject.toml.") from None
    except (OSError, ValueError) as error:
        raise BadInput(f"Cannot read {path}: {getattr(error, 'strerror', error)}. Check the path.") from None


def read_stream(stream: BinaryIO, name: str) -> str:
    raw = stream.read(LARGEST + 1)
    if len(raw) > LARGEST:
        raise BadInput(f"{name} is over 20 MB, which no list of packages is. Give the output of `pip freeze`.")
    if raw.count(b"\n") > MOST_LINES:
        raise BadInput(
            f"{name} has over {MOST_LINES:,} lines, which no list of packages has. Give `pip freeze`'s output."
        )
    return as_text(raw, name)


def as_text(raw: bytes, name: str) -> str:
    text = decoded(raw)
    if "\0\0\0" in text[:_START]:  # further on, they are a hole in a log that two processes wrote
        raise BadInput(f"{name} is not text. Save it as UTF-8, or give `pip freeze`'s output.")
    return _SPACES.sub(" ", _UNSEEN.sub("", text)).replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
