"""`test`: the user's own pytest suite, in cells that their declared ranges admit."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import functools
import itertools
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from torchmatrix.base import paths
from torchmatrix.base.errors import BadInput, MachineFault, Uninstallable
from torchmatrix.base.listener import Listener
from torchmatrix.environments.resolver import NoFileForThisMachine
from torchmatrix.experiments.additions import Additions, name_of
from torchmatrix.experiments.installations import Installation, installed, with_additions
from torchmatrix.experiments.keeping import keep, kept_results
from torchmatrix.experiments.proof import doubt_about, with_doubt
from torchmatrix.experiments.submitting import Measure, submit_cells
from torchmatrix.machine import hardware
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.definition import Matrix, load_matrix
from torchmatrix.matrix.locks import digest_of
from torchmatrix.matrix.ranges import admits
from torchmatrix.matrix.selectors import parse_selector, select_cells
from torchmatrix.readers.project_folder import Declared, ProjectFolder
from torchmatrix.results.record import Outcome, Result, Status
from torchmatrix.results.scrub import scrub
from torchmatrix.session.events import Reported
from torchmatrix.session.runner import Session
from torchmatrix.session.scenarios import ScenarioJob
from torchmatrix.session.setup import Setup
from torchmatrix.session.suite import imports_of
from torchmatrix.session.variables import UsersCode

_FOR_THE_PLUGIN = ("pytest>=7.4", "packaging", "psutil")  # a cell has them, and a user's environment may not
_SAME_RUN = ("subject", "suite", "lock", "selection", "target", "variant", "python")
_MOST_TRIED = 24  # cells at each end, in search of one with which the project's other dependencies resolve


def declared_ranges(matrix: Matrix, project: Declared) -> dict[str, str]:
    """For torch and each library that the project itself depends on. A sparse one is left to its own requirements."""
    ranges: dict[str, str] = {}
    for text in (text for text in project.requirements if name_of(text) in matrix.subjects):
        requirement, name = Requirement(text), name_of(text)
        if not requirement.marker or requirement.marker.evaluate(
            {"python_version": "3.10", "python_full_version": "3.10.99"}
        ):
            ranges[name] = ",".join(filter(None, [ranges.get(name), str(requirement.specifier)]))
    return ranges


def selected_cells(matrix: Matrix, selectors: Sequence[str]) -> list[Cell]:
    """With just the libraries that the selectors name. The project brings any others that it needs."""
    named = {parse_selector(matrix, text).name for text in selectors} - {"python", "torch"}
    cells = select_cells(matrix, selectors)
    return [cell for cell in cells if {*cell.stack} - {"torch"} == named] or cells


def cells_at_the_ends(session: Session, additions: Additions, project: Declared) -> list[Cell]:
    """The oldest and the newest that the project admits, and that pip would install with it."""
    ends = (
        next(filter(lambda cell: _resolves(session, cell, additions), order), None)
        for order in _admitted(session.matrix, project)
    )
    if not (found := list(dict.fromkeys(filter(None, ends)))):
        raise BadInput(
            f"No cell resolves with the dependencies of {project.name}. Name one, as in torch=2.5.1, to see why."
        )
    return found


def _admitted(matrix: Matrix, project: Declared) -> Iterator[Iterator[Cell]]:
    choices = {}
    for name, wanted in {"torch": "", **declared_ranges(matrix, project)}.items():
        known = matrix.torch if name == "torch" else matrix.distributions[name].versions
        edges = [
            clause.version
            for clause in Requirement(name + wanted).specifier
            if clause.operator == "==" and "*" not in clause.version
        ]
        choices[name] = sorted((each for each in known if admits(wanted, each)), key=Version) or edges[:1]
        if not choices[name]:
            raise BadInput(f"The matrix has no {name} within {wanted}. Name an exact release, as in {name}=1.2.3.")
    for direction in (1, -1):
        stacks = itertools.product(*(versions[::direction] for versions in choices.values()))
        yield itertools.islice((matrix.cell(dict(zip(choices, stack))) for stack in stacks), _MOST_TRIED * len(choices))


def _resolves(session: Session, cell: Cell, additions: Additions) -> bool:
    try:
        lock = with_additions(session, cell, additions).lock if session.can_run(cell) else None
    except NoFileForThisMachine:
        return False
    return (
        lock is not None and not lock.uninstallable and all(admits(each, cell.torch) for each in lock.declared.values())
    )


class ProjectTests:
    def __init__(
        self, session: Session, folder: ProjectFolder, additions: Additions, pytest_args: Sequence[str]
    ) -> None:
        self.session, self.folder, self.additions, self.pytest_args = session, folder, additions, tuple(pytest_args)
        self.project = additions.project or folder.declared

    def log_of(self, cell: Cell) -> Path:
        return self.session.cache.folder("logs") / f"test_{digest_of(str(self.folder.path))[:6]}_{cell.name}.log"

    def run_in_each(
        self, cells: Sequence[Cell], own: Installation | None, results: Path
    ) -> Generator[tuple[Cell, Result], None, None]:
        """Yields each result once it is in its file. `own` is the user's environment, if that is the one cell."""
        listener = self.session.listener
        if self.session.slurm:
            yield from submit_cells(self.session, cells, _TestsAsJobs(self, cells, own, results))
            return
        for number, cell in enumerate(cells, 1):
            with listener.working_on(title := f"[{number}/{len(cells)}] {self.project.name} with {cell}"):
                result = self._run_in(cell, own)
            keep(result, results)
            listener.cell_ended(title, result)
            yield cell, result

    def _run_in(self, cell: Cell, own: Installation | None) -> Result:
        """Only bad input raises: all else is a status."""
        started, installation = time.monotonic(), Installation(cell, None)
        try:
            installation = self.installation_for(own or cell)
            with installed(self.session, installation) as (python, code):
                return self.run_installed(cell, installation, python, code, started)
        except (Uninstallable, MachineFault, OSError) as error:
            status = Status.UNINSTALLABLE if isinstance(error, Uninstallable) else Status.ERROR
            return self.result_of(installation, Reported(status=status, reason=str(error)), started)

    def installation_for(self, place: Cell | Installation) -> Installation:
        additions = self.additions + Additions(_FOR_THE_PLUGIN if isinstance(place, Installation) else ())
        return with_additions(self.session, place, additions)

    def run_installed(
        self, cell: Cell, installation: Installation, python: Path, code: UsersCode, started: float
    ) -> Result:
        job = ScenarioJob(
            root=self.folder.path,
            paths=(),
            log=self.log_of(cell),
            arguments=(*self.folder.settings.pytest_args, *self.pytest_args),
            imports=self._imports(installation),
            shows_output=self.shows_output,
            one_process=True,
            users_code=code,
        )
        result = self.result_of(installation, self.session.run_scenarios(python, job), started)
        imports = {"torch": ("torch",)} if installation.own_python else imports_of(self.session.matrix, cell)
        doubt = doubt_about(result, self.session, python, dataclasses.replace(job, imports=imports))
        return with_doubt(result, self._scrubbed(doubt)) if doubt else result

    @property
    def shows_output(self) -> bool:
        return bool({"-s", "-v", "-vv"} & {*self.pytest_args})

    def _imports(self, installation: Installation) -> Mapping[str, Sequence[str]]:
        """A library that the project brings is reported with its version, and left for the project to import."""
        brought = dict.fromkeys(declared_ranges(self.session.matrix, self.project), ())
        twins = {
            twin for name in brought if name != "torch" for twin in self.session.matrix.distributions[name].imports
        }
        named = {name: () for name, _ in installation.cell.libraries if name not in twins}
        return {"torch": (), **named, **brought} | {"torch": ("torch",)}

    def result_of(self, installation: Installation, reported: Reported, started: float) -> Result:
        setup, lock = self.session.setup, installation.lock
        result = Result(
            versions=reported.versions or installation.cell.versions,
            target=str(setup.target),
            status=reported.status,
            scenarios=tuple(sorted(reported.scenarios, key=lambda scenario: scenario.id)),
            reason=reported.reason,
            date=datetime.datetime.now(datetime.timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ"),
            seconds=round(time.monotonic() - started, 1),
            suite=self._digest(),
            lock=lock.digest if lock else "",
            hardware=hardware.describe(self.session.gpus),
            declared=declared_ranges(self.session.matrix, self.project),
            packages=reported.packages,
            extra_pins=lock.extra_pins if lock else (),
            selection=self.pytest_args,
            variant=dataclasses.replace(setup, here=bool(installation.own_python)).variant,
            interrupted=bool(reported.unfinished) and reported.stopped,
            subject=self.project.name,
        )
        return scrub(result, self._private_folders)

    def _digest(self) -> str:
        """Of the project's code, so that a run after a mend replaces the one before it, and is not its flaky repeat."""
        root = self.folder.path
        files = (
            file
            for pattern in ("*.py", "[!.]*/*.py", "[!.]*/*/*.py", "[!.]*/*/*/*.py", "*.toml")
            for file in root.glob(pattern)
        )
        return digest_of(
            repr(
                sorted(
                    (str(file.relative_to(root)), digest_of(repr(file.read_bytes())))
                    for file in files
                    if file.is_file()
                )
            )
        )

    def _scrubbed(self, text: str) -> str:
        return scrub(text, self._private_folders)

    @property
    def _private_folders(self) -> Sequence[Path]:
        return self.session.cache.root, self.folder.path, paths.PACKAGE


class _TestsAsJobs:
    """The `Work` of `test --slurm`."""

    def __init__(self, tests: ProjectTests, cells: Sequence[Cell], own: Installation | None, results: Path) -> None:
        self._tests, self._own, self._results = tests, own, results
        self._installations: dict[Cell, Installation] = {}
        earlier = {} if own else {cell: self._earlier(cell) for cell in cells}
        # Only a run with gaps is completed: the digest cannot see every file on which a project's tests depend.
        self._settled = {} if all(earlier.values()) else earlier

    def settled(self, cell: Cell) -> Result | None:
        return self._settled.get(cell)

    def prepare(self, cell: Cell, held: contextlib.ExitStack) -> Measure:
        tests = self._tests
        installation = self._installations[cell] = tests.installation_for(self._own or cell)
        python, code = held.enter_context(installed(tests.session, installation))
        suite = (tests.folder, tests.additions, tests.pytest_args)
        return functools.partial(_test_in_a_job, tests.session.setup, suite, cell, installation, python, code)

    def not_run(self, cell: Cell, status: Status, reason: str) -> Result:
        installation = self._installations.get(cell, Installation(cell, None))
        return self._tests.result_of(installation, Reported(status=status, reason=reason), time.monotonic())

    def keep(self, result: Result) -> None:
        keep(result, self._results)

    def shown_log(self, cell: Cell) -> Path | None:
        return self._tests.log_of(cell) if self._tests.shows_output else None

    def _earlier(self, cell: Cell) -> Result | None:
        """Of the same code, lock and arguments, and with nothing left unmeasured."""
        try:
            self._installations[cell] = self._tests.installation_for(cell)
        except (Uninstallable, MachineFault):
            return None
        now = self.not_run(cell, Status.ERROR, "")
        # A file's name also has the libraries that the project brings, which only a run reports.
        for earlier in kept_results(self._results, f"*@torch-{cell.torch}_*py*.json"):
            same = all(getattr(earlier, key) == getattr(now, key) for key in _SAME_RUN)
            if same and earlier.says_something and not (earlier.met_errors or earlier.interrupted):
                return earlier
        return None


def _test_in_a_job(
    setup: Setup,
    suite: tuple[ProjectFolder, Additions, Sequence[str]],
    cell: Cell,
    installation: Installation,
    python: Path,
    code: UsersCode,
    log: Listener,
) -> tuple[Result, str]:
    tests = ProjectTests(Session(load_matrix(), setup, log), *suite)
    return tests.run_installed(cell, installation, python, code, time.monotonic()), ""


def untrue_ranges(results: Sequence[Result]) -> Iterator[str]:
    """A range is shown to be untrue only where the same tests pass in another cell."""
    passing = [result for result in results if result.ran and not result.red]
    for result in results:
        wrong = [each.id for each in result.scenarios if each.outcome.went_wrong]
        inside = all(
            admits(wanted, result.stack[name]) for name, wanted in result.declared.items() if name in result.stack
        )
        ranges = ", ".join(f"{name}{wanted}" for name, wanted in result.declared.items()) or "no limit on torch"
        elsewhere = [other for other in results if other is not result and any(_passed_in(other, id_) for id_ in wrong)]
        elsewhere += passing if result.status.unusable else []
        failure = f"{result.subject} declares {ranges}, and fails with {result.label}."
        if inside and elsewhere:
            yield f"Untrue range: {failure} It does better with {elsewhere[0].label}."
        elif inside and (wrong or result.status.unusable):
            yield f"{failure} No other cell did better, so the versions may not be the cause."
        elif not inside and result in passing:
            yield f"{result.subject} passes with {result.label}, though it declares {ranges}."


def _passed_in(result: Result, id_: str) -> bool:
    """An id may be that of a module that could not be collected."""
    return any(each.outcome is Outcome.PASSED and id_ in (each.id, each.module) for each in result.scenarios)
