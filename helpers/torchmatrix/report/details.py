"""What opens on a square: its answer under each filter, its commands and its scenarios."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from markupsafe import Markup, escape

from torchmatrix.judge.verdicts import Flaw
from torchmatrix.report.commands import commands_for
from torchmatrix.report.grids import Report
from torchmatrix.report.rendering import render
from torchmatrix.report.squares import Grade, Square, SquareRun
from torchmatrix.report.titles import title_of
from torchmatrix.results.record import Outcome, Result, Scenario, Status

_LABELS = {
    Outcome.FAILED: "failed",
    Outcome.HUNG: "hung",
    Outcome.CRASHED: "crashed",
    Outcome.ERROR: "could not be run",
    Outcome.KNOWN_ISSUE: "met a known issue",
    Outcome.PASSED: "passed",
    Outcome.UNSUPPORTED: "need what these versions lack",
    Outcome.NEEDS_HARDWARE: "need other hardware",
    None: "are not counted: timings, or on other hardware",
}


@dataclass(frozen=True)
class Listed:
    """One heading of a run's details, with what stands under it."""

    heading: str
    items: Markup
    count: int = 0
    open: bool = False


class Details:
    """An element names the filters that show it in `data-filters`: "all" for no feature, or a feature's number."""

    def __init__(self, report: Report) -> None:
        self._report = report
        # A feature's name is text from a test, so the page knows it by a number.
        self.filters = {"": "all", **{name: str(number) for number, name in enumerate(report.features)}}
        self._under = functools.cache(lambda features: " ".join(filter(None, map(self.filters.get, ("", *features)))))
        self._flaws: dict[tuple[object, ...], str] = {}

    def of(self, square: Square) -> str:
        matrix = self._report.matrix
        results = [run.result for run in square.runs] or [Result(square.stack, "cpu-2", Status.RAN)]
        commands = [commands_for(matrix, result, square.lock) for result in results]
        pins = matrix.pins_for(square.stack) if commands[0].repeat else []
        return render("square.html", square=square, offered=commands, pins=pins, report=self._report, details=self)

    def verdicts(self, square: Square) -> Markup:
        return Markup(
            "".join(
                f'<p class="verdict" data-on="{mark.hardware}" data-filters="{number}">'
                + _verdict(mark.grade, self._report.features.get(feature, ""), mark.in_words)
                for feature, number in self.filters.items()
                for mark in square.marks(feature)
            )
        )

    def flaws(self, run: SquareRun) -> Iterator[Listed]:
        """Each stands once under each heading, with the filters whose answer lists it there."""
        headings = ("What is broken", "Caveats that need no unusual setting", "Caveats for particular settings")
        found: list[dict[str, tuple[Flaw, list[str]]]] = [{}, {}, {}]
        for feature, number in self.filters.items():
            answer = run.answer(feature)
            for flaw in answer.problems:
                found[0].setdefault(flaw.title, (flaw, []))[1].append(number)
            for flaw in answer.caveats:
                found[1 if flaw.by_default else 2].setdefault(flaw.title, (flaw, []))[1].append(number)
        for heading, own in zip(headings, found):
            full = own is found[0] or not self._report.is_large
            items = (f'<li data-filters="{" ".join(under)}">{self._flaw(flaw, full)}' for flaw, under in own.values())
            yield from [Listed(heading, Markup("".join(items)))] if own else ()

    def scenarios(self, run: SquareRun) -> Iterator[Listed]:
        """What never counts stands apart, so that each group's size is the number that the square shows."""
        groups: dict[Outcome | None, list[Scenario]] = {outcome: [] for outcome in _LABELS}
        for each in run.cell.counted:
            groups[Outcome.PASSED if each.observed is Outcome.PASSED else each.outcome].append(each)
        if len(run.scenarios) > len(run.cell.counted):
            counted = {*map(id, run.cell.counted)}
            groups[None] = [each for each in run.scenarios if id(each) not in counted]
        for outcome, own in (group for group in groups.items() if group[1]):
            red = outcome is not None and outcome.red
            items = map(self._scenario, own) if red or not self._report.is_large else self._counted(own)
            is_open = red or (outcome is Outcome.KNOWN_ISSUE and len(own) <= 3)
            yield Listed(_LABELS[outcome], Markup("".join(items)), len(own), is_open)

    def _flaw(self, flaw: Flaw, full: bool) -> str:
        if (key := (flaw.title, flaw.cause, flaw.basis, full)) not in self._flaws:
            self._flaws[key] = render("flaw.html", flaw=flaw, full=full, report=self._report)
        return self._flaws[key]

    def _counted(self, scenarios: Sequence[Scenario]) -> Iterator[str]:
        """A large report gives only how many there are of each set of features."""
        for features, number in sorted(Counter(each.features for each in scenarios).items()):
            names = escape(", ".join(self._report.features.get(name, name) for name in features) or "other")
            yield f'<li data-filters="{self._under(features)}" data-count="{number}">{names}: {number}'

    def _scenario(self, scenario: Scenario) -> str:
        ran = scenario.outcome.ran
        facts = [scenario.id, scenario.outcome if scenario.timing else "", scenario.known_issue]
        facts += [scenario.evidence.label if scenario.evidence else "no evidence recorded"] if ran else []
        facts += [f"{scenario.seconds:.1f} s"] if ran and scenario.seconds else []
        ranks = "".join(
            f'<details class="rank"><summary>rank {each.rank}: {escape(each.message[:160])}</summary>'
            f"<pre>{escape(each.message)}\n\n{escape(each.detail)}</pre></details>"
            for each in scenario.failures
        )
        reason = f"<pre>{escape(scenario.reason)}</pre>" if scenario.reason else ""
        start = f'<li data-filters="{self._under(scenario.features)}">{escape(title_of(scenario.id))}'
        return f"{start} <small>{escape(', '.join(filter(None, facts)))}</small>{reason}{ranks}"


@functools.lru_cache(maxsize=1 << 14)
def _verdict(grade: Grade, feature: str, words: str) -> str:
    chip = f'<span class="chip {grade.name.lower()}">{grade.symbol}</span>'
    return f"{chip} {escape(f'{feature}: ' if feature else '')}{escape(words)}.</p>"
