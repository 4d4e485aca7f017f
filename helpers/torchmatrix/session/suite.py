"""Which scenarios a cell runs, on how many workers, and the digest of their code."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

import psutil

from torchmatrix import paths
from torchmatrix.hardware import Gpu, cpu_cores
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.definition import Matrix
from torchmatrix.session.request import Request

_MEMORY_FOR_A_WORKER = 3 * 10**9  # pytest, its fork server and two ranks, with a CUDA build of torch
_MOST_WORKERS = 8  # beyond this, importing the stack in each worker costs more than it saves


def folders_for(matrix: Matrix, cell: Cell, here: bool) -> list[str]:
    """A folder for each library. torch's own scenarios run where it is alone, and in a user's own environment."""
    libraries = [matrix.distributions[name].name for name, _ in cell.libraries]
    return ["torch", *libraries] if here or not libraries else libraries


def scenarios_for(matrix: Matrix, cell: Cell, request: Request) -> list[str]:
    """Paths below the scenarios' folder. Empty if the cell has nothing to run."""
    if request.scenarios:
        possible = folders_for(matrix, cell, here=True)
        return [scenario for scenario in request.scenarios if scenario.partition("/")[0] in possible]
    return [folder for folder in folders_for(matrix, cell, request.here) if (paths.scenarios() / folder).is_dir()]


def worker_count(request: Request, gpus: Sequence[Gpu]) -> int:
    """Most scenarios have two ranks, so 8 GPUs make four workers. Wider ones wait for their lease."""
    if {"-s", "--capture=no"} & set(request.pytest_args):  # xdist does not pass on its workers' output
        return 1
    width = min(request.target.size, 2)
    # Two ranks often wait for each other, or for one import, so one worker leaves a third of two cores idle.
    cores = cpu_cores()
    limits = [max(cores // 2, min(cores, 2)), psutil.virtual_memory().available // _MEMORY_FOR_A_WORKER, _MOST_WORKERS]
    if gpus and not request.simulate_gpus:
        limits.append(len(gpus) // (1 if request.share_gpus else width))
    return max(1, min(limits))


def suite_digest(matrix: Matrix, cell: Cell, here: bool) -> str:
    """Changes with the code and the known issues that decide this cell's outcomes, and not with other libraries'."""
    others = {"torch", *matrix.libraries} - set(folders_for(matrix, cell, here))
    digest = hashlib.sha256()
    for root in (paths.scenarios(), *(paths.PACKAGE / part for part in ("kit", "plugin", "ranks"))):
        for path in sorted(root.rglob("*")):
            relative = path.relative_to(root)
            if path.suffix in (".py", ".toml", ".ini") and relative.parts[0] not in others:
                digest.update(f"{relative}\0".encode() + path.read_bytes())
    return digest.hexdigest()[:16]
