"""Measures one cell: prepare it, run it, and make a result of whatever happened."""

from __future__ import annotations

import contextlib
import datetime
import importlib.util
import re
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from torchmatrix import hardware, paths
from torchmatrix.errors import BadInput, MachineFault, Uninstallable
from torchmatrix.matrix.cache import Cache
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.environments import Environments
from torchmatrix.matrix.indexes import torch_build_arguments
from torchmatrix.matrix.known_issues import OTHER_PACKAGES, apply_known_issues, load_known_issues
from torchmatrix.matrix.locks import Lock
from torchmatrix.matrix.resolver import Resolver
from torchmatrix.results.files import file_name, read_result
from torchmatrix.results.record import Outcome, Result, Status
from torchmatrix.results.scrub import scrub
from torchmatrix.session import suite
from torchmatrix.session.cell_process import Reported, run_pytest
from torchmatrix.session.request import Request

_WANTS_PYTEST_OUTPUT = re.compile(r"-[xq]*[sv][xqsv]*|--(verbose|co|collect-only|capture=no|durations.*|setup-show)")


class Measurer:
    def __init__(self, matrix: Matrix, request: Request, say: Callable[[str], None] = lambda message: None) -> None:
        """Raises at once, before anything is installed, if the machine cannot offer the target."""
        self._gpus = request.target.require_gpus(request.share_gpus, request.simulate_gpus)
        torch_build_arguments(request.torch_build)
        self._matrix, self._request, self._say = matrix, request, say
        self.cache = Cache.from_settings(request.disk_budget)
        self.environments = Environments(self.cache, request.torch_build, say)
        self.resolver = Resolver(matrix, self.environments, request.extra_pins)
        self.known_issues = load_known_issues(matrix)

    def measure(self, cell: Cell, lock: Lock | None = None) -> Result:
        """Known issues are applied. `lock` takes the place of the cell's own."""
        return apply_known_issues(self.observe(cell, lock), self.known_issues, self._matrix)

    def observe(self, cell: Cell, lock: Lock | None = None) -> Result:
        """The result before known issues. Only bad input raises: any other failure is a status."""
        started, request = time.monotonic(), self._request
        digest = suite.suite_digest(self._matrix, cell, request.here)
        try:
            lock = None if request.here else lock or self.resolver.lock_for(cell)
            with self._python(cell, lock) as python:
                reported = self._run(cell, python)
            _verify(cell, reported)
        except Uninstallable as error:
            reported = Reported(status=Status.UNINSTALLABLE, reason=str(error))
        except (MachineFault, OSError) as error:
            reported = Reported(status=Status.ERROR, reason=str(error))
        pinned = lock.versions if lock else {}
        result = Result(
            versions=reported.versions or cell.versions,
            target=str(request.target),
            status=reported.status,
            scenarios=tuple(sorted(reported.scenarios, key=lambda scenario: scenario.id)),
            reason=reported.reason,
            date=datetime.datetime.now(datetime.timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ"),
            seconds=round(time.monotonic() - started, 1),
            suite=digest,
            lock=lock.digest if lock else "",
            hardware=hardware.describe(self._gpus),
            declared=reported.declared or (lock.declared if lock else {}),
            packages=reported.packages or {name: pinned[name] for name in OTHER_PACKAGES if name in pinned},
            extra_pins=lock.extra_pins if lock else (),
            selection=request.selection,
            variant=request.variant,
        )
        return scrub(result)

    def still_valid(self, cell: Cell) -> Result | None:
        """An earlier result that running this cell again would only repeat."""
        request = self._request
        try:
            old = read_result(request.results / file_name(cell.versions, str(request.target), request.variant))
            now = (self.resolver.lock_for(cell).digest, suite.suite_digest(self._matrix, cell, request.here))
        except (BadInput, MachineFault):
            return None
        faulty = old.status is Status.ERROR or any(scenario.outcome is Outcome.ERROR for scenario in old.scenarios)
        return (
            old if (old.lock, old.suite) == now and old.selection == scrub(request.selection) and not faulty else None
        )

    def log_of(self, cell: Cell) -> Path:
        return self.cache.folder("logs") / f"{cell.name}_{self._request.target}.log"

    @contextlib.contextmanager
    def _python(self, cell: Cell, lock: Lock | None) -> Iterator[Path]:
        if lock is None:
            yield Path(sys.executable)
            return
        self._say("preparing")
        with self.environments.ready(cell.python, lock, self._matrix.built_in_cell(cell)) as python:
            yield python

    def _run(self, cell: Cell, python: Path) -> Reported:
        request = self._request
        imports = {name: self._matrix.distributions[name].imports[name] for name, _ in cell.libraries}
        arguments = [f"--tm-device={request.target.device}", f"--tm-max-ranks={request.target.size}"]
        arguments += ["--tm-share-gpus"] if request.share_gpus else []
        needed = 0 if not self._gpus else 1 if request.share_gpus else request.target.size
        arguments += [f"--tm-required-gpus={needed}"]
        if not request.here or importlib.util.find_spec("xdist"):
            workers = suite.worker_count(request, self._gpus)
            arguments += ["-p", "xdist.plugin", f"--numprocesses={workers if workers > 1 else 0}"]
        scenarios = suite.scenarios_for(self._matrix, cell, request)
        # With no path, pytest collects its working folder, which is empty: the cell is then only imported.
        arguments += [*request.pytest_args, *(str(paths.scenarios() / scenario) for scenario in scenarios)]
        return run_pytest(
            python,
            {"torch": ("torch", "torch.distributed"), **imports},
            arguments,
            gpus=needed,
            simulated=request.target.size if request.simulate_gpus else 0,
            isolated=not request.here,
            log=None if any(map(_WANTS_PYTEST_OUTPUT.fullmatch, request.pytest_args)) else self.log_of(cell),
            progress=lambda now: self._say(
                f"scenario {now.finished}/{now.collected}" if now.collected else "importing"
            ),
        )


def _verify(cell: Cell, reported: Reported) -> None:
    """A cell that holds other versions than were asked for says nothing about either."""
    for name, asked in cell.versions.items() if reported.versions else ():
        found = reported.versions.get(name, "nothing")
        if not (
            found.partition("+")[0] == asked.partition("+")[0] or (name == "python" and found.startswith(f"{asked}."))
        ):
            raise MachineFault(
                f"The cell should hold {name} {asked}, but holds {found}. Run `torchmatrix prune --all`."
            )
