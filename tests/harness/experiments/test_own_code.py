"""exec and test, on the toy matrix."""

import json
import subprocess
import sys

from own_code import contents_of

PROJECT = """
[project]
name = "doubler"
version = "1"
dependencies = ["torch>=1", "lightning>=1.0,<1.3"]
"""
TESTS = """
import pytest, doubler
from torchmatrix import RunIf

@pytest.mark.ranks(2, init=False)
def test_twice(world):
    assert doubler.twice(world.size) == 4

@RunIf(min_torch="9")
def test_later():
    assert False
"""


def write_project(toy, settings=""):
    project = toy.folder("project")
    (project / "pyproject.toml").write_text(PROJECT + settings)
    (project / "doubler.py").write_text("from lightning import double as twice")
    (project / "test_doubler.py").write_text(TESTS)
    return project


def test_exec_in_one_cell_passes_on_the_streams_and_the_status(toy):
    code = "import lightning, sys; print(lightning.double(1), '$HOME; *'); sys.exit(7)"

    done = toy("exec", "torch=2.0.0", "lightning=1.2.0", "--", "python", "-c", code)

    assert done.returncode == 7 and done.stdout.endswith("3 $HOME; *\n")


def test_exec_in_many_cells_gives_a_table(toy):
    quiet = "import sys; sys.tracebacklimit = 0; import lightning"

    done = toy("exec", "torch=2.0", "lightning>=1.2", "--", "python", "-c", quiet)

    rows = [line.split()[3:5] for line in done.stdout.splitlines() if line.strip().startswith("torch 2.0.0, lightning")]
    assert done.returncode == 1
    assert rows[-3:] == [["1.2.0", "ok"], ["1.3.0", "failed"], ["1.4.0", "uninstallable"]]


def test_a_shell_needs_one_cell(toy):
    done = toy("exec", "torch=2.0")

    assert done.returncode == 2 and "A shell needs one cell" in done.stdout


def test_the_ends_of_a_projects_ranges_are_tested_and_count_for_no_library(toy):
    project = write_project(toy)
    before = contents_of(project)

    done = toy("test", "--project", project)

    assert done.returncode == 1, done.stdout
    assert "Untrue range: doubler declares" in done.stdout and contents_of(project) == before
    results = {result["versions"]["lightning"]: result for result in toy.results()}
    assert {version: [each["outcome"] for each in result["scenarios"]] for version, result in results.items()} == {
        "1.0.0": ["unsupported", "passed"],
        "1.2.0": ["unsupported", "failed"],
    }
    assert {result["subject"] for result in results.values()} == {"doubler"}

    assert toy("report", "runs", "--out", "site").returncode == 0
    assert json.loads((toy.root / "site/cells.json").read_text()) == []
    assert "doubler" in (toy.root / "site/index.html").read_text()
    assert list((toy.root / "site").rglob("project-doubler-cpu.svg"))
    (toy.root / "stack.txt").write_text("torch==2.0.0\nlightning==1.2.0\n")
    assert toy("check", "stack.txt", "--no-published").returncode == 3


def test_settings_come_from_the_project(toy):
    settings = '[tool.torchmatrix]\ncells = ["torch=2.0.0 lightning=1.0.0"]\npytest-args = ["-k", "later"]\n'

    done = toy("test", "--project", write_project(toy, settings))

    assert done.returncode == 3 and "No test ran" in done.stdout


def test_a_mistyped_setting_is_named(toy):
    done = toy("test", "--project", write_project(toy, "[tool.torchmatrix]\ncell = []\n"))

    assert done.returncode == 2 and "Did you mean cells?" in done.stdout


def test_an_expected_failure_ran_and_is_neither_a_pass_nor_unsupported(toy):
    project = write_project(toy)
    marks = {"ran": "xfail(reason='later')", "unrun": "xfail(run=False)"}
    tests = "".join(f"@pytest.mark.{mark}\ndef test_{name}(): assert 0\n" for name, mark in marks.items())
    (project / "test_doubler.py").write_text(f"import pytest\n{tests}")

    assert toy("test", "torch=2.0.0", "lightning=1.0.0", "--project", project).returncode == 0
    assert [each["outcome"] for each in toy.results()[0]["scenarios"]] == ["known-issue", "unsupported"]


def test_an_environment_of_ones_own_runs_and_stays_as_it_is(toy):
    project, venv = write_project(toy), toy.folder("own") / ".venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    install = ["install", "--quiet", "--python", venv, "--index-url", toy.index.url, "torch==2.0.0", "lightning==1.0.0"]
    subprocess.run([sys.executable, "-m", "uv", "pip", *install], check=True)
    before = contents_of(venv)

    assert toy("exec", venv, "--", "python", "-Bc", "import sys; print(sys.prefix)").stdout.endswith(f"{venv}\n")
    assert toy("test", venv, "--project", project).returncode == 0
    assert toy.results()[0]["versions"]["lightning"] == "1.0.0" and contents_of(venv) == before
