"""Brings the tables of format 1, of known_issues.toml and of hazards.toml, to today's keys."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

_OLD_USE = re.compile(r"\s*(?:(\w+)\.([\w.]+)|(ranks))\s*(?:([=!]=)\s*(\S+)\s*)?")


def tables_of(issues: Sequence[Mapping[str, Any]], hazards: Sequence[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
    """A table of today's format comes through as it is."""
    for table in [*map(dict, issues), *map(_of_a_hazard, hazards)]:
        # Where a table gives no harm, the worst that fits is assumed.
        stops = "scenarios" not in table
        harm = "changed" if table.pop("intended", False) else "stops" if stops else "wrong-results"
        table.setdefault("harm", harm)
        table.pop("everyday", None)  # the survey of public projects ranks issues in its place
        if "python-probe" in table:
            table["python-quirk"] = table.pop("python-probe")
        if isinstance(table.get("uses"), list):
            table["uses"] = [_as_a_trigger(str(each)) for each in table["uses"]]
        yield table


def _of_a_hazard(hazard: Mapping[str, Any]) -> dict[str, Any]:
    """In a hazard, lightning meant only the distribution of that name."""
    table = dict(hazard)
    if "known-issue" in table:
        table["id"] = table.pop("known-issue")
    if "'lightning'" in (when := str(table.get("when"))) and "'pytorch-lightning'" not in when:
        table["distribution"] = "lightning"
    return table


def _as_a_trigger(use: str) -> str:
    """`Trainer.precision == 64-true` becomes `Trainer(precision == '64-true')`."""
    if not (shape := _OLD_USE.fullmatch(use)):
        return use
    test = f" {shape[4]} {shape[5]!r}" if shape[4] else ""
    return f"{shape[1] or 'Job'}({shape[2] or shape[3]}{test})"
