"""`probe`: installs each release beside an old and a new torch, and uses it once, with no pytest to hide a fault."""

from __future__ import annotations

import contextlib
import datetime
import json
import re
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from torchmatrix.base import paths
from torchmatrix.base.errors import BadInput, MachineFault, Uninstallable, did_you_mean
from torchmatrix.catalogue import files
from torchmatrix.catalogue.hazards import load_hazards
from torchmatrix.catalogue.probes import FILE, Probe, load_probes, versions_of
from torchmatrix.catalogue.releases import Metadata, load_catalogue
from torchmatrix.catalogue.resolving import Order, resolve
from torchmatrix.catalogue.settings import FirstUse, ProbeTorch, load_settings
from torchmatrix.environments.installer import run_uv
from torchmatrix.environments.scratch import scratch_folder
from torchmatrix.machine.blame import is_machine_fault
from torchmatrix.machine.keeper import kept
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.known_issues import KnownIssue, load_known_issues
from torchmatrix.matrix.ranges import admits, series
from torchmatrix.results.scrub import scrub
from torchmatrix.session.runner import Session

_SERVER = paths.PACKAGE / "inject" / "probe_server.py"
_SEEN_BY_TORCH = ("numpy", "packaging", "setuptools")  # it imports them if they are there, declared or not
_MOST_SERVERS = 6
_MOST_ATTEMPTS = 8


def probe_releases(session: Session, names: Sequence[str], said: Callable[[str, Probe], None]) -> None:
    """Those that have no record yet, and again those whose failure a hazard now mends. Each is stored at once."""
    settings, catalogue, stored = load_settings(), load_catalogue(), load_probes()
    for name in (name for name in names if name not in settings.probes):
        raise BadInput(f"The catalogue has no probe for {name}. {did_you_mean(name, settings.probes)}")
    records = {name: list(stored.of(name)) for name in stored.names}
    hazards = load_hazards(load_known_issues(session.matrix))
    for torch in settings.probe_torches:
        with contextlib.ExitStack() as stack:
            bench = _Bench(session, torch, stack, catalogue.names)
            for name in names or settings.probes:
                use, own = settings.probes[name], records.setdefault(name, [])
                library = session.matrix.distributions.get(name)
                code = settings.probes[use.like or name].code.replace(
                    "{module}", library.imports[name][0] if library else ""
                )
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
    """Of every hazard that holds, if one of those that have a mend explains the failure. The probed release stays."""
    mendable = (hazard for hazard in hazards if hazard.add and name not in (Requirement(t).name for t in hazard.add))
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

    today = datetime.datetime.now(datetime.timezone.utc).date().isoformat()
    files.write(FILE, today, {name: sorted(own, key=order) for name, own in records.items() if own})


class _Bench:
    """One torch with just its own dependencies. Every other package is a folder, which probes share."""

    def __init__(
        self, session: Session, torch: ProbeTorch, stack: contextlib.ExitStack, recorded: Sequence[str]
    ) -> None:
        self._session, self._torch, self._stack, self._recorded = session, torch, stack, recorded
        self._base: Mapping[str, str] = {}
        self._newest: Mapping[str, str] = {}
        self._python = self._work = Path()
        self._servers: dict[tuple[str, ...], subprocess.Popen[str]] = {}
        stack.callback(self._stop_all)

    def probe(self, name: str, version: str, also: Sequence[str], added: tuple[str, ...], code: str) -> Probe:
        self._prepare()
        limits = (f"{other}<={newest}" for other, newest in self._newest.items() if other != name)
        (self._work / "limits.txt").write_text("\n".join([*self._session.resolver.forbidden(), *limits]))
        try:
            pins = self._resolved([f"{name}=={version}", *also, *added])
            layers = {each: self._layer(each, v) for each, v in pins.items() if self._base.get(each) != v}
        except Uninstallable as failure:
            return self._record(version, added, _last_error(str(failure)), {})
        early = tuple(layers.pop(each) for each in sorted(layers) if each in self._base or each in _SEEN_BY_TORCH)
        error = self._ask(early, {"layers": list(layers.values()), "code": code})
        if is_machine_fault(error) or error.startswith("The process ended"):
            raise MachineFault(f"The probe of {name} {version} says nothing about it: {error}. Run it again.")
        return self._record(version, added, error, {n: v for n, v in pins.items() if n not in (name, "torch")})

    def _record(self, version: str, added: tuple[str, ...], error: str, pins: Mapping[str, str]) -> Probe:
        error = scrub(re.sub(r" \(/[^()]*\)", "", error), [self._work])
        packages = {name: each for name, each in pins.items() if name in self._recorded}
        return Probe(version, self._torch.torch, self._torch.python, added, error[:400], packages)

    def _prepare(self) -> None:
        if not self._base:
            session, cell = self._session, Cell(self._torch.python, self._torch.torch)
            lock = session.resolver.torch_alone(cell)
            self._python = self._stack.enter_context(session.ready(cell, lock))
            self._work, self._base = self._stack.enter_context(scratch_folder(session.cache)), lock.versions
            self._newest = dict(self._limits())

    def _resolved(self, wanted: Sequence[str]) -> dict[str, str]:
        """With any limit on torch set aside, and torch's own dependencies as they are installed where those fit."""
        pins, limits, torch = (self._work / name for name in ("pins.txt", "limits.txt", "torch.txt"))
        pins.write_text("".join(f"{name}=={each}\n" for name, each in self._base.items() if name not in _SEEN_BY_TORCH))
        torch.write_text(f"torch=={self._torch.torch}")
        options = [f"--python={self._python}", f"--overrides={torch}", f"--constraints={limits}", "-o", str(pins)]
        run_uv(["pip", "compile", "-", *options], self._session.cache.folder("metadata"), "\n".join(["torch", *wanted]))
        return dict(re.findall(r"^([\w.-]+)==([^\s;]+)", pins.read_text(), re.MULTILINE))

    def _limits(self) -> Iterator[tuple[str, str]]:
        """Other packages keep to what they declare, so the newest release that admits this torch is their limit."""
        catalogue, settings = load_catalogue(), load_settings()
        for name in (*settings.companions, *settings.others):
            ranges = [(each, each.range_of("torch", self._torch.python)) for each in catalogue.releases(name)]
            fitting = [each for each, wanted in ranges if wanted and admits(wanted, self._torch.torch)]
            if fitting:
                yield name, fitting[-1].version

    def _layer(self, name: str, version: str) -> str:
        folder = self._work / f"{name}-{version}"
        if not folder.is_dir():
            draft = folder.with_name(f"{folder.name}.draft")
            command = [
                "pip",
                "install",
                f"--python={self._python}",
                f"--target={draft}",
                "--no-deps",
                f"{name}=={version}",
            ]
            run_uv(command, self._work / "downloads")
            draft.rename(folder)
        return str(folder)

    def _ask(self, early: tuple[str, ...], request: object) -> str:
        if early not in self._servers:
            for key in list(self._servers)[: 1 - _MOST_SERVERS]:
                self._stop(key)
            environ = {"HOME": str(self._work), "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "LANG": "C.UTF-8"}
            self._servers[early] = subprocess.Popen(
                kept([str(self._python), "-I", str(_SERVER), *early]),
                env={**environ, "PATH": f"{self._python.parent}:/usr/bin:/bin"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
            )
        server = self._servers[early]
        assert server.stdin and server.stdout
        server.stdin.write(json.dumps(request) + "\n")
        server.stdin.flush()
        return str(json.loads(server.stdout.readline() or '"The process ended before its first probe"'))

    def _stop_all(self) -> None:
        for key in list(self._servers):
            self._stop(key)

    def _stop(self, key: tuple[str, ...]) -> None:
        with self._servers.pop(key) as server:
            server.terminate()


def _last_error(complaint: str) -> str:
    """Of a build that failed, its exception. Otherwise uv's own words."""
    raised = re.findall(r"^\s*([\w.]*(?:Error|Exception)\b.*)", complaint, re.MULTILINE)
    failed = re.search(r"Failed to (?:download and )?build `([^`]+)`", complaint)
    return f"{failed[1]} cannot be built: {''.join(raised[-1:])}" if failed else " ".join(complaint.split())
