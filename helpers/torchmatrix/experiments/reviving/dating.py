"""The day on which a file was written, and the Python of that day."""

from __future__ import annotations

import contextlib
import datetime
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from packaging.requirements import Requirement

from torchmatrix.base.errors import BadInput
from torchmatrix.environments.cataloguing import THREADS
from torchmatrix.environments.releases import releases_of

# When most packages, torch among them, first had wheels for each.
_IN_USE_FROM = {"3.9": "2021-03", "3.10": "2022-04", "3.11": "2023-04", "3.12": "2024-02", "3.13": "2025-02"}


def days_of(file: Path | None, requirements: Sequence[str]) -> list[str]:
    """The days after its last commit and after its newest pin, the likelier first. None is before that pin."""
    with ThreadPoolExecutor(THREADS) as pool:
        pinned = max(filter(None, pool.map(_released, requirements)), default=None)
    committed = _last_commit(file) if file else None
    days = [*([committed] if committed and not (pinned and committed <= pinned) else []), *filter(None, [pinned])]
    return [(day + datetime.timedelta(days=1)).isoformat() for day in days]


def python_of(day: str, allowed: Sequence[str]) -> str:
    """The first of those allowed that was in use that day, or else the first."""
    return next(
        (each for each in allowed if _IN_USE_FROM.get(each, "" if each == "3.8" else "never") <= day), allowed[0]
    )


def _released(text: str) -> datetime.date | None:
    """Of the oldest release that a pin or a lower limit admits."""
    wanted = Requirement(text)
    if any(clause.operator in ("==", ">=", "~=") for clause in wanted.specifier):
        with contextlib.suppress(BadInput):  # the install will say that the index lacks it
            fitting = (
                each.uploaded for each in releases_of(wanted.name) if wanted.specifier.contains(each.version, True)
            )
            return min((each.date() for each in fitting if each), default=None)
    return None


def _last_commit(file: Path) -> datetime.date | None:
    with contextlib.suppress(OSError, ValueError):
        command = ["git", "-C", str(file.parent), "log", "-1", "--format=%cs", "--", file.name]
        return datetime.date.fromisoformat(subprocess.run(command, capture_output=True, text=True).stdout.strip())
    return None
