"""A program is a set of choices. A family's space holds all that can be chosen, in the releases at hand."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from torchmatrix.matrix.families import Family

_Found = TypeVar("_Found")
Signatures = Mapping[str, Mapping[str, Sequence[Mapping[str, Any]]]]  # pattern, part, arguments: as the server gives
# None, zero, one, and a number that divides neither the batches of an epoch nor its samples.
_EDGES = {"bool": ("True", "False"), "int": ("0", "1", "3"), "float": ("0.0", "0.3", "1.0"), "NoneType": ("None",)}


class Choice(NamedTuple):
    """A kind such as model=norm, a class such as EarlyStopping, or an option such as EarlyStopping.patience=0."""

    key: str
    value: str = ""

    def __str__(self) -> str:
        return f"{self.key}={self.value}" if self.value else self.key

    @property
    def call(self) -> str:
        """The class or method that it belongs to. Empty for a kind."""
        return self.key.partition(".")[0] if "." in self.key or not self.value else ""

    @property
    def likeness(self) -> Choice:
        """The same for each number that an option is given, since those seldom differ in their causes."""
        return Choice(self.key, "a number") if self.value.lstrip("-")[:1].isdigit() else self

    def fits(self, patterns: Iterable[str]) -> bool:
        return any(fnmatch.filter([self.key, str(self), self.call or self.key], pattern) for pattern in patterns)


Program = frozenset[Choice]
PLAIN: Program = frozenset()


def program_of(choices: Mapping[str, str]) -> Program:
    return frozenset(Choice(*each) for each in choices.items())


@dataclass(frozen=True)
class ApiCall:
    path: str  # as a script spells it
    slot: str
    given: Mapping[str, str]  # the code of the arguments that it gets in every program


class Space:
    def __init__(self, family: Family, sides: Sequence[Signatures]) -> None:
        """It holds only the classes and options that every side has."""
        self.family = family
        self.calls: dict[str, ApiCall] = {}
        self.values: dict[str, tuple[str, ...]] = dict(family.kinds)
        self.lacking_values: list[str] = []
        self._left_out = [pattern for patterns in family.left_out.values() for pattern in patterns]
        for slot, pattern in ((name, each) for name, own in family.slots.items() for each in own.parts):
            for path in sides[0].get(pattern, ()):
                if all(path in side.get(pattern, ()) for side in sides):
                    self._add(slot, path, [{each["name"]: each for each in side[pattern][path]} for side in sides])

    @property
    def choices(self) -> list[Choice]:
        return [Choice(key, value) for key, values in self.values.items() for value in values]

    def is_optional(self, call: str) -> bool:
        return bool(call) and self.family.slots[self.calls[call].slot].takes != "all"

    def needed_by(self, choice: Choice) -> Program:
        """Itself, its class, and the kinds that come with that."""
        if not self.is_optional(choice.call):
            return frozenset([choice])
        return program_of(self.family.slots[self.calls[choice.call].slot].needs) | {choice, Choice(choice.call)}

    def joined(self, program: Program, more: Program) -> Program | None:
        """None where the two give one key two values, or fill one slot twice."""
        both = program | more
        slots = [self.calls[each.key].slot for each in both if not each.value]
        single = [slot for slot in slots if self.family.slots[slot].takes == "one"]
        return both if len({each.key for each in both}) == len(both) and len({*single}) == len(single) else None

    def without(self, program: Program, dropped: Iterable[Choice]) -> Program:
        """What needs a dropped choice goes with it."""
        gone = set(dropped)
        return frozenset(each for each in program if gone.isdisjoint(self.needed_by(each)))

    def _add(self, slot: str, path: str, sides: Sequence[Mapping[str, Mapping[str, Any]]]) -> None:
        name = path.rpartition(".")[2]
        if Choice(name).fits(self._left_out):
            return
        given, values, lacking = {}, {}, []
        for argument in (each for each in sides[0] if all(each in side for side in sides)):
            key, forms = f"{name}.{argument}", [side[argument] for side in sides]
            tried = _first_for(key, self.family.values)
            tried = _edges(forms) if tried is None else tried
            left_out, required = Choice(key, "?").fits(self._left_out), any(each["default"] is None for each in forms)
            if code := _first_for(key, self.family.given) or (required and not left_out and tried and tried[-1]):
                given[argument] = code
            elif required and not left_out:
                self.lacking_values.append(key)
                return
            usual = {given[argument]} if argument in given else {each["default"] for each in forms}
            if not left_out and (others := tuple(each for each in tried if {each} != usual)):
                values[key] = others
            elif not left_out and argument not in given:
                lacking.append(key)
        self.calls[name] = ApiCall(path, slot, given)
        self.values.update({name: ("",), **values} if self.is_optional(name) else values)
        self.lacking_values += lacking


def _first_for(key: str, table: Mapping[str, _Found]) -> _Found | None:
    return next((found for pattern, found in table.items() if fnmatch.fnmatchcase(key, pattern)), None)


def _edges(forms: Sequence[Mapping[str, Any]]) -> tuple[str, ...]:
    """From one argument's form in each release. A literal that only one of them lists is new, and no change."""
    listing = [each["literals"] for each in forms if each["literals"]]
    literals = [one for one in (listing[0] if listing else ()) if all(one in each for each in listing)]
    types = [kind for kind in _EDGES if any(kind in each["types"] for each in forms)]
    return tuple(dict.fromkeys([*literals, *(edge for kind in types[::-1] for edge in _EDGES[kind])]))
