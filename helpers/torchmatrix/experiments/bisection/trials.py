"""Tries one release: resolves a cell around it, installs it, and runs the script or the scenarios there."""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from torchmatrix.base.errors import BadInput, MachineFault, Uninstallable
from torchmatrix.base.wording import first_line
from torchmatrix.environments.resolver import NoFileForThisMachine, NoSuchRelease, Resolver
from torchmatrix.experiments.bisection.search import Goodness, Trial
from torchmatrix.experiments.bisection.span import Span
from torchmatrix.experiments.measuring import Measurer
from torchmatrix.experiments.proof import damage_in
from torchmatrix.experiments.request import Request
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.locks import Lock
from torchmatrix.results.record import Outcome, Result, Status
from torchmatrix.session.commands import CommandJob
from torchmatrix.session.digests import suite_digest
from torchmatrix.session.suite import imports_of

_CANNOT_TELL = 125  # as for `git bisect run`
_IMPORT_SECONDS = 10 * 60


@dataclass(frozen=True)
class Criterion:
    """What tells good from bad: the script if there is one, and otherwise the request's scenarios."""

    request: Request
    script: Path | None
    timeout: float
    also: tuple[str, ...]  # further requirements, for the script


class Trials:
    def __init__(self, matrix: Matrix, span: Span, releases: Sequence[str], criterion: Criterion) -> None:
        self._matrix, self._span, self._releases, self._criterion = matrix, span, releases, criterion
        self._measurer = Measurer(matrix, criterion.request)
        self._anchor: Lock | None = None
        self._session = self._measurer.session
        self._sound: set[str] = set()  # the releases whose environments are intact, and import
        self.cache = self._session.cache

    def code_digest(self) -> str:
        """Of the scenarios that decide."""
        return suite_digest(self._measurer.digests(self.cell(self._releases[0]), self._criterion.request))

    def cell(self, release: str) -> Cell:
        return self._matrix.cell({**self._span.held, self._span.package: release})

    def log_of(self, release: str) -> Path:
        if self._criterion.script is None:
            return self._measurer.log_of(self.cell(release))
        return self.cache.folder("logs") / f"bisect_{self._criterion.script.stem}_{self._span.package}-{release}.log"

    def run(self, release: str) -> Trial:
        """A fault of the machine raises: it says nothing about the release."""
        cell, packages = self.cell(release), {}
        try:
            lock = self._lock(release, self._anchored())
            packages = {"python": cell.python, **lock.versions}
            if self._criterion.script:
                mark, reason = self._run_script(release, self._criterion.script, lock)
            else:
                mark, reason = _mark_of(self._measurer.measure(cell, lock=lock))
        except Uninstallable as error:
            mark, reason = Goodness.SKIPPED, _uninstallable(str(error))
        return Trial(mark, reason, packages, datetime.datetime.now(datetime.timezone.utc).date().isoformat())

    def _run_script(self, release: str, script: Path, lock: Lock) -> tuple[Goodness, str]:
        cell, log = self.cell(release), self.log_of(release)
        with self._session.ready(cell, lock) as python:
            # A script keeps the user's folder, for its data.
            job = CommandJob(("python", str(script)), log, None, self._criterion.timeout, {"PYTHONUNBUFFERED": "1"})
            ended = self._session.run_command(python, job)
            if ended.status == 0:
                return Goodness.GOOD, ""
            if ended.status == _CANNOT_TELL:
                return Goodness.SKIPPED, f"the script exited with {_CANNOT_TELL}"
            if ended.blames_machine:
                raise MachineFault(
                    f"The machine failed, not the release: {ended.complaint}. Run the same command to go on."
                )
            if release not in self._sound and (unusable := self._why_unusable(cell, python, log)):
                return Goodness.SKIPPED, unusable
        self._sound.add(release)
        return Goodness.BAD, ended.complaint

    def _why_unusable(self, cell: Cell, python: Path, log: Path) -> str:
        """Asked only after a failure, to tell a bad release from one that cannot be tried."""
        if damage := damage_in(self._session, python):
            raise MachineFault(damage)
        modules = ", ".join(module for each in imports_of(self._matrix, cell).values() for module in each)
        # Away from the user's folder, where `-c` would import a folder that is named like a library.
        job = CommandJob(
            ("python", "-c", f"import {modules}"), log.with_suffix(".import.log"), log.parent, _IMPORT_SECONDS
        )
        ended = self._session.run_command(python, job)
        if ended.blames_machine:
            raise MachineFault(
                f"The machine failed, not the release: {ended.complaint}. Run the same command to go on."
            )
        return f"cannot be imported: {ended.complaint}" if ended.complaint else ""

    def _anchored(self) -> Lock | None:
        """The lock of the oldest release that has one. Every other release keeps its pins wherever they fit."""
        for release in self._releases:
            if self._anchor:
                break
            try:
                self._anchor = self._lock(release, None)
            except Uninstallable:
                continue
        return self._anchor

    def _lock(self, release: str, prefer: Lock | None) -> Lock:
        cell, package = self.cell(release), self._span.package
        resolver, also = self._session.resolver, list(self._criterion.also)
        if package not in cell.stack:  # such as NumPy, whose own extra pin must give way
            resolver = Resolver(self._matrix, self._session.environments, extra_pins=False)
            pins = self._matrix.extra_pins(cell.versions)
            also += [f"{package}=={release}", *(text for text in pins if Requirement(text).name != package)]
            prefer = prefer or self._session.resolver.lock_for(cell)
        try:
            lock = resolver.lock_for(cell, also, prefer)
        except (NoSuchRelease, NoFileForThisMachine) as error:
            if (package, release) in error.pins:
                raise Uninstallable("the index has no file of it for this machine") from None
            raise
        if lock.uninstallable:
            raise Uninstallable(lock.uninstallable)
        return lock


def _mark_of(result: Result) -> tuple[Goodness, str]:
    if result.status is Status.ERROR:
        raise MachineFault(f"{result.label} could not be run: {result.reason}\nRun the same command to go on.")
    if result.status is Status.UNINSTALLABLE:
        return Goodness.SKIPPED, _uninstallable(result.reason)
    if result.status is Status.BROKEN_IMPORT:
        return Goodness.SKIPPED, f"cannot be imported: {first_line(result.reason)}"
    if not result.scenarios:
        raise BadInput(
            f"-k selects no scenario in {result.label}. Use a part of a scenario's id, such as test_weights."
        )
    # Time decides only where nothing else was selected.
    chosen = [scenario for scenario in result.scenarios if not scenario.timing and scenario.outcome.ran]
    chosen = chosen or [scenario for scenario in result.scenarios if scenario.outcome.ran]
    if wrong := next((scenario for scenario in chosen if not scenario.agreed), None):
        return Goodness.BAD, f"{wrong.id} {wrong.observed}: {first_line(wrong.reason)}"
    errors = [scenario for scenario in result.scenarios if scenario.outcome is Outcome.ERROR and "::" in scenario.id]
    if chosen and not errors:
        return Goodness.GOOD, ""
    idle = (errors or result.scenarios)[0]
    return Goodness.SKIPPED, f"{idle.id} {idle.outcome}: {first_line(idle.reason)}"


def _uninstallable(reason: str) -> str:
    return f"cannot be installed: {first_line(' '.join(reason.split()))}"
