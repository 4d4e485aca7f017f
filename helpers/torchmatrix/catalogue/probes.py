"""What `torchmatrix probe` saw: each release, installed as pip would beside a torch, and then imported and used."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import msgspec

from torchmatrix.catalogue import files
from torchmatrix.catalogue.boundaries import load_boundaries
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.known_issues import KnownIssue
from torchmatrix.matrix.ranges import ABSENT

FILE = "probes.json"


class Probe(msgspec.Struct, frozen=True, array_like=True):
    version: str
    torch: str
    python: str
    added: tuple[str, ...]  # requirements beyond a plain install, which mend the hazards that earlier probes met
    error: str  # empty where it worked
    packages: dict[str, str]  # of the catalogue; empty where it could not be installed

    def summary(self, name: str) -> str:
        beside = ", ".join([f"torch {self.torch}", *self.added])
        return f"{name} {self.version} with {beside}: {self.error or 'it works'}"


class _ProbesFile(msgspec.Struct):
    packages: dict[str, msgspec.Raw]


class Probes:
    def __init__(self, packages: Mapping[str, msgspec.Raw]) -> None:
        self._raw, self.names = packages, list(packages)
        self._decoded: dict[str, Sequence[Probe]] = {}

    def of(self, name: str) -> Sequence[Probe]:
        if name not in self._decoded:
            self._decoded[name] = msgspec.json.decode(self._raw.get(name, b"[]"), type=list[Probe])
        return self._decoded[name]


def load_probes() -> Probes:
    path = files.path_of(FILE)
    return Probes(files.read(path, _ProbesFile).packages if path.is_file() else {})


def versions_of(name: str, probe: Probe, packages: Sequence[str]) -> dict[str, str]:
    """As hazards take them. `packages` are the catalogue's, of which those that the probe lacked are absent."""
    absent = dict.fromkeys(packages, ABSENT)
    return {**absent, **probe.packages, "python": probe.python, "torch": probe.torch, name: probe.version}


def mispredicted(
    matrix: Matrix, probes: Probes, hazards: Sequence[KnownIssue], packages: Sequence[str]
) -> Iterator[str]:
    """Each failure that no hazard explains, and each success that one rules out. A conflict needs no hazard."""
    importers = load_boundaries().keys()
    for name in probes.names:
        for probe in (each for each in probes.of(name) if "No solution found" not in each.error):
            versions = versions_of(name, probe, packages)
            holding = [hazard for hazard in hazards if hazard.affects(matrix, versions)]
            # A package with boundaries may only have come along, and then the probe need not import it.
            sure = (each for each in holding if not each.some_uses_only and each.packages[0] not in importers - {name})
            if not probe.error and (stopping := list(sure)):
                yield f"{probe.summary(name)}, though {stopping[0].id} holds"
            elif probe.error and not any(hazard.error.search(probe.error) for hazard in holding):
                yield probe.summary(name)
