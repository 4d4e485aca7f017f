"""Imported by the fork server after all else, so that each rank finds the standard library's look-ups made."""

from __future__ import annotations

import inspect
import linecache
import sys

# To describe a failure, pytest asks for the module of a frame. The first answer resolves the path of every module.
inspect.getmodule(sys._getframe())

# Until CUDA starts, torch.manual_seed formats the whole stack, with the lines of its files.
_ON_THE_STACK = ("threading", "pluggy", "_pytest.python", "_pytest.runner", "torchmatrix.ranks", "torchmatrix.kit")
for _name, _module in list(sys.modules.items()):
    if _name.startswith((*_ON_THE_STACK, "test_", "torch.random", "torch.cuda.random")):
        linecache.getlines(getattr(_module, "__file__", None) or "")
