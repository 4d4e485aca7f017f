"""Finds the releases that import a name which another package lacks, and confirms each with a real import.

Reading the wheels gives the suspects. One import then speaks for all releases that ask for the same name, with all
series that lack it.
"""

from __future__ import annotations

import contextlib
import datetime
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from packaging.version import Version

from torchmatrix.catalogue import files
from torchmatrix.catalogue.boundaries import FILE, ImportBoundary, error_for, load_boundaries
from torchmatrix.catalogue.releases import load_catalogue
from torchmatrix.catalogue.settings import load_settings
from torchmatrix.environments.cataloguing import THREADS, usable_releases
from torchmatrix.environments.imports import names_imported_by, names_missing_from
from torchmatrix.environments.releases import Release
from torchmatrix.experiments.bench import Bench
from torchmatrix.matrix.ranges import admits, series
from torchmatrix.session.runner import Session

Names = Mapping[str, set[str]]  # for each release, in ascending order


def find_boundaries(session: Session, names: Sequence[str], said: Callable[[str, ImportBoundary], None]) -> None:
    """An import that is on record is not made again. Each package's boundaries are stored as soon as it is done."""
    settings, catalogue, records = load_settings(), load_catalogue(), load_boundaries()
    wanted = {name: each for name, each in settings.imports.items() if each.modules and name in (names or [name])}

    def releases(name: str) -> list[Release]:
        since = Version(settings.imports[name].since)
        catalogued = (each for each in usable_releases(session.matrix, name) if catalogue.release(name, each.version))
        return [each for each in catalogued if not each.yanked and Version(each.version) >= since]

    asked: dict[str, Names] = {}
    lacking: dict[str, Names] = {}
    with ThreadPoolExecutor(THREADS) as pool:
        for package, use in wanted.items():
            own = releases(package)
            found = pool.map(names_imported_by, own, [use.modules] * len(own))
            asked[package] = dict(zip((each.version for each in own), found))
        every = {name for own in asked.values() for names in own.values() for name in names}
        for provider in settings.imports:
            if its := {name for name in every if name.startswith(provider.replace("-", "_") + ".")}:
                own = list({series(each.version): each for each in releases(provider)}.values())
                missing = pool.map(names_missing_from, own, [its] * len(own))
                lacking[provider] = dict(zip((each.version for each in own), missing))

    with contextlib.ExitStack() as stack:
        benches = [Bench(session, torch, stack, ()) for torch in settings.probe_torches[-2:]]
        for package, use in wanted.items():
            known = {
                (each.version, each.provider, each.providers_version): each.error for each in records.get(package, ())
            }
            records[package] = []
            for provider in lacking:
                search = _Suspicions(package, provider, asked[package], lacking[provider])
                for version, other, day in search.suspects():
                    if (error := known.get((version, provider, other))) is None:
                        bench = benches[-1] if day >= settings.newest_torch_from else benches[0]
                        also = [f"{provider}=={other}", *use.also]
                        error = bench.import_as_of(day, package, version, also, use.modules)
                    records[package].append(boundary := search.settle(version, other, error))
                    said(package, boundary)
            files.write(FILE, records)


class _Suspicions:
    """For one package, against one that it imports from."""

    def __init__(self, package: str, provider: str, asked: Names, lacking: Names) -> None:
        self._provider, self._asked, self._lacking, catalogue = provider, asked, lacking, load_catalogue()
        own = {each.version: each for each in catalogue.releases(package)}
        dates = {each.version: each.date for each in catalogue.releases(provider)}
        self._open = {
            (version, other): names & missing
            for version, names in asked.items()
            for other, missing in lacking.items()
            if names & missing and admits(own[version].range_of(provider), other)
        }
        self._days = {
            pair: sorted(map(datetime.date.fromisoformat, (own[pair[0]].date, dates[pair[1]]))) for pair in self._open
        }

    def suspects(self) -> Iterator[tuple[str, str, str]]:
        """Two versions and the later one's date. Those nearest in age come first, since least else stands between."""
        for pair in sorted(self._open, key=lambda each: self._days[each][1] - self._days[each][0]):
            if self._open[pair]:
                yield *pair, self._days[pair][1].isoformat()

    def settle(self, version: str, other: str, error: str) -> ImportBoundary:
        """Takes in what importing this pair gave, and closes the suspicions that it answers."""
        suspected, tried = sorted(self._open[version, other]), ImportBoundary(version, self._provider, other, error)
        name = next((each for each in suspected if re.search(error_for(each), error)), "")
        for each in [name] if name else suspected:
            # An import that works shows that the provider has the name after all, whoever asks for it.
            releases = _run_around(self._asked, version, each) if error else list(self._asked)
            others = _run_around(self._lacking, other, each)
            for pair in ((a, b) for a in releases for b in others if (a, b) in self._open):
                self._open[pair] -= self._open[pair] if name else {each}
        every = list(self._lacking)
        if not name or others == every:
            return tried
        after = every[every.index(others[-1]) + 1 :]
        ends = (others[0] if others[0] != every[0] else "", after[0] if after else "")
        gone_from, back_in = (each and ".".join(map(str, series(each))) for each in ends)
        return ImportBoundary(
            version, self._provider, other, error, name, releases[0], releases[-1], gone_from, back_in
        )


def _run_around(names: Names, version: str, name: str) -> list[str]:
    """The consecutive releases, this one among them, whose names include this one."""
    versions = list(names)
    start = end = versions.index(version)
    while start and name in names[versions[start - 1]]:
        start -= 1
    while end + 1 < len(versions) and name in names[versions[end + 1]]:
        end += 1
    return versions[start : end + 1]
