"""What opens on a square: its verdicts, caveats, commands and scenarios."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from markupsafe import Markup, escape

from torchmatrix.report.commands import commands_for
from torchmatrix.report.grids import Report
from torchmatrix.report.rendering import render
from torchmatrix.report.squares import Square, SquareRun
from torchmatrix.report.titles import title_of
from torchmatrix.results.record import Evidence, Outcome, RankFailure, Result, Scenario, Status

_ORDER = ("failed", "hung", "crashed", "error", "known-issue", "passed", "unsupported", "needs-hardware")


@dataclass(frozen=True)
class OutcomeGroup:
    label: str
    scenarios: list[Scenario]
    open: bool


class Details:
    def __init__(self, report: Report) -> None:
        self._report = report
        # A feature's name is text from a test, so the page knows it by a number.
        self._numbers: Mapping[str, int] = {name: number for number, name in enumerate(report.features)}
        self._start = functools.cache(self._start_of)
        self.caveat = functools.cache(lambda issue, met: Markup(render("caveat.html", issue=issue, met=met)))

    def of(self, square: Square) -> str:
        matrix = self._report.matrix
        results = [run.result for run in square.runs] or [Result(square.stack, "cpu-2", Status.RAN)]
        commands = [commands_for(matrix, result, square.lock) for result in results]
        pins = matrix.pins_for(square.stack) if commands[0].repeat else []
        return render("square.html", square=square, offered=commands, pins=pins, report=self._report, details=self)

    def numbers(self, features: Iterable[str]) -> str:
        return " ".join(str(self._numbers[name]) for name in features if name in self._numbers)

    def groups(self, run: SquareRun) -> list[OutcomeGroup]:
        """What never counts stands apart, so that each group's size is the number that the square shows."""
        counted = {each.id for each in run.counted()}
        groups: dict[str, list[Scenario]] = {label: [] for label in (*_ORDER, "")}
        for each in run.scenarios:
            outcome = Outcome.PASSED if each.agreed else each.outcome
            groups[outcome.value if each.id in counted else ""].append(each)
        return [
            OutcomeGroup(label or "not counted: timings, or on other hardware", own, label in _ORDER[:4])
            for label, own in groups.items()
            if own
        ]

    def items(self, group: OutcomeGroup) -> Markup:
        """A large report has a million of these, which a template would take minutes over."""
        return Markup("\n".join(map(self._item, group.scenarios)))

    def _item(self, scenario: Scenario) -> str:
        start = self._start(scenario.id, scenario.features, scenario.outcome, scenario.evidence, scenario.timing)
        time = f", {scenario.seconds:.1f} s" if scenario.outcome.ran else ""
        if not (scenario.reason or scenario.failures):
            return f"{start}{time}</small></li>"
        return f"{start}{time}{_ending(scenario.known_issue, scenario.reason, scenario.failures)}"

    def _start_of(
        self, id_: str, features: tuple[str, ...], outcome: Outcome, evidence: Evidence | None, timing: bool
    ) -> str:
        facts = [outcome if timing else "", (evidence or "no evidence recorded") if outcome.ran else ""]
        said = "".join(f", {fact}" for fact in facts if fact)
        return f'<li data-features="{self.numbers(features)}">{escape(title_of(id_))} <small>{escape(id_)}{said}'


@functools.lru_cache(maxsize=4096)
def _ending(known_issue: str, reason: str, failures: tuple[RankFailure, ...]) -> str:
    issue = f", known issue {escape(known_issue)}" if known_issue else ""
    ranks = "".join(
        f'<details class="rank"><summary>rank {each.rank}: {escape(each.message[:160])}</summary>'
        f"<pre>{escape(each.message)}\n\n{escape(each.detail)}</pre></details>"
        for each in failures
    )
    return f"{issue}</small>{f'<pre>{escape(reason)}</pre>' if reason else ''}{ranks}</li>"
