"""What every scenario runs under: a scratch folder, repeatable arithmetic and, when asked for, a planted fault."""

import sys
from pathlib import Path

import pytest

from torchmatrix.kit.planting import plant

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
    add("--plant", type=int, metavar="K", help="run each scenario with the K-th of the faults that it must catch")


def pytest_configure(config):
    if config.option.ranks < 1:
        raise pytest.UsageError("--ranks must be 1 or more.")


def pytest_itemcollected(item):
    if item.get_closest_marker("parity_ranks"):
        item.add_marker(pytest.mark.ranks(item.config.option.ranks))


def pytest_collection_modifyitems(config, items):
    if config.option.plant is not None:
        items[:] = [item for item in items if 0 < config.option.plant <= len(faults_to_catch(item))]


def faults_to_catch(item):
    return list(dict.fromkeys(name for mark in item.iter_markers("catches") for name in mark.args))


@pytest.fixture(autouse=True)
def _surroundings(request, monkeypatch, tmp_path, record_property):
    import torch

    monkeypatch.chdir(tmp_path)
    # On a GPU, two runs agree bitwise only with these. On the CPU they change nothing.
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.benchmark = False
    torch.backends.cudnn.allow_tf32 = False
    if request.config.option.plant:
        name = faults_to_catch(request.node)[request.config.option.plant - 1]
        record_property("planted", name)
        plant(request.node.nodeid.partition("/")[0], name, monkeypatch)


@pytest.fixture
def budget(request, world):
    """Picks a timing scenario's budget: the one from the command line, or else the one for this device."""
    from torchmatrix.kit.overhead import Budget

    given = request.config.option.time_tolerance
    return lambda cpu, gpu: Budget(given, relative=True) if given is not None else gpu if world.gpus else cpu
