"""Each launcher, for real, and what a test may count on under all of them."""

import pytest

from inner_pytest import InnerPytest

LAUNCHERS = """
import os, psutil, pytest, torch
import torch.distributed as dist
from torchmatrix import RunIf

def under(launcher):
    marks = [RunIf(mpi=True), pytest.mark.ranks(2)] if launcher == "mpi" else pytest.mark.ranks(2, launcher=launcher)
    return pytest.param(launcher, marks=marks)

@pytest.fixture
def prepared(tmp_path):
    (tmp_path / "made-once").mkdir()
    return tmp_path / "made-once"

@pytest.mark.parametrize("launcher", map(under, ["fork", "spawn", "torchrun", "mpi"]))
def test_sum(world, launcher, prepared, record_property):
    (prepared / str(world.rank)).touch()
    total = torch.tensor(world.rank + 1.0)
    dist.all_reduce(total)
    assert (total.item(), sorted(os.listdir(prepared))) == (3, ["0", "1"])
    record_property("parents", " ".join(" ".join(parent.cmdline()) for parent in psutil.Process().parents()[:2]))
    print("hello from", launcher)
    assert world.rank == 0, "on purpose"
    dist.barrier()

@RunIf(mpi=True)
@pytest.mark.ranks(2, init=False)
def test_mpi(world):
    from mpi4py import MPI
    assert MPI.COMM_WORLD.allgather(world.rank) == [0, 1]

@pytest.mark.ranks(2, launcher="torchrun", init=False)
def test_crash_under_torchrun(world):
    if world.rank == 1:
        os.abort()
"""
STANDALONE = """
import psutil
import pytest, torch
from lightning import Fabric, Trainer
from lightning.pytorch.demos.boring_classes import BoringModel
from torchmatrix import RunIf

@pytest.fixture
def awaited_children():
    yield
    assert [child.wait() for child in psutil.Process().children()] in ([0], [])

@RunIf(standalone=True)
def test_trainer(awaited_children):
    trainer = Trainer(accelerator="cpu", strategy="ddp", devices=2, fast_dev_run=True)
    trainer.fit(BoringModel())
    assert trainer.strategy.reduce(torch.tensor(1.0), reduce_op="sum") == 2

@RunIf(standalone=True)
def test_fabric():
    fabric = Fabric(accelerator="cpu", strategy="ddp", devices=2)
    fabric.launch()
    assert fabric.global_rank == 0
"""
ISOLATION = """
import os, pytest, torch
import torch.distributed as dist

STATE = []
torch.set_num_threads(2)
torch.ones(2000, 2000).exp().sum()  # starts a thread pool in the process that will fork

@pytest.mark.parametrize("turn", range(2))
@pytest.mark.ranks(2, timeout=60)
def test_changes_everything(world, turn):
    assert (STATE, "CHANGED" in os.environ, torch.get_default_dtype()) == ([], False, torch.float32)
    drawn = [torch.zeros(1), torch.zeros(1)]
    dist.all_gather(drawn, torch.rand(1))
    assert drawn[0] != drawn[1]
    torch.set_num_threads(2)
    assert torch.ones(2000, 2000).sum() == 4e6
    STATE.append(turn)
    os.environ["CHANGED"] = "1"
    torch.set_default_dtype(torch.float64)
    dist.barrier()
    dist.destroy_process_group()

@pytest.mark.ranks(2, init=False)
def test_own_group(world):
    assert not dist.is_initialized()
    dist.init_process_group("gloo")
    assert (dist.get_rank(), dist.get_world_size()) == (world.rank, 2)

def test_pytests_own_process():
    assert (STATE, dist.is_initialized(), torch.cuda.is_initialized()) == ([], False, False)
"""

COUNTED_GPUS = """
import pytest, torch

torch._C._cuda_getDeviceCount()

@pytest.mark.ranks(1)
def test_not_a_bad_fork():
    assert not torch.cuda._is_in_bad_fork()
"""


@pytest.fixture(scope="module")
def run(torch_python, tmp_path_factory):
    return InnerPytest(tmp_path_factory.mktemp("launchers"), LAUNCHERS, torch_python).run()


@pytest.mark.parametrize(
    ("launcher", "parent"),
    [("fork", "pytest"), ("spawn", "ranks.entry"), ("torchrun", "torch.distributed.run"), ("mpi", "--oversubscribe")],
)
def test_every_launcher_reports_alike(run, launcher, parent):
    test = run.tests[f"test_sum[{launcher}]"]

    assert (test["outcome"], test["reason"].splitlines()[0]) == ("failed", "rank 1: AssertionError: on purpose")
    assert f"[rank 1] hello from {launcher}" in run.section(f"test_sum[{launcher}]")
    assert parent in test["measurements"]["parents"]


def test_mpi_really_connects_the_ranks(run):
    assert run.outcomes["test_mpi"] == "passed"


def test_a_crash_under_a_launcher_names_its_rank(run):
    assert run.tests["test_crash_under_torchrun"]["reason"].startswith("rank 1: was killed by SIGABRT")


def test_a_standalone_test_launches_lightnings_own_ranks(torch_python, tmp_path):
    run = InnerPytest(tmp_path, STANDALONE, torch_python).run()

    assert run.outcomes == {"test_trainer": "passed", "test_fabric": "failed"}
    assert run.tests["test_fabric"]["reason"].startswith("rank 1: assert 1 == 0")


def test_counting_gpus_on_import_leaves_a_cpu_rank_free_to_fork(torch_python, tmp_path):
    run = InnerPytest(tmp_path, COUNTED_GPUS, torch_python).run()

    assert run.outcomes == {"test_not_a_bad_fork": "passed"}, run.output


def test_a_test_leaves_nothing_for_the_next(torch_python, tmp_path):
    run = InnerPytest(tmp_path, ISOLATION, torch_python).run()

    assert list(run.outcomes.values()) == ["passed"] * 4, run.output
