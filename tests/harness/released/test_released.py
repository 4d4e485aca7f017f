"""What programs and files from the first release may rely on. format-1/ holds files as that release wrote them."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from torchmatrix.catalogue.hazards import load_hazards
from torchmatrix.catalogue.names import load_names
from torchmatrix.catalogue.probes import load_probes
from torchmatrix.catalogue.releases import load_catalogue
from torchmatrix.catalogue.settings import load_settings
from torchmatrix.judge.judge import Judge
from torchmatrix.judge.training.suspects import watched
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.matrix.known_issues import Harm, load_known_issues, read_known_issues
from torchmatrix.matrix.locks import LockFolder
from torchmatrix.matrix.regressions import load_regressions
from torchmatrix.matrix.surface import load_surfaces
from torchmatrix.readers.result_files import read_results
from torchmatrix.results.files import to_json

HERE = Path(__file__).parent
STORED = HERE / "format-1"
FROZEN = HERE / "bb1b76b"  # a sample of each kind of file that this commit stores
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


def test_known_issues_of_format_1_keep_their_meaning():
    matrix = load_matrix()
    first, frozen = (
        {each.id: each for each in load_known_issues(matrix, own / "scenarios")} for own in (STORED, FROZEN)
    )
    shipped = {each.id: each for each in load_known_issues(matrix)}

    assert {each.harm for each in first.values()} == {Harm.WRONG_RESULTS}  # they state none
    assert frozen["fairscale-fsdp-refuses-groups-in-checkpoints"].harm is Harm.CHANGED
    assert (
        watched(frozen.values())
        == ["Accelerator", "Job.ranks"]
        == watched([shipped["accelerate-shuffle-ignores-seed"]])
    )


@pytest.mark.parametrize(("distribution", "holds"), [("lightning", True), ("pytorch-lightning", False)])
def test_a_hazard_of_format_1_names_one_distribution(tmp_path, distribution, holds):
    texts = dict.fromkeys(("id", "title", "error", "cause", "workaround"), "x")
    lines = ["[[hazard]]", 'when = [{ lightning = "<2", six = "==0" }]', *(f'{k} = "{v}"' for k, v in texts.items())]
    (tmp_path / "hazards.toml").write_text("\n".join(lines))

    (hazard,) = read_known_issues(tmp_path / "hazards.toml")

    assert hazard.is_hazard and hazard.affects(load_matrix(), {distribution: "1.9.5", "six": "0"}) is holds


def leaves(value, path=""):
    """Each value in a piece of JSON that says something, with its place."""
    if isinstance(value, (dict, list)):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {leaf for key, item in items for leaf in leaves(item, f"{path}/{key}")}
    return {(path, value)} if value else set()


@pytest.mark.parametrize("file", sorted((FROZEN / "results").rglob("*.json")), ids=lambda file: file.stem)
def test_each_kind_of_result_opens_whole_and_is_judged_as_it_was(file):
    (result,) = read_results([file])

    assert leaves(json.loads(file.read_text())) - leaves(to_json(result)) == {("/format", 1)}
    judged = Judge(load_matrix()).apply(result)
    assert [each.outcome for each in judged.scenarios] == [each.outcome for each in result.scenarios]


def test_each_kind_of_declared_file_opens_whole(monkeypatch):
    monkeypatch.setenv("TORCHMATRIX_REQUIREMENTS", str(FROZEN / "requirements"))
    matrix, scenarios = load_matrix(), FROZEN / "scenarios"
    lock = LockFolder(FROZEN / "requirements/locks").read("torch-2.1.2_lightning-2.1.4_py3.10")

    def stored(file, key):
        return re.findall(rf'(?m)^{key} = "(.*)"', (FROZEN / file).read_text())

    assert (len(matrix.cells), len(matrix.locked_cells)) == (446, 520)
    assert (lock.versions["lightning"], len(lock.hashes), all(lock.hashes.values())) == ("2.1.4", 51, True)
    assert [each.id for each in load_known_issues(matrix, scenarios)] == stored("scenarios/known_issues.toml", "id")
    regressions = load_regressions(matrix, scenarios / "regressions.toml")
    assert [each.name for each in regressions] == stored("scenarios/regressions.toml", "name")
    assert [each.library for each in load_surfaces(scenarios)] == ["lightning"]
    hazards = stored("requirements/catalogue/hazards.toml", "id")
    assert hazards and [each.id for each in load_hazards([])][: len(hazards)] == hazards
    catalogue = load_catalogue().releases("fairscale"), load_probes().of("fairscale")
    assert [*map(len, catalogue), len(load_names(load_settings()).packages["fairscale"])] == [3, 3, 3]


def test_a_stored_site_is_still_ours_to_replace(tmp_path):
    record = (FROZEN / "site/.torchmatrix-files").read_text()
    for name in [*record.split(), ".torchmatrix-files"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(record)

    assert run("report", FROZEN / "results", "--out", ".", cwd=tmp_path).returncode == 0
    assert "<html" in (tmp_path / "index.html").read_text()
