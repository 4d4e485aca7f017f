"""Measures one cell: runs its scenarios, has them judged, and makes sure of a red outcome before it counts."""

from __future__ import annotations

import dataclasses
import datetime
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from torchmatrix.base import paths
from torchmatrix.base.errors import MachineFault, Uninstallable
from torchmatrix.base.listener import Listener
from torchmatrix.experiments.proof import doubt_about, with_doubt
from torchmatrix.experiments.request import Request
from torchmatrix.judge.judge import Judge
from torchmatrix.machine import hardware
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.known_issues import OTHER_PACKAGES
from torchmatrix.matrix.locks import Lock, digest_of
from torchmatrix.results.record import Result, Status
from torchmatrix.results.scrub import scrub
from torchmatrix.session import suite
from torchmatrix.session.digests import module_digests, suite_digest
from torchmatrix.session.events import Reported
from torchmatrix.session.runner import Session
from torchmatrix.session.scenarios import Interrupted, ScenarioJob


class Stopped(KeyboardInterrupt):
    """Ctrl-C or SIGTERM, with the result as far as it got."""

    def __init__(self, result: Result) -> None:
        self.result = result


class Measurer:
    def __init__(
        self, matrix: Matrix, request: Request, listener: Listener | None = None, session: Session | None = None
    ) -> None:
        """Without a `session`, raises at once if the machine cannot offer the target."""
        self.matrix, self.request = matrix, request
        self.session = session or Session(matrix, request.setup, listener)
        self.judge = Judge(matrix)

    def measure(
        self,
        cell: Cell,
        request: Request | None = None,
        lock: Lock | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> Result:
        """Only bad input raises: any other failure is a status.

        `request` chooses other scenarios or pytest arguments, and `lock` takes the place of the cell's own.
        """
        run = _Run(self, cell, self.request_for(cell, request), lock)
        try:
            run.lock = lock or self.session.lock_for(cell)
            with self.session.ready(cell, run.lock) as python:
                return run.in_environment(python, variables or {})
        except Interrupted as interruption:
            raise Stopped(run.result_of(interruption.reported)) from None
        except Uninstallable as error:
            return run.result_of(Reported(status=Status.UNINSTALLABLE, reason=str(error)))
        except (MachineFault, OSError) as error:
            return run.result_of(Reported(status=Status.ERROR, reason=str(error)))

    def not_run(self, cell: Cell, lock: Lock | None, status: Status, reason: str) -> Result:
        return _Run(self, cell, self.request_for(cell), lock).result_of(Reported(status=status, reason=reason))

    def request_for(self, cell: Cell, request: Request | None = None) -> Request:
        """Unless it names scenarios, a cell that the matrix limits to some gets those."""
        request = request or self.request
        return (
            request if request.scenarios else dataclasses.replace(request, scenarios=self.matrix.only_scenarios(cell))
        )

    def scenarios_for(self, cell: Cell, request: Request) -> list[str]:
        return suite.scenarios_for(self.matrix, cell, request.setup.here, request.scenarios)

    def digests(self, cell: Cell, request: Request) -> dict[str, str]:
        modules = suite.modules_in(self.scenarios_for(cell, request))
        return module_digests(paths.scenarios(), modules, request.setup.simulate_gpus)

    def log_of(self, cell: Cell, request: Request | None = None) -> Path:
        """Runs that could be going on at once, and are not the same, have logs of their own."""
        request = self.request_for(cell, request)
        which = digest_of(repr((request.setup, request.selection, request.results.resolve())))[:6]
        return self.session.cache.folder("logs") / f"{cell.name}_{request.setup.target}_{which}.log"


class _Run:
    """One run of one cell."""

    def __init__(self, measurer: Measurer, cell: Cell, request: Request, lock: Lock | None) -> None:
        self._measurer, self._cell, self._request, self.lock = measurer, cell, request, lock
        self._started = time.monotonic()
        self._digests = measurer.digests(cell, request)

    def in_environment(self, python: Path, variables: Mapping[str, str]) -> Result:
        measurer, request = self._measurer, self._request
        job = ScenarioJob(
            root=paths.scenarios(),
            paths=tuple(measurer.scenarios_for(self._cell, request)),
            log=measurer.log_of(self._cell, request),
            arguments=request.arguments_for_pytest,
            imports=suite.imports_of(measurer.matrix, self._cell),
            variables=variables,
            shows_output=request.shows_output,
            should_stop=self._has_enough_reds if request.most_reds else None,
        )
        reported = measurer.session.run_scenarios(python, job)
        if wrong := _wrong_version(self._cell, reported):
            reported = Reported(status=Status.ERROR, reason=wrong)
        result = self.result_of(reported)
        try:
            doubt = "" if request.plants else doubt_about(result, measurer.session, python, job)
        except KeyboardInterrupt:
            raise Stopped(dataclasses.replace(result, interrupted=True)) from None
        return with_doubt(result, self._scrubbed(doubt)) if doubt else result

    def result_of(self, reported: Reported) -> Result:
        request, lock = self._request, self.lock
        pinned = lock.versions if lock else {}
        cut_short = reported.stopped and (bool(reported.unfinished) or not reported.collected)
        unfinished = (
            {id_.partition("::")[0] for id_ in reported.unfinished} if reported.collected else set(self._digests)
        )
        result = Result(
            versions=reported.versions or self._cell.versions,
            target=str(request.setup.target),
            status=reported.status,
            scenarios=tuple(sorted(reported.scenarios, key=lambda scenario: scenario.id)),
            reason=reported.reason,
            date=datetime.datetime.now(datetime.timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ"),
            seconds=round(time.monotonic() - self._started, 1),
            suite=suite_digest(self._digests),
            lock=lock.digest if lock else "",
            hardware=hardware.describe(self._measurer.session.gpus),
            declared=reported.declared or (lock.declared if lock else {}),
            packages=reported.packages or {name: pinned[name] for name in OTHER_PACKAGES if name in pinned},
            extra_pins=lock.extra_pins if lock else (),
            selection=request.selection,
            variant=request.setup.variant,
            modules={name: digest for name, digest in self._digests.items() if not (cut_short and name in unfinished)},
            probes=reported.probes,
            interrupted=cut_short,
        )
        return self._measurer.judge.apply(scrub(result, self._private_folders))

    def _has_enough_reds(self, reported: Reported) -> bool:
        scenarios = self.result_of(reported).scenarios
        return sum(scenario.outcome.red for scenario in scenarios) >= self._request.most_reds

    def _scrubbed(self, text: str) -> str:
        return scrub(text, self._private_folders)

    @property
    def _private_folders(self) -> Sequence[Path]:
        return self._measurer.session.cache.root, paths.scenarios(), paths.PACKAGE, Path(sys.prefix)


def _wrong_version(cell: Cell, reported: Reported) -> str:
    """A cell that holds other versions than were asked for says nothing about either."""
    for name, asked in cell.versions.items() if reported.versions else ():
        found = reported.versions.get(name, "nothing")
        same = found.partition("+")[0] == asked.partition("+")[0] or (
            name == "python" and found.startswith(f"{asked}.")
        )
        if not same:
            return f"The cell should hold {name} {asked}, but holds {found}. Run `torchmatrix prune --all`."
    return ""
