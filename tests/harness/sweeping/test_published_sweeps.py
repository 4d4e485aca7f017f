"""The published sweeps, against the real regressions that the scenarios replay."""

import ast

import pytest

from torchmatrix.advice.changes import changes_in
from torchmatrix.advice.issues import Issues
from torchmatrix.base import paths
from torchmatrix.judge.judge import Judge
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.matrix.regressions import load_regressions
from torchmatrix.readers.sweep_files import read_sweeps

LIBRARIES = {"torch", "lightning", "pytorch_lightning", "lightning_fabric", "transformers", "peft", "accelerate"}
LIBRARIES |= {"safetensors", "deepspeed", "copy", "json", "os", "pathlib", "random", "sys", "tempfile", "time"}


@pytest.fixture(scope="module")
def judge():
    return Judge(load_matrix())


@pytest.fixture(scope="module")
def changes(judge):
    sweeps, issues = read_sweeps([paths.PUBLISHED_RESULTS]), Issues(judge)
    return [each for sweep in sweeps if sweep.old for each in changes_in(judge.matrix, issues, sweep)]


def test_they_show_the_known_issues_of_twenty_regressions(judge, changes):
    def is_found(regression):
        own = {issue.id for issue in judge.issues if issue.may_explain(regression.scenario)}
        sides = [{**cell.stack} for cell in (regression.bad, regression.good)]
        return any(each.known_issue in own and [each.old, each.new] in (sides, sides[::-1]) for each in changes)

    missed = [each.name for each in load_regressions(judge.matrix) if not is_found(each)]

    assert len(load_regressions(judge.matrix)) - len(missed) >= 20, missed


def test_each_script_needs_only_the_library(changes):
    nodes = [node for each in changes for node in ast.walk(ast.parse(each.script))]

    imported = {name.name for node in nodes if isinstance(node, ast.Import) for name in node.names}
    assert {name.partition(".")[0] for name in imported} <= LIBRARIES and "torch" in imported
