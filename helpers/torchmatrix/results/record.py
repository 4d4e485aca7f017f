"""What is known about one cell on one target."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

STALE = "It passed, but the known issue"  # how the reason starts where a scenario failed only by passing


class _Word(str, enum.Enum):
    def __str__(self) -> str:
        return str(self.value)


class Outcome(_Word):
    PASSED = "passed"
    FAILED = "failed"
    HUNG = "hung"
    CRASHED = "crashed"
    KNOWN_ISSUE = "known-issue"
    UNSUPPORTED = "unsupported"
    NEEDS_HARDWARE = "needs-hardware"
    ERROR = "error"

    @property
    def went_wrong(self) -> bool:
        """The scenario ran, and did not agree with its reference."""
        return self in (Outcome.FAILED, Outcome.HUNG, Outcome.CRASHED)

    @property
    def ran(self) -> bool:
        return self.went_wrong or self in (Outcome.PASSED, Outcome.KNOWN_ISSUE)

    @property
    def red(self) -> bool:
        return self.went_wrong or self is Outcome.ERROR


class Status(_Word):
    RAN = "ran"
    UNINSTALLABLE = "uninstallable"
    BROKEN_IMPORT = "broken-import"
    ERROR = "error"


class Evidence(_Word):
    GPU = "gpu"
    GPU_SHARED = "gpu-shared"
    GPU_SIMULATED = "gpu-simulated"
    CPU = "cpu"
    CPU_STAND_IN = "cpu-stand-in"


@dataclass(frozen=True)
class RankFailure:
    rank: int
    message: str
    detail: str = ""  # the traceback or the stack


@dataclass(frozen=True)
class Scenario:
    id: str
    outcome: Outcome
    evidence: Evidence | None = None  # None where nothing ran
    seconds: float = 0.0
    reason: str = ""
    features: tuple[str, ...] = ()
    timing: bool = False  # a comparison of speed, which never counts towards compatibility
    measurements: Mapping[str, Any] = field(default_factory=dict)
    failures: tuple[RankFailure, ...] = ()  # the first cause leads
    known_issue: str = ""

    @property
    def against_the_versions(self) -> bool:
        """It shows that the versions misbehave, which neither slowness nor an outdated known issue does."""
        wrong = self.outcome.went_wrong or self.outcome is Outcome.KNOWN_ISSUE
        return wrong and not self.timing and not self.reason.startswith(STALE)


@dataclass(frozen=True)
class Result:
    versions: Mapping[str, str]  # as the cell reported them; as asked for where it never started
    target: str
    status: Status
    scenarios: tuple[Scenario, ...] = ()
    reason: str = ""  # why the status is not "ran"
    known_issue: str = ""  # the known issue that explains that status
    date: str = ""
    seconds: float = 0.0
    suite: str = ""  # digest of the scenarios and of the code that runs them
    lock: str = ""  # digest of the lock; empty for --here
    hardware: Mapping[str, Any] = field(default_factory=dict)
    declared: Mapping[str, str] = field(default_factory=dict)  # library -> the torch range that it declares
    packages: Mapping[str, str] = field(default_factory=dict)  # other packages that often decide the outcome
    extra_pins: tuple[str, ...] = ()  # what the lock adds to a plain install
    selection: tuple[str, ...] = ()  # pytest arguments; empty where the whole default set ran
    variant: str = ""  # what sets the run apart from the matrix's own cell, such as "here" or "shared-gpus"

    @property
    def ran(self) -> bool:
        return any(scenario.outcome.ran for scenario in self.scenarios)

    @property
    def red(self) -> bool:
        unexplained = self.status is not Status.RAN and not self.known_issue
        return unexplained or any(scenario.outcome.red for scenario in self.scenarios)

    @property
    def stack(self) -> dict[str, str]:
        """torch and the libraries, without Python and without local parts such as +cu121."""
        return {name: version.partition("+")[0] for name, version in self.versions.items() if name != "python"}

    @property
    def label(self) -> str:
        return ", ".join(f"{name} {version}" for name, version in self.versions.items() if name != "python")
