import pytest

from inner_pytest import InnerPytest

NODES = """
import os, pytest, torch

@pytest.mark.ranks(4, nodes=2, launcher=os.environ["LAUNCHER"])
def test_places(world, node_path):
    names = ("RANK", "LOCAL_RANK", "GROUP_RANK", "LOCAL_WORLD_SIZE", "WORLD_SIZE")
    assert [int(os.environ[name]) for name in names] == [world.rank, world.rank % 2, world.rank // 2, 2, 4]
    assert (world.local_rank, world.node) == (world.rank % 2, world.rank // 2)
    (node_path / str(world.rank)).touch()
    torch.distributed.barrier()
    assert sorted(int(file.name) for file in node_path.iterdir()) == [2 * world.node, 2 * world.node + 1]
"""


@pytest.mark.parametrize("launcher", ["fork", "torchrun"])
def test_ranks_have_the_variables_and_the_folder_of_their_node(tmp_path, torch_python, launcher):
    run = InnerPytest(tmp_path, NODES, torch_python).run(LAUNCHER=launcher)

    assert run.outcomes == {"test_places": "passed"}, run.output


IN_A_JOB = """
import os, pytest

@pytest.fixture(scope="module", autouse=True)
def own():
    os.environ["SLURM_JOB_NAME"] = "set by the test"
    return True

@pytest.mark.ranks(2, init=False)
def test_it():
    kept = {name for name in os.environ if name.startswith(("SLURM", "OMPI_", "PMI", "TORCHELASTIC"))}
    assert kept - {"OMPI_MCA_btl_sm_backing_directory"} == {"SLURM_JOB_NAME", "OMPI_ALLOW_RUN_AS_ROOT"}
"""


@pytest.mark.parametrize("launcher", ["fork", "spawn"])
def test_the_variables_of_the_job_around_pytest_stay_out(tmp_path, launcher):
    names = "SLURM_NTASKS SLURM_PROCID SLURM_JOB_NAME SLURMD_NODENAME OMPI_COMM_WORLD_SIZE OMPI_MCA_ess PMIX_RANK"
    names += " PMI_SIZE TORCHELASTIC_USE_AGENT_STORE OMPI_ALLOW_RUN_AS_ROOT"

    run = InnerPytest(tmp_path, IN_A_JOB).run(f"--tm-launcher={launcher}", **dict.fromkeys(names.split(), "8"))

    assert run.outcomes == {"test_it": "passed"}, run.output
