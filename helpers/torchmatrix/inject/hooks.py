"""Starts a hook in every Python process of a job, and lets it act when torch is imported."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

HOOKS = "TORCHMATRIX_HOOKS"  # the modules whose start() runs as a process starts
STARTUP = os.path.join(os.path.dirname(os.path.realpath(__file__)), "startup")


def with_hook(environ: Mapping[str, str], module: str) -> dict[str, str]:
    """These variables, changed so that each Python process which inherits them calls `module.start()`."""
    path = [entry for entry in environ.get("PYTHONPATH", "").split(os.pathsep) if entry not in ("", STARTUP)]
    hooks = dict.fromkeys([*environ.get(HOOKS, "").split(), module])
    return {**environ, "PYTHONPATH": os.pathsep.join([STARTUP, *path]), HOOKS: " ".join(hooks)}


def around_import(name: str, before: Callable[[], None], after: Callable[[], None]) -> None:
    """Calls these two around the first import of a module, whenever that comes."""
    sys.meta_path.insert(0, _Watcher(name, before, after))


def after_import(name: str, call: Callable[[], None]) -> None:
    """At once, if the module is there already."""
    call() if name in sys.modules else around_import(name, lambda: None, call)


class _Watcher:
    """An import finder that finds nothing by itself. It wraps the loader that the other finders choose."""

    def __init__(self, name: str, before: Callable[[], None], after: Callable[[], None]) -> None:
        self._name, self._before, self._after = name, before, after
        self._asking_the_others = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self._name or self._asking_the_others:
            return None
        self._asking_the_others = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._asking_the_others = False
        if spec and spec.loader:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_between_the_calls(module: ModuleType) -> None:
                sys.meta_path.remove(self)
                self._before()
                execute(module)
                self._after()

            loader.exec_module = execute_between_the_calls
        return spec
