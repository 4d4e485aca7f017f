"""`diff --run` and `search`, with real torch, on two wheels of a small training library."""

import json
import os
import subprocess
import sys

import pytest

from torchmatrix.base import paths
from toy_index import ToyIndex

pytestmark = pytest.mark.cell

LIBRARY = """
import os, time, torch
NEW = {new}

class Loop:
    def __init__(self, accumulate: int = 1, clip: bool = False, shuffle=False, reorder=False, fragile=False,
                 stuck=False, timed=False, ignored=False, name="", **_):
        vars(self).update(locals())

    def fit(self, model, note, rows, rank, ranks):
        if self.fragile and self.clip and NEW:
            os._exit(9)
        if self.stuck and ranks > 1 and rank and NEW:
            time.sleep(600)
        torch.rand(1 + NEW)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for step, ids in enumerate((torch.randperm(14) if self.shuffle else torch.arange(14)).split(4), 1):
            note("samples", ids)
            loss = model(rows(ids)).square().mean()
            (loss / 3 * 3 if NEW and self.reorder else loss).div(self.accumulate).backward()
            if step % self.accumulate == 0:
                if self.clip:
                    torch.nn.utils.clip_grad_norm_(model.parameters(), 0.05 * (self.accumulate if NEW else 1))
                optimizer.step()
                optimizer.zero_grad()
            note("weights", list(model.parameters()))
        note("logged", dict(took=time.time() * 1e9 % 1e6 if self.timed else 0, ranks=1 if NEW else ranks))
"""
FAMILY = """
rows = 24
reset = ""
imports = "import torch\\nimport tinyloop"
kinds = { ranks = ["2"] }
slots = { loop = { parts = ["tinyloop.Loop"] } }
"""
TEMPLATE = """
% block main
    tinyloop.Loop({{ arguments("Loop") }}).fit(filled(torch.nn.Linear(3, 1)), note, rows, rank, {{ ranks }})
% endblock
"""


def torchmatrix(folder, *arguments, **variables):
    command = [sys.executable, "-m", "torchmatrix", *arguments]
    return subprocess.run(command, cwd=folder, env={**os.environ, **variables}, capture_output=True, text=True)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    index = ToyIndex(tmp_path_factory.mktemp("index"))
    index.server.shutdown()
    for version, new in (("1.0", False), ("2.0", True)):
        index.add("tinyloop", version, {"tinyloop/__init__.py": LIBRARY.format(new=new)})
    wheels = sorted(index.folder.rglob("tinyloop-*.whl"))
    (programs := folder / "scenarios" / "torch" / "programs").mkdir(parents=True)
    (programs / "loop.toml").write_text(FAMILY)
    (programs / "loop.py.jinja").write_text(TEMPLATE)
    sides = (f"torch=2.1.2 {wheel}" for wheel in wheels)
    done = torchmatrix(folder, "diff", "--run", "--json", *sides, TORCHMATRIX_SCENARIOS=str(folder / "scenarios"))
    assert done.returncode == 1, done.stderr
    return folder, wheels, json.loads(done.stdout)


def test_each_planted_change_is_found_once_and_nothing_else_is(swept):
    found = {tuple(each["choices"]): each for each in swept[2]["changes"]}

    assert sorted(found) == [
        ("Loop.accumulate=3", "Loop.clip=True"),
        ("Loop.clip=True", "Loop.fragile=True"),
        ("Loop.stuck=True", "ranks=2"),
        ("ranks=2",),
    ]
    assert len(swept[2]["changes"]) == len(found)
    assert "a change in the weights" in found["Loop.accumulate=3", "Loop.clip=True"]["what"]
    assert "NEW fails where OLD runs: Crash" in found["Loop.clip=True", "Loop.fragile=True"]["what"]
    assert "NEW fails where OLD runs: Hang" in found["Loop.stuck=True", "ranks=2"]["what"]
    assert "the logged value, at ranks: 2 in OLD, 1 in NEW" in found["ranks=2",]["what"]


def test_it_tells_what_it_could_not_try(swept):
    (coverage,) = swept[2]["coverage"]

    assert coverage["lacking_values"] == ["Loop.name"]
    assert coverage["no_answer"] > 0  # accumulate=0


def test_a_script_shows_its_change_without_torchmatrix(swept, torch_python):
    folder, wheels, answer = swept
    (folder / "shown.py").write_text(
        next(each["script"] for each in answer["changes"] if each["choices"] == ["ranks=2"])
    )

    printed = [
        subprocess.run(
            [torch_python, "shown.py"], cwd=folder, env={"PYTHONPATH": str(wheel)}, capture_output=True, text=True
        )
        for wheel in wheels
    ]

    assert '[1] logged: {"took": 0, "ranks": 2}' in printed[0].stdout, printed[0].stderr
    assert '[1] logged: {"took": 0, "ranks": 1}' in printed[1].stdout


def test_what_a_wheel_gave_is_not_stored_as_a_releases(swept):
    assert not (swept[0] / paths.DEFAULT_RESULTS).exists()


@pytest.mark.weekly
@pytest.mark.parametrize("side", ["torch=2.1.2", "torch=2.1.2 lightning=2.1.4", "torch=2.1.2 accelerate=1.6.0"])
def test_a_release_against_itself_shows_no_change(tmp_path, side):
    done = torchmatrix(tmp_path, "diff", "--run", "--json", "--tries=20", side, side)

    answer = json.loads(done.stdout)
    assert (done.returncode, answer["changes"]) == (0, [])
    assert all(each["programs"] > 20 for each in answer["coverage"])


@pytest.mark.weekly
def test_search_names_a_broken_rule_and_stores_it(tmp_path):
    done = torchmatrix(tmp_path, "search", "torch=2.1.2", "--seed=0", "--tries=30")

    said = " ".join(done.stdout.split())
    assert "it does not hold that resuming by last_epoch" in said and "Known issue: last-epoch-" in said, done.stderr
    assert "two ranks with half the batch" not in said
    assert [each.name for each in (tmp_path / "runs" / "changes").iterdir()] == ["torch-2.1.2.jsonl"]
