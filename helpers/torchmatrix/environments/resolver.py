"""Turns a cell into a lock."""

from __future__ import annotations

import json
import platform
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import Distribution
from pathlib import Path

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from torchmatrix.base.errors import BadInput, MachineFault, Uninstallable
from torchmatrix.environments.building import BUILD_CONSTRAINTS, Environments
from torchmatrix.environments.indexes import torch_build_arguments
from torchmatrix.environments.installer import Unresolvable, run_uv
from torchmatrix.environments.interpreters import find_interpreter
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.locks import Lock, LockFolder, digest_of
from torchmatrix.matrix.ranges import overlaps
from torchmatrix.results.files import write_atomically
from torchmatrix.results.scrub import scrub

# torch imports NumPy, and sends objects between ranks through it, without declaring it.
IN_EVERY_CELL = ("numpy", "packaging", "psutil", "pytest", "pytest-xdist")
LOCKED_PLATFORM = "x86_64-manylinux_2_28"


class NoSuchRelease(BadInput):
    """The index lacks a release that was asked for by name."""

    def __init__(self, name: str, version: str) -> None:
        super().__init__(f"The index has no {name} {version}. See `torchmatrix list {name}`.")
        self.pins = {(name, version)}


class NoFileForThisMachine(MachineFault):
    """A release has files, and none for this platform."""

    def __init__(self, complaint: str) -> None:
        super().__init__(f"This machine's platform is not served: {complaint}")
        self.pins = set(re.findall(r"([\w.-]+)==([\w.+!]*\w)", complaint))


def on_locked_platform() -> bool:
    return sys.platform == "linux" and platform.machine() == "x86_64"


@dataclass
class Resolver:
    matrix: Matrix
    environments: Environments
    extra_pins: bool = True
    published: LockFolder = field(init=False)

    def __post_init__(self) -> None:
        self.published = LockFolder(self.matrix.folder / "locks")
        self._downloads = self.environments.cache.data / "metadata"

    def lock_for(self, cell: Cell, also: Sequence[str] = (), prefer: Lock | None = None) -> Lock:
        """The cell's lock from the matrix. Where that has none that fits, one resolved now and kept in the cache.

        `also` adds requirements. `prefer` is a lock whose pins are kept wherever they still fit.
        """
        build = self.environments.torch_build
        published = self.published.read(cell.name)
        if self.extra_pins or not self.matrix.pins_for(cell.versions):
            if published and published.inputs != self.inputs(cell):
                raise BadInput(f"matrix.toml has changed since {cell} was locked. Run `torchmatrix lock`.")
            if published and on_locked_platform() and not (build or also or prefer):
                return published
        own = LockFolder(self.environments.cache.folder("locks"))
        name = f"{cell.name}_{digest_of(repr((self.inputs(cell), build, list(also), prefer and prefer.digest)))}"
        if kept := own.read(name):
            return kept
        self.environments.say("resolving")
        if prefer is None and self.extra_pins:
            prefer = published or self._neighbour(cell)
        lock = self.resolve(cell, also, prefer, for_this_machine=True)
        if lock.uninstallable:  # not kept: another index, or a later release, may cure it
            return lock
        return own.write(name, lock)

    def inputs(self, cell: Cell) -> str:
        """A digest of all that the matrix says about a cell's packages."""
        return digest_of(repr((cell.versions, self._added(cell), self._pins(cell), self.forbidden())))

    def resolve(
        self, cell: Cell, also: Sequence[str] = (), prefer: Lock | None = None, for_this_machine: bool = False
    ) -> Lock:
        """Pins every dependency, with each library's own limit on torch set aside.

        Only that limit: overriding torch everywhere would also free torchvision and the like from theirs.
        """
        declared: dict[str, str] = {}
        hashes: dict[str, tuple[str, ...]] = {}
        pins = self.pins_beside(cell, also)
        wanted = [f"torch=={cell.torch}", *self._added(cell), *pins, *also]
        if linked := next((text for text in wanted if Requirement(text).url), None):
            raise BadInput(f"{linked!r} is a link, and a lock holds only releases of an index. Put it on your index.")
        try:
            for name, version in cell.libraries:
                hashes[f"{name}=={version}"], requirements = self._release(cell, name, version)
                on_torch = [found for found in requirements if canonicalize_name(found.name) == "torch"]
                declared[name] = ",".join(sorted(str(clause) for found in on_torch for clause in found.specifier))
                wanted += [str(found) for found in requirements if found not in on_torch]
            options = [] if for_this_machine else [f"--python-platform={LOCKED_PLATFORM}"]
            with self._explaining_typos("torch", cell.torch):
                hashes = {**self._compile_or_blame(cell, wanted, options, prefer), **hashes}
        except Uninstallable as error:
            return Lock(self.inputs(cell), {}, declared, pins, scrub(str(error)))
        return Lock(self.inputs(cell), dict(sorted(hashes.items())), declared, pins)

    def pins_beside(self, cell: Cell, also: Sequence[str]) -> tuple[str, ...]:
        """The cell's extra pins, less those that the user's own requirements rule out."""
        asked = [(canonicalize_name(each.name), str(each.specifier)) for each in map(Requirement, also)]

        def fits(pin: Requirement) -> bool:
            return all(overlaps(wanted, str(pin.specifier)) for name, wanted in asked if name == pin.name)

        return tuple(text for text in self._pins(cell) if fits(Requirement(text)))

    def whole(
        self,
        python: str,
        wanted: Sequence[str],
        day: str = "",
        over: Lock | None = None,
        options: Sequence[str] = (),
        overrides: Sequence[str] = (),
    ) -> Lock:
        """Just these requirements, with nothing added or set aside. With a `day`, as the index was then.

        A package whose releases of that day have since been deleted may be newer. `over` is what is installed already:
        as with pip, each of those stays unless it must move. `overrides` replace what others require of them.
        """
        options = [*options, *([f"--exclude-newer={day}T23:59:59Z"] if day else [])]
        while True:
            try:
                return Lock("", self._compile(Cell(python, ""), wanted, options, over, overrides)).added_to(over)
            except Unresolvable as error:
                gone = re.search(r"`([\w.-]+)` was filtered by `exclude-newer`", str(error))
                if not gone or (exception := f"--exclude-newer-package={gone[1]}=2999-01-01") in options:
                    raise
                options.append(exception)

    def torch_alone(self, cell: Cell) -> Lock:
        """With nothing that torch does not declare."""
        return Lock("", self._compile(cell, [f"torch=={cell.torch}"], [], self._neighbour(cell)))

    def _added(self, cell: Cell) -> tuple[str, ...]:
        needs = (need for name, _ in cell.libraries for need in self.matrix.distributions[name].scenarios_need)
        return *IN_EVERY_CELL, *needs, *(("setuptools<81", "wheel") if self.matrix.built_in_cell(cell) else ())

    def _pins(self, cell: Cell) -> tuple[str, ...]:
        extra = self.matrix.extra_pins(cell.versions) if self.extra_pins else ()
        return *extra, *self.matrix.scenario_pins(cell.versions)

    def forbidden(self) -> list[str]:
        """Also as another package's dependency: lightning installs pytorch-lightning."""
        return [f"{name}!={bad}" for name, lib in self.matrix.distributions.items() for bad in lib.compromised]

    def _neighbour(self, cell: Cell) -> Lock | None:
        """The same torch alone. Following its pins lets a cell outside the matrix share its files."""
        return self.published.read(Cell(cell.python, cell.torch).name)

    def _release(self, cell: Cell, name: str, version: str) -> tuple[tuple[str, ...], list[Requirement]]:
        """The hashes of a library's release, and what it requires."""
        pin = f"{name}=={version}"
        note = self._downloads / f"{name}-{version}-py{cell.python}.json"
        if (noted := _read_note(note)) is None:
            with (
                self._builder(cell, name) as options,
                self._explaining_typos(name, version),
                tempfile.TemporaryDirectory() as work,
            ):
                constraints = Path(work, "build-constraints.txt")
                constraints.write_text(BUILD_CONSTRAINTS)
                options += ["--no-deps", f"--build-constraints={constraints}"]
                locked = run_uv(["pip", "compile", "-", "--generate-hashes", *options], self._downloads, pin)
                run_uv(["pip", "install", "--target", work, pin, *options], self._downloads)
                requires = Distribution.at(next(Path(work).glob("*.dist-info"))).requires or []
            noted = list(next(iter(_parse_pins(locked).values()))), requires
            write_atomically(note, json.dumps(noted))
        hashes, requires = noted
        # Old releases have ranges such as ">=1.9.*", which installers still accept.
        lenient = (
            re.sub(r"([<>]=?\s*[\d.]+)\.\*", r"\1", text) for text in requires if not re.search(r"extra\s*==", text)
        )
        try:
            return tuple(hashes), [Requirement(text) for text in lenient]
        except InvalidRequirement as error:
            raise Uninstallable(f"{name} {version} has invalid metadata: {error}") from None

    @contextmanager
    def _builder(self, cell: Cell, name: str) -> Iterator[list[str]]:
        """uv's options for reading a release that may have to be built."""
        if name not in self.matrix.built_in_cell(cell):
            yield [f"--python={find_interpreter(cell.python, self.environments.cache).path}"]
            return
        torch_alone = self.lock_for(Cell(cell.python, cell.torch), also=["setuptools<81", "wheel", *self._added(cell)])
        with self.environments.ready(cell.python, torch_alone) as python:
            yield [f"--python={python}", "--no-build-isolation"]

    def _compile_or_blame(
        self, cell: Cell, wanted: Sequence[str], options: Sequence[str], prefer: Lock | None
    ) -> dict[str, tuple[str, ...]]:
        """A conflict is the versions' only if it is neither the date's, nor that of what torchmatrix adds."""
        # The date is for the matrix's own locks. A cell resolved on the spot may hold a newer release, or come from an
        # index that gives no dates.
        date = self.matrix.exclude_newer if options else ""
        try:
            return self._compile(
                cell, wanted, [*options, *([f"--exclude-newer={date}T00:00:00Z"] if date else [])], prefer
            )
        except Unresolvable as error:
            conflict = error
        if date:
            try:
                self._compile(cell, wanted, options, prefer)
            except Unresolvable as error:
                conflict = error
            else:
                raise MachineFault(
                    f"{cell} resolves only without exclude-newer = {date}: it needs a later release, or the index "
                    "gives no upload times. Move or remove that date in matrix.toml, or use an index that gives them."
                )
        try:
            self._compile(cell, [*self._added(cell), *self._pins(cell)], options, None)
        except Unresolvable as error:
            raise MachineFault(f"The index cannot supply what torchmatrix adds to {cell}: {error}") from None
        raise conflict

    def _compile(
        self,
        cell: Cell,
        wanted: Sequence[str],
        options: Sequence[str],
        prefer: Lock | None,
        overrides: Sequence[str] = (),
    ) -> dict[str, tuple[str, ...]]:
        python = find_interpreter(cell.python, self.environments.cache).path
        build = torch_build_arguments(self.environments.torch_build)
        with tempfile.TemporaryDirectory() as work:
            output, constraints, building, overriding = (
                Path(work, f"{name}.txt") for name in ("lock", "limits", "building", "overrides")
            )
            overriding.write_text("\n".join(overrides))
            preferred = (pin for pin in (prefer.hashes if prefer else ()) if not (cell.torch and pin[:7] == "torch=="))
            output.write_text("\n".join(preferred))
            constraints.write_text("\n".join([*self.forbidden(), *(f"{n}=={v}" for n, v in cell.libraries)]))
            building.write_text(self.environments.build_constraints)
            command = ["pip", "compile", "-", f"--python={python}", "--generate-hashes", "-o", str(output), *options]
            command += [f"--constraints={constraints}", f"--build-constraints={building}", *build]
            command += [f"--overrides={overriding}"] if overrides else []
            run_uv(command, self._downloads, "\n".join(wanted))
            return _parse_pins(output.read_text())

    @contextmanager
    def _explaining_typos(self, name: str, version: str) -> Iterator[None]:
        """A release that the index lacks, or that has no file for this machine, is no verdict on the versions."""
        try:
            yield
        except Uninstallable as error:
            pin = re.escape(f"{name}=={version}")
            if re.search(rf"no version of {pin}", str(error)):
                raise NoSuchRelease(name, version) from None
            if "matching platform tag" in str(error):
                raise NoFileForThisMachine(str(error)) from None
            raise


def _read_note(path: Path) -> tuple[list[str], list[str]] | None:
    """None where it is missing or damaged: the index can say it again."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=tuple[list[str], list[str]])
    except (OSError, msgspec.DecodeError):
        return None


def _parse_pins(requirements: str) -> dict[str, tuple[str, ...]]:
    pins = {}
    for line in requirements.replace("\\\n", " ").splitlines():
        if pin := re.match(r"([\w.-]+)==([^\s;]+)", line):
            hashes = tuple(sorted(re.findall(r"--hash=sha256:(\w+)", line)))
            if not hashes:
                raise MachineFault(
                    f"The index gives no SHA-256 for {pin[0]}, so it cannot be locked. Use one that does."
                )
            pins[f"{canonicalize_name(pin[1])}=={pin[2]}"] = hashes
        elif link := re.match(r"([\w.-]+) @ ", line):
            raise Uninstallable(f"{link[1]} is required as a link, and a lock holds only releases of an index.")
    return pins
