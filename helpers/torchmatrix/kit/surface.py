"""A pytest plugin for `torchmatrix surface`: lists a library's options, and notes which of them each scenario sets.

`--surface FOLDER` reads the dotted names in FOLDER/parts.json, and writes their classes and options to options.json.
"""

from __future__ import annotations

import functools
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from torchmatrix.kit.signatures import ApiPart, parts_named
from torchmatrix.results.files import write_atomically


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--surface", type=Path, metavar="FOLDER", help="note which options each scenario sets")


def pytest_collection_finish(session: pytest.Session) -> None:
    folder = session.config.option.surface
    listed = {part.name: list(part.defaults) for part in _parts(folder)}
    write_atomically(folder / "options.json", json.dumps(listed))


@pytest.fixture(autouse=True)
def _noted_options(
    request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch, record_property: Callable[[str, object], None]
) -> None:
    used: list[str] = []
    record_property("surface", used)
    parts = _parts(request.config.option.surface)
    for part, noting in [(part, _noting(part, used)) for part in parts]:
        monkeypatch.setattr(part.owner, part.method, noting)


def _noting(part: ApiPart, used: list[str]) -> Callable[..., Any]:
    original, defaults = getattr(part.owner, part.method), part.defaults
    library = part.owner.__module__.partition(".")[0]

    @functools.wraps(original)
    def noting(self: Any, *arguments: Any, **options: Any) -> Any:
        # Neither the library's own subclass nor the library's own choice of an option is the scenario's doing.
        if part.method != "__init__" or type(self) is part.owner or not type(self).__module__.startswith(library):
            caller = sys._getframe(1).f_globals.get("__name__", "")
            given = {**dict(zip(list(part.signature.parameters)[1:], arguments)), **options}
            chosen = (name for name in defaults if name in given and _differs(given[name], defaults[name]))
            names = [part.name, *(f"{part.name}({name})" for name in chosen if caller.partition(".")[0] != library)]
            used.extend(name for name in names if name not in used)
        return original(self, *arguments, **options)

    return noting


def _differs(value: Any, default: Any) -> bool:
    return not isinstance(value, (bool, int, float, str, tuple, type(None))) or value != default


@functools.cache
def _parts(folder: Path) -> list[ApiPart]:
    names = json.loads((folder / "parts.json").read_text(encoding="utf-8"))
    return [part for name in names for part in parts_named(name)]
