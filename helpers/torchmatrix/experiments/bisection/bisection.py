"""A whole bisection, and its answer."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from torchmatrix.base.errors import BadInput, Exit
from torchmatrix.base.wording import count, label
from torchmatrix.experiments.bisection.journal import Journal
from torchmatrix.experiments.bisection.search import Boundary, Goodness, Trial, find_boundaries
from torchmatrix.experiments.bisection.span import Span, releases_in
from torchmatrix.experiments.bisection.trials import Criterion, Trials
from torchmatrix.experiments.request import Request, split_arguments
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.locks import digest_of
from torchmatrix.matrix.text import decoded
from torchmatrix.session.setup import Setup


@dataclass(frozen=True)
class Turn:
    from_: str
    to: str
    became: Goodness


@dataclass(frozen=True)
class ExplainedTurn(Turn):
    reason: str  # of the bad side
    flaky: tuple[str, ...]
    between: tuple[str, ...]  # releases that could not be tried
    also_changed: Mapping[str, tuple[str, str]]


@dataclass(frozen=True)
class Tried:
    version: str
    mark: Goodness
    reason: str


@dataclass(frozen=True)
class Bisected:
    package: str
    held: Mapping[str, str]
    date: str
    changes: tuple[Turn, ...]  # the boundaries that are not flaky
    boundaries: tuple[ExplainedTurn, ...]
    skipped: Mapping[str, str]  # release -> why
    trials: tuple[Tried, ...]
    releases: int

    @property
    def decided(self) -> list[Tried]:
        """The last trial of each release that was good or bad."""
        return list({trial.version: trial for trial in self.trials if trial.version not in self.skipped}.values())

    def exit_status(self, every: bool) -> Exit:
        if any(boundary.flaky for boundary in self.boundaries):
            return Exit.RED
        return Exit.OK if self.boundaries or (every and len(self.decided) > 1) else Exit.NOTHING_RAN


def make_criterion(
    setup: Setup, expression: str | None, script: Path | None, timeout: float, also: Sequence[str]
) -> Criterion:
    if bool(expression) == bool(script):
        raise BadInput("Say what tells good from bad: either -k EXPR for scenarios, or --script FILE.")
    if script and not script.is_file():
        raise BadInput(f"There is no file {script}. Give --script a Python file that exits 0 where all is well.")
    for text in also:
        try:
            if Requirement(text).url:
                raise InvalidRequirement(text)
        except InvalidRequirement:
            raise BadInput(f"--with takes a package of the index, such as 'einops<0.8', not {text!r}.") from None
    words = [] if not expression else [expression] if re.match(r"\S+/\S+\.py", expression) else ["-k", expression]
    _, scenarios, pytest_args = split_arguments(words)
    return Criterion(Request(setup, (), scenarios, pytest_args), script and script.resolve(), timeout, tuple(also))


class Bisection:
    def __init__(
        self, matrix: Matrix, span: Span, criterion: Criterion, fresh: bool, note: Callable[[str], None]
    ) -> None:
        source = decoded(criterion.script.read_bytes()) if criterion.script else ""
        self.span = span = _as_imported(matrix, span, source, note)
        self._releases = releases_in(matrix, span)
        self._usable = [release for release, refusal in self._releases.items() if not refusal]
        self.trials = Trials(matrix, span, self._usable, criterion)
        code = source if criterion.script or not self._usable else self.trials.code_digest()
        self._journal = Journal(
            self.trials.cache.folder("bisections") / f"{digest_of(repr((span, criterion, code)))}.json", fresh
        )
        note(f"{count(len(self._releases), 'release')} of {span.package}, with {label(span.held)}")
        if earlier := len(self._journal.trials):
            note(f"Going on after {count(earlier, 'release')} tried earlier. --fresh starts again.")

    def run(self, every: bool, repeats: int, tried: Callable[[str, int, Trial], None]) -> Bisected:
        """`tried` hears of each trial as it ends: the release, which repeat it was, and how it went."""
        journal = self._journal

        def attempt(release: str, number: int) -> Trial:
            if len(journal.trials.get(release, ())) <= number:
                journal.add(release, trial := self.trials.run(release))
                tried(release, number, trial)
            return journal.trials[release][number]

        boundaries = find_boundaries(self._usable, attempt, every, repeats)
        journal.close()
        return self._answer(boundaries)

    def _answer(self, boundaries: Sequence[Boundary]) -> Bisected:
        trials = self._journal.trials
        skipped = {release: refusal for release, refusal in self._releases.items() if refusal}
        skipped |= {release: runs[0].reason for release, runs in trials.items() if runs[0].mark is Goodness.SKIPPED}
        return Bisected(
            package=self.span.package,
            held=self.span.held,
            date=max((trial.date for runs in trials.values() for trial in runs), default=""),
            changes=tuple(Turn(each.before, each.after, each.became) for each in boundaries if not each.flaky),
            boundaries=tuple(map(self._explained, boundaries)),
            skipped={release: skipped[release] for release in self._releases if release in skipped},
            trials=tuple(
                Tried(each, trial.mark, trial.reason) for each in self._releases for trial in trials.get(each, ())
            ),
            releases=len(self._releases),
        )

    def _explained(self, boundary: Boundary) -> ExplainedTurn:
        order = list(self._releases)
        old, new = (self._journal.trials[side][0] for side in (boundary.before, boundary.after))
        both = sorted(old.packages.keys() & new.packages.keys() - {self.span.package})
        return ExplainedTurn(
            boundary.before,
            boundary.after,
            boundary.became,
            reason=old.reason or new.reason,
            flaky=boundary.flaky,
            between=tuple(order[order.index(boundary.before) + 1 : order.index(boundary.after)]),
            also_changed={n: (old.packages[n], new.packages[n]) for n in both if old.packages[n] != new.packages[n]},
        )


def _as_imported(matrix: Matrix, span: Span, source: str, note: Callable[[str], None]) -> Span:
    """A library may install its other distribution beside itself, and a script that imports that would never change."""
    imported = set(re.findall(r"^\s*(?:import|from)\s+(\w+)", source, re.MULTILINE))

    def renamed(name: str) -> str:
        offered = matrix.distributions[name].imports if name in matrix.distributions else {}
        used = [other for other, modules in offered.items() if any(m.partition(".")[0] in imported for m in modules)]
        if not used or name in used:
            return name
        note(f"The script imports the distribution {used[0]}, so that is installed in place of {name}.")
        return used[0]

    held = {renamed(name): version for name, version in span.held.items()}
    return dataclasses.replace(span, package=renamed(span.package), held=held)
