"""What can be seen in a user's source."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

_NO_TRAINING = re.compile(r"(^|/)(setup|docs?/(\w+/)?conf)\.py:")  # these run elsewhere, with other packages


@dataclass(frozen=True)
class Value:
    text: str = ""  # as it is written
    literal: object = None
    is_literal: bool = False
    is_built: bool = False  # a list or an object that is made right there, so that its text tells what it is

    @classmethod
    def of(cls, literal: object) -> Value:
        return cls(str(literal), literal, is_literal=True)


@dataclass(frozen=True)
class Mention:
    name: str  # with its import path where that is known, as in pytorch_lightning.Trainer.fit
    place: str  # file:line
    guarded: bool = False  # under a try, or a test of versions, so that it may never run
    only_imported: bool = False
    at_the_top: bool = False  # outside every function, so that it runs as its file loads


@dataclass(frozen=True)
class Call:
    name: str
    place: str
    arguments: Mapping[str, Value]  # those given by keyword
    open: bool = False  # more of them come from elsewhere
    guarded: bool = False
    within: str = ""  # the function that it stands in


@dataclass(frozen=True)
class Definition:
    name: str
    place: str
    parameters: int | None  # None where it takes any number
    bases: tuple[str, ...] = ()  # of its class


@dataclass(frozen=True)
class Assignment:
    name: str  # of an attribute
    place: str
    value: Value


@dataclass
class Facts:
    files: int = 0
    mentions: list[Mention] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    definitions: list[Definition] = field(default_factory=list)
    assignments: list[Assignment] = field(default_factory=list)
    bases: dict[str, tuple[str, ...]] = field(default_factory=dict)  # of each class that the source defines
    own_modules: set[str] = field(default_factory=set)  # top-level ones, which hide a package of that name
    beside_scripts: dict[str, set[str]] = field(default_factory=dict)  # the others that do, with their folders
    path_parts: set[str] = field(default_factory=set)  # the name of each of its folders and files, at any depth
    scripts: set[str] = field(default_factory=set)  # the files that can be run, by their `__main__`
    unread: list[str] = field(default_factory=list)  # each file that could not be read, with the cause

    def hides(self, module: str, place: str) -> bool:
        """Whether that top-level name is the project's own there. A script puts its folder first on the path."""
        file = Path(place.rpartition(":")[0])
        folders = self.beside_scripts.get(module, ())
        return module in self.own_modules or (file.stem != module and any(map(file.is_relative_to, folders)))

    def sure_imports(self) -> list[Mention]:
        """Those that run whenever their file loads."""
        loading = (each for each in self.mentions if each.only_imported and each.at_the_top and not each.guarded)
        return [each for each in loading if not _NO_TRAINING.search(each.place)]
