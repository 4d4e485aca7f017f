"""What a run decides before it starts: its arguments, its shard and its workers."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchmatrix.experiments import shards
from torchmatrix.experiments.request import split_arguments
from torchmatrix.machine.target import Target
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.session import suite
from torchmatrix.session.setup import Setup

MATRIX = load_matrix()
CELLS = MATRIX.cells


@pytest.mark.parametrize(
    ("line", "selectors", "pytest_args"),
    [
        ("torch=2.1 -k lightning lightning", "torch=2.1 lightning", "-k lightning"),
        ("-x lightning --tb short torch>=2", "lightning torch>=2", "-x --tb short"),
        ("-o timeout=3 --ranks 4 --some-flag torch=2.1", "torch=2.1", "-o timeout=3 --ranks 4 --some-flag"),
        ("-kddp lightning --junitxml=/out/a.xml", "lightning", "-kddp --junitxml=/out/a.xml"),
    ],
)
def test_selectors_are_told_from_pytests_arguments(line, selectors, pytest_args):
    assert split_arguments(line.split()) == (tuple(selectors.split()), (), tuple(pytest_args.split()))


@given(st.sets(st.sampled_from(CELLS), max_size=40).map(list), st.integers(1, 6))
def test_shards_hold_each_cell_once_and_each_torch_in_one(cells, count):
    parts = shards.split(MATRIX, cells, count)

    assert sorted(cell.name for part in parts for cell in part) == sorted(cell.name for cell in cells)
    assert sum(len({cell.torch for cell in part}) for part in parts) == len({cell.torch for cell in cells})
    assert parts == shards.split(MATRIX, cells[::-1], count)


def test_shards_of_the_matrix_take_about_as_long():
    seconds = [shards.expected_seconds(MATRIX, part) for part in shards.split(MATRIX, CELLS, 3)]

    assert max(seconds) < 1.2 * min(seconds)


@pytest.mark.parametrize(
    ("target", "cores", "gpus", "share", "workers"),
    [
        ("gpu-2", 64, 8, False, 4),
        ("gpu-2", 64, 3, False, 1),
        ("gpu-2", 64, 2, True, 2),
        ("cpu-8", 1, 0, False, 1),
        ("cpu-8", 2, 0, False, 2),
        ("cpu-2", 12, 0, False, 6),
    ],
)
def test_workers_follow_the_hardware(monkeypatch, target, cores, gpus, share, workers):
    monkeypatch.setattr(suite, "cpu_cores", lambda: cores)
    monkeypatch.setattr(suite.psutil, "virtual_memory", lambda: SimpleNamespace(available=10**12))

    assert suite.worker_count(Setup(Target.parse(target), share_gpus=share), [None] * gpus) == workers


def test_live_output_needs_one_worker(monkeypatch):
    monkeypatch.setattr(suite, "cpu_cores", lambda: 64)

    assert suite.worker_count(Setup(Target.parse("cpu-2")), [], ("-s",)) == 1
