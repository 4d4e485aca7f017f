"""The GitHub Action's own step, run as a runner would, and the pre-commit hook."""

import configparser
import importlib
import os
import re
import subprocess
import sys
import venv
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from own_code import torchmatrix

ROOT = Path(__file__).parents[3]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
(HOOK,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
BROKEN, WORKING = ROOT / "docs/examples/stack.txt", ROOT / "docs/examples/mended.txt"


def run_action(folder, command, arguments):
    (folder / "torchmatrix").symlink_to(sys.prefix)
    files = {"GITHUB_STEP_SUMMARY": folder / "summary", "GITHUB_OUTPUT": folder / "output"}
    inputs = {"INPUT_COMMAND": command, "INPUT_ARGUMENTS": arguments, "RUNNER_TEMP": folder}
    script = ACTION["runs"]["steps"][-1]["run"]
    return subprocess.run(["bash", "-ec", script], cwd=folder, env={**os.environ, **files, **inputs}).returncode


def test_no_script_holds_an_expression():
    assert [step["run"] for step in ACTION["runs"]["steps"] if "${{" in step["run"]] == []


@pytest.mark.parametrize(("file", "status", "word"), [(BROKEN, 1, "BROKEN"), (WORKING, 0, "WORKS")])
def test_the_answer_reaches_the_summary(tmp_path, file, status, word):
    assert run_action(tmp_path, "check", f"'{file}'") == status
    assert word in (tmp_path / "summary").read_text()
    assert (tmp_path / "output").read_text() == f"status={status}\n"


def test_check_with_no_file_reads_the_jobs_environment_and_not_its_own(tmp_path, monkeypatch):
    venv.create(tmp_path / "job")
    (site,) = tmp_path.glob("job/lib/*/site-packages")
    for name, version in {"torch": "2.1.2", "numpy": "2.2.6"}.items():
        (info := site / f"{name}-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    monkeypatch.setenv("PATH", f"{tmp_path}/job/bin{os.pathsep}{os.environ['PATH']}")

    assert run_action(tmp_path, "check", "--feature ddp") == 1
    assert "numpy<2" in (tmp_path / "summary").read_text()


def test_a_saved_record_guards_the_jobs_own_environment(tmp_path, torch_python, monkeypatch):
    monkeypatch.setenv("PATH", f"{torch_python.parent}{os.pathsep}{os.environ['PATH']}")
    script = ROOT / "tests/harness/comparing/changes.py"
    torchmatrix(tmp_path, "compare", "--save=baseline.json", "--steps=3", "--", "python", script)

    assert run_action(tmp_path, "compare", f"baseline.json -- python '{script}' no-decay") == 1
    assert "weight_decay is 0.01 in OLD, and 0 in NEW" in (tmp_path / "summary").read_text()


def test_arguments_stay_text(tmp_path):
    assert run_action(tmp_path, "check", "'$(touch ran) ```<b>'") == 2

    assert not (tmp_path / "ran").exists()
    assert "\n````text\n" in (tmp_path / "summary").read_text()


@pytest.mark.parametrize(("command", "arguments"), [("prune", ""), ("check", "'open")])
def test_inputs_that_cannot_be_read_are_refused(tmp_path, command, arguments):
    assert run_action(tmp_path, command, arguments) == 2


def test_the_hook_fails_only_for_what_is_broken(tmp_path):
    settings = configparser.ConfigParser()
    settings.read(ROOT / "setup.cfg")
    module, name = re.search(
        rf"{HOOK['entry']} = (\S+):(\w+)", settings["options.entry_points"]["console_scripts"]
    ).groups()
    hook = getattr(importlib.import_module(module), name)
    (other := tmp_path / "requirements-docs.txt").write_text("sphinx\n")

    assert re.search(HOOK["files"], str(other))
    assert CliRunner().invoke(hook, [str(other), str(WORKING)]).exit_code == 0
    failed = CliRunner().invoke(hook, [str(BROKEN), str(WORKING)])
    assert failed.exit_code == 1 and "setuptools<81" in failed.output
