"""Asks the index about all of a file's lines at once. uv would name only the first that it lacks."""

from __future__ import annotations

import difflib
import functools
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from packaging.requirements import Requirement

from torchmatrix.base.errors import BadInput, MachineFault
from torchmatrix.catalogue.releases import load_catalogue
from torchmatrix.environments.cataloguing import THREADS
from torchmatrix.environments.releases import Release, releases_of
from torchmatrix.matrix.ranges import series


@dataclass(frozen=True)
class IndexAnswers:
    releases: Mapping[str, Sequence[Release]]  # that each line admits, in ascending order
    nearest: Mapping[str, str]  # for a line that admits none: the line to try in its place, or else nothing
    unanswered: Sequence[str]  # the lines whose package it refuses to tell of


def ask_the_index(lines: Sequence[str]) -> IndexAnswers:
    """Raises unless it knows torch, for then it is the index that is at fault."""
    if not releases_in("torch"):
        raise MachineFault("The index has no torch. Check the index settings: `torchmatrix doctor`.")
    with ThreadPoolExecutor(THREADS) as pool:
        asked = {line: pool.submit(releases_in, Requirement(line).name) for line in lines}
    unanswered = [line for line, answer in asked.items() if isinstance(answer.exception(), MachineFault)]
    releases, nearest = {}, {}
    for line in (line for line in asked if line not in unanswered):
        wanted, every = Requirement(line), asked[line].result()
        releases[line] = [each for each in every if wanted.specifier.contains(each.version, True)]
        if not releases[line]:
            nearest[line] = _in_its_series(line, every) if every else _spelt_rightly(line)
    return IndexAnswers(releases, nearest, unanswered)


def _in_its_series(line: str, every: Sequence[Release]) -> str:
    """Where the index lacks the whole series, the name may be another package's there, unless it is catalogued."""
    wanted, unpinned = Requirement(line), re.split("[<>=!~]", line)[0]
    pinned = {series(each.version.removesuffix(".*")) for each in wanted.specifier if each.operator == "=="}
    if own := next((series(each.version) for each in every if series(each.version) in pinned), None):
        return f"{unpinned}=={'.'.join(map(str, own))}.*"
    return unpinned if wanted.name in load_catalogue().names else ""


def _spelt_rightly(line: str) -> str:
    """With a catalogued name that differs by a letter or so, and that has such a release."""
    wanted, catalogue = Requirement(line), load_catalogue()
    for name in difflib.get_close_matches(wanted.name, catalogue.names, 1, 0.9):
        if name != wanted.name and any(wanted.specifier.contains(each.version) for each in catalogue.releases(name)):
            return line.replace(wanted.name, name, 1)
    return ""


@functools.cache
def releases_in(name: str) -> Sequence[Release]:
    """Empty for a package that the index lacks."""
    try:
        return releases_of(name)
    except BadInput:
        return ()
