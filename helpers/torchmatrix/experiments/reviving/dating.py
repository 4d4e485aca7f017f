"""The day on which a file was written, and the Python that it was written for."""

from __future__ import annotations

import contextlib
import datetime
import functools
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from packaging.requirements import Requirement

from torchmatrix.advice.installing import OLD_PIP
from torchmatrix.base.errors import BadInput
from torchmatrix.environments.cataloguing import THREADS, pythons_with_a_wheel
from torchmatrix.environments.releases import Release, releases_of

# When most packages, torch among them, first had wheels for each.
_IN_USE_FROM = {"3.9": "2021-03", "3.10": "2022-04", "3.11": "2023-04", "3.12": "2024-02", "3.13": "2025-02"}


def days_of(file: Path | None, requirements: Sequence[str]) -> list[str]:
    """The days after its last commit and after its newest pin, the likelier first. None is before that pin."""
    with ThreadPoolExecutor(THREADS) as pool:
        oldest = filter(None, pool.map(_oldest_release, requirements))
        pinned = max((each.uploaded.date() for each in oldest if each.uploaded), default=None)
    committed = _last_commit(file) if file else None
    days = [*([committed] if committed and not (pinned and committed <= pinned) else []), *filter(None, [pinned])]
    return [(day + datetime.timedelta(days=1)).isoformat() for day in days]


def python_of(day: str, allowed: Sequence[str], requirements: Sequence[str]) -> str:
    """The first of those allowed for which the most pins have wheels, and then that was in use that day."""
    pins = filter(None, (_oldest_release(text) for text in requirements if "==" in text))
    served = [pythons_with_a_wheel(each) for each in pins]

    def unlikeliness(python: str) -> tuple[bool, int, bool]:
        in_use = python == "3.8" or _IN_USE_FROM.get(python, "never") <= day
        return python in OLD_PIP, sum(python not in each for each in served), not in_use

    return min(allowed, key=unlikeliness)


@functools.cache
def _oldest_release(text: str) -> Release | None:
    """That a pin or a lower limit admits."""
    wanted = Requirement(text)
    if any(clause.operator in ("==", ">=", "~=") for clause in wanted.specifier):
        with contextlib.suppress(BadInput):  # the install will say that the index lacks it
            fitting = (each for each in releases_of(wanted.name) if wanted.specifier.contains(each.version, True))
            return next(fitting, None)
    return None


def _last_commit(file: Path) -> datetime.date | None:
    with contextlib.suppress(OSError, ValueError):
        command = ["git", "-C", str(file.parent), "log", "-1", "--format=%cs", "--", file.name]
        return datetime.date.fromisoformat(subprocess.run(command, capture_output=True, text=True).stdout.strip())
    return None
