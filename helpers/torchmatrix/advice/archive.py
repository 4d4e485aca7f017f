"""The published results and the user's own. File names say what is measured, so only the files needed are read."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.version import InvalidVersion, Version

from torchmatrix import paths
from torchmatrix.errors import BadInput
from torchmatrix.judge.judge import Judge
from torchmatrix.readers.result_files import read_result, result_files
from torchmatrix.results.record import Result

Key = frozenset[tuple[str, Version]]

_PIN = r"([a-z][a-z0-9-]*?)-(\d[a-z0-9.]*)_"
_FILE_NAME = re.compile(rf"(?=torch-)((?:{_PIN})+)py\d+\.\d+_[cg]pu-\d+([._].+)?")


def key_of(stack: Mapping[str, str]) -> Key:
    return _key_of(tuple(stack.items()))


@functools.cache  # a question about wide ranges asks for the same few hundred keys many thousand times
def _key_of(pins: tuple[tuple[str, str], ...]) -> Key:
    return frozenset((name, Version(version)) for name, version in pins)


class Archive:
    """Every result that it gives has been judged."""

    def __init__(self, judge: Judge, own: Sequence[Path], published: bool = True) -> None:
        self.judge = judge
        self._published: set[int] = set()  # the identities of the results that were read from there
        self.notes: list[str] = []
        self._files: dict[Key, list[Path]] = {}
        self._read: dict[Path, Result] = {}
        self._declared: dict[tuple[str, str], str] = {}
        for file in result_files(
            [*([paths.PUBLISHED_RESULTS] if published and paths.PUBLISHED_RESULTS.exists() else []), *own]
        ):
            self._index(file)
        # Training code writes to a folder of this name too, so here a foreign file is no error, and no tree is walked.
        for folder in () if own else (paths.DEFAULT_RESULTS, paths.DEFAULT_RESULTS / "portability"):
            for file in sorted(folder.glob("*.json")):
                try:
                    self._index(file)
                except BadInput:
                    self.notes.append(f"{file} is not a result file that this release reads, and was left out.")

    @property
    def stacks(self) -> list[dict[str, str]]:
        """Each with torch first."""
        ordered = (sorted(key, key=lambda pin: (pin[0] != "torch", pin[0])) for key in self._files)
        return [{name: str(version) for name, version in pins} for pins in ordered]

    def has(self, stack: Mapping[str, str]) -> bool:
        return key_of(stack) in self._files

    def results(self, stack: Mapping[str, str]) -> list[Result]:
        key = key_of(stack)
        return [result for result in map(self._result, self._files.get(key, ())) if _key_or_none(result.stack) == key]

    def is_published(self, result: Result) -> bool:
        return id(result) in self._published

    def declared(self, names: Sequence[str], version: str) -> str:
        """The torch range that a library's release declares, under any of its names. Empty where it is not known."""
        if (names[0], version) not in self._declared:
            pins = {(name, Version(version)) for name in names}
            results = (self._result(file) for key, files in self._files.items() if key & pins for file in files)
            ranges = (result.declared[name] for result in results for name in names if name in result.declared)
            self._declared[names[0], version] = next(ranges, "")
        return self._declared[names[0], version]

    def _index(self, file: Path) -> None:
        named = _FILE_NAME.fullmatch(file.stem)
        key = named and _key_or_none(dict(re.findall(_PIN, named[1])))
        if key := key or (None if self._result(file).subject else _key_or_none(self._result(file).stack)):
            self._files.setdefault(key, []).append(file)

    def _result(self, file: Path) -> Result:
        if file not in self._read:
            self._read[file] = self.judge.apply(read_result(file))
            self._published |= {id(self._read[file])} if paths.PUBLISHED_RESULTS in file.parents else set()
        return self._read[file]


def _key_or_none(stack: Mapping[str, str]) -> Key | None:
    try:
        return key_of(stack)
    except InvalidVersion:  # a vendor's build, which no question can name
        return None
