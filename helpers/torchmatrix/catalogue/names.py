"""Which series of a package have a name or an argument. Only those that came or went have a history."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from torchmatrix.catalogue import files
from torchmatrix.catalogue.settings import CatalogueSettings
from torchmatrix.matrix.ranges import series

FILE = "names.json"
PRESENT, MISSING, UNSEEN = "+", "-", "?"  # unseen where a module makes up its names, or a function takes any keyword
MADE_UP = re.compile(r"transformers\.\w+(Tokenizer|TokenizerFast|ImageProcessorFast)")  # from version 5, when asked for


class NameGroup(msgspec.Struct, frozen=True, array_like=True):
    """A package's first record has its releases, the newest of each series, in place of names.

    Another with no marks has the top-level names that have no history. "peft.*" stands for any name in no record.
    """

    marks: str  # one for each of those releases
    names: tuple[str, ...]  # such as "torch._six" and "pytorch_lightning.Trainer(gpus)"


@dataclass(frozen=True)
class NameHistory:
    package: str  # the distribution
    name: str
    releases: Sequence[str]
    marks: str

    def lacks(self, version: str) -> bool:
        """Whether this release is known to lack it. A patch release may add a name, and does not remove one."""
        place = self._place(version)
        return place is not None and self.marks[place] == MISSING

    def was_read(self, version: str) -> bool:
        return series(version) in map(series, self.releases)

    def may_have(self, version: str) -> bool:
        """Nothing is known of a release that is older than all that were read."""
        return self._place(version) is not None and not self.lacks(version)

    def has(self, version: str) -> bool:
        place = self._place(version)
        return place is not None and self.marks[place] == PRESENT

    def removed_in(self, version: str = "") -> str:
        """The series, such as 2.0, that removed it: the last such, or the last up to `version`. Empty if none."""
        place = self._place(version) if version else None
        marks = self.marks if place is None else self.marks[: place + 1]
        after = marks.rfind(PRESENT) + 1
        if "(" in self.name and MISSING in marks[after:]:  # till then it was only deprecated, and still taken
            after = marks.index(MISSING, after)
        return self._series(after) if PRESENT in marks and marks[-1] != PRESENT else ""

    def added_after(self, version: str = "") -> str:
        """The series that added it: the first such, or the first after `version`. Empty if none."""
        start = (self._place(version) or 0) if version else 0
        place = self.marks.find(PRESENT, start)
        return self._series(place) if place > start else ""

    def as_a_hook(self) -> NameHistory:
        """A class's source does show all of the hooks that it has. One that is yet to come does no harm."""
        end = self.marks.rfind(PRESENT) + 1
        return dataclasses.replace(self, marks=self.marks[:end] + MISSING * len(self.marks[end:]))

    @property
    def shown(self) -> str:
        holder, _, argument = self.name.rstrip(")").partition("(")
        return f"The argument {argument} of {holder}" if argument else holder

    def _place(self, version: str) -> int | None:
        """A release that is newer than all counts as the newest."""
        known = list(map(series, self.releases))
        wanted = min(series(version), known[-1])
        return known.index(wanted) if wanted in known else None

    def _series(self, place: int) -> str:
        return ".".join(map(str, series(self.releases[place])))


class _NamesFile(msgspec.Struct):
    packages: dict[str, list[NameGroup]]


class NameIndex:
    def __init__(self, packages: Mapping[str, Sequence[NameGroup]], settings: CatalogueSettings) -> None:
        self.packages = packages
        self._known = {
            name: (package, each.marks)
            for package, own in packages.items()
            for each in own[1:]
            if each.marks
            for name in each.names
        }
        self._steady = {name for own in packages.values() for each in own[1:] if not each.marks for name in each.names}
        self._other_paths = {path: to for each in settings.names.values() for path, to in each.also_as.items()}

    def history(self, name: str) -> NameHistory | None:
        """Of just this name, under any of its import paths."""
        if (found := self._known.get(self.canonical(name))) is None:
            return None
        return NameHistory(found[0], name, self.packages[found[0]][0].names, found[1])

    def never_seen(self, name: str) -> NameHistory | None:
        """Where no release that was read has the name's second part. Its marks tell which were read in full."""
        top, second, *_ = *name.split("."), "_"
        is_known = second[:1] == "_" or f"{top}.{second}" in self._known or f"{top}.{second}" in self._steady
        found = None if is_known or MADE_UP.fullmatch(f"{top}.{second}") else self.history(f"{top}.*")
        return found and dataclasses.replace(found, name=f"{top}.{second}")

    def along(self, name: str) -> Iterator[NameHistory]:
        """Of each module or class on the way to a name, and then of the name itself."""
        parts = name.split(".")
        return filter(None, (self.history(".".join(parts[:length])) for length in range(2, len(parts) + 1)))

    def ending_with(self, end: str) -> list[NameHistory]:
        """Such as "Trainer(gpus)". The shortest path first."""
        return list(filter(None, map(self.history, sorted((n for n in self._known if n.endswith(f".{end}")), key=len))))

    def canonical(self, name: str) -> str:
        for path, to in self._other_paths.items():
            if name.startswith(path) and name[len(path) : len(path) + 1] in ("", ".", "("):
                return to + name[len(path) :]
        return name


def load_names(settings: CatalogueSettings) -> NameIndex:
    path = files.path_of(FILE)
    return NameIndex(files.read(path, _NamesFile).packages if path.is_file() else {}, settings)
