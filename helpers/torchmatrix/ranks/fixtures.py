"""Decides where each fixture of a multi-rank test runs.

A function-scoped fixture runs in each rank, as the body does. One that prepares files in `tmp_path`, which the ranks
share, runs once in the pytest process, as do those of wider scope. Their values are copied to the ranks.
"""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Mapping

import pytest

from torchmatrix.ranks.pytest_internals import fixture_definitions

_TEMPORARY_FOLDERS = {"tmp_path", "tmpdir", "tmp_path_factory", "tmpdir_factory"}
_BOUND_TO_A_PROCESS = {"world", "monkeypatch", "mocker", "caplog", "recwarn", "record_property", "subtests"}
_BOUND_TO_A_PROCESS |= {"capsys", "capfd", "capsysbinary", "capfdbinary"}


def left_to_ranks(item: pytest.Function) -> set[str]:
    """The fixtures that the pytest process does not set up."""
    needed_here = set()
    for name in item.fixturenames:
        needs = _with_dependencies(item, name)
        if needs & _TEMPORARY_FOLDERS and not needs & _BOUND_TO_A_PROCESS:
            needed_here |= needs
    definitions = fixture_definitions(item)
    return {name for name, found in definitions.items() if found[-1].scope == "function"} - needed_here


def copies_for_ranks(item: pytest.Function) -> dict[str, bytes]:
    """The pickled values of the fixtures that ran in the pytest process. A rank sets up the others itself."""
    copies = {}
    for name, definitions in fixture_definitions(item).items():
        needs = _with_dependencies(item, name)
        prepares_files = bool(needs & _TEMPORARY_FOLDERS)
        if definitions[-1].scope == "function" and (not prepares_files or needs & _BOUND_TO_A_PROCESS):
            continue
        # A fixture that gives nothing is there for its effect on the process, which cannot be copied.
        if item.funcargs.get(name) is not None or (prepares_files and name in item.funcargs):
            with contextlib.suppress(Exception):  # a value that cannot be pickled is made again
                copies[name] = pickle.dumps(item.funcargs[name])
    return copies


def attributes_of(item: pytest.Function) -> dict[tuple[str, str], object]:
    """Of the test's class and of its instance, on which a fixture may have put something."""
    owners = {"cls": item.cls, "instance": item.instance}
    return {(key, name): each for key, owner in owners.items() for name, each in getattr(owner, "__dict__", {}).items()}


def changed_attributes(
    item: pytest.Function, before: Mapping[tuple[str, str], object]
) -> dict[tuple[str, str], bytes | None]:
    """Pickled, or None for a value that cannot be."""
    changed: dict[tuple[str, str], bytes | None] = {}
    for key, value in attributes_of(item).items():
        if key not in before or before[key] is not value:
            changed[key] = None
            with contextlib.suppress(Exception):
                changed[key] = pickle.dumps(value)
    return changed


def orders_of(
    item: pytest.Function, before: Mapping[tuple[str, str], object]
) -> tuple[dict[str, bytes], dict[tuple[str, str], bytes]]:
    """The copies of fixtures and of attributes. If one of the latter cannot be made, those who may set it run again."""
    copies, changed = copies_for_ranks(item), changed_attributes(item, before)
    if None in changed.values():
        for name, definitions in fixture_definitions(item).items():
            if definitions[-1].scope in ("class", "function") and name not in _TEMPORARY_FOLDERS:
                copies.pop(name, None)
    return copies, {key: value for key, value in changed.items() if value is not None}


def set_attributes(item: pytest.Function, attributes: Mapping[tuple[str, str], bytes]) -> None:
    """In a rank, before its own fixtures run."""
    for (owner, name), value in attributes.items():
        with contextlib.suppress(Exception):  # as with a fixture's value that is of no use here
            setattr(getattr(item, owner), name, pickle.loads(value))


def _with_dependencies(item: pytest.Function, name: str) -> set[str]:
    found, pending = set(), [name]
    while pending:
        if (current := pending.pop()) not in found:
            found.add(current)
            pending += [arg for each in fixture_definitions(item).get(current, ()) for arg in each.argnames]
    return found
