"""Brings results from many runs and machines together. The order in which they are given changes nothing."""

from __future__ import annotations

import datetime
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from torchmatrix.results.files import to_json
from torchmatrix.results.record import Hardware, Outcome, Result, Scenario, Status


@dataclass(frozen=True)
class Measured:
    """All that is known of one stack, on one Python and one kind of hardware."""

    results: tuple[Result, ...]  # those that still count, oldest first

    @cached_property
    def latest(self) -> Result:
        """A run that says nothing never hides a measurement."""
        return max(reversed(self.results), key=lambda each: (each.says_something, each.status is not Status.ERROR))

    @cached_property
    def hardware(self) -> Hardware:
        return self.latest.ran_on

    @property
    def setting(self) -> tuple[object, ...]:
        return _setting(self.latest)

    @cached_property
    def scenarios(self) -> tuple[Scenario, ...]:
        """The most telling record of each scenario: one that went wrong, or else the newest that ran."""
        if self._lone is not None:
            return self._lone
        return tuple(
            records[0] if len(records) == 1 else max(reversed(records), key=_weight)
            for records in self._repeats.values()
        )

    @cached_property
    def errors(self) -> list[Scenario]:
        return [scenario for scenario in self.scenarios if scenario.outcome is Outcome.ERROR]

    @cached_property
    def flaky(self) -> frozenset[str]:
        """The scenarios that both passed and went wrong, with the same lock and code."""
        if self._lone is not None:
            return frozenset()
        repeated = ((id_, records) for id_, records in self._repeats.items() if len(records) > 1)
        return frozenset(id_ for id_, records in repeated if len({s.agreed for s in records if s.outcome.ran}) > 1)

    @cached_property
    def flaky_status(self) -> bool:
        """With the same lock and suite, the cell both ran and could not be installed or imported."""
        repeats = (result for result in self.results if _generation(result) == _generation(self.latest))
        return len({result.status is Status.RAN for result in repeats if result.says_something}) > 1

    @cached_property
    def partial(self) -> bool:
        """No run covered the whole default set."""
        return not any(result.is_whole for result in self.results)

    @cached_property
    def _lone(self) -> tuple[Scenario, ...] | None:
        """Most cells have one result, with one record of each scenario, and so nothing to merge."""
        if len(self.results) != 1:
            return None
        by_id = {scenario.id: scenario for scenario in self.results[0].scenarios}
        return tuple(by_id[id_] for id_ in sorted(by_id)) if len(by_id) == len(self.results[0].scenarios) else None

    @cached_property
    def _repeats(self) -> dict[str, list[Scenario]]:
        """For each scenario, its records under the newest lock and code with which it ran."""
        records: dict[str, list[tuple[Result, Scenario]]] = {}
        for result in self.results:
            for scenario in result.scenarios:
                records.setdefault(scenario.id, []).append((result, scenario))
        return {id_: _of_the_newest_generation(records[id_]) for id_ in sorted(records)}


def is_from_the_future(result: Result) -> bool:
    """Its machine's clock was wrong, so its date does not say which results came before it."""
    return result.date[:10] > (datetime.date.today() + datetime.timedelta(days=1)).isoformat()


def oldest_first(results: Iterable[Result]) -> list[Result]:
    """Their contents decide between results of the same date, so the order given never does."""
    dated = [("" if is_from_the_future(result) else result.date, result) for result in results]
    alike = Counter((date, result.label, result.target) for date, result in dated)

    def order(pair: tuple[str, Result]) -> tuple[str, ...]:
        key = (pair[0], pair[1].label, pair[1].target)
        return (*key, json.dumps(to_json(pair[1]), sort_keys=True) if alike[key] > 1 else "")

    return [result for _, result in sorted(dated, key=order)]


def merge_results(results: Iterable[Result]) -> list[Measured]:
    """Each kind of hardware stays apart, and so do variants, such as a plain install."""
    groups: dict[tuple[object, ...], list[Result]] = {}
    for result in results:
        if result not in (group := groups.setdefault(_setting(result), [])):
            group.append(result)
    return [Measured(_still_counting(groups[key])) for key in sorted(groups)]


def supersedes(later: Result, earlier: Result) -> bool:
    """Whether the later run of a cell has measured all that the earlier one did, so that nothing is lost with it."""
    if not earlier.says_something:
        return later.says_something or later.selection == earlier.selection or later.is_whole
    if not later.says_something or later.interrupted or later.status is Status.ERROR:
        return False
    lost = {s.id for s in later.scenarios if s.outcome is Outcome.ERROR}
    if any(s.outcome.ran and (s.id in lost or s.module in lost) for s in earlier.scenarios):
        return False
    if later.selection == earlier.selection:
        return True
    timed = [any(scenario.timing for scenario in result.scenarios) for result in (later, earlier)]
    leaves_out_timings = timed == [False, True] and "not timing" in later.selection
    return later.is_whole and not leaves_out_timings and not earlier.portability


def _still_counting(results: list[Result]) -> tuple[Result, ...]:
    """A whole run replaces the earlier ones on its target that had another lock or suite."""
    results = oldest_first(results)
    return tuple(
        result
        for index, result in enumerate(results)
        if is_from_the_future(result) or not any(_replaces(later, result) for later in results[index + 1 :])
    )


def _replaces(later: Result, earlier: Result) -> bool:
    if later.target != earlier.target or _generation(later) == _generation(earlier):
        return False  # a repeat, which may show that a scenario is flaky
    return later.is_whole and supersedes(later, earlier)


def _setting(result: Result) -> tuple[object, ...]:
    """Results are merged only where this is the same. Two people's GPUs that disagree are not one flaky machine."""
    stack, machine = tuple(sorted(result.stack.items())), result.gpus_and_driver if result.is_contributed else ""
    return stack, result.python, result.ran_on.value, result.variant, result.subject, machine


def _generation(result: Result) -> tuple[str, str]:
    return result.lock, result.suite


def _of_the_newest_generation(records: Sequence[tuple[Result, Scenario]]) -> list[Scenario]:
    if len(records) == 1:
        return [records[0][1]]

    def generation(result: Result, scenario: Scenario) -> tuple[str, str]:
        return result.lock, result.modules.get(scenario.module, result.suite)

    newest = generation(*max(reversed(records), key=lambda pair: pair[1].outcome.ran))
    return [scenario for result, scenario in records if generation(result, scenario) == newest]


def _weight(scenario: Scenario) -> tuple[bool, ...]:
    return (
        scenario.outcome.ran,
        scenario.against_the_versions,
        scenario.outcome.ran and scenario.outcome is not Outcome.PASSED,
        scenario.outcome is not Outcome.ERROR,
    )
