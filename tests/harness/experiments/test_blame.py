"""Our own faults and the machine's are errors, and never count against a version."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

from inner_pytest import eventually
from toy_index import ToyIndex
from toy_project import GOOD, outcomes


def overwrite(path, text):
    """Without touching the other tests' copies, which are hard links."""
    path.unlink()
    path.write_text(text)


def file_in_the_cell(toy, name):
    (cell,) = (each for each in toy.environments() if list(each.glob("lib/*/site-packages/lightning")))
    return next(cell.glob(f"lib/*/site-packages/{name}"))


def scenario_that(toy, statement, ranks=True):
    mark = "@pytest.mark.ranks(2, init=False, timeout=5)" if ranks else ""
    toy.write_scenario("lightning/test_toy.py", f"import os, time, pytest\n{mark}\ndef test_it():\n    {statement}\n")


@pytest.mark.parametrize(
    "damage",
    [
        lambda toy: file_in_the_cell(toy, "torch/distributed.py").unlink(),
        lambda toy: overwrite(file_in_the_cell(toy, "lightning/__init__.py"), ""),
        lambda toy: overwrite(
            path := file_in_the_cell(toy, "lightning/__init__.py"), path.read_text().replace("2", "3")
        ),
    ],
    ids=["missing", "emptied", "same-size"],
)
def test_a_damaged_environment_is_an_error_and_is_built_again(toy, damage):
    assert toy("run", *GOOD, "--results", "before").returncode == 0
    damage(toy)
    shutil.rmtree(file_in_the_cell(toy, "lightning/__pycache__"))

    done = toy("run", *GOOD)

    (result,) = toy.results()
    assert result["status"] == "error" or outcomes(result) in (["error"], ["passed"]), done.stdout
    assert toy("run", *GOOD, "--resume").returncode == 0
    assert [outcomes(result) for result in toy.results()] == [["passed"]]


@pytest.mark.parametrize("ranks", [True, False], ids=["ranks", "no-ranks"])
@pytest.mark.parametrize(
    "statement",
    [
        "open('/dev/full', 'wb', buffering=0).write(b'x')",
        "raise ValueError('the worker ended') from OSError(122, 'Disk quota exceeded')",
        "os.kill(os.getpid(), 9)",
    ],
    ids=["full-disk", "chained", "killed"],
)
def test_a_fault_of_the_machine_is_an_error(toy, statement, ranks):
    scenario_that(toy, statement, ranks)

    assert toy("run", *GOOD, "-n", "0").returncode == 3
    assert outcomes(toy.results()[0]) == ["error"]


def test_an_assertion_that_quotes_such_a_fault_still_fails(toy):
    scenario_that(toy, "assert 'No space left on device' == 'fine'")

    toy("run", *GOOD)

    assert outcomes(toy.results()[0]) == ["failed"]


@pytest.mark.parametrize(("limit", "size"), [(resource.RLIMIT_NOFILE, 100), (resource.RLIMIT_DATA, 1 << 30)])
def test_a_red_under_a_tight_limit_is_an_error(toy, limit, size):
    assert toy("run", *GOOD, "--results", "before").returncode == 0
    scenario_that(toy, "os.abort()")
    command = [sys.executable, "-m", "torchmatrix", "run", *GOOD]

    subprocess.run(command, cwd=toy.root, env=toy.env, preexec_fn=lambda: resource.setrlimit(limit, (size, size)))

    (scenario,) = toy.results()[0]["scenarios"]
    assert (scenario["outcome"], "ulimit" in scenario["reason"]) == ("error", True)


def test_an_import_that_runs_out_of_memory_is_an_error(toy):
    index = ToyIndex(toy.folder("index"))
    index.add("lightning", "1.7.0", {"lightning/__init__.py": "raise ImportError('no numpy') from MemoryError()"})

    toy("run", "cpu-2", "torch=2.0.0", "lightning=1.7.0", PIP_INDEX_URL=index.url)

    assert [(each["status"], "MemoryError" in each["reason"]) for each in toy.results()] == [("error", True)]


@pytest.mark.parametrize(
    "statement",
    [
        "raise Exception('CUDA_HOME does not exist, unable to compile CUDA op(s)')",
        "raise OSError('CUDA_HOME environment variable is not set. Please set it to your CUDA install root.')",
        "import subprocess; subprocess.check_output(['/no/such/cuda/bin/nvcc', '-V'])",
    ],
    ids=["deepspeed", "torch", "no-compiler-in-it"],
)
def test_an_import_that_finds_no_cuda_toolkit_is_an_error(toy, statement):
    index = ToyIndex(toy.folder("index"))
    index.add("lightning", "1.7.0", {"lightning/__init__.py": statement})

    toy("run", "cpu-2", "torch=2.0.0", "lightning=1.7.0", PIP_INDEX_URL=index.url)

    assert [each["status"] for each in toy.results()] == ["error"]


def test_a_wheel_that_does_not_fit_its_own_record_is_no_damage(toy):
    index = ToyIndex(toy.folder("index"))
    files = {f"lightning/{name}.py": "A = 1" for name in ("__init__", "longer", "same_size", "gone")}
    edits = {"lightning/longer.py": "A = 10", "lightning/same_size.py": "A = 2", "lightning/gone.py": None}
    index.add("lightning", "1.7.0", files, edits=edits)
    scenario_that(toy, "assert 1 == 2", ranks=False)

    toy("run", "cpu-2", "torch=2.0.0", "lightning=1.7.0", PIP_INDEX_URL=index.url)

    assert [outcomes(result) for result in toy.results()] == [["failed"]]


def test_an_index_that_lacks_a_pin_blames_no_version_and_spoils_no_lock(toy):
    index = ToyIndex(toy.folder("index"))
    (index.folder / "numpy/index.html").write_text('<a href="numpy-2.0.0-py3-none-any.whl">numpy-2.0.0</a>')
    locks = {path: path.read_text() for path in (toy.requirements / "locks").rglob("*.*")}

    toy("run", "cpu-2", "torch=1.0.0", "lightning=1.5.0", PIP_INDEX_URL=index.url)
    upgraded = toy("lock", "--upgrade", "torch=1.0.0", "lightning=1.0.0", PIP_INDEX_URL=index.url)

    assert [result["status"] for result in toy.results()] == ["error"]
    assert upgraded.returncode == 3 and locks == {path: path.read_text() for path in locks}


def test_an_index_without_upload_times_blames_no_version(toy):
    matrix = toy.requirements / "matrix.toml"
    matrix.write_text(f"exclude-newer = 2026-01-01\n{matrix.read_text()}")

    done = toy("lock", "--upgrade", "torch=2.0.0", "lightning=1.0.0")

    assert done.returncode == 3 and "upload times" in done.stdout and "has no torch" not in done.stdout


def test_a_run_that_was_suspended_has_not_hung(toy):
    started = toy.root / "started"
    scenario_that(toy, f"open('{started}', 'w'); time.sleep(1)")
    run = toy.start("run", *GOOD, "-n", "0")
    eventually(started.exists)
    processes = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]

    for process in processes:
        process.send_signal(signal.SIGSTOP)
    time.sleep(6)  # past the scenario's timeout
    for process in processes:
        process.send_signal(signal.SIGCONT)

    assert (run.communicate()[0], run.returncode)[1] == 0


@pytest.mark.parametrize("seconds", ["0.0001", "-1"])
def test_a_changed_limit_counts_against_nothing(toy, seconds):
    toy.write_scenario("lightning/test_toy.py", "import pytest\n@pytest.mark.ranks(2, init=False)\ndef test_it(): pass")

    toy("run", *GOOD, f"--tm-timeout={seconds}")

    assert not [outcome for result in toy.results() for outcome in outcomes(result) if outcome == "hung"]


def test_a_users_scenarios_keep_the_callers_variables_but_not_fatal_warnings(toy):
    scenario_that(toy, "assert os.environ['MY_DATA'] == 'here' and 'PYTHONWARNINGS' not in os.environ")
    deep = toy.folder("t" * 90)

    assert toy("run", *GOOD, MY_DATA="here", PYTHONWARNINGS="error", TMPDIR=str(deep)).returncode == 0


@pytest.mark.cell
def test_the_shipped_scenarios_take_no_setting_of_the_callers(tmp_path):
    (tmp_path / "libnvJitLink.so.12").write_text("not a library")
    (deep := tmp_path / ("t" * 90)).mkdir()
    hostile = {"TORCH_LOGS": "nonsense", "TORCH_DISTRIBUTED_DEBUG": "DETAIL", "GLOO_SOCKET_IFNAME": "nowhere0"}
    hostile |= {"LD_LIBRARY_PATH": str(tmp_path), "TMPDIR": str(deep), "PL_GLOBAL_SEED": "x", "WORLD_SIZE": "9"}
    scenarios = [
        "lightning/test_fabric_collectives.py",
        "lightning/test_loader_samples.py",
        "-k",
        "collectives or unseeded",
    ]

    done = subprocess.run(
        [sys.executable, "-m", "torchmatrix", "run", "cpu-2", "torch=2.1.2", "lightning=2.1.4", *scenarios, "-n", "0"],
        cwd=tmp_path,
        env={**os.environ, **hostile},
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stdout + done.stderr
