"""Decides where each fixture of a multi-rank test runs.

A function-scoped fixture runs in each rank, as the body does. One that prepares files in `tmp_path`, which the ranks
share, runs once in the pytest process, as do those of wider scope. Their values are copied to the ranks.
"""

from __future__ import annotations

import contextlib
import pickle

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


def _with_dependencies(item: pytest.Function, name: str) -> set[str]:
    found, pending = set(), [name]
    while pending:
        if (current := pending.pop()) not in found:
            found.add(current)
            pending += [arg for each in fixture_definitions(item).get(current, ()) for arg in each.argnames]
    return found
