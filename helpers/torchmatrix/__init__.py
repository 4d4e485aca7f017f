"""Measures which versions of PyTorch, Lightning, FairScale and ColossalAI really work together.

A fresh rank imports this before it starts pytest, which would warn of that without: PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchmatrix.plugin.runif import RunIf
    from torchmatrix.ranks.calling import run_ranks
    from torchmatrix.ranks.diagnosis import RanksFailed
    from torchmatrix.ranks.world import World

__all__ = ["RanksFailed", "RunIf", "World", "run_ranks"]

_HOMES = {
    "RunIf": "torchmatrix.plugin.runif",
    "World": "torchmatrix.ranks.world",
    "run_ranks": "torchmatrix.ranks.calling",
    "RanksFailed": "torchmatrix.ranks.diagnosis",
}


def __getattr__(name: str) -> Any:
    # Lazy, because the noxfile imports this package before pytest is installed.
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'torchmatrix' has no attribute {name!r}")
