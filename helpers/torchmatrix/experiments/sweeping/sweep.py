"""A whole sweep: of one release against another, or of one by itself."""

from __future__ import annotations

import datetime
import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from torchmatrix.base.listener import Listener
from torchmatrix.experiments.sweeping.checks import (
    AgainstItsTwin,
    BetweenReleases,
    Check,
    WhatMustHold,
    observe,
    observe_all,
)
from torchmatrix.experiments.sweeping.drawing import Drawn, draw
from torchmatrix.experiments.sweeping.hunting import Finding, hunt
from torchmatrix.experiments.sweeping.programs import PLAIN, Program, Space, program_of
from torchmatrix.experiments.sweeping.running import Runner
from torchmatrix.experiments.sweeping.scripts import script_of
from torchmatrix.judge.observations import differences
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.families import Family
from torchmatrix.results.changes import Coverage, Found, Sweep
from torchmatrix.results.scrub import scrub

_TRIES_FOR_A_ROW = 3  # programs that shrinking may run
_ROWS_FOR_AN_EFFECT = 3  # in which an option that does nothing alone is looked at


@dataclass(frozen=True)
class Effort:
    seed: int = 0
    rows: int | None = None  # in place of each family's own number


def families_for(matrix: Matrix, families: Sequence[Family], stacks: Sequence[Mapping[str, str]]) -> list[Family]:
    """Those of the packages that differ. Where no library does, those of every library, or else torch's."""

    def versions(name: str) -> set[str | None]:
        return {matrix.version_in(stack, name) for stack in stacks}

    usable = [f for f in families if None not in versions(f.library) and all(matrix.holds(f.when, s) for s in stacks)]
    of_libraries = [each for each in usable if each.library != "torch"]
    changed = [each for each in usable if any(len(versions(name)) > 1 for name in (each.library, *each.also_sweeps))]
    return changed if any(each in of_libraries for each in changed) else of_libraries or usable


def sweep(families: Sequence[Family], runners: Sequence[Runner], effort: Effort, listener: Listener) -> Sweep:
    """With two runners, the changes from the first to the second. With one, the rules that it breaks."""
    started, runs_before = time.monotonic(), sum(each.runs for each in runners)
    coverage, found = [], []
    for family in families:
        tell: Callable[[str], None] = lambda message: listener.progress(f"{family.name}: {message}")  # noqa: B023, E731
        tell("reading the signatures")
        space, rows = Space(family, [each.signatures(family) for each in runners]), effort.rows or family.rows
        tell(f"running {len(space.choices)} choices alone, and {rows} programs that combine them")
        drawn = draw(space, functools.partial(observe_all, runners, space), effort.seed, rows)
        programs, left = list(dict.fromkeys([PLAIN, *drawn.alone.values(), *drawn.rows])), 0
        for check, own in _checks(space, runners, programs, drawn):
            hunted = hunt(check, own, _TRIES_FOR_A_ROW * rows, tell)
            found += [_blamed(_found(check, each), each.program, space, runners) for each in hunted.findings]
            left += hunted.left
        idle = _without_effect(space, runners[0], drawn) if len(runners) == 1 else ()
        answered = len(programs) if drawn.alone else 0
        counts = answered, drawn.unanswered, left, drawn.pairs, drawn.pairs_met
        coverage.append(Coverage(family.name, *counts, tuple(space.lacking_values), idle))
    return Sweep(
        old=runners[0].stack if runners[1:] else {},
        new=runners[-1].stack,
        beside=tuple(each.beside for each in runners),
        date=datetime.date.today().isoformat(),
        seed=effort.seed,
        runs=sum(each.runs for each in runners) - runs_before,
        seconds=round(time.monotonic() - started, 1),
        coverage=tuple(coverage),
        found=tuple(found),
    )


def _checks(
    space: Space, runners: Sequence[Runner], programs: Sequence[Program], drawn: Drawn
) -> Iterator[tuple[Check, Sequence[Program]]]:
    if runners[1:]:
        yield BetweenReleases(space, *runners), programs
        return
    yield WhatMustHold(space, runners[0]), programs
    kinds = [PLAIN, *(program for choice, program in drawn.alone.items() if "." not in choice.key)]
    kinds = [each for each in kinds if not any(choice.fits(space.family.slow) for choice in each)]
    for twin in space.family.twins:
        check = AgainstItsTwin(space, runners[0], twin)
        yield check, list(dict.fromkeys(map(check.fitted, [*kinds, *drawn.rows[: len(drawn.rows) // 2]])))


def _found(check: Check, finding: Finding) -> Found:
    (first, *others), program = finding.differences, check.shown(finding.program)
    return Found(
        family=check.space.family.name,
        choices=tuple(map(str, sorted(each for each in program if each.value or not _has_options(each.key, program)))),
        name=scrub(first.name),
        old=scrub(first.old),
        new=scrub(first.new),
        where=first.where,
        also=tuple(dict.fromkeys(scrub(each.subject if first.is_loud else each.name) for each in others)),
        rule=check.rule or (first.old if isinstance(check, WhatMustHold) else ""),
        set_aside=finding.set_aside or "",
        script="" if finding.set_aside else script_of(check.space, program, finding.watched),
    )


def _has_options(name: str, program: Program) -> bool:
    return any(each.key.startswith(f"{name}.") for each in program)


def _blamed(found: Found, program: Program, space: Space, runners: Sequence[Runner]) -> Found:
    """A change does not say which side is right, unless one of them breaks a rule there."""
    if len(runners) == 1 or found.set_aside:
        return found
    old, new = (_broken_by(program, space, each) for each in runners)
    return replace(found, old_breaks=min(old - new, default=""), new_breaks=min(new - old, default=""))


def _broken_by(program: Program, space: Space, runner: Runner) -> set[str]:
    broken = {each.old for each in WhatMustHold(space, runner).differences(program)}
    for twin in (each for each in space.family.twins if program_of({**each.given, **each.add}) <= program):
        check = AgainstItsTwin(space, runner, twin)
        if check.shown(without := check.fitted(program)) == program:
            for first in check.differences(without):
                excused = check.has_other_draws(without, first) or check.has_only_rounding(without, first)
                broken |= set() if excused else {twin.rule}
    return broken


def _without_effect(space: Space, runner: Runner, drawn: Drawn) -> tuple[str, ...]:
    """The options that changed nothing that a program notes: with any value, alone or in a few rows."""

    def has_an_effect(key: str) -> bool:
        alone = [program for choice, program in drawn.alone.items() if choice.key == key]
        for program in [*alone, *[row for row in drawn.rows if key in dict(row)][-_ROWS_FOR_AN_EFFECT:]]:
            without = frozenset(each for each in program if each.key != key)
            if differences(observe(runner, space, program), observe(runner, space, without)):
                return True
        return False

    options = dict.fromkeys(each.key for each in drawn.alone if "." in each.key)
    return tuple(key for key in options if not has_an_effect(key))
