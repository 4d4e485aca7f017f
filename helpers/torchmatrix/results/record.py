"""What is known about one cell on one target."""

from __future__ import annotations

import enum
import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Optional

# Optional, and not `| None`: the controller reads these annotations as it decodes, also on Python 3.9.
# ruff: noqa: UP045

SHARED, SIMULATED = "shared-gpus", "simulated-gpus"  # the parts of a variant that name its hardware
CONTRIBUTED = "contributed"  # the part of a variant, and the subfolder, for what people have run on their own GPUs
PORTABILITY = "portability"  # the measurement, and the subfolder for the results that hold it
# Arguments that leave out no scenario that counts.
_LEAVES_OUT_NOTHING = re.compile(r"-m|not timing|--tm-slow|-[vqs]+|-n ?\d*|--numprocesses=?\d*|\d+")
# Arguments under which a scenario can go wrong through no fault of the versions.
_CHANGES_THE_RULES = re.compile(
    r"(--plant|--tm-timeout|--time-tolerance|--timeout|--pythonwarnings|--override-ini)(=.*)?|-[Wo].*", re.DOTALL
)


class Word(str, enum.Enum):
    """One of a closed set of words, which prints as itself."""

    def __str__(self) -> str:
        return str(self.value)


class Outcome(Word):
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
        return self in _WENT_WRONG

    @property
    def ran(self) -> bool:
        return self in RAN

    @property
    def red(self) -> bool:
        return self in _WENT_WRONG or self is Outcome.ERROR


_WENT_WRONG = frozenset({Outcome.FAILED, Outcome.HUNG, Outcome.CRASHED})
RAN = _WENT_WRONG | {Outcome.PASSED, Outcome.KNOWN_ISSUE}


class Status(Word):
    RAN = "ran"
    UNINSTALLABLE = "uninstallable"
    BROKEN_IMPORT = "broken-import"
    ERROR = "error"

    @property
    def unusable(self) -> bool:
        return self in (Status.UNINSTALLABLE, Status.BROKEN_IMPORT)

    @property
    def label(self) -> str:
        words = {"uninstallable": "it cannot be installed", "broken-import": "it cannot be imported"}
        return words.get(self.value, "it ran" if self is Status.RAN else "the run itself failed")


class Evidence(Word):
    GPU = "gpu"
    GPU_SHARED = "gpu-shared"
    GPU_SIMULATED = "gpu-simulated"
    CPU = "cpu"
    CPU_STAND_IN = "cpu-stand-in"

    @property
    def on_cpu(self) -> bool:
        return self in (Evidence.CPU, Evidence.CPU_STAND_IN)

    @property
    def label(self) -> str:
        return "CPU, with a stand-in for CUDA" if self is Evidence.CPU_STAND_IN else Hardware(self.value).label


class Hardware(Word):
    """What a whole run was on. Results of different kinds are never folded into one."""

    CPU = "cpu"
    GPU = "gpu"
    GPU_SHARED = "gpu-shared"
    GPU_SIMULATED = "gpu-simulated"

    @property
    def is_a_real_gpu(self) -> bool:
        return self in (Hardware.GPU, Hardware.GPU_SHARED)

    @property
    def label(self) -> str:
        return {"cpu": "CPU", "gpu": "GPU", "gpu-shared": "shared GPU", "gpu-simulated": "simulated GPU"}[self.value]


@dataclass(frozen=True)
class RankFailure:
    rank: int
    message: str
    detail: str = ""  # the traceback or the stack


@dataclass(frozen=True)
class Gap:
    """The largest difference that a comparison found."""

    what: str  # such as "0.weight" or "the loss"
    size: Optional[float] = None  # None where it is NaN or infinite, which JSON cannot hold
    allowed: float = 0.0
    step: Optional[int] = None  # counted from 1, with 0 for before training; None where the comparison has no steps

    @property
    def severity(self) -> float:
        return math.inf if self.size is None else self.size


@dataclass(frozen=True)
class Scenario:
    id: str
    outcome: Outcome  # with known issues applied
    evidence: Optional[Evidence] = None  # None where nothing ran
    seconds: float = 0.0
    reason: str = ""
    features: tuple[str, ...] = ()
    timing: bool = False  # a comparison of speed, which never counts towards compatibility
    measurements: Mapping[str, Any] = field(default_factory=dict)
    failures: tuple[RankFailure, ...] = ()  # the first cause leads
    known_issue: str = ""
    observed: Optional[Outcome] = None  # the outcome before known issues; None in old files, and for a brief pass
    exception: str = ""  # the class of the first cause, where that was raised
    gap: Optional[Gap] = None
    remark: str = ""  # the end of `reason`, where that is the judge's: a known issue does not fit what was observed

    @property
    def module(self) -> str:
        return self.id.partition("::")[0]

    @property
    def agreed(self) -> bool:
        """It ran and agreed with its reference, whether or not a known issue expected otherwise."""
        return (self.observed or self.outcome) is Outcome.PASSED

    @property
    def against_the_versions(self) -> bool:
        """It shows that the versions misbehave, which neither slowness nor an outdated known issue does."""
        return self.outcome.ran and not self.agreed and not self.timing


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
    suite: str = ""  # digest of all the modules' digests
    lock: str = ""  # digest of the lock; empty for --here
    hardware: Mapping[str, Any] = field(default_factory=dict)
    declared: Mapping[str, str] = field(default_factory=dict)  # library -> the torch range that it declares
    packages: Mapping[str, str] = field(default_factory=dict)  # other packages that often decide the outcome
    extra_pins: tuple[str, ...] = ()  # what the lock adds to a plain install
    selection: tuple[str, ...] = ()  # pytest arguments; empty where the whole default set ran
    variant: str = ""  # what sets the run apart from the matrix's own cell, such as "here" or "shared-gpus"
    modules: Mapping[str, str] = field(default_factory=dict)  # each that ran to its end -> digest of the code behind it
    probes: Mapping[str, bool] = field(default_factory=dict)  # behaviours of Python that its version does not tell
    interrupted: bool = False  # it was stopped before its last scenario
    subject: str = ""  # the project whose own tests these are; empty for torchmatrix's scenarios

    @cached_property
    def ran(self) -> bool:
        return any(scenario.outcome.ran for scenario in self.scenarios)

    @property
    def red(self) -> bool:
        unexplained = self.status is not Status.RAN and not self.known_issue
        return unexplained or any(scenario.outcome.red for scenario in self.scenarios)

    @cached_property
    def says_something(self) -> bool:
        """A scenario ran, or the cell was shown not to install or import."""
        return self.ran or self.status.unusable

    @property
    def is_whole(self) -> bool:
        """It went through the whole default set of scenarios."""
        stopped = self.interrupted or self.status is Status.ERROR
        return not stopped and all(map(_LEAVES_OUT_NOTHING.fullmatch, self.selection))

    @cached_property
    def met_errors(self) -> bool:
        return self.status is Status.ERROR or any(scenario.outcome is Outcome.ERROR for scenario in self.scenarios)

    @property
    def has_changed_rules(self) -> bool:
        """A fault was planted, or a limit changed."""
        return any(map(_CHANGES_THE_RULES.fullmatch, self.selection))

    @cached_property
    def measuring(self) -> list[Scenario]:
        """The scenarios that recorded something."""
        return [each for each in self.scenarios if each.measurements]

    @property
    def portability(self) -> list[Any]:
        return [each.measurements[PORTABILITY] for each in self.measuring if PORTABILITY in each.measurements]

    @property
    def is_compatibility_run(self) -> bool:
        """False where it affects no verdict: a planted fault, changed limits, portability, or a project's tests."""
        return not (self.has_changed_rules or self.subject or (self.selection and self.portability))

    @cached_property
    def ran_on(self) -> Hardware:
        if not self.target.startswith("gpu"):
            return Hardware.CPU
        evidence = {scenario.evidence for scenario in self.scenarios}
        if SIMULATED in self.variant or Evidence.GPU_SIMULATED in evidence:
            return Hardware.GPU_SIMULATED
        only_shared = Evidence.GPU_SHARED in evidence and Evidence.GPU not in evidence
        return Hardware.GPU_SHARED if SHARED in self.variant or only_shared else Hardware.GPU

    @property
    def is_contributed(self) -> bool:
        return CONTRIBUTED in self.departures

    @property
    def gpus_and_driver(self) -> str:
        """Such as "2 NVIDIA A100, driver 550.54". Empty on a CPU."""
        gpus = [f"{number} {name}" for name, number in Counter(self.hardware.get("gpus", ())).items()]
        return f"{' and '.join(gpus)}, driver {self.hardware.get('driver') or 'unknown'}" if gpus else ""

    @property
    def departures(self) -> set[str]:
        """What sets its environment apart from the matrix's own cell: its variant, less the hardware."""
        return set(self.variant.split("_")) - {"", SHARED, SIMULATED}

    @property
    def python(self) -> str:
        """Such as "3.10". Empty where the file does not say."""
        return ".".join(self.versions.get("python", "").split(".")[:2])

    @cached_property
    def stack(self) -> dict[str, str]:
        """torch and the libraries, without Python and without local parts such as +cu121."""
        return {name: version.partition("+")[0] for name, version in self.versions.items() if name != "python"}

    @property
    def label(self) -> str:
        return ", ".join(f"{name} {version}" for name, version in self.versions.items() if name != "python")
