"""Gives every scenario folder the `catches` mark and --plant."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Callable

import pytest

from torchmatrix.kit.planting import plant


def pytest_addoption(parser: pytest.Parser) -> None:
    explanation = "run each scenario with the K-th of the faults that it must catch"
    parser.getgroup("scenarios").addoption("--plant", type=int, metavar="K", help=explanation)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "catches(*faults): the planted faults that must make this scenario fail")
    # Older torchruns look only every 5 s whether their ranks have ended.
    os.environ.setdefault("PET_MONITOR_INTERVAL", "0.1")
    if hasattr(config, "workerinput"):  # a rank that a library spawns then starts as it does without xdist
        sys.modules["__main__"].__spec__ = importlib.util.find_spec("torchmatrix.plugin.cell")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.option.plant is not None:
        items[:] = [item for item in items if 0 < config.option.plant <= len(_faults_to_catch(item))]


@pytest.fixture(autouse=True)
def _planted_fault(
    request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch, record_property: Callable[[str, object], None]
) -> None:
    if request.config.option.plant:
        name = _faults_to_catch(request.node)[request.config.option.plant - 1]
        record_property("planted", name)
        plant(request.node.nodeid.partition("/")[0], name, monkeypatch)


def _faults_to_catch(item: pytest.Item) -> list[str]:
    return list(dict.fromkeys(name for mark in item.iter_markers("catches") for name in mark.args))
