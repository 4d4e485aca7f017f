"""Whole runs, through the real command, with real installs of stub releases."""

import getpass
import json
import shlex
import signal
import socket

import pytest

from inner_pytest import eventually, fake_gpus, is_running
from toy_project import outcomes

GOOD = ("torch=2.0.0", "lightning=1.0.0")


def test_patch_releases_run_when_asked_and_a_limited_cell_is_partial(toy):
    rules = """
patches = [{ distribution = "lightning", torch = "2.0.0", versions = ["1.5.0"], why = "" }]
only = [{ when = { lightning = ">=1.5" }, scenarios = ["lightning/test_toy.py"], why = "" }]
"""
    matrix = toy.requirements / "matrix.toml"
    text = matrix.read_text()
    matrix.unlink()
    matrix.write_text(rules + text)
    toy.write_scenario("lightning/test_later.py", "import not_there")
    assert toy("list", "lightning=1.5").returncode == 2

    done = toy("run", "cpu-2", "lightning=1.5", "--patches")

    (result,) = toy.results()
    assert (done.returncode, outcomes(result), result["selection"]) == (0, ["passed"], ["lightning/test_toy.py"])
    assert "unchanged" in toy("run", "cpu-2", "lightning=1.5", "--patches", "--resume").stdout


def test_one_bad_cell_does_not_stop_the_others(toy):
    done = toy("run", "cpu-2", "torch=2.0")

    results = {result["versions"].get("lightning"): result for result in toy.results()}
    assert {version: (result["status"], outcomes(result)) for version, result in results.items()} == {
        None: ("ran", ["passed"]),
        "1.0.0": ("ran", ["passed"]),
        "1.1.0": ("ran", ["passed"]),
        "1.2.0": ("ran", ["failed"]),
        "1.3.0": ("broken-import", []),
        "1.4.0": ("uninstallable", []),
    }
    assert done.returncode == 1
    assert results["1.1.0"]["declared"] == {"lightning": "<2"}
    assert results["1.2.0"]["scenarios"][0]["failures"][0]["rank"] == 1
    assert "_six" in results["1.3.0"]["reason"]
    assert "numpy<1" in results["1.4.0"]["reason"]
    for private in (str(toy.root), toy.index.url, "/tmp/", f"/{getpass.getuser()}/", f'"{socket.gethostname()}"'):
        assert private not in json.dumps(results)

    again = next(line for line in done.stdout.splitlines() if "again:" in line and "test_double" in line)
    repeated = toy(*shlex.split(again)[2:])
    assert (repeated.returncode, "[1/1] torch 2.0.0, lightning 1.2.0" in repeated.stdout) == (1, True)


def test_a_result_has_the_fixed_keys_and_the_versions_from_inside(toy):
    assert toy("run", "cpu-2", *GOOD).returncode == 0

    (result,) = toy.results()
    assert (result["format"], result["target"], result["status"]) == (1, "cpu-2", "ran")
    assert result["versions"]["python"].count(".") == 2
    (scenario,) = result["scenarios"]
    assert (scenario["id"], scenario["evidence"], scenario["features"]) == (
        "lightning/test_toy.py::test_double",
        "cpu",
        ["ddp"],
    )
    assert all(result[key] for key in ("date", "suite", "lock", "hardware"))


def test_a_cell_outside_the_matrix_is_resolved_on_the_spot(toy):
    assert toy("run", "cpu-2", "torch=1.0.0", "lightning=1.5.0").returncode == 0

    (result,) = toy.results()
    assert (result["declared"], result["packages"]["numpy"]) == ({"lightning": ">=2"}, "1.26.0")


def test_a_plain_install_leaves_out_the_extra_pins(toy):
    assert toy("run", "cpu-2", "torch=1.0.0", "--no-extra-pins").returncode == 0

    (result,) = toy.results()
    assert (result["variant"], result["packages"]["numpy"]) == ("no-extra-pins", "2.0.0")


@pytest.mark.parametrize("arguments", [("cpu-2", *GOOD, "-k", "nothing"), ("cpu-1", *GOOD)])
def test_a_run_in_which_nothing_ran_exits_3(toy, arguments):
    done = toy("run", *arguments)

    assert (done.returncode, "Nothing ran" in done.stdout) == (3, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cpu2"], "Did you mean cpu-2?"),
        (["cpu-2", "lightnin=1.0"], "Did you mean lightning?"),
        (["cpu-2", "torch=2.0.9"], "The index has no torch 2.0.9"),
        (["cpu-2", "torch=2.0.0", "lightning=1.6.0"], "compromised"),
        (["cpu-2", "torch=2.0.0", "--no-such-option"], "unrecognized arguments: --no-such-option"),
        (["cpu-2", "torch=2.0.0", "-k", "and and"], "Wrong expression"),
        (["cpu-2", "--shard", "3/2"], "is not a shard"),
        (["cpu-2", "--share-gpus"], "needs a GPU target"),
        (["cpu-2", "--results", "requirements/matrix.toml"], "Cannot write results"),
        (["cpu-2", "--disk-budget", "lots"], "is not a disk budget"),
        (["cpu-2", "--torch-build", "nowhere"], "is not a torch build"),
    ],
)
def test_bad_input_exits_2_and_blames_no_version(toy, arguments, message):
    done = toy("run", *arguments)

    assert (done.returncode, toy.results()) == (2, [])
    assert message in done.stdout


def test_the_users_packages_and_plugins_do_not_leak_in(toy):
    (toy.root / "mine").mkdir()
    for name in ("mine/lightning.py", "mine/my_plugin.py", "lightning.py", "conftest.py"):
        (toy.root / name).write_text("raise SystemExit('leaked')")
    toy.write_scenario(
        "lightning/test_leaks.py",
        "import importlib.util, site\n"
        "def test_clean():\n"
        "    assert not site.ENABLE_USER_SITE\n"
        "    assert not any(map(importlib.util.find_spec, ['click', 'rich', 'uv', 'my_plugin']))\n",
    )

    done = toy(
        "run",
        "cpu-2",
        *GOOD,
        PYTHONPATH=str(toy.root / "mine"),
        PYTEST_PLUGINS="my_plugin",
        PYTEST_ADDOPTS="-k nothing",
    )

    assert (done.returncode, outcomes(toy.results()[0])) == (0, ["passed", "passed"])


def test_a_cell_that_holds_other_versions_is_an_error(toy):
    (metadata,) = toy.environments()[0].glob("lib/*/site-packages/torch-*/METADATA")
    text = metadata.read_text()
    metadata.unlink()
    metadata.write_text(text.replace("2.0.0", "2.0.1"))

    assert toy("run", "cpu-2", "torch=2.0.0").returncode == 3
    (result,) = toy.results()
    assert (result["status"], result["scenarios"]) == ("error", [])
    assert "should hold torch 2.0.0, but holds 2.0.1" in result["reason"]


def test_our_own_faults_are_errors(toy):
    toy.write_scenario("lightning/test_broken.py", "import no_such_module")
    toy.write_scenario("lightning/test_fixture.py", "def test_it(no_such_fixture): pass")

    assert toy("run", "cpu-2", *GOOD, "-n", "2").returncode == 3
    assert outcomes(toy.results()[0]) == ["error", "error", "passed"]


@pytest.mark.parametrize(
    ("issue", "version", "status", "outcome"),
    [
        ({}, "1.2.0", 0, "known-issue"),
        ({"error": "some other way"}, "1.2.0", 1, "failed"),
        ({"versions": ""}, "1.0.0", 1, "failed"),
    ],
)
def test_a_known_issue_excuses_only_its_own_failure(toy, issue, version, status, outcome):
    toy.known_issue(**issue)

    assert toy("run", "cpu-2", "torch=2.0.0", f"lightning={version}").returncode == status
    assert outcomes(toy.results()[0]) == [outcome]


def test_a_known_broken_import_is_not_red_and_not_a_pass(toy):
    toy.known_issue(versions="==1.3.*", error="_six", scope='status = "broken-import"')

    assert toy("run", "cpu-2", "torch=2.0.0", "lightning=1.3.0").returncode == 3
    assert toy.results()[0]["known_issue"] == "triples"


def test_too_few_gpus_stop_the_run_before_any_install(toy):
    before = toy.environments()

    done = toy("run", "gpu-2", *GOOD, **fake_gpus(toy.root, 1))

    assert (done.returncode, toy.environments(), toy.results()) == (3, before, [])
    assert "needs 2 GPUs, and found 1 GPU (NVIDIA A100)" in done.stdout
    assert "cpu-2" in done.stdout and "--simulate-gpus" in done.stdout


@pytest.mark.parametrize(("count", "options", "evidence"), [(2, [], "gpu"), (1, ["--share-gpus"], "gpu-shared")])
def test_the_gpu_path_against_a_faked_inventory(toy, count, options, evidence):
    toy.write_scenario(
        "lightning/test_toy.py",
        "import os, pytest, torch\n"
        "@pytest.mark.ranks(2, init=False)\n"
        "def test_lease(world, record_property):\n"
        "    torch.ones(1, device='cuda')\n"
        "    record_property('seen', [os.environ['CUDA_VISIBLE_DEVICES'], world.backend])\n",
    )

    assert toy("run", "gpu-2", *GOOD, *options, **fake_gpus(toy.root, count)).returncode == 0

    (result,) = toy.results()
    assert (result["target"], result["hardware"]["gpus"]) == ("gpu-2", ["NVIDIA A100"] * count)
    assert result["scenarios"][0]["evidence"] == evidence
    assert result["scenarios"][0]["measurements"]["seen"] == (["0,1", "nccl"] if count == 2 else ["0", "gloo"])


def test_a_driver_too_old_for_the_cell_is_needs_hardware(toy):
    old_driver = {"TOY_GPU_FAILURE": "The NVIDIA driver on your system is too old"}

    done = toy("run", "gpu-2", *GOOD, **old_driver, **fake_gpus(toy.root, 2))

    (scenario,) = toy.results()[0]["scenarios"]
    assert (done.returncode, scenario["outcome"], scenario["evidence"]) == (3, "needs-hardware", None)
    assert "driver on your system is too old" in scenario["reason"]


def test_here_needs_no_index_and_installs_nothing(toy):
    site = toy.root / "site"
    for part in ("torch", "torch-2.0.0.dist-info"):
        site.mkdir(exist_ok=True)
        (site / part).symlink_to(next(toy.environments()[0].glob(f"lib/*/site-packages/{part}")))
    asked, before = len(toy.index.requests), toy.environments()

    assert toy("run", "cpu-2", "--here", PYTHONPATH=str(site)).returncode == 0
    assert toy("run", "cpu-2", "--here", "torch=1.0", PYTHONPATH=str(site)).returncode == 2

    assert (len(toy.index.requests), toy.environments()) == (asked, before)
    assert [(result["variant"], outcomes(result)) for result in toy.results()] == [("here", ["passed"])]


def test_resume_repeats_only_what_changed_or_erred(toy):
    def skipped(**env):
        return toy("run", "cpu-2", "torch=2.0", "lightning=1.0,1.1", "--resume", **env).stdout.count("unchanged since")

    toy("run", "cpu-2", *GOOD)
    assert skipped(PIP_INDEX_URL=f"{toy.index.url}gone/") == 1
    assert [result["status"] for result in toy.results()] == ["ran", "error"]
    assert skipped() == 1
    toy.write_scenario("torch/test_other_library.py", "")
    assert skipped() == 2
    toy.write_scenario("lightning/test_new.py", "")
    assert skipped() == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_keeps_finished_results_and_leaves_no_rank(toy, number):
    pid_file = toy.root / "pid"
    toy.write_scenario(
        "lightning/test_toy.py",
        "import os, pathlib, time, pytest\n"
        "@pytest.mark.ranks(1, init=False, timeout=600)\n"
        f"def test_wait(): pathlib.Path('{pid_file}').write_text(str(os.getpid())); time.sleep(600)\n",
    )
    process = toy.start("run", "cpu-2", "torch=2.0")
    rank = int(eventually(lambda: pid_file.exists() and pid_file.read_text()))

    process.send_signal(number)

    assert "Traceback" not in process.communicate()[0]
    assert process.returncode in (130, -signal.SIGKILL)
    assert [outcomes(result) for result in toy.results()] == [["passed"]]
    eventually(lambda: not is_running(rank))
