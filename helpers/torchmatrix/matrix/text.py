"""Bytes into text, for every file that people write or save."""

from __future__ import annotations

import charset_normalizer

# What editors and shells save. Names and versions are ASCII, so another code page, read as Latin-1, garbles only
# comments. Lists of packages look like no language, so no reading is refused for looking odd.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "latin_1"]


def decoded(raw: bytes) -> str:
    return str(charset_normalizer.from_bytes(raw, cp_isolation=_ENCODINGS, threshold=100).best())
