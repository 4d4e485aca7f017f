"""What programs and files from the first release may rely on. format-1/ holds files as that release wrote them."""

import ast
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import torchmatrix

HERE = Path(__file__).parent
STORED = HERE / "format-1"
RELEASED = json.loads((HERE / "interface.json").read_text())


def run(*arguments, cwd, stdin="", **env):
    environ = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    command = [sys.executable, "-m", "torchmatrix", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env={**environ, **env}, input=stdin, capture_output=True, text=True)


def key_paths(value, path=""):
    """Such as "evidence[].measured.date", for every key in a piece of JSON."""
    if isinstance(value, dict):
        return {each for key, item in value.items() for each in (f"{path}.{key}", *key_paths(item, f"{path}.{key}"))}
    return {each for item in value for each in key_paths(item, f"{path}[]")} if isinstance(value, list) else set()


def ask(question, cwd):
    own = ["--no-published", f"--results={STORED / 'results'}"] if question["command"][0] != "list" else []
    done = run(*question["command"], *own, "--json", cwd=cwd, stdin=question.get("stdin", ""))
    return done.returncode, json.loads(done.stdout)


def defined_names(path):
    tree = ast.parse(path.read_text())
    names = {node.name for node in tree.body if isinstance(node, (ast.FunctionDef, ast.ClassDef))}
    assignments = (node for node in tree.body if isinstance(node, (ast.Assign, ast.AnnAssign)))
    targets = (target for node in assignments for target in getattr(node, "targets", None) or [node.target])
    names |= {node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)}
    return {name for name in names if not name.startswith("_")}


@pytest.mark.parametrize("command", RELEASED["options"])
def test_each_command_keeps_its_options(command, tmp_path):
    offered = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", run(command, "--help", cwd=tmp_path).stdout))

    assert set(RELEASED["options"][command]) <= offered


@pytest.mark.parametrize("question", RELEASED["questions"], ids=lambda question: " ".join(question["command"]))
def test_answers_keep_their_status_and_their_keys(question, tmp_path):
    status, answer = ask(question, tmp_path)

    assert status == question["status"]
    # A mend was always null where there is none to give. The strict question has one, with all of its keys.
    none = "mend" in answer and answer["mend"] is None and "--strict" not in question["command"]
    assert {key for key in question["keys"] if not (none and key.startswith(".mend."))} - key_paths(answer) == set()


def test_what_scenario_folders_import_is_still_there():
    package = Path(torchmatrix.__file__).parent

    lost = {module: set(names) - defined_names(package / module) for module, names in RELEASED["names"].items()}

    assert {module: names for module, names in lost.items() if names} == {}


def test_stored_results_open_whole(tmp_path):
    assert run("report", STORED / "results", "--out", "site", cwd=tmp_path).returncode == 0
    assert run("merge", STORED / "results", "--into", "merged", cwd=tmp_path).returncode == 0

    stored = sorted(path.read_text() for path in (STORED / "results").glob("*.json"))
    assert sorted(path.read_text() for path in (tmp_path / "merged").rglob("*.json")) == stored
    detail = (tmp_path / "site/cells/torch-2.1.2.js").read_text()
    scenarios = json.loads((STORED / "results/torch-2.1.2_py3.10_cpu-8.json").read_text())["scenarios"]
    assert [scenario["id"] for scenario in scenarios if scenario["id"] not in detail] == []


def test_a_stored_matrix_and_its_lock_are_still_current(tmp_path):
    own = {"TORCHMATRIX_REQUIREMENTS": str(STORED / "requirements")}

    assert run("lock", "--check", "torch=2.1.2", cwd=tmp_path, **own).returncode == 0
    assert "torch==2.1.2 --hash=sha256:" in run("lock", "--export", "torch=2.1.2", cwd=tmp_path, **own).stdout


@pytest.mark.cell
def test_a_stored_scenario_folder_runs_with_its_known_issues_and_its_faults(tmp_path):
    own = {"TORCHMATRIX_SCENARIOS": str(STORED / "scenarios"), "PYTHONDONTWRITEBYTECODE": "1"}

    done = run("faults", "torch=2.1.2", "-k", "static-graph", "-n", "0", "--target", "cpu-2", cwd=tmp_path, **own)

    assert (done.returncode, "2 of 2 faults caught" in done.stdout) == (0, True), done.stdout
    (result,) = (json.loads(path.read_text()) for path in (tmp_path / "runs").glob("*.json"))
    assert [scenario["outcome"] for scenario in result["scenarios"]] == ["passed", "known-issue"]
