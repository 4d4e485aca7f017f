"""Finds what speaks for torch with a library: its own results, or else the cells and the probes around it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from packaging.requirements import Requirement
from packaging.version import Version

from torchmatrix.advice.answer import Ground, Question
from torchmatrix.advice.archive import Archive, key_of
from torchmatrix.base.wording import label
from torchmatrix.catalogue.files import has_catalogue
from torchmatrix.catalogue.probes import Probes, load_probes
from torchmatrix.catalogue.releases import Catalogue, load_catalogue
from torchmatrix.judge.examining import Examination
from torchmatrix.judge.verdicts import Basis, Flaw, Verdict
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.known_issues import packages_of
from torchmatrix.matrix.ranges import ABSENT, admits, is_exact, series
from torchmatrix.results.merging import is_from_the_future, supersedes
from torchmatrix.results.record import Hardware, Result, Status

Versions = Mapping[str, str]


@dataclass(frozen=True)
class Part:
    """What speaks for a whole stack, or for torch with one of its libraries."""

    asked: Versions
    ground: Ground
    verdict: Verdict
    cells: Sequence[Examination] = ()  # that gave the verdict
    problems: Sequence[Flaw] = ()
    exact: Sequence[Examination] = ()  # the runs of just these versions, also where they give no verdict
    probed: tuple[Versions, ...] = ()


class Expecter:
    def __init__(self, archive: Archive, question: Question) -> None:
        self._archive, self._matrix, self._question = archive, archive.matrix, question
        self._series_cells: dict[object, Sequence[Examination]] = {}

    def parts(self, stack: Versions, python: str, exact: Sequence[Examination]) -> list[Part]:
        """One where the stack's `exact` runs give a verdict, and otherwise one for each pair.

        A sparse library has a part only where something speaks for it. Elsewhere its known issues alone judge it.
        """
        if (whole := self.measured(stack, exact)).verdict is not Verdict.UNKNOWN or key_of(stack) is None:
            return [whole]
        libraries = self._matrix.distributions
        if sparse := next((name for name in stack if name in libraries and libraries[name].sparse), None):
            rest = {name: version for name, version in stack.items() if name != sparse}
            pair = {"torch": stack["torch"], sparse: stack[sparse]}
            runs = exact if pair == stack else self.best(pair)
            if (own := self.measured(pair, runs)).verdict is Verdict.UNKNOWN:
                own = self._expected(pair, python, runs)
            return [*self.parts(rest, python, self.best(rest)), *([own] if own.cells or own.probed else [])]
        if len(stack) <= 2:
            return [self._expected(stack, python, exact)]
        parts = [part for pair in pairs_of(stack) for part in self.parts(pair, python, self.best(pair))]
        together = self._told_by(self._in_the_series(stack), stack, python, Ground.SERIES)
        # A fault that takes two libraries shows in no pair.
        return [*parts, together] if together and together.problems else parts

    def measured(self, stack: Versions, exact: Sequence[Examination]) -> Part:
        findings = [cell.finding(self._question.features, self._question.strict) for cell in exact]
        problems = [problem for finding in findings for problem in finding.problems]
        verdict = findings[0].verdict if findings else Verdict.UNKNOWN
        return Part(stack, Ground.MEASURED if exact else Ground.NOTHING, verdict, exact, problems, exact)

    def best(self, stack: Versions, packages: Versions | None = None) -> list[Examination]:
        """The runs of the setting that is nearest the user's `packages`, with the one that decides first."""
        own, question = packages or {}, self._question
        counting = (cell for cell in self._archive.cells(stack) if cell.measured.hardware in question.hardware)
        usable = [cell for cell in counting if _suits(self._matrix, cell.result, own)]
        if len(usable) < 2:
            return usable
        nearest = max(usable, key=lambda cell: self._closeness(cell, own))
        alike = [cell for cell in usable if cell.measured.setting == nearest.measured.setting]

        def order(cell: Examination) -> tuple[bool, bool, int]:
            finding = cell.finding(question.features, question.strict)
            return not finding.problems, bool(finding.doubt), -cell.overall.ran

        return sorted((cell for cell in alike if not any(_measures_again(other, cell) for other in alike)), key=order)

    def _closeness(self, cell: Examination, packages: Versions) -> tuple[object, ...]:
        result, hardware = cell.result, cell.measured.hardware
        return (
            not cell.measured.partial,
            not any(cell.tally(name).not_run and not cell.tally(name).ran for name in self._question.features),
            result.python == self._question.python,
            bool(result.departures) and any(is_exact(packages.get(name, "")) for name in result.packages),
            hardware is Hardware.CPU,
            not result.variant,
            result.date,
        )

    def _expected(self, pair: Versions, python: str, exact: Sequence[Examination]) -> Part:
        part = self._told_by(self._in_the_series(pair), pair, python, Ground.SERIES)
        if part is None:
            below, above = (self._on_another_torch(pair, python, step) for step in (-1, 1))
            # A cell on one side alone speaks only for a torch that the library declares, and that probes surround.
            on_a_cpu = Hardware.CPU in self._question.hardware  # as the probes ran
            enclosed = (below and above) or (on_a_cpu and self._is_declared_and_probed(pair))
            part = self._told_by([*below, *above], pair, python, Ground.TORCHES)
            part = part if part and (enclosed or part.problems) else self._from_probes(pair, bool(exact))
        return dataclasses.replace(part, exact=exact) if part else self.measured(pair, exact)

    def _in_the_series(self, stack: Versions) -> Sequence[Examination]:
        """The nearest cell with a verdict, of the same series of each package, under any of its names."""
        if (key := key_of(stack)) not in self._series_cells:
            deciding = (self.best(other)[:1] for other in self._neighbours(stack))
            features = self._question.features
            self._series_cells[key] = next((own for own in deciding if own and not own[0].finding(features).doubt), [])
        return self._series_cells[key]

    def _neighbours(self, stack: Versions) -> Iterator[Versions]:
        ranked = []
        for other in self._archive.stacks_by_torch_series.get(series(stack["torch"]), ()):
            twins = [next((other[n] for n in self._matrix.names_of(name) if n in other), "") for name in stack]
            pairs = list(zip(stack.values(), twins))
            if len(other) == len(stack) and all(twin and series(twin) == series(own) for own, twin in pairs):
                gap = sum(abs(Version(a).micro - Version(b).micro) + (Version(a) != Version(b)) for a, b in pairs)
                ranked.append((gap, len(other.keys() - stack.keys()), label(other), other))
        return (other for *_, other in sorted(ranked, key=lambda row: row[:3]))

    def _on_another_torch(self, pair: Versions, python: str, step: int) -> Sequence[Examination]:
        """With this library's series, on the nearest older or newer torch that has a verdict, if that one speaks."""
        own = Version(pair["torch"])
        for torch in self._archive.measured_versions("torch")[::step]:
            beyond = Version(torch) > own if step > 0 else Version(torch) < own
            if cells := self._in_the_series({**pair, "torch": torch}) if beyond else []:
                return cells if self._told_by(cells, pair, python, Ground.TORCHES) else []
        return []

    def _told_by(self, cells: Sequence[Examination], asked: Versions, python: str, ground: Ground) -> Part | None:
        """None where a cell was stopped whole by a fault that the asked versions do not have."""
        carried = [self._carried(cell, {**asked, **({"python": python} if python else {})}) for cell in cells]
        if not cells or any(not own and not cell.overall.ran for cell, own in zip(cells, carried)):
            return None
        # Where the cells disagree, only a known issue's range can say which side the asked versions are on.
        problems = [flaw for own in carried for flaw in own if flaw.known_issue or all(carried)]
        verdict = Verdict.BROKEN if problems else Verdict.UNKNOWN if any(carried) else Verdict.WORKS
        return Part(asked, ground, verdict, cells, [dataclasses.replace(p, basis=Basis.EXPECTED) for p in problems])

    def _carried(self, cell: Examination, versions: Versions) -> list[Flaw]:
        """What broke the cell, as far as it would break these versions too."""
        issues, versions = self._archive.judge.by_id, {**cell.result.packages, **versions}
        problems = cell.finding(self._question.features, self._question.strict).problems
        carried = [
            flaw
            for flaw in problems
            if flaw.known_issue not in issues or issues[flaw.known_issue].affects(self._matrix, versions)
        ]
        if self._question.strict or 2 * _scenarios_in(carried) >= _scenarios_in(problems):
            return carried
        # Most of what went wrong is a fault that these versions lack. The rest broke the cell only beside it.
        return [flaw for flaw in carried if not flaw.known_issue]

    def _from_probes(self, pair: Versions, ran_in_part: bool) -> Part | None:
        """A probe is one step in one process on a CPU, so it says nothing of a feature or a GPU."""
        question, torch, name = self._question, pair["torch"], list(pair)[-1]
        if question.features or question.strict or Hardware.CPU not in question.hardware:
            return None
        # Among a user's own results, probes speak only for a cell that the matrix has too few scenarios for.
        limited = any(self._matrix.holds(when, pair) for when, _ in self._matrix.only)
        if not self._archive.has_published and not (ran_in_part and limited):
            return None
        of_it = (each for each in self._probes.of(name) if name == "torch" or admits(pair[name], each.version))
        worked = [each for each in of_it if not each.error]
        below = [each for each in worked if series(each.torch) <= series(torch)][-1:]
        above = [each for each in worked if series(each.torch) >= series(torch)][:1]
        if not ((below and above) or (worked and self._is_declared_and_probed(pair))):
            return None
        probed = {each.torch: {"torch": each.torch, name: each.version} for each in (*below, *above)}
        return Part(pair, Ground.PROBES, Verdict.WORKS, probed=tuple(probed.values()))

    def _is_declared_and_probed(self, pair: Versions) -> bool:
        """Whether the library declares this torch, and torch was probed in an older series and in a newer one."""
        name, torch = list(pair)[-1], Version(pair["torch"]).base_version
        probed = [series(each.torch) for each in self._probes.of("torch")]
        release = self._catalogue.release(name, pair[name]) if probed else None
        return bool(release and admits(release.range_of("torch"), torch) and probed[0] <= series(torch) <= probed[-1])

    @cached_property
    def _probes(self) -> Probes:
        return load_probes() if has_catalogue() else Probes({})

    @cached_property
    def _catalogue(self) -> Catalogue:
        return load_catalogue()


def pairs_of(stack: Versions) -> list[dict[str, str]]:
    torch = {"torch": stack["torch"]}
    return [{**torch, name: version} for name, version in stack.items() if name != "torch"] or [torch]


def broken_pins(matrix: Matrix, result: Result) -> set[str]:
    """The packages that a run lacked, or had outside the extra pins of its stack."""
    had = packages_of(result)
    pins = (pin for pin in map(Requirement, matrix.extra_pins(result.versions)) if pin.name in had)
    return {pin.name for pin in pins if had[pin.name] == ABSENT or not admits(str(pin.specifier), had[pin.name])}


def _suits(matrix: Matrix, result: Result, packages: Versions) -> bool:
    """A run outside the matrix speaks only where its NumPy and other packages match the user's."""
    if result.status is Status.ERROR or not result.departures:
        return result.status is not Status.ERROR
    broken = broken_pins(matrix, result)
    had = {name: version for name, version in packages_of(result).items() if version != ABSENT or name in broken}
    matching = all(admits(packages.get(name, ""), version) for name, version in had.items())
    return matching and all(is_exact(packages.get(name, "")) for name in broken)


def _measures_again(later: Examination, earlier: Examination) -> bool:
    """Whether a newer, whole run covered every module of the other, which then has no more to say."""
    modules = [{scenario.module for scenario in each.measured.scenarios} for each in (later, earlier)]
    newer = later.result.date > earlier.result.date and not is_from_the_future(later.result)
    covers = modules[1] <= modules[0] or later.unusable
    return newer and covers and later.result.is_whole and supersedes(later.result, earlier.result)


def _scenarios_in(flaws: Sequence[Flaw]) -> int:
    return sum(len(flaw.scenarios) for flaw in flaws)
