"""Notices the systems and hardware in a file that no result is for."""

from __future__ import annotations

import re

_SIGNS = {
    "macOS": r"^[ *-]*os ?: ?(macos|darwin)|macosx_\d|\bosx-(arm)?64\b|== ?.darwin|^[ *-]*(appnope|pyobjc)\b[^;\n]*$",
    "Windows": (
        r"^[ *-]*os ?: ?(microsoft )?windows|win_amd64|\bwin-64\b|torch[^\n]{0,80}== ?.(win32|windows)"
        r"|^prefix: ?[a-z]:\\|^[ *-]*(pywin32|vs2015_runtime)\b[^;\n]*$"
    ),
    "ROCm": r"(\+|%2b|/whl/(nightly/)?)rocm|triton-rocm|^from +rocm/|^rocm used to build pytorch ?: ?\d",
}


def other_platforms(text: str) -> tuple[str, ...]:
    lowered = "\n".join(" ".join(line[:500].split()) for line in text.lower().split("\n") if line.strip())
    return tuple(name for name, sign in _SIGNS.items() if re.search(sign, lowered, re.MULTILINE))
