"""Joins what pip would install, the hazards and the cells around it into what to expect of a stack."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from torchmatrix.advice.adviser import Adviser
from torchmatrix.advice.applying import SourceJudge
from torchmatrix.advice.expecting import Expectation, Expecter
from torchmatrix.advice.installing import OLD_PIP, Changes, Install, Installer
from torchmatrix.advice.obstacles import Obstacle, from_companions, from_conflict, from_hazards
from torchmatrix.catalogue.hazards import ABSENT, load_hazards
from torchmatrix.catalogue.probes import load_probes
from torchmatrix.catalogue.releases import Catalogue
from torchmatrix.catalogue.settings import load_settings
from torchmatrix.judge.verdicts import Problem, Verdict
from torchmatrix.matrix.ranges import is_exact
from torchmatrix.readers.stack import Stack


@dataclass(frozen=True)
class Outlook:
    install: Install
    stack: Mapping[str, str]  # torch and the libraries; empty where nothing gets installed
    obstacles: Sequence[Obstacle] = ()
    expectations: Sequence[Expectation] = ()
    doubts: Sequence[str] = ()
    only_if_empty: Sequence[Obstacle] = ()  # those of the obstacles that packages already there may well remove

    @property
    def expected(self) -> Verdict:
        verdicts = {each.expected for each in self.expectations}
        if self.obstacles or Verdict.BROKEN in verdicts:
            return Verdict.BROKEN
        return Verdict.WORKS if verdicts == {Verdict.WORKS} and not self.doubts else Verdict.UNKNOWN


class Forecaster:
    def __init__(self, adviser: Adviser, stack: Stack, catalogue: Catalogue, source: SourceJudge | None = None) -> None:
        assert stack.listing is not None
        self.adviser, self.catalogue, self.settings, self._source = adviser, catalogue, load_settings(), source
        self.installer = Installer(stack, stack.listing, catalogue)
        self.expecter = Expecter(adviser.without_packages(), catalogue, load_probes())
        self._hazards = load_hazards()

    def outlook(self, changes: Changes, python: str = "") -> Outlook:
        install = self.installer.install(changes, python) if python else self._on_the_likeliest_python(changes)
        resolution, installer = install.resolution, self.installer
        if resolution.conflict and (installer.fresh or changes):
            several = len(installer.pythons) > 1 and not python
            pythons = "any Python that it allows" if several else f"Python {resolution.python}"
            return Outlook(install, {}, [from_conflict(self.catalogue, install, pythons)])
        versions, stack = self.versions_of(install), self._stack_of(install)
        obstacles = [
            *from_hazards(self._hazards, versions, installer.fresh),
            *from_companions(self.catalogue, self.settings.built_for_torch, versions),
            *self._compromised(versions),
            *(self._source.obstacles(versions, self.adviser.names_of) if self._source else ()),
        ]
        expectations = self.expecter.of_stack(stack, versions.get("python", "")) if stack else []
        others = [{versions.get(name) for name in each.rests_on if name not in stack} for each in obstacles]
        only_if_empty = [
            each for each, own in zip(obstacles, others) if own == {ABSENT} and not installer.stack.resolved
        ]
        return Outlook(install, stack, obstacles, expectations, list(self._doubts(install, stack)), only_if_empty)

    def versions_of(self, install: Install) -> dict[str, str]:
        """Without a library's second distribution that only came along, and a Python that is only a guess."""
        versions, asked = dict(install.versions), {*install.order.wanted, *install.uncatalogued}
        for library in self.adviser.matrix.libraries.values():
            there = [name for name in library.imports if versions.get(name, ABSENT) != ABSENT]
            for name in {*there} - {*([name for name in there if name in asked] or there)[:1]}:
                del versions[name]
        if not self.installer.fresh and len(self.installer.pythons) > 1:
            del versions["python"]
        return versions

    def _stack_of(self, install: Install) -> dict[str, str]:
        versions, names = self.versions_of(install), ("torch", *self.adviser.matrix.distributions)
        stack = {name: versions[name] for name in names if versions.get(name, ABSENT) != ABSENT}
        lost = any(name in names and name not in install.versions for name in self.installer.stack.found)
        return stack if "torch" in stack and not lost else {}

    def _on_the_likeliest_python(self, changes: Changes) -> Install:
        """The first on which nothing has to be compiled, and which is no fault of its own. Else the best of them."""
        tried: list[tuple[tuple[bool, ...], Install]] = []
        serving = [python for python in self.installer.pythons if self._has_its_pins(python)]
        current = [python for python in serving if python not in OLD_PIP]
        for python in current or serving or self.installer.pythons[:1] or ["3.11"]:
            install = self.installer.install(changes, python)
            resolution = install.resolution
            faults = (not resolution.picks, bool(resolution.to_compile), self._fails_by_its_python(install))
            tried.append((faults, install))
            if not any(faults) or resolution.gave_up:
                break
        return min(tried, key=lambda each: each[0])[1]

    def _has_its_pins(self, python: str) -> bool:
        pins = ((name, wanted) for name, wanted in self.installer.listed(python).items() if is_exact(wanted))
        return all(release.serves(python) for pin in pins if (release := self.catalogue.release(*pin)))

    def _fails_by_its_python(self, install: Install) -> bool:
        return any("python" in (hazard.holding(install.versions) or ()) for hazard in self._hazards)

    def _compromised(self, versions: Mapping[str, str]) -> Iterator[Obstacle]:
        for name, version in self.installer.stack.exact.items():
            if versions.get(name, version) == version and self.adviser.is_compromised(name, version):
                yield Obstacle(compromised_problem(name, version), [name], {name: lambda release: True})

    def _doubts(self, install: Install, stack: Mapping[str, str]) -> Iterator[str]:
        resolution, date = install.resolution, self.catalogue.date
        if resolution.gave_up:
            yield "The ranges leave too many combinations to try. Pin torch and the libraries."
        for name, wanted in install.uncatalogued.items():
            if name in ("torch", *self.adviser.matrix.distributions) and (self.installer.fresh or not stack):
                yield f"The catalogue of {date} has no release {name} {wanted}. Check the version."
        if self.installer.fresh:
            for name in resolution.to_compile:
                release = f"{name} {resolution.picks[name].version}"
                yield f"{release} has no wheel for Python {resolution.python}. pip would compile it, which often fails."


def compromised_problem(name: str, version: str) -> Problem:
    return Problem(
        f"{name} {version} is a compromised release, and must never be installed",
        decides=True,
        workaround="Remove it. If it was ever imported, rebuild the environment and replace its credentials.",
    )
