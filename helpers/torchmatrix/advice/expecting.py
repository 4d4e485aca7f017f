"""What to expect of torch with a library, from the cells around that pair. docs/catalogue.md states the rule."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from packaging.version import Version

from torchmatrix.advice.adviser import Adviser, Assessment, Basis, pairs_of
from torchmatrix.advice.archive import Key, key_of
from torchmatrix.catalogue.probes import Probe, Probes
from torchmatrix.catalogue.releases import Catalogue
from torchmatrix.judge.verdicts import Problem, Verdict
from torchmatrix.matrix.ranges import admits, series
from torchmatrix.results.record import Word
from torchmatrix.wording import label


class Ground(Word):
    """What an expectation rests on, the strongest first."""

    MEASURED = "measured"
    SERIES = "same-series"
    TORCHES = "other-torches"
    PROBES = "probes"
    NOTHING = "nothing"


@dataclass(frozen=True)
class Expectation:
    asked: Mapping[str, str]
    expected: Verdict
    ground: Ground
    sources: tuple[str, ...] = ()  # the cells or probes, in words
    problems: tuple[Problem, ...] = ()  # those of the cells that decide for this pair too


class Expecter:
    def __init__(self, adviser: Adviser, catalogue: Catalogue, probes: Probes) -> None:
        self._adviser, self._catalogue, self._probes = adviser, catalogue, probes
        self._known: dict[tuple[Key, str], Expectation] = {}

    def of_stack(self, stack: Mapping[str, str], python: str = "") -> list[Expectation]:
        """One for a stack that was measured whole, and otherwise one for each pair."""
        whole = self._adviser.assess(stack)
        if whole.basis is Basis.EXACT and (verdict := whole.verdict(False)) is not Verdict.UNKNOWN:
            return [Expectation(stack, verdict, Ground.MEASURED, (label(stack),), _deciding(whole))]
        together = [self._of_several(stack, whole, python)] if len(stack) > 2 else []
        return [*(self.of_pair(pair, python) for pair in pairs_of(stack)), *filter(None, together)]

    def of_pair(self, pair: Mapping[str, str], python: str = "") -> Expectation:
        if (key := (key_of(pair), python)) not in self._known:
            self._known[key] = self._find(pair, {**pair, **({"python": python} if python else {})})
        return self._known[key]

    def _of_several(self, stack: Mapping[str, str], whole: Assessment, python: str) -> Expectation | None:
        """A fault that takes two libraries shows in no pair."""
        if len(whole.parts) > 1 or not (finding := whole.parts[0].finding):
            return None
        problems = self._carried(whole, {**stack, **({"python": python} if python else {})})
        source = (label(finding.measured.latest.stack),)
        return Expectation(stack, Verdict.BROKEN, Ground.SERIES, source, problems) if problems else None

    def _find(self, pair: Mapping[str, str], versions: Mapping[str, str]) -> Expectation:
        own = self._adviser.assess(pair)
        if own.basis is Basis.EXACT and (verdict := own.verdict(False)) is not Verdict.UNKNOWN:
            return Expectation(pair, verdict, Ground.MEASURED, (label(pair),), _deciding(own))
        if recorded := tuple(problem for problem in own.recorded if problem.decides):
            return Expectation(pair, Verdict.BROKEN, Ground.TORCHES, ("a known issue's range",), recorded)
        if own.basis is Basis.NEIGHBOUR and (told := self._told_by([own], pair, versions, Ground.SERIES)):
            return told
        below, above = (self._nearest(pair, versions, step) for step in (-1, 1))
        # A cell on one side alone speaks only for a torch that the library declares, and that probes surround.
        enclosed = (below and above) or (self._is_declared(pair) and self._within_probes(pair["torch"]))
        cells = [each for each in (below, above) if each]
        if (told := self._told_by(cells, pair, versions, Ground.TORCHES)) and (enclosed or told.problems):
            return told
        return self._from_probes(pair)

    def _nearest(self, pair: Mapping[str, str], versions: Mapping[str, str], step: int) -> Assessment | None:
        """With this library's series, on the nearest older or newer torch whose result says something of the pair."""
        own = Version(pair["torch"])
        torches = [each for each in self._adviser.measured_versions("torch") if (Version(each) > own) is (step > 0)]
        for torch in (each for each in torches[::step] if Version(each) != own):
            part = self._adviser.part(other := {**pair, "torch": torch})
            if part.finding and not part.finding.doubt:
                found = self._adviser.assess(other)
                return found if self._verdict_for(found, versions) else None
        return None

    def _told_by(
        self, cells: Sequence[Assessment], pair: Mapping[str, str], versions: Mapping[str, str], ground: Ground
    ) -> Expectation | None:
        verdicts = {self._verdict_for(cell, versions) for cell in cells}
        if not cells or None in verdicts:
            return None
        problems = tuple(dict.fromkeys(problem for cell in cells for problem in self._carried(cell, versions)))
        sources = tuple(label(part.finding.measured.latest.stack) for c in cells for part in c.parts if part.finding)
        if len(verdicts) > 1:  # only a known issue's range can say which side this pair is on
            problems = tuple(problem for problem in problems if problem.known_issue)
        agreed = Verdict.WORKS if verdicts == {Verdict.WORKS} else Verdict.UNKNOWN
        return Expectation(pair, Verdict.BROKEN if problems else agreed, ground, sources, problems)

    def _verdict_for(self, cell: Assessment, versions: Mapping[str, str]) -> Verdict | None:
        """None where the cell was stopped whole by a fault that these versions do not have."""
        if self._carried(cell, versions):
            return Verdict.BROKEN
        ran = all(part.finding and part.finding.ran for part in cell.parts)
        return (Verdict.UNKNOWN if cell.missing else Verdict.WORKS) if ran else None

    def _carried(self, cell: Assessment, versions: Mapping[str, str]) -> tuple[Problem, ...]:
        """What broke the cell, as far as it would break these versions too."""
        issues, matrix = self._adviser.issues, self._adviser.matrix
        packages = {
            n: v for part in cell.parts if part.finding for n, v in part.finding.measured.latest.packages.items()
        }
        deciding = _deciding(cell)
        carried = tuple(
            problem
            for problem in deciding
            if problem.known_issue not in issues
            or issues[problem.known_issue].affects(matrix, {**packages, **versions})
        )
        if self._adviser.question.strict or 2 * _scenarios_in(carried) >= _scenarios_in(deciding):
            return carried
        # Most of what went wrong is a fault that these versions lack. The caveats decided only beside it.
        return tuple(problem for problem in carried if not problem.known_issue)

    def _from_probes(self, pair: Mapping[str, str]) -> Expectation:
        """A probe is one step in one process on a CPU, so it says nothing of a feature or a GPU."""
        question, torch = self._adviser.question, pair["torch"]
        name = list(pair)[-1]
        worked = [each for each in self._probes.of(name) if not each.error and _is_of(each, name, pair[name])]
        below = [each for each in worked if series(each.torch) <= series(torch)][-1:]
        above = [each for each in worked if series(each.torch) >= series(torch)][:1]
        enclosed = (below and above) or (worked and self._is_declared(pair) and self._within_probes(torch))
        if question.features or question.gpu or question.strict or not enclosed:
            return Expectation(pair, Verdict.UNKNOWN, Ground.NOTHING)
        sources = (label({"torch": each.torch, name: each.version}) for each in (*below, *above))
        return Expectation(pair, Verdict.WORKS, Ground.PROBES, tuple(dict.fromkeys(sources)))

    def _is_declared(self, pair: Mapping[str, str]) -> bool:
        name = list(pair)[-1]
        release = self._catalogue.release(name, pair[name])
        return release is not None and admits(release.range_of("torch"), Version(pair["torch"]).base_version)

    def _within_probes(self, torch: str) -> bool:
        probed = [series(each.torch) for each in self._probes.of("torch")]
        return bool(probed) and probed[0] <= series(torch) <= probed[-1]


def _is_of(probe: Probe, name: str, version: str) -> bool:
    return name == "torch" or Version(probe.version) == Version(version)


def _scenarios_in(problems: Sequence[Problem]) -> int:
    return sum(len(problem.scenarios) for problem in problems)


def _deciding(assessment: Assessment) -> tuple[Problem, ...]:
    return tuple(problem for problem in assessment.problems if problem.decides)
