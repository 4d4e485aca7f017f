"""What a bisection varies, and what it holds still, from arguments such as lightning=2.3.3..2.6.6 torch=2.13."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from torchmatrix.base.errors import BadInput, did_you_mean
from torchmatrix.environments.releases import releases_of
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.known_issues import OTHER_PACKAGES
from torchmatrix.matrix.selectors import newest_version

_EXAMPLE = "as in: lightning=2.3.3..2.6.6 torch=2.13"


@dataclass(frozen=True)
class Span:
    package: str
    first: Version | None  # None for an open end
    last: Version | None
    held: Mapping[str, str]  # exact versions of torch, the other libraries and perhaps Python


def parse_span(matrix: Matrix, words: Sequence[str]) -> Span:
    ranges = [word for word in words if ".." in word]
    shape = re.fullmatch(r"\s*([A-Za-z][\w.-]*?)\s*==?\s*(\S*?)\.\.(\S*)\s*", ranges[0]) if len(ranges) == 1 else None
    if shape is None:
        raise BadInput(f"Give one package a range of releases, {_EXAMPLE}.")
    package, known = str(canonicalize_name(shape[1])), ["torch", *matrix.distributions, *OTHER_PACKAGES]
    if package not in known:
        raise BadInput(f"{shape[1]} cannot be bisected. {did_you_mean(package, known)}")
    try:
        first, last = (None if end.lower() in ("", "latest") else Version(end) for end in (shape[2], shape[3]))
    except InvalidVersion:
        raise BadInput(f"{ranges[0]!r} has no valid range. Write it {_EXAMPLE}.") from None
    if first and last and first > last and not _within(first, last):
        raise BadInput(f"Give the older release first: {package}={last}..{first}.")
    held = [newest_version(matrix, word) for word in words if word not in ranges]
    names = [package, *(name for name, _ in held)]
    libraries = [matrix.library_of(name) for name in names]
    if twice := [name for name in libraries if libraries.count(name) > 1]:
        raise BadInput(f"{twice[0]} is given twice. Give each package once, under one name.")
    if "torch" not in names:
        raise BadInput(f"Say which torch to hold still, {_EXAMPLE}.")
    return Span(package, first, last, dict(held))


def releases_in(matrix: Matrix, span: Span) -> dict[str, str]:
    """Each release, oldest first, with the reason not to install it if there is one.

    Pre-releases and yanked releases count only where they are named as an end.
    """
    library = matrix.distributions.get(span.package)
    compromised = [Version(version) for version in library.compromised] if library else []
    published, chosen = releases_of(span.package), {}
    for release in published:
        version = Version(str(release.version))
        named = version in (span.first, span.last)
        inside = (not span.first or version >= span.first) and (not span.last or _within(version, span.last))
        if inside and (named or not version.is_prerelease):
            yanked = "yanked from the index" if release.yanked and not named else ""
            chosen[str(version)] = (
                "a compromised release, which is never installed" if version in compromised else yanked
            )
    if len(chosen) < 2:
        whole = f" Its releases go from {published[0].version} to {published[-1].version}." if published else ""
        raise BadInput(f"The index has fewer than two releases of {span.package} in that range. Widen it.{whole}")
    return chosen


def _within(version: Version, last: Version) -> bool:
    """A last end of 2.6 takes in every 2.6.x."""
    short = len(last.release) < 3 and last.public == last.base_version
    return version <= last or (short and version.release[: len(last.release)] == last.release)
