"""The three checks of a program, none of which needs a written answer."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from torchmatrix.experiments.sweeping.programs import Program, Space, program_of
from torchmatrix.experiments.sweeping.running import Runner
from torchmatrix.experiments.sweeping.scripts import WATCHES, script_of
from torchmatrix.judge.observations import (
    DRAWN,
    TRAINING,
    Mismatch,
    Noted,
    broken_rules,
    differences,
    repeats_in,
)
from torchmatrix.matrix.families import Twin

_SECONDS, _SECONDS_IF_SLOW = 20, 180  # of computing, after which a program is taken never to end
_FINAL = "final weights"


@dataclass(frozen=True)
class Manner:
    """How a program is run."""

    watched: tuple[str, ...] = WATCHES
    seed: int = 0
    nudge: float = 0
    fresh: bool = False  # as a user would: the whole script, in a process of its own
    attempt: int = 0


USUAL = Manner()


def observe(runner: Runner, space: Space, program: Program, manner: Manner = USUAL) -> Noted:
    slow = any(each.fits(space.family.slow) for each in program)
    return runner.run(
        script_of(space, program, manner.watched, manner.seed, manner.nudge),
        _SECONDS_IF_SLOW if slow else _SECONDS,
        int(dict(program).get("ranks", 1)),
        None if slow or manner.fresh else space.family.reset,
        manner.attempt,
    )


def observe_all(runners: Sequence[Runner], space: Space, programs: Sequence[Program]) -> list[tuple[Noted, ...]]:
    """Each program on each side. The sides run at the same time."""
    return list(zip(*_at_once(runners, space, programs, USUAL)))


class Check(abc.ABC):
    """Sets two runs of a program side by side."""

    rule = ""  # what a difference breaks. Between two releases, it breaks none

    def __init__(self, space: Space) -> None:
        self.space = space

    @abc.abstractmethod
    def runs(self, program: Program, manner: Manner = USUAL) -> Sequence[Noted]: ...

    def differences(self, program: Program, manner: Manner = USUAL) -> list[Mismatch]:
        one, other = self.runs(program, manner)
        return differences(one, other)

    def shown(self, program: Program) -> Program:
        """The program whose script shows what was found."""
        return program

    def may_be_drawn(self, difference: Mismatch) -> bool:
        return difference.name in DRAWN

    def has_other_draws(self, program: Program, difference: Mismatch) -> bool:
        """Whether both runs draw it from the seed, and differ only as two seeds do."""
        if not self.may_be_drawn(difference):
            return False
        usual, reseeded = self.runs(program), self.runs(program, Manner(seed=10))
        by_seed = (any(each.name == difference.name for each in differences(*two)) for two in zip(usual, reseeded))
        alike = (len({repr(repeats_in(each, difference.name)) for each in two}) == 1 for two in (usual, reseeded))
        return all(by_seed) and any(alike) if difference.name in DRAWN else any(by_seed)

    def has_only_rounding(self, program: Program, difference: Mismatch) -> bool:
        """Whether the training is inexact, and moves a tenth as far when its first weights move by one last bit."""
        one, other = self.runs(program)
        if difference.gap is None or not any(each.subject in TRAINING for each in differences(one, other, 0)):
            return False
        half = any("16" in str(each) for each in program)

        def moves(manner: Manner) -> bool:
            found = differences(one, self.runs(program, manner)[0], (difference.gap or 0) / 10)
            return any(each.name == difference.name for each in found)

        return moves(Manner(nudge=2**-7 if half else 2**-22)) and not moves(Manner(attempt=1))  # that is a race


class BetweenReleases(Check):
    def __init__(self, space: Space, old: Runner, new: Runner) -> None:
        super().__init__(space)
        self._runners = old, new

    def runs(self, program: Program, manner: Manner = USUAL) -> Sequence[Noted]:
        return [side[0] for side in _at_once(self._runners, self.space, [program], manner)]


class AgainstItsTwin(Check):
    """A run against itself with an addition, which must not change its final weights."""

    def __init__(self, space: Space, runner: Runner, twin: Twin) -> None:
        super().__init__(space)
        self._runner, self._twin, self.rule = runner, twin, twin.rule

    def fitted(self, program: Program) -> Program:
        """Without the choices that the twin makes itself, or that would rightly part the two."""
        own = {*self._twin.add, *self._twin.given}
        unfit = [each for each in program if each.key in own or each.fits(self._twin.unless)]
        return self.space.without(program, unfit)

    def shown(self, program: Program) -> Program:
        return program | program_of({**self._twin.given, **self._twin.add})

    def runs(self, program: Program, manner: Manner = USUAL) -> Sequence[Noted]:
        both = (program | program_of(self._twin.given), self.shown(program))
        return [observe(self._runner, self.space, each, manner) for each in both]

    def differences(self, program: Program, manner: Manner = USUAL) -> list[Mismatch]:
        one, other = (each.only(_FINAL) for each in self.runs(program, manner))
        return [each for each in differences(one, other) if each.name == _FINAL]

    def may_be_drawn(self, difference: Mismatch) -> bool:
        return not self._twin.same_draws


class WhatMustHold(Check):
    def __init__(self, space: Space, runner: Runner) -> None:
        super().__init__(space)
        self._runner = runner

    def runs(self, program: Program, manner: Manner = USUAL) -> Sequence[Noted]:
        return [observe(self._runner, self.space, program, manner)]

    def differences(self, program: Program, manner: Manner = USUAL) -> list[Mismatch]:
        return broken_rules(self.runs(program, manner)[0])

    def has_only_rounding(self, program: Program, difference: Mismatch) -> bool:
        return False


def _at_once(runners: Sequence[Runner], space: Space, programs: Sequence[Program], how: Manner) -> list[list[Noted]]:
    pool = ThreadPoolExecutor(len(runners))
    try:
        return list(pool.map(lambda runner: [observe(runner, space, each, how) for each in programs], runners))
    finally:
        pool.shutdown(wait=False)  # after Ctrl-C, a thread ends when its runner does
