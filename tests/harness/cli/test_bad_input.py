"""Bad input, damaged files and odd machines get a short answer. The toy fails any command that shows a traceback."""

import json
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from inner_pytest import eventually, is_running
from invented import result, scenario
from torchmatrix.environments.cache import READY
from torchmatrix.results.files import to_json
from toy_project import GOOD, outcomes


@pytest.mark.parametrize("command", [["run", *GOOD], ["doctor"], ["prune"]], ids=lambda words: words[0])
def test_a_user_without_a_home(toy, command):
    site = toy.folder("site")  # takes the user out of the password file
    (site / "sitecustomize.py").write_text("import pwd; pwd.getpwuid = {}.__getitem__")
    toy.env = {name: value for name, value in toy.env.items() if name != "HOME" and not name.startswith("XDG_")}

    assert toy(*command, PYTHONPATH=str(site)).returncode == 0
    del toy.env["TORCHMATRIX_CACHE"]
    assert "TORCHMATRIX_CACHE" in toy(*command, PYTHONPATH=str(site)).stdout


@pytest.mark.parametrize("text", ["", "[]", "null"])
def test_damaged_bookkeeping_in_the_cache_is_made_again(toy, text):
    assert toy("run", "cpu-2", "torch=1.0.0", "lightning=1.5.0").returncode == 0
    for path in [
        toy.data / "size.json",
        *toy.cache.glob(f"environments/*/{READY}"),
        *toy.data.glob("metadata/*.json"),
    ]:
        path.write_text(text)

    assert toy("run", "cpu-2", "torch=2.0.0", "lightning=1.5.0").returncode == 0


@pytest.mark.parametrize(
    "change",
    [
        {"hardware": {"gpus": 5}},
        {"hardware": {"gpus": None}},
        {"packages": {"numpy": "x"}},
        {"declared": {"lightning": "x"}},
        {"scenarios": [{"id": "a", "outcome": "passed", "timing": True, "measurements": {"overhead": 10**400}}]},
    ],
)
def test_odd_values_in_a_result(toy, change):
    trained = scenario(measurements={"fingerprint": {"sha256": "a", "values": [1]}})
    for torch in ("1.0.0", "2.0.0"):
        data = {**to_json(result(trained, torch=torch, lightning="1.0.0")), **(change if torch == "1.0.0" else {})}
        (toy.folder("runs") / f"{torch}.json").write_text(json.dumps(data))
    (toy.root / "stack.txt").write_text("torch==1.0.0\nlightning==1.0.0\nnumpy==1.26.0")

    for command in (
        ["report", "runs", "--out", "site"],
        ["diff", "runs/1.0.0.json", "runs/2.0.0.json"],
        ["check", "stack.txt", "--results", "runs"],
    ):
        done = toy(*command)
        assert done.returncode != 2 or "1.0.0.json" in done.stdout


@pytest.mark.parametrize(
    ("name", "text", "command", "says"),
    [
        ("pyproject.toml", "[project]\n" + "a." * 20_000 + "a = 1", ["check", "pyproject.toml"], "100 parts"),
        ("scenarios/known_issues.toml", "format" + ".a" * 2000 + "=1", ["run", *GOOD], "100 parts"),
        ("pins.txt", "a==1\n" * 3_000_000, ["check", "pins.txt"], "100,000 lines"),
        ("pyproject.toml", "[project]", ["diff", "pyproject.toml", "torch=2.0"], "torchmatrix check"),
    ],
    ids=["long-key", "long-key-in-known-issues", "many-lines", "not-a-result"],
)
def test_a_file_that_cannot_be_taken_is_refused(toy, name, text, command, says):
    (toy.root / name).write_text(text)

    done = toy(*command)

    assert (done.returncode, says in done.stdout) == (2, True), done.stdout


@pytest.mark.parametrize("setting", [{"PYTHONIOENCODING": "latin-1"}, {"LC_ALL": "POSIX", "PYTHONUTF8": "0"}])
def test_a_terminal_that_cannot_show_a_character(toy, setting):
    toy.write_scenario("lightning/test_toy.py", "def test_it(): raise ValueError('one \\u2260 two')")

    done = toy("run", *GOOD, "--results", "r\u2260", **setting)

    assert done.returncode == 1 and "one " in done.stdout and " two" in done.stdout


def test_ctrl_c_while_the_command_starts(toy):
    (toy.folder("site") / "click.py").write_text("import os, signal; os.kill(os.getpid(), signal.SIGINT)")

    assert toy("list", PYTHONPATH=str(toy.root / "site")).returncode == 130


@pytest.mark.parametrize(
    "command",
    [["run", *GOOD], ["portability", *GOOD[1:]], ["check", "stack.txt", "--run"], ["lock", "--export", *GOOD[1:]]],
    ids=lambda words: words[0],
)
def test_a_wrong_torch_build_is_refused_everywhere(toy, command):
    (toy.root / "stack.txt").write_text("torch==2.0.0")

    done = toy(*command, TORCHMATRIX_TORCH_BUILD="nonsense")

    assert (done.returncode, "is not a torch build" in done.stdout) == (2, True)


@pytest.mark.parametrize("name", ["TORCHMATRIX_TORCH_BUILD", "TORCHMATRIX_SCENARIOS", "TORCHMATRIX_CACHE"])
def test_doctor_finds_a_setting_that_would_stop_a_run(toy, name):
    done = toy("doctor", **{name: "/proc/nonsense"})

    assert (done.returncode, "PROBLEM" in done.stdout) == (3, True)


def test_a_scenario_folder_that_is_missing_or_lacks_the_library(toy):
    nowhere = toy("run", *GOOD, TORCHMATRIX_SCENARIOS="nowhere")
    empty = toy("run", *GOOD, TORCHMATRIX_SCENARIOS=str(toy.folder("empty")))

    assert (nowhere.returncode, "TORCHMATRIX_SCENARIOS" in nowhere.stdout) == (2, True)
    assert (empty.returncode, "lightning/" in empty.stdout, outcomes(toy.results()[0])) == (3, True, [])


def test_last_failed_is_refused_with_a_reason(toy):
    done = toy("run", *GOOD, "--lf")

    assert done.returncode == 2 and "unrecognized" not in done.stdout and "--lf" in done.stdout


def test_each_release_in_a_list_is_selected(toy):
    listed = json.loads(toy("list", "torch=2.0.0", "lightning=1.0.0,1.5.0", "--json").stdout)

    assert len(listed) == 2 and "1.5.0" in json.dumps(listed)


def test_a_pin_by_url_is_refused_and_not_dropped(toy):
    with (toy.requirements / "matrix.toml").open("a") as matrix:
        matrix.write('[[pins]]\nwhen = { torch = "" }\nadd = ["pkg @ file:///pkg-1-py3-none-any.whl"]\nwhy = "Ours."\n')

    done = toy("lock")

    assert (done.returncode, "pkg" in done.stdout) == (2, True)


def test_the_cause_at_the_end_of_a_long_message_is_shown(toy):
    message = "Caught it in a worker.\\n" + "  a frame\\n" * 20 + "KeyError: the cause"
    code = f"import pytest\n@pytest.mark.ranks(2, init=False)\ndef test_it(): raise RuntimeError('{message}')"
    toy.write_scenario("lightning/test_toy.py", code)

    assert "KeyError: the cause" in toy("run", *GOOD).stdout
    assert outcomes(toy.results()[0]) == ["failed"]


def test_a_space_in_the_caches_path_stays_out_of_results(toy):
    toy("run", "cpu-2", "torch=2.0.0", "lightning=1.3.0", TORCHMATRIX_CACHE=str(toy.root / "my private cache"))

    assert toy.results()[0]["status"] == "broken-import" and "private" not in json.dumps(toy.results())


def test_the_installer_ends_with_a_killed_command(toy):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        run = toy.start("run", *GOOD, PIP_INDEX_URL=f"http://127.0.0.1:{silent.getsockname()[1]}/")
        silent.settimeout(120)
        with silent.accept()[0]:
            children = psutil.Process(run.pid).children(recursive=True)
            run.send_signal(signal.SIGKILL)

            assert children and eventually(lambda: not any(is_running(child.pid) for child in children))


def test_a_full_results_folder_is_refused_before_anything_runs(toy):
    command = f"trap '' XFSZ; ulimit -f 8; exec {sys.executable} -m torchmatrix run {' '.join(GOOD)}"

    done = subprocess.run(["bash", "-c", command], cwd=toy.root, env=toy.env, capture_output=True, text=True)

    assert (done.returncode, "Cannot write results" in done.stderr, len(toy.environments())) == (2, True, 1)
