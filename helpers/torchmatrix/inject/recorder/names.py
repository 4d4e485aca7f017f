"""Names for layers and parameters that are the same on both sides, whatever a library has wrapped them in."""

from __future__ import annotations

import gc
import re
import weakref
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from torchmatrix.results.traces import WHOLE_MODEL

_WRAPPERS = re.compile(r"(?<![^.])(module|_\w+_module|_orig_mod)(\.|$)")
_MOST_SEARCHES = 20  # each reads every object in the process, and some scripts copy their model at each step


class Names:
    OUTSIDE = "a parameter outside any module"

    def __init__(self) -> None:
        self._names: dict[int, tuple[Any, str]] = {}
        self._taken: Counter[str] = Counter()
        self._searches = 0

    def of(self, thing: Any) -> str:
        """Of a module or a parameter. Empty if it has none yet."""
        reference, name = self._names.get(id(thing), (None, ""))
        return name if reference and reference() is thing else ""

    def learn(self, things: Sequence[Any]) -> None:
        """Names each by its place in the largest model that holds it, which need not be one that is ever called."""
        unnamed = {id(thing): thing for thing in things if not self.of(thing)}
        if not unnamed:
            return
        self._searches += 1
        everything = gc.get_objects() if self._searches <= _MOST_SEARCHES else []
        for model in _outermost([*everything, *things]):
            parts = [*model.named_modules(), *model.named_parameters()]
            if any(id(part) in unnamed for _, part in parts):
                self._give((_WRAPPERS.sub("", name).strip(".") or WHOLE_MODEL, part) for name, part in parts)
        self._give((self.OUTSIDE, thing) for thing in unnamed.values())

    def _give(self, named: Iterable[tuple[str, Any]]) -> None:
        here: dict[str, str] = {}  # a wrapper and the module in it share a name
        for name, thing in named:
            if not self.of(thing):
                if name not in here or not isinstance(thing, torch.nn.Module):
                    self._taken[name] += 1
                    here[name] = name if self._taken[name] == 1 else f"{name} (no. {self._taken[name]})"
                self._names[id(thing)] = weakref.ref(thing), here[name]


def _outermost(objects: Iterable[Any]) -> list[Any]:
    # By type, since isinstance would wake lazy proxies.
    modules = {id(each): each for each in objects if issubclass(type(each), torch.nn.Module)}
    whole = [module for module in modules.values() if {"_modules", "_parameters"} <= vars(module).keys()]
    held = {id(child) for module in whole for child in module._modules.values()}
    return sorted((module for module in whole if id(module) not in held), key=lambda each: -len([*each.modules()]))
