"""A library's classes and options, as its own signatures give them."""

from __future__ import annotations

import contextlib
import enum
import functools
import inspect
import pkgutil
import sys
import types
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

_EMPTY = inspect.Parameter.empty
_UNIONS = (typing.Union, getattr(types, "UnionType", None))
_PLAIN = (bool, int, float, type(None))


@dataclass(frozen=True)
class ApiPart:
    """A class, or a method."""

    name: str
    owner: type
    method: str

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(getattr(self.owner, self.method))

    @property
    def defaults(self) -> dict[str, Any]:
        """An argument with no default is part of using it at all, and no option."""
        public = (each for each in self.signature.parameters.values() if not each.name.startswith("_"))
        return {each.name: each.default for each in public if each.default is not _EMPTY}

    def arguments(self) -> Iterator[dict[str, Any]]:
        """Each one's name, its default as code unless it has none, the plain types that it takes, and its literals."""
        is_a_model = hasattr(self.owner, "model_fields")  # pydantic's, whose __init__ takes only **data
        given = inspect.signature(self.owner).parameters if is_a_model else self.signature.parameters
        for each in given.values():
            if each.name == "self" or each.name[0] == "_" or each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                continue
            default = each.default.value if isinstance(each.default, enum.Enum) else each.default
            admitted = [type(default), *self._admitted_by(each.annotation)]
            yield {
                "name": each.name,
                "default": None if default is _EMPTY else repr(default),
                "types": [kind.__name__ for kind in _PLAIN if any(kind is other for other in admitted)],
                "literals": list(dict.fromkeys(repr(one) for one in admitted if isinstance(one, (str, int)))),
            }

    def _admitted_by(self, annotation: Any) -> list[Any]:
        """The members of a union, with the values of each Literal and enum in its place."""
        if isinstance(annotation, str):
            with contextlib.suppress(Exception):  # it may name what only a type checker imports
                annotation = eval(annotation, vars(sys.modules[self.owner.__module__]))
        if typing.get_origin(annotation) in filter(None, _UNIONS):
            return [each for member in typing.get_args(annotation) for each in self._admitted_by(member)]
        if "Literal" in str(typing.get_origin(annotation)):
            return list(typing.get_args(annotation))
        if isinstance(annotation, enum.EnumMeta):
            return [member.value for member in annotation.__members__.values()]  # type: ignore[var-annotated]
        return [] if isinstance(annotation, str) else [annotation]


def parts_named(name: str, resolve: Callable[[str], Any] = pkgutil.resolve_name) -> Iterator[ApiPart]:
    """A last part such as * or *Sampler stands for each public class of the module that it fits."""
    holder, _, last = name.rpartition(".")
    owner = resolve(holder)
    if inspect.isclass(owner):
        yield ApiPart(name, owner, last)
        return
    for each in sorted(getattr(owner, "__all__", dir(owner))) if last.startswith("*") else [last]:
        if inspect.isclass(found := getattr(owner, each, None)) and each.endswith(last.lstrip("*")) and each[0] != "_":
            yield ApiPart(f"{holder}.{each}", found, "__init__")
