"""Finds the known issues whose range takes in some versions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from packaging.version import InvalidVersion

from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.known_issues import KnownIssue


class IssueRanges:
    """Remembers which versions an issue affects, since most cells agree in the one or two that it depends on."""

    def __init__(self, matrix: Matrix) -> None:
        self._matrix = matrix
        self._affected: dict[tuple[object, ...], bool] = {}

    def affecting(
        self, issues: Sequence[KnownIssue], versions: Mapping[str, str], quirks: Mapping[str, bool]
    ) -> list[KnownIssue]:
        known = {**versions, **{name: self._matrix.version_in(versions, name) for name in self._matrix.libraries}}
        found = []
        for issue in issues:
            key = (
                issue,
                quirks.get(issue.python_quirk),
                versions.get(issue.distribution),
                *map(known.get, issue.packages),
            )
            if key not in self._affected:
                try:
                    self._affected[key] = issue.affects(self._matrix, versions, quirks)
                except InvalidVersion:  # a vendor's build, which no range can name
                    self._affected[key] = False
            found += [issue] if self._affected[key] else []
        return found
