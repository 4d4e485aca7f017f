"""Asks the index about all of a file's lines at once. uv would name only the first that it lacks."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from packaging.requirements import Requirement

from torchmatrix.base.errors import BadInput, MachineFault
from torchmatrix.environments.cataloguing import THREADS
from torchmatrix.environments.releases import Release, releases_of
from torchmatrix.matrix.ranges import series


@dataclass(frozen=True)
class IndexAnswers:
    releases: Mapping[str, Sequence[Release]]  # that each line admits, in ascending order
    nearest: Mapping[str, str]  # for a line that admits none: its series, if the index has that, or else nothing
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
            # Where the index lacks the whole series, the name may be another package's there.
            pinned = {series(each.version.removesuffix(".*")) for each in wanted.specifier if each.operator == "=="}
            own = next((series(each.version) for each in every if series(each.version) in pinned), None)
            nearest[line] = f"{line.partition('==')[0]}=={'.'.join(map(str, own))}.*" if own else ""
    return IndexAnswers(releases, nearest, unanswered)


@functools.cache
def releases_in(name: str) -> Sequence[Release]:
    """Empty for a package that the index lacks."""
    try:
        return releases_of(name)
    except BadInput:
        return ()
