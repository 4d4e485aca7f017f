"""Which scenarios a cell runs, and on how many workers."""

from __future__ import annotations

from collections.abc import Sequence

import psutil

from torchmatrix.base import paths
from torchmatrix.machine.hardware import Gpu, cpu_cores
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.definition import Matrix
from torchmatrix.session.setup import Setup

_MEMORY_FOR_A_WORKER = 3 * 10**9  # pytest, its fork server and two ranks, with a CUDA build of torch
_MOST_WORKERS = 8  # beyond this, importing the stack in each worker costs more than it saves


def folders_for(matrix: Matrix, cell: Cell, here: bool) -> list[str]:
    """A folder for each library. torch's own scenarios run where it is alone, and in a user's own environment."""
    libraries = [matrix.distributions[name].name for name, _ in cell.libraries]
    return ["torch", *libraries] if here or not libraries else libraries


def scenarios_for(matrix: Matrix, cell: Cell, here: bool, chosen: Sequence[str] = ()) -> list[str]:
    """Paths below the scenarios' folder: those of `chosen` that suit the cell, or else all. Empty if it has none."""
    if chosen:
        possible = folders_for(matrix, cell, here=True)
        return [scenario for scenario in chosen if scenario.partition("/")[0] in possible]
    return [folder for folder in folders_for(matrix, cell, here) if (paths.scenarios() / folder).is_dir()]


def modules_in(scenarios: Sequence[str]) -> list[str]:
    """The modules that these folders, modules and ids stand for, by pytest's usual names."""
    root, modules = paths.scenarios(), set()
    for path in (root / scenario.partition("::")[0] for scenario in scenarios):
        modules |= {*path.rglob("test_*.py"), *path.rglob("*_test.py")} if path.is_dir() else {path}
    return sorted(module.relative_to(root).as_posix() for module in modules)


def imports_of(matrix: Matrix, cell: Cell) -> dict[str, tuple[str, ...]]:
    """For each distribution, the modules that must import."""
    libraries = {name: matrix.distributions[name].imports[name] for name, _ in cell.libraries}
    return {"torch": ("torch", "torch.distributed"), **libraries}


def worker_count(setup: Setup, gpus: Sequence[Gpu], pytest_args: Sequence[str] = ()) -> int:
    """Most scenarios have two ranks, so 8 GPUs make four workers. Wider ones wait for their lease."""
    if {"-s", "--capture=no"} & set(pytest_args):  # xdist does not pass on its workers' output
        return 1
    # Two ranks often wait for each other, or for one import, so one worker leaves a third of two cores idle.
    cores = cpu_cores()
    limits = [max(cores // 2, min(cores, 2)), psutil.virtual_memory().available // _MEMORY_FOR_A_WORKER, _MOST_WORKERS]
    if gpus and not setup.simulate_gpus:
        limits.append(len(gpus) // min(setup.gpus_needed, 2))
    return max(1, min(limits))
