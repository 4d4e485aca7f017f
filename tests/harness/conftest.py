import signal

import pytest
from hypothesis import settings

from asking import Asker
from torchmatrix.environments.building import Environments
from torchmatrix.environments.cache import Cache
from torchmatrix.environments.resolver import Resolver
from torchmatrix.matrix.definition import load_matrix
from toy_index import ToyIndex
from toy_project import Toy

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_configure():
    # A background job ignores SIGINT, and so would the processes to which tests send it.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_itemcollected(item):
    if "torch_python" in item.fixturenames:
        item.add_marker("cell")


@pytest.fixture(scope="session")
def _locked_toy(tmp_path_factory):
    index = ToyIndex(tmp_path_factory.mktemp("index"))
    toy = Toy(tmp_path_factory.mktemp("toy"), index)
    toy.create()
    yield toy
    index.server.shutdown()


@pytest.fixture
def ask(tmp_path, capsys, monkeypatch):
    return Asker(tmp_path, capsys, monkeypatch)


@pytest.fixture
def toy(_locked_toy, tmp_path):
    """A private copy of a tiny real matrix. See support/toy_project.py."""
    return _locked_toy.copy_to(tmp_path)


@pytest.fixture(scope="session")
def torch_python():
    """The Python of a real cell, with torch, Lightning and MPI."""
    matrix, environments = load_matrix(), Environments(Cache.from_settings())
    cell = matrix.cell({"torch": "2.1.2", "lightning": "2.1.4", "fairscale": "0.4.13", "colossalai": "0.4.0"})
    with environments.ready(cell.python, Resolver(matrix, environments).lock_for(cell)) as python:
        yield python
