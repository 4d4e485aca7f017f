"""A test with nodes=2, in an allocation of two nodes."""

import json
import subprocess
import tempfile

import pytest

from inner_pytest import InnerPytest, eventually, fake_gpus
from local_slurm import NODES
from own_code import processes_with, torchmatrix
from toy_project import GOOD


def in_an_allocation(slurm, folder, source, python=None, options=()):
    """pytest runs on the login host, as under salloc."""
    inner = InnerPytest(folder, source, python)
    inner.env.update(PATH=slurm.path, TORCHMATRIX_CACHE=str(folder / "cache"))
    # Of salloc's variables, pytest gets those by which a job is known.
    slurm("salloc", "--no-shell", "--nodes=2", "--no-kill", *options)
    job, nodes = slurm("squeue", "--noheader", "--states=running", "--format=%A %N").split()
    inner.env.update(SLURM_JOB_ID=job, SLURM_JOB_NODELIST=nodes)
    return inner


def nothing_is_left_on(slurm, *nodes):
    return not any(map(slurm.processes_on, nodes))


PLACES = """
import os, socket, pytest, torch, torch.distributed as dist

@pytest.mark.parametrize("_", [pytest.param(0, id=name, marks=pytest.mark.ranks(4, nodes=2, launcher=name))
                               for name in ("fork", "torchrun")])
def test_places(world, tmp_path, _):
    hosts = [None] * 4
    dist.all_gather_object(hosts, (socket.gethostname(), os.readlink("/proc/self/ns/net")))
    assert [name for name, _ in hosts] == ["alder", "alder", "birch", "birch"] and len(set(hosts)) == 2
    assert (int(os.environ["LOCAL_RANK"]), int(os.environ["GROUP_RANK"])) == (world.rank % 2, world.rank // 2)
    assert not [name for name in os.environ if name.startswith("SLURM")]
    (tmp_path / str(world.rank)).touch()
    dist.barrier()
    assert len(list(tmp_path.iterdir())) == 4

@pytest.mark.ranks(2, nodes=2, init=False)
def test_a_group_of_its_own(world):
    dist.init_process_group("gloo")
    dist.all_reduce(total := torch.ones(1))
    assert total.item() == 2
"""


def test_ranks_are_on_their_nodes_hosts_and_reach_each_other(slurm, tmp_path, torch_python):
    run = in_an_allocation(slurm, tmp_path, PLACES, torch_python).run()

    assert list(run.outcomes.values()) == ["passed"] * 3, run.output
    assert nothing_is_left_on(slurm, *NODES)


ENDINGS = """
import os, socket, subprocess, time, pytest

@pytest.mark.ranks(2, nodes=2, init=False)
def test_fails(world):
    print("said on", socket.gethostname(), "x" * 200_000)
    subprocess.Popen(["sleep", "600"], start_new_session=True)
    assert world.rank == 0, "the second is wrong"

@pytest.mark.ranks(2, nodes=2, init=False, timeout=3)
def test_hangs(world):
    def far_away():
        time.sleep(600)
    world.rank and far_away()

@pytest.mark.ranks(2, nodes=2, init=False)
def test_crashes(world):
    world.rank and os.abort()

@pytest.mark.ranks(3, nodes=3, init=False)
def test_wider_than_the_allocation():
    assert socket.gethostname() not in ("alder", "birch")
"""


def test_a_rank_on_another_host_is_reported_as_one_here_is(slurm, tmp_path):
    run = in_an_allocation(slurm, tmp_path, ENDINGS).run()

    assert list(run.outcomes.values()) == ["failed", "hung", "crashed", "passed"], run.output
    assert "rank 1: AssertionError: the second is wrong" in run.tests["test_fails"]["reason"]
    assert "[rank 1] said on birch xxx" in run.section("test_fails")
    assert "rank 1 in far_away" in run.tests["test_hangs"]["reason"]
    assert "SIGABRT" in run.tests["test_crashes"]["reason"] and "in test_crashes" in run.section("test_crashes")
    assert nothing_is_left_on(slurm, *NODES)


WAITS = """
import os, pathlib, subprocess, time, pytest

@pytest.mark.ranks(2, nodes=2, init=False, timeout=int(os.environ["TIMEOUT"]))
def test_waits(world):
    subprocess.Popen(["sleep", "600"], start_new_session=True)
    pathlib.Path(os.environ["NOTES"], f"started-{world.rank}").touch()
    time.sleep(600)

@pytest.mark.ranks(2, init=False)
def test_here():
    pass
"""
# A timeout of 10 s passes before a silent host is given up, so at first the test looks hung.
FAULTS = {
    "dead-host": (lambda slurm: slurm.kill("birch"), 600, "node 1 (birch) "),
    "cut-link": (lambda slurm: slurm.cut("birch"), 10, "node 1 (birch)"),
    "parted-nodes": (lambda slurm: slurm.part_the_nodes(), 10, " cannot reach node "),
    "cancelled": (lambda slurm: slurm("scancel", "--user=root"), 600, "was lost: its SLURM step has ended"),
}


def started(inner, timeout):
    process = inner.start(TIMEOUT=str(timeout))
    eventually(lambda: len(list(inner.folder.glob("started-*"))) == 2)
    return process


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_of_a_host_is_named_blames_no_test_and_leaves_no_process(slurm, tmp_path, name):
    strike, timeout, said = FAULTS[name]
    inner = in_an_allocation(slurm, tmp_path, WAITS)
    process = started(inner, timeout)
    strike(slurm)
    run = inner.finish(process)

    assert run.outcomes == {"test_waits": "error", "test_here": "passed"}, run.output
    assert said in run.tests["test_waits"]["reason"]
    eventually(lambda: nothing_is_left_on(slurm, *(NODES[:1] if name == "dead-host" else NODES)))
    assert not processes_with("torchmatrix.ranks.agent")


def test_no_rank_outlives_a_pytest_that_is_killed(slurm, tmp_path):
    process = started(in_an_allocation(slurm, tmp_path, WAITS), 600)
    assert all(map(slurm.processes_on, NODES))

    process.kill()

    eventually(lambda: nothing_is_left_on(slurm, *NODES) and not processes_with("torchmatrix.ranks.agent"))


SHARES = """
import os, pytest

@pytest.mark.ranks(2, nodes=2, init=False)
def test_it(world, tmp_path):
    assert tmp_path.is_dir() and os.environ["CUDA_VISIBLE_DEVICES"] == os.environ.get("EXPECTED", "")
"""


def test_tmp_path_is_shared_unless_the_user_puts_it_where_it_is_not(slurm, tmp_path):
    inner = in_an_allocation(slurm, tmp_path, SHARES)

    with tempfile.TemporaryDirectory(dir="/dev/shm") as own:
        chosen = inner.run(f"--basetemp={own}/tmp")
        usual = subprocess.run(inner.command, cwd=tmp_path, env={**inner.env, "TMPDIR": own}, capture_output=True)

    assert chosen.outcomes == {"test_it": "error"} and "node 0 (alder) cannot run its ranks" in chosen.output
    assert "--basetemp that every node sees" in chosen.output and usual.returncode == 0, usual.stdout


def test_each_host_leases_gpus_of_its_own(slurm, tmp_path):
    inner = in_an_allocation(slurm, tmp_path, SHARES, options=["--gres=gpu:2"])
    gpus = fake_gpus(tmp_path, 2)
    del inner.env["TORCHMATRIX_LEASES"]  # each host's own, as usual

    run = inner.run(PATH=f"{slurm.path}:{gpus['PATH']}", EXPECTED="0")

    assert run.outcomes == {"test_it": "passed"}, run.output


IN_A_CELL = """
import socket, pytest

@pytest.mark.feature("launch")
@pytest.mark.ranks(2, nodes=2, init=False)
def test_where(world, tmp_path):
    assert tmp_path.is_dir() and socket.gethostname() == ("alder", "birch")[world.node]
    assert world.node == 0, f"wrong on {socket.gethostname()}"
"""


def test_a_cells_job_of_two_nodes_uses_both_and_its_result_names_neither(slurm, toy):
    toy.write_scenario("lightning/test_hosts.py", IN_A_CELL)

    done = toy("run", *GOOD, "lightning/test_hosts.py", "--slurm", "--sbatch=--nodes=2", PATH=slurm.path)

    (scenario,) = toy.results()[0]["scenarios"]
    assert (done.returncode, scenario["outcome"]) == (1, "failed"), done.stdout
    assert "rank 1: AssertionError: wrong on <name>" in scenario["reason"]
    assert not any(node in json.dumps(toy.results()) for node in NODES)


def test_lightnings_scenarios_of_several_nodes_pass_on_real_hosts(slurm, tmp_path):
    cell = ("cpu-2", "torch=2.1.2", "lightning=2.1.4", "lightning/test_several_nodes.py", "-n0")

    def steps_on_birch():
        return (slurm.root / "birch.log").read_text().count("launch task")

    before = steps_on_birch()
    done = torchmatrix(tmp_path, "run", *cell, "--slurm", "--sbatch=--nodes=2", PATH=slurm.path)

    assert done.returncode == 0 and "4 passed" in done.stdout, done.stdout
    assert steps_on_birch() == before + 4
