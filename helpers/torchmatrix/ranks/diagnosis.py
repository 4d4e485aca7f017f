"""Turns what the supervisor saw into one outcome, with the first cause in the lead."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from torchmatrix.machine.blame import machine_line, with_cause
from torchmatrix.ranks.ending import Ending, EndingKind
from torchmatrix.ranks.stacks import CallStack, parse_dump
from torchmatrix.ranks.supervisor import Observed, RankState
from torchmatrix.ranks.warned import loaded_classes
from torchmatrix.results.record import Gap, Outcome, RankFailure


@dataclass(frozen=True)
class Diagnosis:
    outcome: Outcome
    summary: str
    text: str = ""
    failures: tuple[RankFailure, ...] = ()
    exception: str = ""  # as in Ending
    gap: Gap | None = None  # the largest on any rank


class RanksFailed(Exception):
    """A rank has failed, hung or crashed."""

    diagnosis: Diagnosis


def as_exception(diagnosis: Diagnosis, with_detail: bool = False) -> RanksFailed:
    """Also an instance of the rank's exception class, or its nearest usable base, so that `except` and xfail hold."""
    text = f"{diagnosis.summary}\n\n{diagnosis.text}".strip() if with_detail else diagnosis.summary
    error = RanksFailed(text)
    for base in (each for each in loaded_classes(diagnosis.exception) if issubclass(each, Exception)):
        with contextlib.suppress(Exception):
            error = _also_a(base)(text)
            error.args = (text,)
            break
    error.diagnosis = diagnosis
    return error


@functools.cache  # hypothesis tells failures apart by their class
def _also_a(base: type) -> type[RanksFailed]:
    plain = {"__init__": lambda *_: None, "__str__": lambda self: self.args[0]}
    return type("RanksFailed", (RanksFailed, base), plain)


def diagnose(seen: Observed, timeout: float) -> Diagnosis | Ending:
    """What went wrong, or else the ending that all ranks share: a pass, a skip or an xfail."""
    if seen.harness_fault:
        return Diagnosis(Outcome.ERROR, seen.harness_fault.partition("\n")[0], seen.harness_fault.partition("\n")[2])
    states = [seen.ranks[rank] for rank in sorted(seen.ranks)]
    endings = [(state, _with_last_words(state.ending, state)) for state in states if state.ending]
    unfinished = [state for state in states if not state.ending]
    complete = len(endings) == seen.size
    bad = [(state, ending) for state, ending in endings if ending.bad]
    declined = [(state, ending) for state, ending in endings if ending.declined]

    if any(not ending.lost_peer for _, ending in bad):
        return _failure(bad, unfinished)
    if declined and not (complete and len({ending.kind for _, ending in endings}) == 1):
        return _partial_skip(declined, states)
    teardowns = [(s, s.teardown) for s, ending in endings if s.teardown and s.teardown.bad and not ending.bad]
    if teardowns:
        return _failure(teardowns, unfinished, " in teardown")
    if bad:
        return _failure(bad, unfinished)
    if not complete:
        return _hang(f"hung: not finished after {timeout:g} s", unfinished, seen, "had finished the test")
    if seen.teardown_seconds:
        stuck = [state for state in states if not state.teardown]
        headline = f"hung in teardown: not finished {seen.teardown_seconds:g} s after the test's body"
        return _hang(headline, stuck, seen, "had finished teardown")
    return endings[0][1]


def name_ranks(ranks: Iterable[int]) -> str:
    numbers = sorted(ranks)
    return f"rank{'s' if len(numbers) > 1 else ''} {', '.join(map(str, numbers))}"


def _with_last_words(ending: Ending, state: RankState) -> Ending:
    """Native code that gives up prints why, and raises nothing."""
    cause = machine_line(state.output.last_lines) if ending.kind is EndingKind.CRASHED else ""
    return replace(ending, message=with_cause(ending.message, cause)) if cause else ending


def _failure(bad: Sequence[tuple[RankState, Ending]], waiting: Sequence[RankState], stage: str = "") -> Diagnosis:
    in_order = sorted(bad, key=lambda pair: (pair[1].lost_peer, pair[1].at))
    causes = [pair for pair in in_order if not pair[1].lost_peer] or in_order[:1]
    failures = tuple(
        RankFailure(state.rank, ending.message, ending.detail or (str(parse_dump(state.stack)) if state.stack else ""))
        for state, ending in causes
    )
    alike: dict[str, list[RankFailure]] = {}
    for failure in failures:
        alike.setdefault(failure.message, []).append(failure)
    titles = [f"{name_ranks(f.rank for f in group)}{stage}: {message}" for message, group in alike.items()]
    sections = [f"{title.splitlines()[0]}\n{group[0].detail}" for title, group in zip(titles, alike.values())]
    sections[0] = failures[0].detail  # the summary is its title
    if followers := [state.rank for state, _ in in_order[len(causes) :]]:
        sections.append(f"{name_ranks(followers)} then lost the connection (folded)")
    sections += [f"{name_ranks(ranks)} had not finished: in {stack.place}" for stack, ranks in _grouped(waiting)]
    first = causes[0][1]
    outcome = (
        Outcome.ERROR
        if first.blames_machine
        else Outcome.CRASHED
        if first.kind is EndingKind.CRASHED
        else Outcome.FAILED
    )
    gap = max((ending.gap for _, ending in causes if ending.gap), key=lambda gap: gap.severity, default=None)
    return Diagnosis(outcome, titles[0], "\n\n".join(filter(None, sections)), failures, first.exception, gap)


def _partial_skip(declined: Sequence[tuple[RankState, Ending]], states: Sequence[RankState]) -> Diagnosis:
    first = declined[0][1]
    same = [state.rank for state, ending in declined if ending.kind is first.kind]
    others = name_ranks(state.rank for state in states if state.rank not in same)
    summary = f"{name_ranks(same)} {first.kind.value} ({first.message}), but {others} did not"
    failures = tuple(RankFailure(rank, f"{first.kind.value}: {first.message}") for rank in same)
    return Diagnosis(Outcome.FAILED, summary, "A skip or an xfail must hold on every rank.", failures)


def _hang(headline: str, stuck: Sequence[RankState], seen: Observed, finished_means: str) -> Diagnosis:
    groups = _grouped(stuck)
    places = [f"{name_ranks(ranks)} in {stack.place}" for stack, ranks in groups]
    if finished := set(seen.ranks) - {state.rank for state in stuck}:
        places.append(f"{name_ranks(finished)} {finished_means}")
    if absent := set(range(seen.size)) - set(seen.ranks):
        places.append(f"{name_ranks(absent)} never started")
    odd = len(groups) > 1 and len(groups[0][1]) < len(groups[1][1])
    sections = [
        f"{name_ranks(ranks)}{' (the odd one out)' if odd and index == 0 else ''}:\n{stack}"
        for index, (stack, ranks) in enumerate(groups)
    ]
    failures = tuple(
        RankFailure(rank, f"hung in {stack.place}", str(stack)) for stack, ranks in groups for rank in ranks
    )
    # Until the process group is up, only the harness and plain torch have run.
    outcome = Outcome.HUNG if all(state.joined for state in stuck) else Outcome.ERROR
    return Diagnosis(outcome, f"{headline}; {'; '.join(places)}", "\n\n".join(sections), failures)


def _grouped(states: Sequence[RankState]) -> list[tuple[CallStack, list[int]]]:
    """Ranks whose main threads are in the same place, the smallest group first."""
    groups: dict[object, tuple[CallStack, list[int]]] = {}
    for state in states:
        stack = parse_dump(state.stack)
        groups.setdefault(stack.main, (stack, []))[1].append(state.rank)
    return sorted(groups.values(), key=lambda group: len(group[1]))
