"""Reads a training's output, of any length, and keeps the parts in which an error can be."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator

_PIECE = 1 << 16  # bytes
_FIRST, _WITH_ERRORS, _LAST = 4, 32, 16  # pieces that are kept, which bounds the memory
_ERROR = re.compile(r"Traceback|Error\b|Exception\b|\berror:")
_ERROR_BYTES = re.compile(_ERROR.pattern.encode())
_PROGRESS = re.compile(r"\d+%\||\d(?:it/s|s/it)\b")
_LINES_AT_THE_START, _LINES_AT_THE_END, _LINES_NEAR_ERRORS, _BEFORE_AN_ERROR = 1000, 2000, 2000, 200


def excerpt(chunks: Iterable[bytes]) -> bytes:
    """Takes every chunk. A short log comes back whole, and a long one as its start, its last errors and its end."""
    first: list[tuple[int, bytes]] = []
    errors: deque[tuple[int, bytes]] = deque(maxlen=_WITH_ERRORS)
    last: deque[tuple[int, bytes]] = deque(maxlen=_LAST)
    for numbered in enumerate(_in_pieces(chunks)):
        if len(first) < _FIRST:
            first.append(numbered)
        if last and _ERROR_BYTES.search(last[-1][1][-_PIECE // 8 :] + numbered[1]):
            errors.extend([last[-1], numbered])
        last.append(numbered)
    pieces = dict(sorted({*first, *errors, *last}))
    kept = []
    for number, piece in pieces.items():  # at a gap, the line that it cuts goes too
        start = piece.find(b"\n") + 1 if number and number - 1 not in pieces else 0
        end = piece.rfind(b"\n") + 1 if number < max(pieces) and number + 1 not in pieces else len(piece)
        kept.append(piece[start:end])
    return b"".join(kept)


def telling_lines(text: str) -> list[str]:
    """Without progress bars. Of many lines, the first, the last, and those that lead up to the last errors."""
    lines = [line for line in text.split("\n") if line.strip() and (_ERROR.search(line) or not _PROGRESS.search(line))]
    near: set[int] = set()
    for number in reversed(range(len(lines))):
        if len(near) < _LINES_NEAR_ERRORS and _ERROR.search(lines[number]):
            near.update(range(number - _BEFORE_AN_ERROR, number + _BEFORE_AN_ERROR // 10))
    middle = range(_LINES_AT_THE_START, len(lines) - _LINES_AT_THE_END)
    return [line for number, line in enumerate(lines) if number in near or number not in middle]


def _in_pieces(chunks: Iterable[bytes]) -> Iterator[bytes]:
    waiting = bytearray()
    for chunk in chunks:
        waiting += chunk
        while len(waiting) >= _PIECE:
            yield bytes(waiting[:_PIECE])
            del waiting[:_PIECE]
    yield bytes(waiting)
