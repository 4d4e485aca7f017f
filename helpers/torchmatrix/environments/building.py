"""Builds a cell's environment from its lock, or reuses the ready one."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from torchmatrix.base.errors import MachineFault, Uninstallable
from torchmatrix.environments.cache import GB, READY, Cache, NoRoom, unshared_size
from torchmatrix.environments.indexes import torch_build_arguments
from torchmatrix.environments.installer import Unresolvable, is_of_a_build, run_uv
from torchmatrix.environments.integrity import Contents, first_damage, read_marker, site_packages
from torchmatrix.environments.interpreters import Interpreter, find_interpreter
from torchmatrix.environments.sharing import borrow, find_lenders
from torchmatrix.matrix.locks import Lock, digest_of

# Source releases of the libraries' day import pkg_resources to build, which setuptools 82 removed.
BUILD_CONSTRAINTS = "setuptools<81\n"


@dataclass(frozen=True)
class Environments:
    cache: Cache
    torch_build: str = ""
    say: Callable[[str], None] = lambda message: None
    # For an environment that is used once. Compiling and hashing every file would be most of its time.
    hasty: bool = False
    build_constraints: str = BUILD_CONSTRAINTS

    @contextmanager
    def ready(self, python: str, lock: Lock, built_in_cell: Sequence[str] = ()) -> Iterator[Path]:
        """Yields the Python of an environment that holds just the lock. It is not evicted during the block."""
        if lock.uninstallable:
            raise Uninstallable(lock.uninstallable)
        interpreter = find_interpreter(python, self.cache)
        folder = self.cache.folder("environments") / digest_of(f"{self._kind(interpreter)} {lock.requirements()}")
        with self.cache.using(folder):
            if read_marker(folder) is None:
                if self.cache.is_changing():
                    self.say("waiting for another run's install")
                try:
                    with self.cache.changing():
                        if read_marker(folder) is None:
                            (folder / READY).unlink(missing_ok=True)
                            self._build(folder, interpreter, lock, built_in_cell)
                except OSError as error:
                    raise MachineFault(f"Cannot build the environment: {error}. Try `torchmatrix doctor`.") from None
            os.utime(folder / READY)
            yield folder / "bin" / "python"

    def discard_if_damaged(self, python: Path) -> str:
        """Returns a damaged file of this Python's environment, if it has one. The next use then builds it afresh."""
        environment = python.parent.parent
        damaged = first_damage(environment, thorough=True)
        file = site_packages(environment) / damaged
        for each in self.cache.environments() if damaged else ():
            twin = site_packages(each) / damaged
            # Others hold the very same file, and would lend it to the new environment.
            if each == environment or (file.exists() and twin.exists() and file.samefile(twin)):
                (each / READY).unlink(missing_ok=True)
        return damaged

    def _kind(self, interpreter: Interpreter) -> str:
        """Environments of one kind share files. A hasty one also borrows from the others, and never lends to them."""
        return f"{interpreter} hasty {self.build_constraints}" if self.hasty else str(interpreter)

    def _build(self, folder: Path, interpreter: Interpreter, lock: Lock, built_in_cell: Sequence[str]) -> None:
        # A hasty install that fails is tried again with a line changed, so its downloads wait for the next one.
        work = self.cache.folder("building") / digest_of(f"{self._kind(interpreter)} {lock.versions.get('torch')}")
        self.cache.clear_leftovers(spared=work if self.hasty else None)
        draft, downloads, doomed = work / "environment", work / "downloads", work
        shutil.rmtree(draft, ignore_errors=True)
        try:
            kinds = {str(interpreter), self._kind(interpreter), replace(self, build_constraints="")._kind(interpreter)}
            lenders = find_lenders(self.cache.environments(), kinds, lock.hashes)
            with ExitStack() as borrowing:
                for lender in set(lenders.values()):
                    borrowing.enter_context(self.cache.using(lender))
                run_uv(["venv", "--relocatable", "--no-project", "--python", interpreter.path, draft], downloads)
                missing = [pin for pin in lock.hashes if pin not in lenders or not borrow(pin, lenders[pin], draft)]
            # Only now, since a lender may hold a whole torch that is not needed here, and can then go.
            size = self._make_room(_space_for(set(missing)))
            self.say(f"installing {len(missing)} packages, sharing {len(lock.hashes) - len(missing)}")
            late = [pin for pin in missing if pin.partition("==")[0] in built_in_cell]
            self._install(draft, lock.requirements(set(missing) - set(late)), downloads)
            self._install(draft, lock.requirements(late), downloads, "--no-build-isolation")
            contents = Contents(draft)
            for pin in () if self.hasty else missing:
                contents.correct_record(pin.partition("==")[0])
            # The environment is the only copy that is kept, so one budget covers the downloads too.
            shutil.rmtree(downloads)
            (draft / READY).write_text(json.dumps({"python": self._kind(interpreter), "hashes": lock.hashes}))
            size += unshared_size(draft)
            draft.rename(folder)
            self.cache.remember_size(size)
        except (Uninstallable, MachineFault) as error:
            doomed = draft if self.hasty and is_of_a_build(str(error)) else work
            raise
        finally:
            shutil.rmtree(doomed, ignore_errors=True)

    def _make_room(self, needed: int) -> int:
        try:
            return self.cache.make_room(needed, self.cache.known_size())
        except NoRoom:  # reading a source archive that builds with torch leaves a whole torch among uv's downloads
            run_uv(["cache", "clean"], self.cache.folder("metadata"))  # which waits for other runs to be done with them
            return self.cache.make_room(needed, self.cache.known_size())

    def _install(self, draft: Path, requirements: str, downloads: Path, *options: str) -> None:
        if not requirements:
            return
        constraints = downloads.with_name("build-constraints.txt")
        constraints.write_text(self.build_constraints)
        command = ["pip", "install", "--python", str(draft), "-r", "-", "--require-hashes", "--no-deps"]
        command += [*([] if self.hasty else ["--compile-bytecode"]), f"--build-constraints={constraints}", *options]
        try:
            run_uv([*command, *torch_build_arguments(self.torch_build)], downloads, requirements)
        except Unresolvable as error:
            raise MachineFault(f"The index lacks a locked file, or this machine cannot use it: {error}") from None


def _space_for(pins: set[str]) -> int:
    """An upper estimate. The largest torch in the matrix takes 2 GB, and its CUDA libraries 5 GB more."""
    large = {"torch==": 2 * GB, "triton": 7 * GB // 10, "nvidia-": 3 * GB // 10}
    return sum(next((size for prefix, size in large.items() if pin.startswith(prefix)), GB // 100) for pin in pins)
