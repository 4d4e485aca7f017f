"""pytest's side of debugging in ranks."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import pytest

from torchmatrix.ranks.debugging import Terminal

HAD_RANKS = pytest.StashKey[bool]()


def terminal_of(config: pytest.Config) -> Terminal | None:
    """None in a worker of pytest-xdist, which has no terminal."""

    @contextlib.contextmanager
    def uncaptured() -> Iterator[None]:
        capture: Any = config.pluginmanager.get_plugin("capturemanager")
        config.hook.pytest_enter_pdb(config=config, pdb=None)  # which stops the timeouts of other plugins
        if capture:
            capture.suspend_global_capture(in_=True)
        try:
            yield
        finally:
            if capture:
                capture.resume_global_capture()

    return None if hasattr(config, "workerinput") else uncaptured


class PostMortems:
    """Takes the place of --pdb's plugin. A failure in ranks has had its prompt there, and here it has no frames."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def pytest_exception_interact(self, node: pytest.Item, call: pytest.CallInfo[Any], report: Any) -> None:
        if not (call.when == "call" and node.stash.get(HAD_RANKS, False)):
            self._original.pytest_exception_interact(node=node, call=call, report=report)
