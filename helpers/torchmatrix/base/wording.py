"""Small pieces of the text that answers and messages are made of."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

_TERMINAL_STYLE = re.compile(r"\x1b\[[\d;?]*[a-zA-Z]")


def label(versions: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {version or '(any)'}" for name, version in versions.items())


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def first_few(names: Sequence[str], most: int = 3, joint: str = " and") -> str:
    """Such as "a, b, c and 2 more"."""
    return ", ".join(names[:most]) + (f"{joint} {len(names) - most} more" if names[most:] else "")


def first_line(text: str, longest: int = 200) -> str:
    line = _TERMINAL_STYLE.sub("", text).strip().partition("\n")[0]
    return line if len(line) <= longest else f"{line[:longest]}..."
