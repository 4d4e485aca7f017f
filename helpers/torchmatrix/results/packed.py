"""Format 2 of a result file, which `merge --brief` writes: what many scenarios share is stored once.

`kinds` holds each distinct row of KIND_KEYS, and `details` each distinct set of a scenario's other keys. `scenarios`
maps each module to its tests. A test, or each case of one, has the number of its kind, or that and its details'.
A scenario's seconds are not kept.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from torchmatrix.results.files import to_json
from torchmatrix.results.record import Result

FORMAT = 2
KIND_KEYS = ("outcome", "evidence", "features", "known_issue", "observed", "exception", "timing")
PACKED_KEYS = ("kinds", "details", "scenarios")


def can_be_packed(result: Result) -> bool:
    ids = [scenario.id for scenario in result.scenarios]
    return len({*ids}) == len(ids) and all("::" in id_ for id_ in ids)


def packed_text(result: Result) -> str:
    """With a line for each module, kind and detail, so that a new run shows as a readable diff."""
    head, modules = to_json(result), dict[str, Any]()
    kinds, details = dict[str, int](), dict[str, int]()
    for record in sorted(head.pop("scenarios"), key=lambda record: record["id"]):
        module, _, name = record.pop("id").partition("::")
        row = [record.pop(key, None) for key in KIND_KEYS]
        while row[-1] is None:
            row.pop()
        record.pop("seconds")
        kind = kinds.setdefault(_tight(row), len(kinds))
        entry = [kind, details.setdefault(_tight(record), len(details))] if record else kind
        test, bracket, case = name.partition("[")
        tests = modules.setdefault(module, {})
        if bracket and case.endswith("]") and isinstance(tests.setdefault(test, {}), dict):
            tests[test][case[:-1]] = entry
        else:
            tests[name] = entry
    lines = [f"{_tight(key)}:{_tight(value)}" for key, value in {"format": FORMAT, **head}.items()]
    lines += [f'"{key}":[\n' + ",\n".join(rows) + "]" for key, rows in (("kinds", kinds), ("details", details))]
    lines += ['"scenarios":{\n' + ",\n".join(f"{_tight(name)}:{_tight(own)}" for name, own in modules.items()) + "}"]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def entries(scenarios: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each scenario's id, with its number or its two."""
    for module, tests in scenarios.items():
        for test, entry in tests.items():
            if type(entry) is dict:
                for case, own in entry.items():
                    yield f"{module}::{test}[{case}]", own
            else:
                yield f"{module}::{test}", entry


def _tight(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
