"""The control: plain torch, started as the scenarios were. A red counts against versions only if this passes."""

from __future__ import annotations

import os
import resource
import shutil
import tempfile

import psutil
import pytest
import torch
import torch.distributed as dist

from torchmatrix.machine.allocation import find_allocation
from torchmatrix.ranks.world import World

_HAS_GROUPS = hasattr(dist, "init_process_group")  # a build without them is still held to the rest
# What the largest scenarios take, with room to spare. Docker's default of 64 MB of shared memory is enough.
_SHARED_MEMORY, _DISK, _ADDRESS_SPACE, _OPEN_FILES = 16 << 20, 64 << 20, 2 << 30, 256


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "ranks" in metafunc.fixturenames:
        count = min(2, metafunc.config.option.tm_max_ranks or 2)
        spread = {1, count} if find_allocation() else {1}  # the hosts' network is part of the machine
        marks = (pytest.mark.ranks(count, init=_HAS_GROUPS, nodes=nodes) for nodes in spread)
        metafunc.parametrize("ranks", [pytest.param(count, marks=mark) for mark in marks])


def test_ranks_start_and_sum(world: World, ranks: int) -> None:
    assert world.size == ranks
    if _HAS_GROUPS:
        total = torch.ones(1, device=world.device)
        dist.all_reduce(total)
        assert total.item() == ranks


def test_the_machine_has_room() -> None:
    for folder, needed in ((tempfile.gettempdir(), _DISK), ("/dev/shm", _SHARED_MEMORY)):
        free = shutil.disk_usage(folder).free if os.path.isdir(folder) else needed
        _require(free >= needed, f"{folder} has only {free >> 20} MB free")
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    _require(not 0 <= files < _OPEN_FILES, f"a process may open only {files} files (ulimit -n)")
    used = psutil.Process().memory_info()
    for option, kind, size in (("-v", resource.RLIMIT_AS, used.vms), ("-d", resource.RLIMIT_DATA, used.rss)):
        limit = resource.getrlimit(kind)[0]
        _require(not 0 <= limit < size + _ADDRESS_SPACE, f"a process may map only {limit >> 20} MB (ulimit {option})")


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        pytest.fail(otherwise, pytrace=False)
