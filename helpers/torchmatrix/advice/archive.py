"""The published results and the user's own. File names say what is measured, so only the files needed are read."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from packaging.version import InvalidVersion, Version

from torchmatrix.advice.answer import Measurement
from torchmatrix.advice.issues import Issues
from torchmatrix.base import paths
from torchmatrix.base.errors import BadInput
from torchmatrix.judge.examining import Examination
from torchmatrix.judge.judge import Judge
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.locks import LockFolder
from torchmatrix.matrix.ranges import admits, series
from torchmatrix.readers.result_files import read_result, result_files
from torchmatrix.results.merging import merge_results
from torchmatrix.results.record import Result

Key = frozenset[tuple[str, Version]]

_PIN = r"([a-z][a-z0-9-]*?)-(\d[a-z0-9.]*)_"
_FILE_NAME = re.compile(rf"(?=torch-)((?:{_PIN})+)py\d+\.\d+_[cg]pu-\d+([._].+)?")


def key_of(stack: Mapping[str, str]) -> Key | None:
    """None for a vendor's build, which no question can name."""
    return _key_of(tuple(stack.items()))


@functools.cache
def _key_of(pins: tuple[tuple[str, str], ...]) -> Key | None:
    try:
        return frozenset((name, Version(version)) for name, version in pins)
    except InvalidVersion:
        return None


class Archive:
    """Every result that it gives has been judged."""

    def __init__(self, judge: Judge, own: Sequence[Path] | None = None, published: bool = True) -> None:
        """Without `own`, the user's results are those in runs/."""
        self.judge, self.matrix, self.has_published = judge, judge.matrix, published
        self.issues, self.notes = Issues(judge), list[str]()
        self._sources: dict[Key | None, list[Path | Result]] = {}
        self._read: dict[Path, Result] = {}
        self._published: set[int] = set()  # the identities of the results that were read from there
        self._cells: dict[Key | None, list[Examination]] = {}
        self._lock = functools.cache(LockFolder(self.matrix.folder / "locks").read)
        self.came_along = functools.cache(self._came_along)
        self.declared = functools.cache(self._declared)
        self.measured_versions = functools.cache(self._measured_versions)
        self.measurement = functools.cache(lambda cell: Measurement.of(cell, id(cell.result) in self._published))
        shipped = [paths.PUBLISHED_RESULTS] if published and paths.PUBLISHED_RESULTS.exists() else []
        for file in result_files([*shipped, *(own or ())]):
            self._index(file)
        # Training code writes to a folder of this name too, so here a foreign file is no error, and no tree is walked.
        for folder in (paths.DEFAULT_RESULTS, paths.DEFAULT_RESULTS / "portability") if own is None else ():
            for file in sorted(folder.glob("*.json")):
                try:
                    self._index(file)
                except BadInput:
                    self.notes.append(f"{file} is not a result file that this release reads, and was left out.")

    @classmethod
    def of(cls, judge: Judge, judged: Iterable[Result]) -> Archive:
        """Of just these results."""
        archive = cls(judge, (), published=False)
        for result in judged:
            archive._sources.setdefault(key_of(result.stack), []).append(result)
        return archive

    @functools.cached_property
    def stacks(self) -> list[dict[str, str]]:
        """Each with torch first."""
        ordered = (sorted(key, key=lambda pin: (pin[0] != "torch", pin[0])) for key in self._sources if key)
        return [{name: str(version) for name, version in pins} for pins in ordered]

    @functools.cached_property
    def stacks_by_torch_series(self) -> Mapping[tuple[int, ...], list[dict[str, str]]]:
        grouped: dict[tuple[int, ...], list[dict[str, str]]] = {}
        for stack in self.stacks:
            grouped.setdefault(series(stack["torch"]), []).append(stack)
        return grouped

    def has(self, stack: Mapping[str, str]) -> bool:
        return key_of(stack) in self._sources

    def results(self, stack: Mapping[str, str]) -> list[Result]:
        key = key_of(stack)
        return [result for result in map(self._result, self._sources.get(key, ())) if key_of(result.stack) == key]

    def cells(self, stack: Mapping[str, str]) -> list[Examination]:
        """The published results and the user's own are never merged, so that each is told under its own date."""
        if (key := key_of(stack)) not in self._cells:
            results = [result for result in self.results(stack) if result.is_compatibility_run]
            sources = ([each for each in results if (id(each) in self._published) is flag] for flag in (True, False))
            self._cells[key] = [self.judge.examine(each) for source in sources for each in merge_results(source)]
        return self._cells[key]

    def _came_along(self, run: Examination) -> dict[str, str]:
        """The other packages that a run's lock installed, as ColossalAI brings Accelerate."""
        result = run.result
        name = Cell(
            result.python, result.stack["torch"], tuple(p for p in result.stack.items() if p[0] != "torch")
        ).name
        lock = self._lock(name) if result.lock and key_of(result.stack) and "/" not in name else None
        own = {other for each in result.stack for other in self.matrix.names_of(each)}
        pins = lock.versions.items() if lock and lock.digest == result.lock else ()
        return {name: version for name, version in pins if name not in own}

    def beyond_declared(self, stack: Mapping[str, str]) -> dict[str, str]:
        """The libraries whose declared range leaves out this torch, with that range."""
        ranges = {name: self.declared(name, version) for name, version in stack.items() if name != "torch"}
        torch = Version(stack["torch"]).base_version
        return {name: wanted for name, wanted in ranges.items() if wanted and not admits(wanted, torch)}

    def _declared(self, name: str, version: str) -> str:
        """The torch range that a library's release declares, under any of its names. Empty where it is not known."""
        names = self.matrix.names_of(name)
        pins = {(each, Version(version)) for each in names}
        results = (self._result(each) for key, own in self._sources.items() if key and key & pins for each in own)
        return next((result.declared[each] for result in results for each in names if each in result.declared), "")

    def _measured_versions(self, name: str) -> list[str]:
        """In ascending order."""
        names = self.matrix.names_of(name)
        versions = {version for stack in self.stacks for other, version in stack.items() if other in names}
        return sorted((each for each in versions if not self.matrix.is_compromised(name, each)), key=Version)

    def _index(self, file: Path) -> None:
        named = _FILE_NAME.fullmatch(file.stem)
        key = named and key_of(dict(re.findall(_PIN, named[1])))
        if key := key or (None if self._result(file).subject else key_of(self._result(file).stack)):
            self._sources.setdefault(key, []).append(file)

    def _result(self, source: Path | Result) -> Result:
        if isinstance(source, Result):
            return source
        if source not in self._read:
            self._read[source] = self.judge.apply(read_result(source))
            self._published |= {id(self._read[source])} if paths.PUBLISHED_RESULTS in source.parents else set()
        return self._read[source]
