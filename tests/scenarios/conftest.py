"""What every scenario runs under: a scratch folder, and repeatable arithmetic."""

import dataclasses
import sys
from pathlib import Path

import pytest

# pytest put this folder on the path to import this file. There, its fairscale/ would pass for an installed FairScale.
sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parent]


def pytest_addoption(parser):
    add = parser.getgroup("scenarios").addoption
    add("--ranks", type=int, default=2, metavar="N", help="ranks for the Fabric parity scenarios")
    add(
        "--time-tolerance",
        type=float,
        metavar="FRACTION",
        help="the overhead that timing scenarios allow, such as 0.05",
    )


def pytest_configure(config):
    if config.option.ranks < 1:
        raise pytest.UsageError("--ranks must be 1 or more.")


def pytest_itemcollected(item):
    if item.get_closest_marker("parity_ranks"):
        item.add_marker(pytest.mark.ranks(item.config.option.ranks))


@pytest.fixture(autouse=True)
def _surroundings(monkeypatch, tmp_path):
    import torch

    monkeypatch.chdir(tmp_path)
    # On a GPU, two runs agree bitwise only with these. On the CPU they change nothing.
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.benchmark = False
    torch.backends.cudnn.allow_tf32 = False


@pytest.fixture
def budget(request, world):
    """Picks a timing scenario's budget: the one from the command line, or else the one for this device."""
    from torchmatrix.kit.overhead import Budget

    given = request.config.option.time_tolerance

    def choose(cpu, gpu):
        if given is not None:
            return Budget(given, relative=True)
        # No GPU budget has been calibrated on a GPU, so missing one would show nothing.
        return dataclasses.replace(gpu, enforced=False) if world.gpus else cpu

    return choose
