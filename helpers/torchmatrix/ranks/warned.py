"""Carries the warnings of ranks to the process that started them."""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

Warned = tuple[str, str, str, int]  # the message, the classes of its category, the file and the line
_MOST = 200  # from each rank, for one test


def classes_of(kind: type) -> str:
    """As "module:class", for the class and each of its bases."""
    return " ".join(f"{base.__module__}:{base.__qualname__}" for base in kind.__mro__)


def loaded_classes(classes: str) -> Iterator[Any]:
    """Those that this process has, the nearest first. Nothing is imported."""
    for module, _, path in (name.partition(":") for name in classes.split()):
        found = functools.reduce(lambda held, name: getattr(held, name, None), path.split("."), sys.modules.get(module))
        if isinstance(found, type):
            yield found


def as_data(recorded: Iterable[warnings.WarningMessage]) -> list[Warned]:
    every = ((str(each.message)[:2000], classes_of(each.category), each.filename, each.lineno) for each in recorded)
    return list(dict.fromkeys(every))[:_MOST]


def as_warnings(warned: Iterable[Warned]) -> Iterator[warnings.WarningMessage]:
    """What several ranks said is given once."""
    for message, classes, file, line in dict.fromkeys(warned):
        for category in (each for each in loaded_classes(classes) if issubclass(each, Warning)):
            try:
                instance = category(message)
            except TypeError:  # it takes other arguments, so a base stands in
                continue
            yield warnings.WarningMessage(instance, category, file, line)
            break
