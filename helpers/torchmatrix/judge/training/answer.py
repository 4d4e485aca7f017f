"""What `compare` answers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from torchmatrix.base.errors import Exit
from torchmatrix.judge.training.kinds import Difference, StepGap
from torchmatrix.judge.training.suspects import Suspect
from torchmatrix.results.record import Word


class Likeness(Word):
    """Of two trainings, the worst first."""

    FAILS = "fails"
    DIFFERENT = "different"
    NOT_REPEATABLE = "not-repeatable"
    NO_STEPS = "no-steps"
    ROUNDING = "rounding"
    SAME = "same"

    @property
    def exit_status(self) -> Exit:
        return (Exit.RED, Exit.NOTHING_RAN, Exit.OK)[list(Likeness).index(self) // 2]


@dataclass(frozen=True)
class SideSeen:
    asked: str  # as the user wrote it
    imported: Mapping[str, str] = field(default_factory=dict)  # Python, torch and the libraries
    steps: int = 0
    stopped: bool = False  # after those steps, by compare
    ranks: int = 0
    device: str = ""  # "CPU", "simulated GPU", or a GPU's name
    step_seconds: float | None = None  # the median, without the recorder
    peak_memory: int | None = None  # of the largest rank, in bytes
    peak_gpu_memory: int | None = None
    losses: tuple[float | None, ...] = ()  # of the lowest rank, where each side went its own way
    failure: str = ""
    log: str = ""  # the file with the output of that failure
    versions: Mapping[str, str] = field(default_factory=dict)  # of every package, where it failed
    explained: tuple[str, ...] = ()  # what `explain` makes of it


@dataclass(frozen=True)
class Culprit:
    """What --bisect found."""

    package: str = ""  # empty where it found none
    last_good: str = ""
    first_bad: str = ""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class TrainingAnswer:
    verdict: Likeness
    old: SideSeen
    new: SideSeen
    reason: str = ""  # for a verdict that has no first difference
    steps: int = 0  # that were compared
    cut_short: str = ""  # why no more were
    first: Difference | None = None
    clues: tuple[str, ...] = ()
    later: tuple[Difference, ...] = ()  # the first of each other kind
    past_the_draws: str = ""  # what differs once both sides are made to draw the same random numbers
    suspects: tuple[Suspect, ...] = ()
    gaps: tuple[StepGap, ...] = ()
    followed: bool = True  # those are with NEW kept on OLD's weights, which a saved side does not allow
    also_differs: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # other packages: OLD's and NEW's
    not_imported: tuple[str, ...] = ()  # those of `also_differs` that the command never imported
    not_seen: tuple[str, ...] = ()
    bisect: Culprit | None = None
    resume: TrainingAnswer | None = None

    @property
    def worst(self) -> TrainingAnswer:
        """Itself or its resumed run, whichever decides."""
        return min(filter(None, [self, self.resume]), key=lambda each: list(Likeness).index(each.verdict))
