"""Searches for the fewest changes after which a stack resolves, and is expected to work. torch moves last."""

from __future__ import annotations

import copy
import heapq
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

from packaging.requirements import Requirement
from packaging.version import Version

from torchmatrix.advice.answer import Mend
from torchmatrix.advice.builds import OF_THE_GPU, build_named
from torchmatrix.advice.expecting import pairs_of
from torchmatrix.advice.installing import BUILD, Changes, pip_command
from torchmatrix.advice.obstacles import Way
from torchmatrix.advice.outlook import Forecaster, Outlook
from torchmatrix.advice.ranking import best
from torchmatrix.catalogue.releases import Metadata
from torchmatrix.catalogue.settings import load_settings
from torchmatrix.judge.verdicts import Applies, Basis, Verdict
from torchmatrix.matrix.ranges import ABSENT, admits, as_specifier, is_exact, lies_within, overlaps, series

_MOST_TRIES = 25  # that keep torch, and as many again that move it
_MOST_CHANGES = 8
_FAR = 20  # a distance of ten series
_Cost = tuple[bool, int, int, int]  # whether torch moves comes first


def smallest_mend(forecaster: Forecaster, start: Outlook) -> Mend | None:
    """None where the stack works, or where no change of versions is known to help."""
    if start.answer.verdict is Verdict.WORKS:
        return None
    for attempt in _attempts(forecaster):
        own = start if attempt is forecaster else attempt.outlook({})
        search = _Search(attempt, own)
        if found := search.run(search.by_size) or search.run(search.boldest_first):
            return _as_a_mend(forecaster, *found, start) if found[0] else None
    return None


def _attempts(forecaster: Forecaster) -> Iterator[Forecaster]:
    """A known issue in the user's code that the newest releases still have is left to its workaround, since a mend
    would go years back. Failing that, all that are in the code are left to theirs."""
    adviser, catalogue = forecaster.adviser, forecaster.catalogue
    if not adviser.source:
        yield forecaster
        return
    newest = {name: catalogue.releases(name)[-1].version for name in catalogue.names if catalogue.releases(name)}
    for issues in (adviser.archive.issues.affecting(newest), adviser.archive.issues.every):
        attempt = copy.copy(forecaster)
        attempt.adviser = adviser.tolerating(frozenset(issue.id for issue in issues))
        yield attempt


def _as_a_mend(forecaster: Forecaster, changes: Changes, goal: Outlook, start: Outlook) -> Mend:
    found, known = forecaster.stack.found, {*forecaster.catalogue.names, *changes}
    build, compiled = goal.install.builds.get("torch", ""), goal.install.builds
    if BUILD in changes:  # each package that changes its build is installed again
        again = (name for name in compiled if name == "torch" or name in forecaster.stack.listing.seen)
        moved = [name for name in again if start.install.builds.get(name, start.install.builds.get("torch")) != build]
        changes = {**{name: goal.install.versions[name] for name in moved}, **changes}
    # A pin with a local part replaces another build of its release. PyPI's has none, so then its index is named.
    if BUILD in changes and not build and goal.stack.get("torch") == start.stack.get("torch"):
        build = usual.name if (usual := build_named(forecaster.catalogue, goal.stack["torch"], "")) else ""

    def written(name: str, wanted: str) -> str:
        on_the_index = build and name in compiled and name not in load_settings().without_a_local_part
        return f"{name}{as_specifier(wanted)}{f'+{build}' if on_the_index and is_exact(wanted) else ''}"

    new = {n: w for n, w in changes.items() if n != BUILD and (found.get(n) != w or not w or BUILD in changes)}
    texts = tuple(written(*each) for each in new.items())
    # Of a package outside the catalogue nothing says what pip would pick, so the new stack's own pins are added.
    extra = forecaster.adviser.matrix.extra_pins(goal.stack) if goal.stack != start.stack else []
    texts += tuple(pin for pin in extra if Requirement(pin).name not in {*known, *found})
    # With the whole stack named, pip cannot move torch to suit another package.
    pins = [written(*each) for each in goal.stack.items()] if any(map(is_exact, changes.values())) else []
    remaining = {flaw.name for flaw in goal.answer.caveats if flaw.applies is Applies.YES}
    leaves = tuple(flaw.name for flaw in start.answer.problems if flaw.name in remaining)
    requirements = list(dict.fromkeys([*pins, *texts]))
    command = pip_command(requirements, build if any("+" in each for each in requirements) else "")
    holds = tuple(pin for pin in pins if pin not in texts)
    for_a_gpu = BUILD in changes or any(flaw.known_issue in OF_THE_GPU for flaw in start.answer.problems)
    return Mend(texts, command, goal.stack, Basis.EXPECTED if for_a_gpu else goal.answer.basis, leaves, holds)


class _Search:
    def __init__(self, forecaster: Forecaster, start: Outlook) -> None:
        self._forecaster, self._start, self._python = forecaster, start, start.install.resolution.python
        self._listed = forecaster.installer.listed(self._python)
        self._subjects = ("torch", *forecaster.adviser.matrix.distributions)

    def run(self, cost_of: Callable[[Changes], _Cost]) -> tuple[Changes, Outlook] | None:
        queue: list[tuple[_Cost, int, Changes]] = []
        seen, order, tries = {frozenset[tuple[str, str]]()}, itertools.count(), {False: 0, True: 0}
        changes: Changes = {}
        outlook = self._start
        while not self._works(outlook):
            for step in self._steps(outlook, changes):
                if len(more := {**changes, **step}) <= _MOST_CHANGES and frozenset(more.items()) not in seen:
                    seen.add(frozenset(more.items()))
                    heapq.heappush(queue, (cost_of(more), next(order), more))
            while queue and tries[queue[0][0][0]] >= _MOST_TRIES:
                heapq.heappop(queue)
            if not queue:
                return None
            cost, _, changes = heapq.heappop(queue)
            tries[cost[0]] += 1
            outlook = self._forecaster.outlook(changes, self._python)
        return self._without_needless(changes, outlook)

    def _works(self, outlook: Outlook) -> bool:
        """A doubt about the file itself is one that no change of versions removes."""
        only_the_file = outlook.answer.doubts == self._forecaster.stack.doubts and not outlook.answer.problems
        return outlook.answer.verdict is Verdict.WORKS or only_the_file

    def _without_needless(self, changes: Changes, outlook: Outlook) -> tuple[Changes, Outlook]:
        """A later change may have mended what an earlier one was for."""
        for name in list(changes)[:-1]:
            fewer = {other: wanted for other, wanted in changes.items() if other != name}
            if self._works(found := self._forecaster.outlook(fewer, self._python)):
                changes, outlook = fewer, found
        return changes, outlook

    def by_size(self, changes: Changes) -> _Cost:
        """A library's move to another series changes how it trains, so that weighs more than any pins beside it."""
        steps = {name: self._distance(name, wanted) for name, wanted in changes.items() if is_exact(wanted)}
        # Another package's move weighs only if it goes far: its oldest releases declare few limits, and fit anything.
        jumps = sum(step if name in self._subjects else step // _FAR for name, step in steps.items())
        # A limit on a torch that the file leaves open takes nothing from the user.
        moves_torch = "torch" in changes and any(map(is_exact, (changes["torch"], self._listed.get("torch", ""))))
        return moves_torch, jumps, len(changes), sum(steps.values())

    def boldest_first(self, changes: Changes) -> _Cost:
        """For a library so old that its many faults use up the tries, before a move to a newer one gets its turn."""
        moves_torch, _, count, distance = self.by_size(changes)
        return moves_torch, -sum(name in changes for name in self._subjects[1:]), -count, distance

    def _distance(self, name: str, version: str) -> int:
        """Twice the number of series that it crosses, and one more for a downgrade."""
        low, high = sorted(map(series, (version, self._now(name, self._start))))
        crossed = {
            own for each in self._forecaster.catalogue.releases(name) if low < (own := series(each.version)) <= high
        }
        return 2 * len(crossed) + (series(version) < high)

    def _steps(self, outlook: Outlook, changes: Changes) -> Iterator[Changes]:
        """Each removes the first thing that is in the way."""
        if outlook.obstacles:
            first = outlook.obstacles[0]
            yield from first.instead
            if first.add:
                yield self._added([text for each in outlook.obstacles for text in each.add], changes)
                yield self._added(first.add, changes)
            for name, way in first.ways.items():
                yield from self._moves(name, way, outlook)
        elif unproven := self._unproven(outlook.stack):
            for name in unproven:
                yield from self._moves(name, self._works_with(unproven, name), outlook)
            adviser = self._forecaster.adviser
            measured = {name: adviser.archive.measured_versions(name) for name in outlook.stack}
            if not changes and (far := best(adviser, measured, declared=True)) and far.assessed:
                yield {name: version for name, version in far.assessed.items() if version != outlook.stack[name]}
        elif outlook.install.resolution.to_compile and changes:
            yield from self._moves(outlook.install.resolution.to_compile[0], lambda release: True, outlook)

    def _added(self, texts: Sequence[str], changes: Changes) -> Changes:
        """Within the file's own range, where they overlap."""
        added: dict[str, str] = {}
        for each in map(Requirement, texts):
            own, wanted = (
                added.get(each.name, changes.get(each.name, self._listed.get(each.name, ""))),
                str(each.specifier),
            )
            if wanted.startswith("==") and "*" not in wanted:
                added[each.name] = wanted[2:]
            elif not (is_exact(own) and admits(wanted, own)):
                kept = own.split(",") if own and not is_exact(own) and overlaps(own, wanted) else []
                clauses = list(dict.fromkeys(filter(None, [*kept, *wanted.split(",")])))
                needed = (one for one in clauses if not any(c != one and lies_within(c, one) for c in clauses))
                added[each.name] = ",".join(needed) or wanted
        return added

    def _unproven(self, stack: Mapping[str, str]) -> Mapping[str, str] | None:
        """The first pair that does not work, or else the whole stack if that does not."""
        parts = [*pairs_of(stack), stack] if stack else []
        return next(
            (each for each in parts if self._forecaster.adviser.answer(each).verdict is not Verdict.WORKS), None
        )

    def _works_with(self, unproven: Mapping[str, str], name: str) -> Way:
        adviser = self._forecaster.adviser
        measured = {*map(series, adviser.archive.measured_versions(name))}

        def works(release: Metadata) -> bool:
            pair = {**unproven, name: release.version}
            fits = series(release.version) in measured and self._declare_each_other(pair)
            return fits and adviser.answer(pair).verdict is Verdict.WORKS

        return works

    def _declare_each_other(self, pair: Mapping[str, str]) -> bool:
        releases = filter(None, itertools.starmap(self._forecaster.catalogue.release, pair.items()))
        return all(admits(each.range_of("torch", self._python), pair["torch"]) for each in releases)

    def _moves(self, name: str, way: Way, outlook: Outlook) -> Iterator[Changes]:
        """To the nearest newer series that is rid of it, and the nearest older. Within a series, to its newest."""
        if outlook.install.versions.get(name) == ABSENT and name not in outlook.install.order.wanted:
            return
        now, matrix = Version(self._now(name, outlook)), self._forecaster.adviser.matrix
        usable = [
            each
            for each in self._forecaster.catalogue.releases(name)
            if each.number != now
            and not each.number.is_prerelease
            and not {"yanked", "refused"} & {*each.marks.split()}
            if each.serves(self._python) and not each.must_be_compiled(self._python)
            if not matrix.is_compromised(name, each.version)
        ][::-1]
        newer = sorted((each for each in usable if each.number > now), key=lambda each: series(each.version))
        for releases in (newer, [each for each in usable if each.number < now]):
            if found := next(filter(way, releases), None):
                # A library that is listed under both of its names moves under both.
                twins = [other for other in matrix.names_of(name) if is_exact(self._listed.get(other, ""))]
                yield dict.fromkeys([name, *twins], found.version)

    def _now(self, name: str, outlook: Outlook) -> str:
        """Where nothing resolved, the newest version in its range."""
        if (version := outlook.install.versions.get(name, ABSENT)) != ABSENT:
            return version
        wanted = outlook.install.order.wanted.get(name, "")
        known = [each.version for each in self._forecaster.catalogue.releases(name)] or [ABSENT]
        return next((each for each in reversed(known) if admits(wanted, each)), known[-1])
