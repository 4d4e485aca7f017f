"""Installs a release beside one torch, and runs some code on it, with no pytest to hide a fault."""

from __future__ import annotations

import contextlib
import json
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from torchmatrix.base import paths
from torchmatrix.base.errors import MachineFault, Uninstallable
from torchmatrix.catalogue.probes import Probe
from torchmatrix.catalogue.releases import load_catalogue
from torchmatrix.catalogue.settings import ProbeTorch, load_settings
from torchmatrix.environments.installer import run_uv
from torchmatrix.environments.scratch import scratch_folder
from torchmatrix.machine.blame import is_machine_fault
from torchmatrix.machine.keeper import kept
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.ranges import admits
from torchmatrix.readers.errors import last_line
from torchmatrix.results.scrub import scrub
from torchmatrix.session.runner import Session

_SERVER = paths.PACKAGE / "inject" / "probe_server.py"
_SEEN_BY_TORCH = ("numpy", "packaging", "setuptools")  # it imports them if they are there, declared or not
_MOST_SERVERS = 6


class Bench:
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

    def probe(
        self, name: str, version: str, also: Sequence[str], added: tuple[str, ...], code: str, day: str = ""
    ) -> Probe:
        """With a `day`, the catalogue's other packages are no newer than that."""
        self._prepare()
        newest = self._newest_on(day) if day else self._newest
        limits = (f"{other}<={each}" for other, each in newest.items() if other != name)
        (self._work / "limits.txt").write_text("\n".join([*self._session.resolver.forbidden(), *limits]))
        try:
            pins = self._resolved([f"{name}=={version}", *also, *added])
            layers = {each: self._layer(each, v) for each, v in pins.items() if self._base.get(each) != v}
        except Uninstallable as failure:
            return self._record(version, added, last_line(str(failure)), {})
        early = tuple(layers.pop(each) for each in sorted(layers) if each in self._base or each in _SEEN_BY_TORCH)
        error = self._ask(early, {"layers": list(layers.values()), "code": code})
        if is_machine_fault(error) or error.startswith("The process ended"):
            raise MachineFault(f"The probe of {name} {version} says nothing about it: {error}. Run it again.")
        return self._record(version, added, error, {n: v for n, v in pins.items() if n not in (name, "torch")})

    def import_as_of(self, day: str, name: str, version: str, also: Sequence[str], modules: Sequence[str]) -> str:
        """The error, if one of these modules cannot be imported."""
        usual = ["numpy<2" if admits("<2.3", self._torch.torch) else "numpy", "setuptools<81", "packaging"]
        code = f"import importlib\nfor module in {list(modules)}: importlib.import_module(module)"
        return self.probe(name, version, [*usual, *also], (), code, day).error

    def _newest_on(self, day: str) -> dict[str, str]:
        """But for those that torch itself imports, each of whose versions would take a server of its own."""
        catalogue = load_catalogue()
        names = (name for name in catalogue.names if name not in (*self._base, *_SEEN_BY_TORCH))
        return {name: each.version for name in names for each in catalogue.releases(name) if each.date <= day}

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
        folder = self._work / f"{name}-{version}" / "site-packages"  # dill takes other folders for the user's own code
        if not folder.is_dir():
            draft = folder.with_name("draft")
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
