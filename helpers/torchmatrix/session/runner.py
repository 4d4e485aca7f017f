"""The one way in which anything runs in a cell."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.util
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from torchmatrix.base import paths
from torchmatrix.base.listener import Listener
from torchmatrix.environments.building import Environments
from torchmatrix.environments.cache import Cache
from torchmatrix.environments.compiler import simulated_gpu_libraries
from torchmatrix.environments.indexes import torch_build_arguments
from torchmatrix.environments.resolver import Resolver
from torchmatrix.environments.scratch import scratch_folder
from torchmatrix.inject.gpus import served, with_simulated_gpus
from torchmatrix.inject.hooks import with_hook
from torchmatrix.machine.allocation import find_allocation
from torchmatrix.machine.installed import LIBRARIES, require_served_torch
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.definition import Matrix, load_matrix
from torchmatrix.matrix.known_issues import OTHER_PACKAGES
from torchmatrix.matrix.locks import Lock
from torchmatrix.session.commands import CommandJob, Finished, run_command
from torchmatrix.session.events import Reported
from torchmatrix.session.scenarios import ScenarioJob, run_pytest
from torchmatrix.session.setup import Setup
from torchmatrix.session.slurm import Slurm
from torchmatrix.session.suite import worker_count
from torchmatrix.session.variables import (
    UsersCode,
    cell_variables,
    for_users_code,
    keeping_hooks,
    short_temporary_folder,
)


class Session:
    def __init__(
        self, matrix: Matrix, setup: Setup, listener: Listener | None = None, slurm: Slurm | None = None
    ) -> None:
        """Raises at once, before anything is installed, if the machine cannot offer the target.

        With `slurm`, cells are only installed here, and their jobs look for the GPUs.
        """
        self.matrix, self.setup, self.listener = matrix, setup, listener or Listener()
        self.slurm = slurm
        self.gpus = (
            () if slurm and setup.real_gpus_needed else setup.target.require_gpus(setup.share_gpus, setup.simulate_gpus)
        )
        torch_build_arguments(setup.torch_build)
        if setup.simulate_gpus and setup.here:
            require_served_torch()
        elif setup.simulate_gpus and setup.torch_build:
            raise served.refusal(f"the build {setup.torch_build}")
        self.cache = Cache.from_settings(setup.disk_budget)
        self.environments = Environments(
            self.cache, setup.torch_build, self.listener.progress, setup.hasty, setup.build_constraints
        )
        self.resolver = Resolver(matrix, self.environments, setup.extra_pins)

    def with_build(self, build: str) -> Session:
        """The same, for another build of torch."""
        return (
            Session(self.matrix, dataclasses.replace(self.setup, torch_build=build), self.listener, self.slurm)
            if build
            else self
        )

    def can_run(self, cell: Cell) -> bool:
        return not self.setup.simulate_gpus or served.serves(cell.torch)

    def lock_for(self, cell: Cell) -> Lock | None:
        """None for the current environment."""
        return None if self.setup.here else self.resolver.lock_for(cell)

    @contextlib.contextmanager
    def ready(self, cell: Cell, lock: Lock | None) -> Iterator[Path]:
        """Installs the cell if need be, and yields its Python. Without a lock, that is the current environment's."""
        if not self.can_run(cell):
            raise served.refusal(f"torch {cell.torch}")
        if lock is None:
            yield Path(sys.executable)
            return
        self.listener.progress("preparing")
        with self.environments.ready(cell.python, lock, self.matrix.built_in_cell(cell)) as python:
            yield python

    def run_scenarios(self, python: Path, job: ScenarioJob) -> Reported:
        setup = self.setup
        arguments = [f"--tm-device={setup.target.device}", f"--tm-max-ranks={setup.target.size}"]
        arguments += [f"--tm-required-gpus={setup.gpus_needed}", *(["--tm-share-gpus"] if setup.share_gpus else [])]
        arguments += ["--tm-project"] if job.users_code else ["-p", "torchmatrix.kit.plugin"]
        if not job.one_process and (not setup.here or importlib.util.find_spec("xdist")):
            workers = worker_count(setup, self.gpus, job.arguments)
            arguments += ["-p", "xdist.plugin", f"--numprocesses={workers if workers > 1 else 0}"]
        orders = {"pytest": arguments, "packages": OTHER_PACKAGES, "gpus": setup.gpus_needed}
        # The user's own scenarios keep the caller's variables.
        shipped = paths.scenarios() == paths.SHIPPED_SCENARIOS and not job.users_code
        with self._surroundings(python, shipped, job.users_code) as (environ, work):
            environ["TORCHMATRIX_SCENARIOS"] = str(paths.scenarios())
            environ["PYTHONPATH"] = os.pathsep.join([environ["PYTHONPATH"], *map(str, job.layers)])
            if job.users_code:
                environ = for_users_code(environ, python, job.users_code)
            return run_pytest(job, python, orders, environ, work, self.listener)

    def run_command(self, python: Path, job: CommandJob) -> Finished:
        with self._surroundings(python, False, job.users_code) as (environ, work):
            if job.users_code:
                environ = for_users_code(environ, python, job.users_code)
            if job.hook:
                environ = keeping_hooks(with_hook({**environ, **job.variables}, job.hook), python, work / "bin")
                job = dataclasses.replace(job, variables={})
            return run_command(job, environ)

    @contextlib.contextmanager
    def _surroundings(
        self, python: Path, only_listed: bool, code: UsersCode | None
    ) -> Iterator[tuple[dict[str, str], Path]]:
        """A job's variables, and a folder that is removed after it."""
        setup, allocation = self.setup, find_allocation()
        with (
            scratch_folder(self.cache)  # which ranks on other hosts see too
            if allocation
            else tempfile.TemporaryDirectory(prefix="torchmatrix-", dir=short_temporary_folder())
        ) as work:
            here = setup.here or bool(code and code.own_environment)
            environ = cell_variables(python, Path(work), here=here, only_listed=only_listed, also=setup.pass_env)
            environ[LIBRARIES] = " ".join(",".join(library.imports) for library in self.matrix.libraries.values())
            environ.update(allocation.variables if allocation else {})
            yield self.with_its_gpus(environ), Path(work)

    def with_its_gpus(self, environ: Mapping[str, str]) -> dict[str, str]:
        if not self.setup.simulate_gpus:
            return dict(environ)
        libraries = simulated_gpu_libraries(self.cache, self.listener.progress, may_download=not self.setup.here)
        return with_simulated_gpus(environ, self.setup.target.size, libraries)


class PreparedSession(Session):
    """Of one cell that another process has installed, and keeps from eviction. It needs no network and no lock."""

    def __init__(self, setup: Setup, listener: Listener, lock: Lock | None, python: Path) -> None:
        super().__init__(load_matrix(), setup, listener)
        self._lock, self._python = lock, python

    def lock_for(self, cell: Cell) -> Lock | None:
        return self._lock

    @contextlib.contextmanager
    def ready(self, cell: Cell, lock: Lock | None) -> Iterator[Path]:
        yield self._python
