"""A whole sweep: of one release against another, or of one by itself."""

from __future__ import annotations

import contextlib
import datetime
import functools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torchmatrix.base.errors import NotMeasured
from torchmatrix.base.listener import Listener
from torchmatrix.base.wording import label
from torchmatrix.experiments.sweeping.checks import (
    AgainstItsTwin,
    BetweenReleases,
    Check,
    WhatMustHold,
    observe,
    observe_all,
)
from torchmatrix.experiments.sweeping.drawing import Drawn, draw
from torchmatrix.experiments.sweeping.hunting import Shrunk, hunt
from torchmatrix.experiments.sweeping.programs import PLAIN, Program, Space, program_of
from torchmatrix.experiments.sweeping.running import Runner, SweptSide, runner_in
from torchmatrix.experiments.sweeping.scripts import script_of
from torchmatrix.judge.observations import Noted, differences
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.families import Family, load_families
from torchmatrix.results.changes import Coverage, Found, Sweep
from torchmatrix.results.scrub import scrub
from torchmatrix.session.runner import Session

_TRIES_FOR_A_ROW = 2  # programs that shrinking may run
_TOLD_EVERY = 50  # programs
_ROWS_FOR_AN_EFFECT = 3  # in which an option that does nothing alone is looked at


@dataclass(frozen=True)
class Effort:
    seed: int = 0
    rows: int | None = None  # in place of each family's own number


def sweep(session: Session, sides: Sequence[SweptSide], effort: Effort) -> Sweep:
    """With two sides, the changes from the first to the second. With one, the rules that it breaks."""
    started, families = time.monotonic(), _families_for(session.matrix, sides)
    apart = all(each.is_a_release for each in sides) and len({each.python for each in sides}) == len(sides)
    with contextlib.ExitStack() as held:
        runners = [held.enter_context(runner_in(session, s, _seen_in(s.python) if apart else {})) for s in sides]
        parts = [_of_one_family(family, runners, effort, session.listener) for family in families]
    return Sweep(
        old=sides[0].stack if sides[1:] else {},
        new=sides[-1].stack,
        beside=tuple(each.beside for each in sides),
        date=datetime.date.today().isoformat(),
        seed=effort.seed,
        runs=sum(each.runs for each in runners),
        seconds=round(time.monotonic() - started, 1),
        coverage=tuple(coverage for coverage, _ in parts),
        found=tuple(each for _, found in parts for each in found),
    )


@functools.lru_cache(maxsize=2)
def _seen_in(python: Path) -> dict[str, Noted]:
    """In a row of releases, each runs its programs once, and not again as the next one's reference."""
    return {}


def _families_for(matrix: Matrix, sides: Sequence[SweptSide]) -> list[Family]:
    """Those of the packages that differ. Where no library does, those of every library, or else torch's."""

    def differs(name: str) -> bool:
        return len({matrix.version_in(each.stack, name) for each in sides}) > 1

    every = load_families()
    usable = [f for f in every if all(matrix.holds({f.library: "", **f.when}, side.cell.stack) for side in sides)]
    of_libraries = [each for each in usable if each.library != "torch"]
    named = {matrix.distributions[name].name for side in sides for name, _ in side.cell.libraries}
    untried = named - {name for each in of_libraries for name in (each.library, *each.also_sweeps)}
    if any(map(differs, untried)) or not (of_libraries if named else usable):
        libraries = ", ".join(dict.fromkeys(each.library for each in every))
        stacks = " against ".join(label(each.stack) for each in sides)
        raise NotMeasured(f"No programs suit {stacks}. There are some for two releases of: {libraries}.")
    changed = [each for each in usable if any(map(differs, (each.library, *each.also_sweeps)))]
    return changed if any(each in of_libraries for each in changed) else of_libraries or usable


def _of_one_family(
    family: Family, runners: Sequence[Runner], effort: Effort, listener: Listener
) -> tuple[Coverage, list[Found]]:
    def tell(message: str) -> None:
        listener.progress(f"{family.name}: {message}")

    def run(programs: Sequence[Program]) -> list[tuple[Noted, ...]]:
        observed = []
        for start in range(0, len(programs), _TOLD_EVERY):
            tell(f"running programs, {runners[-1].runs} so far")
            observed += observe_all(runners, space, programs[start : start + _TOLD_EVERY])
        return observed

    space, rows = Space(family, [each.signatures(family) for each in runners]), effort.rows or family.rows
    drawn = draw(space, run, effort.seed, rows)
    programs, found, left = list(dict.fromkeys([PLAIN, *drawn.alone.values(), *drawn.rows])), [], 0
    for check, own in _checks(space, runners, programs, drawn):
        hunted = hunt(check, own, _TRIES_FOR_A_ROW * rows, tell)
        found += [_blamed(_found(check, each), each.program, space, runners) for each in hunted.findings]
        left += hunted.left
    idle = _without_effect(space, runners[0], drawn) if len(runners) == 1 else ()
    counts = len(programs), drawn.unanswered, left, drawn.pairs, drawn.pairs_met
    return Coverage(family.name, *counts, tuple(space.lacking_values), idle), found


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


def _found(check: Check, finding: Shrunk) -> Found:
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
