"""The day on which a file was written, and the Python that it was written for."""

from __future__ import annotations

import contextlib
import datetime
import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from torchmatrix.advice.installing import OLD_PIP
from torchmatrix.environments.cataloguing import described
from torchmatrix.environments.releases import Release
from torchmatrix.matrix.ranges import series

# When most packages, torch among them, first had wheels for each.
_IN_USE_FROM = {"3.9": "2021-03", "3.10": "2022-04", "3.11": "2023-04", "3.12": "2024-02", "3.13": "2025-02"}
_FOR_OLD_RELEASES = ("3.9", "3.10")  # 3.9 runs torch from 1.7.1 to 2.8
_REMOVED_AFTER = {
    "3.9": r"from 'collections' |module 'collections' has no attribute",
    "3.10": r"mutable default <class|getargspec",
    "3.11": r"No module named '(imp|asyncore|smtpd)'|ImpImporter",
    "3.12": r"No module named '(cgi|imghdr|audioop|pipes|crypt|lib2to3)'",
}


def days_of(file: Path | None, releases: Mapping[str, Sequence[Release]]) -> list[str]:
    """The days after its last commit and after its newest pin, the likelier first. None is before that pin.

    `releases` are those that each of its lines admits.
    """
    oldest = (own[0] for line, own in releases.items() if own and re.search("[=>~]=", line))
    pinned = max((each.uploaded.date() for each in oldest if each.uploaded), default=None)
    committed = _last_commit(file) if file else None
    days = [*([committed] if committed and not (pinned and committed <= pinned) else []), *filter(None, [pinned])]
    return [(day + datetime.timedelta(days=1)).isoformat() for day in days]


def python_of(day: str, allowed: Sequence[str], releases: Mapping[str, Sequence[Release]]) -> str:
    """The first of those allowed that the most pins run on, then have wheels for, and that was in use that day."""
    pins = [described(own[0]) for line, own in releases.items() if own and "==" in line]

    def unlikeliness(python: str) -> tuple[bool, int, int, bool]:
        in_use = python == "3.8" or _IN_USE_FROM.get(python, "never") <= day
        unserved, unbuilt = (
            sum(not each.serves(python) for each in pins),
            sum(not each.has_wheel(python) for each in pins),
        )
        return python in OLD_PIP, unserved, unbuilt, not in_use

    return min(allowed, key=unlikeliness)


def older_python(errors: Iterable[str], own: str, allowed: Sequence[str]) -> str:
    """The last that had what one of these errors misses, or else one that old releases have wheels for. Or empty."""
    said = "\n".join(errors)
    missed = (python for python, words in _REMOVED_AFTER.items() if re.search(words, said))
    return next(iter(for_old_releases(own, allowed, (*missed, *_FOR_OLD_RELEASES))), "")


def for_old_releases(own: str, allowed: Sequence[str], among: Sequence[str] = _FOR_OLD_RELEASES) -> list[str]:
    """The allowed Pythons before the file's own."""
    return [each for each in among if each in allowed and series(each) < series(own)]


def _last_commit(file: Path) -> datetime.date | None:
    with contextlib.suppress(OSError, ValueError):
        command = ["git", "-C", str(file.parent), "log", "-1", "--format=%cs", "--", file.name]
        return datetime.date.fromisoformat(subprocess.run(command, capture_output=True, text=True).stdout.strip())
    return None
