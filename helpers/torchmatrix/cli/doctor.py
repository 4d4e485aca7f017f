"""torchmatrix doctor: what this machine can run, and what to do about the rest."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import click

from torchmatrix.base import paths
from torchmatrix.base.errors import Exit, MachineFault, TorchmatrixError
from torchmatrix.environments.building import Environments
from torchmatrix.environments.cache import GB, Cache, gigabytes
from torchmatrix.environments.indexes import torch_build_arguments
from torchmatrix.environments.installer import run_uv
from torchmatrix.environments.interpreters import find_interpreter
from torchmatrix.environments.locking import stale_cells
from torchmatrix.environments.resolver import Resolver, on_locked_platform
from torchmatrix.machine import hardware
from torchmatrix.machine.target import TARGETS, Target
from torchmatrix.matrix.definition import Matrix, load_matrix
from torchmatrix.matrix.known_issues import load_known_issues
from torchmatrix.session.setup import chosen_torch_build

_ONE_TORCH = 7 * GB


@click.command("doctor")
def command() -> None:
    """Check the interpreters, the index, the disk, the GPUs and the locks. Exits 3 if one of them would stop a run."""
    matrix, cache = load_matrix(), Cache.from_settings()
    checks: dict[str, Callable[[], str]] = {
        "system": _system,
        "GPUs": _gpus,
        "uv": lambda: run_uv(["--version"], cache.folder("metadata"), quiet=False).strip(),
        "index": _index,
        "disk": lambda: _disk(cache),
        "locks": lambda: _locks(matrix, cache),
        "scenarios": lambda: f"{paths.scenarios()}, with {len(load_known_issues(matrix))} known issues",
        "torch build": _torch_build,
    }
    for version in dict.fromkeys(cell.python for cell in matrix.cells):
        checks[f"Python {version}"] = lambda version=version: str(find_interpreter(version, cache, download=False).path)  # type: ignore[misc]
    healthy = True
    for name, check in checks.items():
        try:
            click.echo(f"ok       {name:12} {check()}")
        except (TorchmatrixError, OSError) as error:
            click.echo(f"PROBLEM  {name:12} {error}")
            healthy = False
    raise SystemExit(Exit.OK if healthy else MachineFault.status)


def _system() -> str:
    about = hardware.describe(())
    note = "" if on_locked_platform() else "; the locks are for Linux x86_64, so cells are resolved on the spot"
    return f"{about['system']}, {about['cores']} cores{note}"


def _gpus() -> str:
    inventory = hardware.find_gpus()
    targets = [t for t in map(Target.parse, TARGETS) if t.device == "cpu" or t.size <= len(inventory.together(t.size))]
    driver = f", driver {inventory.gpus[0].driver}" if inventory.gpus else ""
    return f"{inventory}{driver}; targets: {' '.join(map(str, targets))}"


def _torch_build() -> str:
    torch_build_arguments(chosen_torch_build())
    return "from TORCHMATRIX_TORCH_BUILD" if chosen_torch_build() else "the index's own"


def _index() -> str:
    with tempfile.TemporaryDirectory() as work:  # an empty cache, so that the index is really asked
        run_uv(["pip", "compile", "-", "--no-deps", f"--python={sys.executable}"], Path(work, "downloads"), "packaging")
    return "answers"


def _disk(cache: Cache) -> str:
    for folder in ("environments", "building", "in-use", "logs"):
        try:
            tempfile.TemporaryFile(dir=cache.folder(folder)).close()
        except OSError as error:
            raise MachineFault(
                f"Cannot write to {cache.root}: {error.strerror}. Set TORCHMATRIX_CACHE to another folder."
            ) from None
    size, free = cache.size(), cache.free()
    state = (
        f"{cache.root} holds {len(cache.environments())} environments in {gigabytes(size)}; "
        f"budget {gigabytes(cache.budget)}, free {gigabytes(free)}"
    )
    if min(cache.budget, size + free) < _ONE_TORCH:
        raise MachineFault(
            f"{state}. One torch needs up to {gigabytes(_ONE_TORCH)}: set TORCHMATRIX_CACHE or TORCHMATRIX_DISK_BUDGET."
        )
    return state


def _locks(matrix: Matrix, cache: Cache) -> str:
    if stale := stale_cells(Resolver(matrix, Environments(cache)), matrix.locked_cells):
        raise MachineFault(f"{len(stale)} are missing or stale, such as {stale[0]}. Run `torchmatrix lock`.")
    return f"{len(matrix.locked_cells)} cells are locked"
