"""Every use of a name that pytest keeps private. A release that lacks one is refused by name, before any test runs."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest

_kept: list[object] = []  # captures that would close their descriptors if they were freed


def missing_from_pytest(item: pytest.Function) -> str:
    """Says what this pytest lacks of the private names below. Empty if it has them all."""
    config = item.config
    needed: list[tuple[object, str]] = [
        (item, "_fixtureinfo.name2fixturedefs"),
        (config, "_tmp_path_factory._basetemp"),
    ]
    if manager := config.pluginmanager.get_plugin("capturemanager"):
        needed += [(manager, name) for name in ("_method", "_global_capturing.out", "_global_capturing.err")]
    with contextlib.suppress(AttributeError):  # which the loop below then names
        needed += [(definitions[-1], "cache_key") for definitions in fixture_definitions(item).values()]
    for owner, path in needed:
        try:
            functools.reduce(getattr, path.split("."), owner)
        except AttributeError:
            return f"Ranks cannot run under pytest {pytest.__version__}, which lacks {path}. Use an older pytest."
    return ""


def fixture_definitions(item: pytest.Function) -> Mapping[str, Sequence[Any]]:
    """For each fixture that a test uses, its definitions, of which the last is in force."""
    return item._fixtureinfo.name2fixturedefs


def supply_fixture(definition: Any, request: Any, value: object) -> bool:
    """Gives a fixture its value without running it. Returns what `pytest_fixture_setup` must, to end the hook."""
    definition.cached_result = (value, definition.cache_key(request), None)
    return True


def base_temporary_folder(config: Any) -> Path:
    folder: Path = config._tmp_path_factory.getbasetemp()
    return folder


def use_base_temporary_folder(config: Any, folder: Path) -> None:
    """Without wiping it, as pytest would on its first use."""
    config._tmp_path_factory._basetemp = folder


def stop_capturing(config: pytest.Config) -> list[int]:
    """Returns the descriptors of the capture's own files, which log handlers made during collection still hold."""
    descriptors = []
    manager: Any = config.pluginmanager.get_plugin("capturemanager")
    if manager is not None:
        for capture in (manager._global_capturing.out, manager._global_capturing.err):
            with contextlib.suppress(AttributeError, OSError):
                descriptors.append(capture.tmpfile.fileno())
        _kept.append(manager._global_capturing)
        manager._method, manager._global_capturing = "no", None
        manager.start_global_capturing()
    return descriptors


def skip_at_the_test(reason: str) -> BaseException:
    """A skip that is reported at the test's own line, and not at the plugin's."""
    return pytest.skip.Exception(reason, _use_item_location=True)
