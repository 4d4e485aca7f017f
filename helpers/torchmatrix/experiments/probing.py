"""`probe`: installs each release beside an old and a new torch, and uses it once."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence

from packaging.requirements import Requirement
from packaging.version import Version

from torchmatrix.base.errors import BadInput, did_you_mean
from torchmatrix.catalogue import files
from torchmatrix.catalogue.hazards import load_hazards
from torchmatrix.catalogue.probes import FILE, Probe, load_probes, versions_of
from torchmatrix.catalogue.releases import Metadata, load_catalogue
from torchmatrix.catalogue.resolving import Order, resolve
from torchmatrix.catalogue.settings import FirstUse, ProbeTorch, load_settings
from torchmatrix.experiments.bench import Bench
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.known_issues import KnownIssue, load_known_issues
from torchmatrix.matrix.ranges import admits, series
from torchmatrix.session.runner import Session

_MOST_ATTEMPTS = 8


def probe_releases(session: Session, names: Sequence[str], said: Callable[[str, Probe], None]) -> None:
    """Those that have no record yet, and again those whose failure a hazard now mends. Each is stored at once."""
    settings, catalogue, stored = load_settings(), load_catalogue(), load_probes()
    for name in (name for name in names if name not in {*settings.probes, *settings.imports}):
        raise BadInput(f"The catalogue has no probe for {name}. {did_you_mean(name, settings.probes)}")
    records = {name: list(stored.of(name)) for name in stored.names}
    hazards = load_hazards(load_known_issues(session.matrix))
    for torch in settings.probe_torches:
        with contextlib.ExitStack() as stack:
            bench = Bench(session, torch, stack, catalogue.names)
            for name in (name for name in names or settings.probes if name in settings.probes):
                use, own = settings.probes[name], records.setdefault(name, [])
                code = settings.probe_code(session.matrix, name)
                every = [each for each in catalogue.releases(name) if not each.number.is_prerelease]
                newest = {series(each.version): each for each in every if "yanked" not in each.marks}
                for release in newest.values() if use.newest_of_each_series else every:
                    if not _is_due(name, release, use, torch, settings.probe_torches):
                        continue
                    if resolve(catalogue, Order({name: f"=={release.version}"}), torch.python).to_compile:
                        continue  # a failure would be the compiler's
                    added: tuple[str, ...] = ()
                    for _ in range(_MOST_ATTEMPTS):
                        key = (release.version, torch.torch, added)
                        if (probe := next((p for p in own if (p.version, p.torch, p.added) == key), None)) is None:
                            own.append(probe := bench.probe(name, release.version, use.also, added, code))
                            _store(records)
                            said(name, probe)
                        versions = versions_of(name, probe, catalogue.names)
                        if not (more := _mends(session.matrix, hazards, name, versions, probe)):
                            break
                        added = (*added, *more)


def _mends(
    matrix: Matrix, hazards: Sequence[KnownIssue], name: str, versions: Mapping[str, str], probe: Probe
) -> list[str]:
    """Of every hazard that holds, if one of those that have a mend explains the failure. The probed release stays,
    and so does torch."""
    mendable = (h for h in hazards if h.add and {name, "torch"}.isdisjoint(Requirement(t).name for t in h.add))
    holding = [hazard for hazard in mendable if hazard.affects(matrix, versions)]
    if not any(hazard.error.search(probe.error) for hazard in holding):
        return []
    return sorted({text for hazard in holding for text in hazard.add} - {*probe.added})


def _is_due(name: str, release: Metadata, use: FirstUse, torch: ProbeTorch, torches: Sequence[ProbeTorch]) -> bool:
    if name == "torch":
        return release.version == torch.torch
    if release.number < Version(use.since) or not release.serves(torch.python):
        return False
    if use.torches:
        return torch.torch in use.torches
    declared = [
        each for each in torches if release.serves(each.python) and admits(release.range_of("torch"), each.torch)
    ]
    return torch == torches[-1] or torch in declared[:1] or (torch.always and torch in declared)


def _store(records: Mapping[str, Sequence[Probe]]) -> None:
    def order(probe: Probe) -> tuple[Version, Version, int]:
        return Version(probe.version), Version(probe.torch), len(probe.added)

    files.write(FILE, {name: sorted(own, key=order) for name, own in records.items() if own})
