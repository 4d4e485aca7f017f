"""Hazards: the known issues that stop a stack whatever its code does, such as a failing import."""

from __future__ import annotations

from collections.abc import Iterable

from torchmatrix.catalogue import files
from torchmatrix.catalogue.boundaries import boundaries_as_hazards
from torchmatrix.matrix.known_issues import KnownIssue, read_known_issues


def load_hazards(of_scenarios: Iterable[KnownIssue]) -> list[KnownIssue]:
    """Those among the scenarios' own known issues, those of hazards.toml, and the boundaries that imports confirmed."""
    own = read_known_issues(files.path_of("hazards.toml"))
    named = {issue.id for issue in own}
    return [
        *(issue for issue in of_scenarios if issue.is_hazard and issue.id not in named),
        *own,
        *boundaries_as_hazards(),
    ]
