"""A question about a stack, and the answer. Every command and page prints this one record."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from torchmatrix.catalogue.builds import UsersGpu
from torchmatrix.judge.examining import Examination
from torchmatrix.judge.verdicts import Basis, Flaw, Verdict
from torchmatrix.results.record import Evidence, Hardware, Outcome, Status, Word

REAL_GPUS = (Hardware.GPU, Hardware.GPU_SHARED)


@dataclass(frozen=True)
class Question:
    features: tuple[str, ...] = ()  # only these decide
    strict: bool = False  # each known issue decides, unless it is a change on purpose
    hardware: tuple[Hardware, ...] = (Hardware.CPU, *REAL_GPUS)  # whose results count
    python: str = ""  # such as 3.10
    tolerated: frozenset[str] = frozenset()  # known issues that stay caveats, even where they reach the source
    gpu: UsersGpu | None = None  # that torch's build must run on


class Ground(Word):
    """What a verdict on torch with a library rests on, the strongest first."""

    MEASURED = "measured"
    SERIES = "same-series"
    TORCHES = "other-torches"
    PROBES = "probes"
    NOTHING = "nothing"


@dataclass(frozen=True)
class Measurement:
    """The results of one cell, in brief."""

    versions: Mapping[str, str]
    packages: Mapping[str, str]
    target: str
    variant: str
    hardware: Hardware
    date: str
    status: Status
    evidence: tuple[Evidence, ...]
    outcomes: Mapping[str, int]
    source: str  # "published" or "own"

    @classmethod
    def of(cls, cell: Examination, published: bool) -> Measurement:
        result, outcomes = cell.result, Counter(scenario.outcome for scenario in cell.counted)
        return cls(
            versions={"python": result.versions.get("python", ""), **result.stack},
            packages=result.packages,
            target=result.target,
            variant=result.variant,
            hardware=cell.measured.hardware,
            date=result.date,
            status=result.status,
            evidence=tuple(sorted(cell.evidence[""])),
            outcomes={outcome.value: outcomes[outcome] for outcome in Outcome if outcomes[outcome]},
            source="published" if published else "own",
        )

    @property
    def stack(self) -> dict[str, str]:
        return {name: version for name, version in self.versions.items() if name != "python"}

    @property
    def python(self) -> str:
        return ".".join(self.versions["python"].split(".")[:2])


@dataclass(frozen=True)
class Support:
    """The evidence for a whole stack, or for torch with one of its libraries."""

    asked: Mapping[str, str]
    ground: Ground
    indicates: Verdict
    measured: tuple[Measurement, ...] = ()
    probed: tuple[Mapping[str, str], ...] = ()


@dataclass(frozen=True)
class Mend:
    changes: tuple[str, ...]  # requirements
    command: str
    stack: Mapping[str, str]  # torch and the libraries, after it
    basis: Basis  # of the verdict that the stack then works
    leaves: tuple[str, ...] = ()  # the problems that only their workaround mends, by known issue
    holds: tuple[str, ...] = ()  # the pins that the command adds to the changes, so that pip moves nothing else
    removes: tuple[str, ...] = ()  # the lines that must first leave the file, each by its package, or else by its place


@dataclass(frozen=True)
class FreshInstall:
    python: str
    catalogue_date: str
    versions: Mapping[str, str]  # of the catalogue's packages; empty where pip would install nothing
    assumptions: tuple[str, ...]


@dataclass(frozen=True)
class Installed:
    """What `check --install` tried."""

    python: str
    packages: int
    imports: int
    trained: bool  # torch took a step


@dataclass(frozen=True)
class Answer:
    """The fields are the keys of --json."""

    verdict: Verdict
    basis: Basis
    assessed: Mapping[str, str] | None  # the exact versions of torch and the libraries
    problems: tuple[Flaw, ...] = ()
    caveats: tuple[Flaw, ...] = ()
    doubts: tuple[str, ...] = ()  # why it is unknown
    evidence: tuple[Support, ...] = ()
    notes: tuple[str, ...] = ()
    # The rest are for a stack that was read from a file or an environment.
    mend: Mend | None = None
    source: str = ""
    found: Mapping[str, str] | None = None
    install: FreshInstall | None = None
    installed: Installed | None = None
    build: str = ""  # of torch, such as cu121
    gpu: UsersGpu | None = None
    judged: tuple[str, ...] = ()  # of the listed packages
    not_judged: tuple[str, ...] = ()
    platforms: tuple[str, ...] = ()
