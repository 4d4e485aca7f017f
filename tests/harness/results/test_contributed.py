"""`run --contribute` against a faked GPU, and the check of a stranger's file. Every result here is invented."""

import dataclasses
import json
import socket

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from inner_pytest import fake_gpus
from invented import contributed
from torchmatrix.base import paths
from torchmatrix.cli import merge
from torchmatrix.readers.contributions import MOST_BYTES, contributed_modules
from torchmatrix.results.contributed import contribution_text
from torchmatrix.results.scrub import for_the_public
from toy_project import outcomes

ON_A_GPU = """
import getpass, os, signal, socket, time, pytest, torch

@pytest.fixture(autouse=True)
def allocate():
    torch.cuda.is_initialized, torch.cuda.device_count = lambda: True, lambda: 1
    torch.cuda.memory_stats = lambda gpu: {"allocation.all.allocated": 1}

@pytest.mark.feature("ddp")
@pytest.mark.ranks(2, init=False)
def test_good(world, record_property):
    record_property("note", "recorded-by-the-scenario")
"""
TELLS_ALL = """
@pytest.mark.ranks(2, init=False)
def test_bad(world):
    host, user = socket.gethostname(), getpass.getuser()
    raise RuntimeError(
        f"no route to {host}.lab.example (10.1.2.3) for {user.title()}, env {user}-py3, in {os.getcwd()} and "
        f"/vault/merger/plans with hf_{'a1' * 15}"
    )
"""
OUTLASTS = """
def test_slow():
    os.kill(int(os.environ["TORCHMATRIX_CALLER"]), signal.SIGUSR1)
    time.sleep(500)
"""


@pytest.fixture
def contribute(toy):
    """Calls the command with the toy's torch as the user's own."""
    (site,) = toy.environments()[0].glob("lib/*/site-packages")
    (own := toy.folder("own") / "site").symlink_to(site)
    toy.write_scenario("contributed.txt", "# A comment\ntorch/test_gpu.py\n\nlightning/test_toy.py\n")
    variables = {"PYTHONPATH": str(own), "USER": "carmen", "LOGNAME": "carmen", **fake_gpus(toy.root, 2)}
    return lambda *words, **more: toy("run", *words, "--contribute", **{**variables, **more})


def test_one_file_is_written_that_tells_nothing_private_and_is_accepted(toy, contribute):
    toy.write_scenario("torch/test_gpu.py", ON_A_GPU + TELLS_ALL)

    done = contribute("gpu-2")

    (file,), (result,) = toy.runs.iterdir(), toy.results()
    assert (done.returncode, outcomes(result)) == (1, ["failed", "passed"]) and "pull request" in done.stdout
    assert (result["hardware"]["gpus"], result["hardware"]["driver"]) == (["NVIDIA A100"] * 2, "550.54")
    assert "no route to" in result["scenarios"][0]["reason"]
    private = ["carmen", "lab.example", "10.1.2", "vault", "plans", "a1a1", "/tmp", "recorded-by", "0abc", "raise "]
    private += [socket.gethostname()] if len(socket.gethostname()) > 4 else []
    assert [word for word in private if word.lower() in file.read_text().lower()] == []
    assert toy("merge", "--contributed", file, "--into", "results").returncode == 0
    assert (toy.root / "results/contributed" / file.name).read_text() == file.read_text()


def test_a_known_issue_that_cleaning_would_turn_into_a_failure_is_left_out(toy, contribute):
    toy.write_scenario("torch/test_gpu.py", f"{ON_A_GPU}\ndef test_known(): raise ValueError('Carmen steps twice')")
    toy.known_issue("", "Carmen steps", 'scenarios = ["torch/test_gpu.py::test_known"]')
    issues = toy.scenarios / "known_issues.toml"
    issues.write_text(issues.read_text().replace("lightning =", "torch ="))

    assert contribute("gpu-2").returncode == 0

    assert outcomes(toy.results()[0]) == ["passed"]


def test_the_run_stops_in_time_and_blames_nothing_without_proof(toy, contribute):
    toy.write_scenario("torch/test_gpu.py", ON_A_GPU + TELLS_ALL + OUTLASTS)
    # The deadline comes when the last scenario has started, however slow this machine is.
    (toy.root / "own/sitecustomize.py").write_text(
        "import os, signal\nos.environ.setdefault('TORCHMATRIX_CALLER', str(os.getpid()))\n"
        "signal.signal(signal.SIGUSR1, lambda *_: signal.setitimer(signal.ITIMER_REAL, 0.01))"
    )

    done = contribute("gpu-2", PYTHONPATH=f"{toy.root}/own:{toy.root}/own/site")

    (result,) = toy.results()
    assert (outcomes(result), result["interrupted"]) == (["error", "passed"], True)
    assert done.returncode == 3 and "stopped after 9 minutes" in done.stdout


def test_a_run_without_a_gpu_says_that_it_cannot_be_published(toy, contribute):
    toy.write_scenario("torch/test_gpu.py", ON_A_GPU)

    assert "cannot be published: no scenario ran on a real GPU" in contribute("cpu-2").stdout
    assert "no file was written" in contribute("gpu-2", TOY_GPU_FAILURE="no kernel image is available").stdout
    assert contribute("gpu-2", "-k", "good").returncode == 2
    assert len(toy.results()) == 1


def test_the_selection_names_modules_that_neither_compare_speed_nor_start_interpreters():
    sources = [(paths.SHIPPED_SCENARIOS / module).read_text() for module in contributed_modules()]

    assert sources and not [
        word for text in sources for word in ("mark.timing", "torchrun", "standalone") if word in text
    ]


def check(tmp_path, contents):
    (tmp_path / "offered.json").write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    arguments = ["--contributed", str(tmp_path / "offered.json"), "--into", str(tmp_path / "results")]
    return str(CliRunner().invoke(merge.command, arguments).exception or "")


GOOD = contribution_text(contributed())


@pytest.mark.parametrize("saved", [GOOD.encode(), GOOD.replace("\n", "\r\n").encode("utf-8-sig"), GOOD.strip()])
def test_a_file_is_stored_once_however_it_was_saved(tmp_path, saved):
    assert check(tmp_path, saved) == check(tmp_path, GOOD) == ""

    assert [file.read_text() for file in tmp_path.glob("results/contributed/*")] == [GOOD]


def changed(**fields):
    return contribution_text(dataclasses.replace(contributed(), **fields))


def with_scenario(**fields):
    return changed(scenarios=(dataclasses.replace(contributed().scenarios[0], **fields),))


REFUSED = {
    "real GPU": [GOOD.replace('"gpu"', '"gpu-simulated"'), GOOD.replace('"gpu"', '"cpu"'), changed(target="cpu-2")],
    "not written by": [changed(variant="here"), changed(variant="")],
    "driver": [GOOD.replace("550.54", "simulated"), changed(hardware={"driver": "550.54"})],
    "date": [changed(date="2099-01-01T00:00:00Z"), changed(date="")],
    "compromised": [GOOD.replace("2.1.4", "2.6.2")],
    "package": [GOOD.replace('"lightning"', '"buy-now"'), changed(packages={"other": "1.0"})],
    "versions": [GOOD.replace("2.1.2", "../../x")],
    "other scenarios": [changed(selection=("--plant=1",)), with_scenario(id="torch/test_mine.py::test_a")],
    "more than 300": [changed(scenarios=contributed().scenarios * 301)],
    "a name in it": [
        GOOD.replace("NVIDIA A100", "<script>"),
        with_scenario(features=("x" * 101,)),
        with_scenario(id="torch/test_torch_ddp.py::test_a[/home/carmen/x]"),
    ],
    "edited": [
        GOOD.replace('"format": 1,', '"format": 1,\n "host": "lab-7",'),
        GOOD.replace('"format": 1,', '"format": 1,\n "target": "hidden by the next",'),
        json.dumps(json.loads(GOOD)),
        changed(declared={"lightning": "<1"}),
        changed(subject="mine"),
        with_scenario(reason="in /home/carmen/x"),
        with_scenario(reason="x" * 100_000),
        with_scenario(measurements={"overhead": 9}),
    ],
    "at most 1,000,000 bytes": [GOOD + " " * MOST_BYTES],
    "damaged": ["[" * 100_000, GOOD[:100], b"\xff\xfe\x00"],
}


@pytest.mark.parametrize(("cause", "number"), [(cause, n) for cause, own in REFUSED.items() for n in range(len(own))])
def test_a_file_that_the_command_would_not_write_is_refused(tmp_path, cause, number):
    assert cause in check(tmp_path, REFUSED[cause][number])
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("cannot open /scratch", "cannot open <path>"),
        ("'~carmen/run' or /data/secret-project/x.pt", "'<path>' or <path>"),
        ("peer 192.168.0.7, fe80::1c2:3aff:fe4d:5e6f%eth0", "peer <address>, <address>"),
        ("GPU-0b1c2d3e-0000-4a5b-8c7d-0123456789ab of carmen@lab.example", "GPU-<uuid> of <name>"),
        ("c10::Error at 127.0.0.1 in torch/nn/x.py: 1 / 2 of 0.weight differs, max 1.3e-02",) * 2,
    ],
)
def test_what_is_removed_for_the_public(text, public):
    assert for_the_public(text) == public


@given(st.lists(st.sampled_from(["/", "a", ".", "1.2", "@", ":", " ", "<name>", "<path>", "~", "é", "token=", "://"])))
def test_cleaning_again_changes_nothing(pieces):
    once = for_the_public("".join(pieces))

    assert for_the_public(once) == once
