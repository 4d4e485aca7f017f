"""--slurm, on the toy matrix."""

import json
import signal
import tempfile
from pathlib import Path

import pytest

from inner_pytest import eventually, fake_gpus
from local_slurm import NODES
from toy_project import GOOD, outcomes

SIX = ("cpu-2", "torch=1.0,2.0", "lightning=1.0,1.1,1.2")  # 1.2 is wrong
# Notes each start, and waits for as long as the test holds its cell.
GATE = """
import importlib.metadata, os, pathlib, socket, time, pytest

@pytest.mark.feature("ddp")
@pytest.mark.ranks(2, init=False, timeout=600)
def test_at_the_gate(world):
    gate = pathlib.Path(os.environ["TORCHMATRIX_GATE"])
    cell = "-".join(map(importlib.metadata.version, ("torch", "lightning")))
    if world.rank == 0:
        with (gate / "starts").open("a") as starts:
            starts.write(f"{cell} {socket.gethostname()}\\n")
    while (gate / f"hold-{cell}").exists() or (gate / "hold-all").exists():
        time.sleep(0.1)
"""


class Gate:
    def __init__(self, toy):
        self._folder = toy.folder("gate")
        (self._folder / "starts").touch()
        toy.env["TORCHMATRIX_GATE"] = str(self._folder)
        toy.write_scenario("lightning/test_zz_gate.py", GATE)

    def hold(self, cell="all"):
        (self._folder / f"hold-{cell}").touch()

    def open(self):
        for file in [*self._folder.glob("hold-*"), self._folder / "starts"]:
            file.unlink()
        (self._folder / "starts").touch()

    def starts(self):
        """Each cell that has come since it was last opened, with its host."""
        return dict(line.split() for line in (self._folder / "starts").read_text().splitlines())


@pytest.fixture
def toy(toy, slurm):
    toy.env["PATH"] = slurm.path
    return toy


@pytest.fixture
def gate(toy):
    return Gate(toy)


def finish(process):
    output = process.communicate(timeout=600)[0]
    assert "Traceback (most recent call last)" not in output, output
    return process.returncode, output


def verdicts_in(folder):
    results = {file.name: json.loads(file.read_text()) for file in folder.glob("*.json")}
    return {
        name: (each["status"], each["lock"], each["suite"], [(s["id"], s["outcome"]) for s in each["scenarios"]])
        for name, each in results.items()
    }


def table_in(output):
    return [line.split()[:-2] for line in output.splitlines() if line.startswith(" torch ")]


def jobs(slurm, form="%j", states="pending,running,completing"):
    return slurm("squeue", "--noheader", "--array", f"--states={states}", f"--format={form}").split()


def test_six_cells_lose_a_node_half_way_and_a_second_call_completes_them(toy, slurm, gate):
    gate.hold(fourth := "2.0.0-1.0.0")
    first = toy.start("run", *SIX, "--slurm")
    slurm.kill(node := eventually(lambda: gate.starts().get(fourth)))
    status, output = finish(first)

    (lost,) = (each for each in toy.results() if each["status"] != "ran")
    assert (status, len(toy.results())) == (1, 6), output
    assert (lost["status"], lost["versions"]["torch"], lost["versions"]["lightning"]) == ("error", "2.0.0", "1.0.0")
    assert f"on {node} lost its node" in output and "lost its node" in lost["reason"] and node not in json.dumps(lost)
    assert set(gate.starts().values()) == set(NODES)

    gate.open()
    second = toy("run", *SIX, "--slurm")

    assert gate.starts() == {fourth: next(other for other in NODES if other != node)}
    assert second.stdout.count("unchanged since") == 5
    local = toy("run", *SIX, "--results", "local")
    assert verdicts_in(toy.runs) == verdicts_in(toy.root / "local") and len(verdicts_in(toy.runs)) == 6
    assert (second.returncode, table_in(second.stdout)) == (local.returncode, table_in(local.stdout))
    assert (local.returncode, len(table_in(local.stdout))) == (1, 6)


def preempt(slurm, job):
    slurm("sbatch", "--partition=urgent", "--nodes=2", "--output=/dev/null", "--wrap=true")


STOPS = {
    "was preempted": preempt,
    "reached its time limit": lambda slurm, job: slurm("scontrol", "update", f"job={job}", "endtime=now+1"),
    "was cancelled": lambda slurm, job: slurm("scancel", job),
}


@pytest.mark.parametrize("how", STOPS)
def test_a_stopped_job_blames_no_version_and_what_it_had_finished_stays(toy, slurm, gate, how):
    gate.hold()
    first = toy.start("run", *GOOD, "-n0", "--slurm", "--sbatch=--time=60")
    eventually(gate.starts)
    STOPS[how](slurm, *jobs(slurm, "%A"))
    status, output = finish(first)

    assert status == 3 and f"Its SLURM job {how}" in output and "says nothing about the versions" in output, output
    assert {outcome for each in toy.results() for outcome in outcomes(each)} <= {"passed", "error"}

    gate.open()
    second = toy("run", *GOOD, "-n0", "--slurm")

    assert second.returncode == 0 and "1 of 2 modules run again" in second.stdout, second.stdout
    assert [outcomes(each) for each in toy.results()] == [["passed", "passed"]]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP], ids=["ctrl-c", "hangup"])
def test_an_interrupt_cancels_our_jobs_and_no_others(toy, slurm, gate, number):
    slurm("sbatch", "--job-name=torchmatrix-other", "--array=0-1", "--hold", "--output=/dev/null", "--wrap=true")
    gate.hold()
    # Such defaults would hide our jobs from squeue and scancel.
    run = toy.start("run", "cpu-2", "torch=2.0", "lightning<1.3", "--slurm", SQUEUE_QOS="x", SCANCEL_PARTITION="urgent")
    eventually(lambda: len(gate.starts()) == 2)
    run.send_signal(number)

    assert finish(run)[0] == 130
    eventually(lambda: jobs(slurm) == ["torchmatrix-other"] * 2)
    assert [slurm.processes_on(node) for node in NODES] == [[], []]
    assert [each.name for each in (toy.data / "scratch").iterdir()] == ["CACHEDIR.TAG"]


def test_gpus_are_asked_of_slurm_and_the_sites_options_pass_through(toy, slurm):
    gpus = fake_gpus(toy.root, 2)
    # Only a job finds them, as where the login node has none.
    program = Path(gpus["PATH"].split(":")[0], "nvidia-smi")
    program.write_text(
        program.read_text().replace("printf", '[ -n "$SLURM_JOB_ID$PYTEST_DISABLE_PLUGIN_AUTOLOAD" ] && printf')
    )
    options = ("--sbatch=-p urgent --comment 'two; $words'", "--sbatch", "--time=7")

    done = toy(
        "run", "gpu-2", *GOOD[1:], "--slurm", *options, PATH=f"{program.parent}:{slurm.path}", SBATCH_ACCOUNT="lab"
    )

    assert done.returncode == 0 and toy.results()[0]["hardware"]["gpus"] == ["NVIDIA A100"] * 2, done.stdout
    asked = slurm("squeue", "--noheader", "--states=all", "--account=lab", "--format=%P|%k|%l|%b")
    assert asked.replace("gres/", "gres:") == "urgent|two; $words|7:00|gres:gpu:2\n"


def test_a_node_without_the_gpus_is_an_error(toy):
    done = toy("run", "gpu-2", *GOOD[1:], "--slurm", "--sbatch=--gpus-per-node=1")

    assert done.returncode == 3 and "gpu-2 needs 2 GPUs, and found 0" in done.stdout, done.stdout
    assert "--slurm --sbatch=--gpus-per-node=1\n" in done.stdout


def test_what_slurm_refuses_is_told_before_anything_is_installed(toy):
    done = toy("run", *GOOD, "--slurm", "--sbatch=--partition=absent")

    assert done.returncode == 2 and "invalid partition specified: absent" in done.stdout
    assert len(toy.environments()) == 1


def test_what_pytest_refuses_ends_the_run_as_it_does_here(toy, slurm):
    done = toy("run", "cpu-2", "torch=2.0", "lightning<1.3", "--slurm", "--no-such-option")

    assert done.returncode == 2 and "pytest refused its arguments" in done.stdout
    eventually(lambda: not jobs(slurm))


def test_a_cache_that_the_nodes_do_not_share_is_named(toy):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as cache:
        done = toy("run", *GOOD, "--slurm", TORCHMATRIX_CACHE=cache)

    assert done.returncode == 3 and "must be a folder that the nodes share" in done.stdout, done.stdout


def test_cells_that_do_not_fit_the_disk_together_go_in_rounds(toy):
    toy("prune", "--all")
    toy("exec", "torch=1.0.0", "lightning=1.2.0", "--", "true")
    (toy.environments()[0] / "ballast").write_bytes(bytes(200 * 10**6))
    (toy.data / "size.json").unlink()
    budget = "--disk-budget=2.15GB"  # the next torch counts as 2 GB until it is installed

    done = toy("run", "cpu-2", "torch=1.0,2.0", "lightning=1.0,1.2,1.3,1.4", "--slurm", budget)

    assert done.stdout.count("3 jobs on SLURM\n") == 2, done.stdout
    assert [each["status"] for each in toy.results()] == ["ran", "ran", "broken-import", "uninstallable"] * 2


PROJECT = '[project]\nname = "doubler"\nversion = "1"\ndependencies = ["torch>=1", "lightning==1.0.0"]'


def test_a_projects_tests_run_as_jobs_and_only_a_run_with_gaps_is_completed(toy, slurm, gate):
    project = toy.folder("project")
    (project / "pyproject.toml").write_text(PROJECT)
    (project / "doubler.py").write_text("from lightning import double")
    (project / "test_doubler.py").write_text(f"import doubler\n{GATE}")
    command, newest = ("test", "--project", project, "--slurm"), "2.0.0-1.0.0"
    gate.hold(newest)
    first = toy.start(*command)
    node = eventually(lambda: toy.results() and gate.starts().get(newest))
    slurm("scancel", f"--nodelist={node}")

    assert finish(first)[0] == 3 and [each["status"] for each in toy.results()] == ["ran", "error"]

    for expected in ({newest}, {newest, "1.0.0-1.0.0"}):
        gate.open()
        done = toy(*command)
        assert (done.returncode, set(gate.starts())) == (0, expected), done.stdout
        assert set(gate.starts().values()) <= set(NODES)
        assert [outcomes(each) for each in toy.results()] == [["passed"]] * 2
