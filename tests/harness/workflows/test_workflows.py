"""The workflows' rules, and a rehearsal that runs their own shell steps on the toy matrix."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from invented import contributed, result, scenario
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.matrix.locks import LockFolder
from torchmatrix.matrix.selectors import select_cells
from torchmatrix.results.contributed import contribution_text
from torchmatrix.results.files import write_result

ROOT = Path(__file__).parents[3]
# BaseLoader keeps the key "on" as text.
WORKFLOWS = {path.stem: yaml.load(path.read_text(), yaml.BaseLoader) for path in ROOT.glob(".github/workflows/*.yml")}
JOBS = {f"{name}/{key}": job for name, workflow in WORKFLOWS.items() for key, job in workflow["jobs"].items()}
STEPS = [step for job in JOBS.values() for step in job["steps"]]


def test_no_event_that_a_fork_can_cause_reaches_a_self_hosted_runner():
    assert [name for name, job in JOBS.items() if not str(job["runs-on"]).startswith("ubuntu-")] == ["gpu/measure"]
    assert set(WORKFLOWS["gpu"]["on"]) == {"schedule", "workflow_dispatch"}


def test_only_jobs_that_run_no_cell_can_write():
    writers = {name: job for name, job in JOBS.items() if "write" in job["permissions"].values()}

    assert all(workflow["permissions"] == {} for workflow in WORKFLOWS.values())
    assert set(writers) == {"gpu/keep", "gpu/publish", "gpu/renew", "update/propose"}
    assert not re.search("torchmatrix|pip ", json.dumps(writers))


def test_actions_are_pinned_and_no_script_holds_an_expression():
    assert [s["uses"] for s in STEPS if "uses" in s and not re.fullmatch(r"actions/.+@[0-9a-f]{40}", s["uses"])] == []
    assert [step["run"] for step in STEPS if "${{" in step.get("run", "")] == []


def test_pull_requests_run_cells_of_the_matrix():
    matrix = load_matrix()

    jobs = JOBS["tests/cells"]["strategy"]["matrix"]
    (simulated,) = (job["cell"] for job in jobs["include"] if job["simulated"] == "true")

    assert simulated not in jobs["cell"], "or it would take the place of that cell's run on the CPU"
    for selectors in [*jobs["cell"], simulated]:
        assert set(select_cells(matrix, selectors.split())) <= set(matrix.cells)


def test_the_runners_page_gives_each_torchs_cuda():
    matrix, page = load_matrix(), (ROOT / "docs/runners.md").read_text()
    rows = re.findall(r"^\| ([\d., ]+) \| ([\d.]+) \|", page, re.MULTILINE)
    documented = {torch: cuda for torches, cuda in rows for torch in torches.split(", ")}
    assert len(documented) >= 18

    for torch, cuda in documented.items():
        pins = LockFolder(matrix.folder / "locks").read(matrix.cell({"torch": torch}).name).versions
        (runtime,) = (version for name, version in pins.items() if name.startswith("nvidia-cuda-runtime"))
        assert runtime.startswith(f"{cuda}.")


class Runner:
    """Runs a workflow's steps as Actions does, in the toy's folder."""

    def __init__(self, toy, **env):
        self.root, self.output, self.summary = toy.root, toy.root / "output", toy.root / "summary"
        self.env = {
            **toy.env,
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), toy.env["PATH"]]),
            "GITHUB_OUTPUT": str(self.output),
            "GITHUB_STEP_SUMMARY": str(self.summary),
            "CUDA_VISIBLE_DEVICES": "",
            **env,
        }

    def shell(self, script, **env):
        command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.run(command, cwd=self.root, env={**self.env, **env}, text=True, timeout=600, **pipes)

    def step(self, job, id_, status=0, **env):
        (script,) = (step["run"] for step in JOBS[job]["steps"] if step.get("id") == id_)
        done = self.shell(script, **env)
        assert done.returncode == status and "Traceback" not in done.stdout, done.stdout
        return done.stdout

    def outputs(self):
        return dict(line.split("=", 1) for line in self.output.read_text().splitlines())

    def plan(self):
        self.step("gpu/plan", "plan")
        return json.loads(self.outputs()["matrix"])["include"]

    def shard(self, job, status=0):
        self.step("gpu/measure", "shard", status, SHARD=job["shard"])
        (self.root / "shards").mkdir(exist_ok=True)
        return Path(shutil.move(self.root / "runs", self.root / f"shards/shard-{job['name']}"))


def test_plan_shards_merge_and_report(toy):
    runner = Runner(toy, TARGET="cpu-2", SELECTORS="lightning>=1.1 lightning<1.3", SHARDS="6")

    first, second = runner.plan()
    runner.shard(first, status=1)  # Lightning 1.2.0 is wrong
    assert "Shard 2/2 is missing" in runner.step("gpu/report", "check", status=1)
    runner.step("gpu/report", "merge")
    assert "2 cells measured on CPU: 1 works, 1 broken" in runner.summary.read_text()

    delivered = runner.shard(second, status=1)
    assert "4 of 4 cells have a result" in runner.step("gpu/report", "check")
    runner.step("gpu/report", "merge")
    assert "4 cells measured on CPU: 2 work, 2 broken" in runner.summary.read_text()

    next(delivered.glob("*lightning-1.2.0*")).unlink()
    assert "lightning 1.2.0 has no result" in runner.step("gpu/report", "check", status=1)

    detail = (toy.root / "site/cells/torch-2.0.0_lightning-1.2.0.js").read_text()
    repeated = runner.shell(re.search(r'repeat\\">(.+?)<', detail)[1])
    assert repeated.returncode == 1 and "1 failed" in repeated.stdout


def test_the_schedule_takes_the_torches_in_turn(toy):
    def planned_in(week):
        date = {"BASH_FUNC_date%%": f"() {{ echo {week * 7 * 86400}; }}"}
        runner = Runner(toy, TARGET="gpu-2", SELECTORS="", SHARDS="6", WEEKS="2", GITHUB_EVENT_NAME="schedule", **date)
        return [job["torch"] for job in runner.plan()], runner.outputs()["selectors"]

    old, new = (["1.0.0"], "torch=1.0.0"), (["2.0.0"], "torch=2.0.0")
    assert [planned_in(week) for week in (0, 1, 2)] == [old, new, old]
    assert {JOBS[job]["env"]["SELECTORS"] for job in ("gpu/measure", "gpu/report")} == {
        "${{ needs.plan.outputs.selectors }}"
    }


def test_only_a_complete_run_is_published_and_each_attempt_has_its_own_site():
    report, publish = JOBS["gpu/report"], JOBS["gpu/publish"]
    upload = report["steps"][-1]["with"]

    assert "outputs.complete == 'true'" in publish["if"]
    assert "steps.check.outcome == 'success'" in report["outputs"]["complete"]
    assert "run_attempt" in report["env"]["SITE"] and upload["name"] == report["outputs"]["site"] == "${{ env.SITE }}"
    assert publish["steps"][0]["with"]["artifact_name"] == "${{ needs.report.outputs.site }}"
    assert int(upload["retention-days"]) >= 30


def test_the_planted_faults_and_the_replay_run_on_a_schedule():
    assert "schedule" in WORKFLOWS["sensitivity"]["on"]
    assert JOBS["sensitivity/check"]["strategy"]["matrix"]["command"][:2] == ["faults", "replay"]


def test_a_missing_gpu_is_red(toy):
    runner = Runner(toy, TARGET="gpu-2", SELECTORS="torch=2.0.0", SHARDS="6")

    (job,) = runner.plan()
    assert "needs 2 GPUs" in runner.step("gpu/measure", "shard", SHARD=job["shard"])

    assert "Shard 1/1 is missing" in runner.step("gpu/report", "check", status=1)


def test_without_a_gpu_runner_nothing_is_queued(toy):
    assert JOBS["gpu/plan"]["if"].startswith("vars.GPU_RUNNER != ''") and JOBS["gpu/measure"]["needs"] == "plan"
    assert "GPU_RUNNER" in Runner(toy).step("gpu/plan", "require", status=1, GPU_RUNNER="", TARGET="gpu-2")


@pytest.mark.parametrize("selectors", ["$(touch ran)", "torch; touch ran", "--check=."])
def test_an_input_is_only_ever_a_selector(toy, selectors):
    said = Runner(toy, TARGET="gpu-2", SELECTORS=selectors, SHARDS="2").step("gpu/plan", "plan", status=2)

    assert "is not a selector" in said and not (toy.root / "ran").exists()


def test_the_weekly_update_proposes_new_cells_with_their_results(toy):
    runner = Runner(toy, RUNNER_TEMP=str(toy.root), GIT_CONFIG_GLOBAL=os.devnull)
    (toy.root / "README.md").write_text("<!-- findings -->\n<!-- /findings -->\n")
    git = "git -c user.name=a -c user.email=a@example.org"
    assert runner.shell(f"git init -q && git add README.md requirements && {git} commit -qm First").returncode == 0
    # The toy index gives no upload times.
    runner.env["BASH_FUNC_torchmatrix%%"] = '() { command torchmatrix "$@" $([[ $1 == update ]] && echo --wait=0); }'

    runner.step("update/measure", "update")
    assert runner.outputs() == {"new": "true"} and toy("lock", "--check").returncode == 0
    runner.step("update/measure", "run")
    runner.step("update/measure", "merge")
    runner.shell(
        "echo x > intruder && git add intruder && git diff --cached > proposal/changes.patch; git reset --hard"
    )
    runner.step("update/propose", "commit")

    changed = runner.shell("git show --name-only --format=").stdout.split()
    assert len([name for name in changed if name.startswith("results/") and "lightning-1.5.0" in name]) == 2
    assert {"requirements/matrix.toml", "README.md", "docs/grid.svg"} < set(changed) and "intruder" not in changed


GIT = "git -c user.name=a -c user.email=a@example.org"


@pytest.fixture
def repository(toy):
    """A runner in a checkout of main."""
    runner = Runner(toy, RUNNER_TEMP=str(toy.folder("temp")), GIT_CONFIG_GLOBAL=os.devnull)
    toy.write_scenario("contributed.txt", "torch/test_torch_ddp.py")
    assert runner.shell(f"git init -qb main && git add scenarios && {GIT} commit -qm First").returncode == 0
    return runner


def open_a_pull_request(runner, edit):
    (runner.root / "good.json").write_text(contribution_text(contributed(torch="2.0.0", lightning="1.0.0")))
    done = runner.shell(
        f"git switch -qc offer; mkdir -p results/contributed; cd results/contributed; cp ../../good.json a.json\n"
        f"{edit}\ncd ../..; git add results scenarios; {GIT} commit -qm Offer; git switch -q --detach main\n"
        f"{GIT} merge -q --no-ff offer -m Merge"
    )
    assert done.returncode == 0, done.stdout


def test_a_contribution_is_checked_and_shown_by_the_code_of_the_base(repository):
    open_a_pull_request(repository, "")

    repository.step("contribution/check", "take")
    assert repository.shell("git diff --exit-code main && test ! -e results").returncode == 0
    repository.step("contribution/check", "check")
    assert "2 NVIDIA A100, driver 550.54" in repository.summary.read_text()

    (repository.root / "temp/offered/b.json").write_text(contribution_text(contributed(gpu="/home/carmen/x")))
    assert "cannot be published" in repository.step("contribution/check", "check", status=2)
    steps = [step.get("id") or step.get("run", "") for step in JOBS["contribution/check"]["steps"]]
    assert steps[:2] == ["", "take"] and set(WORKFLOWS["contribution"]["on"]) == {"pull_request"}
    assert not re.search(r"secrets\.|github\.token", json.dumps(WORKFLOWS["contribution"]))


@pytest.mark.parametrize(
    "edit",
    [
        "echo more >> ../../scenarios/contributed.txt",
        "ln -s a.json b.json",
        "cp a.json 'b c.json'",
        "cp a.json ../b.json",
        "for n in {1..10}; do cp a.json $n.json; done",
    ],
)
def test_a_contribution_changes_nothing_else(repository, edit):
    open_a_pull_request(repository, edit)

    assert "changes nothing else" in repository.step("contribution/check", "take", status=1)


def test_a_gpus_results_are_kept_in_a_branch_from_run_to_run(repository):
    root, on_gpus = repository.root, {"target": "gpu-2", "lightning": "1.0.0"}
    repository.env["BASH_FUNC_gh%%"] = "() { :; }"
    assert repository.shell("git clone -q --bare . remote.git && git remote add origin remote.git").returncode == 0

    def keep(earlier, status=0):
        repository.step("gpu/keep", "commit", EARLIER=earlier, GITHUB_RUN_ID=f"7{status}")
        repository.step("gpu/keep", "push", status)
        repository.shell("git switch -q main && git branch -qD kept && git fetch -q")

    for torch in ("1.0.0", "2.0.0"):
        repository.shell("rm -rf results shards earlier output temp/kept")
        write_result(result(scenario(evidence="gpu"), torch=torch, **on_gpus), root / "shards")
        repository.step("gpu/report", "earlier")
        repository.step("gpu/report", "merge")
        shutil.copytree(root / "results", root / "temp/kept")
        (root / "temp/kept/intruder.sh").touch()
        keep(repository.outputs()["commit"])
    keep(repository.outputs()["commit"], status=1)  # a job of an older run, started again, undoes nothing

    kept = repository.shell("git -C remote.git ls-tree --name-only gpu-results").stdout.split()
    assert kept == [f"torch-{torch}_lightning-1.0.0_py3.10_gpu-2.json" for torch in ("1.0.0", "2.0.0")]
    assert "2 cells measured on GPU" in repository.summary.read_text()
