"""The files that people edit: matrix.toml and known_issues.toml."""

import pytest

from torchmatrix.base.errors import BadInput
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.matrix.known_issues import load_known_issues
from toy_project import MATRIX

ISSUE = """
[[issue]]
id = "one"
title = "Title"
when = [{ lightning = "<1.1" }, { torch = ">=2", numpy = ">=2" }]
scenarios = ["lightning/test_a.py::test_b[x-*]"]
error = 'differs'
cause = "Cause."
workaround = "None."
"""


def load(folder, matrix=MATRIX, issues=ISSUE, encoding="utf-8"):
    (folder / "matrix.toml").write_bytes(matrix.encode(encoding))
    (folder / "known_issues.toml").write_bytes(issues.encode(encoding))
    loaded = load_matrix(folder)
    return loaded, load_known_issues(loaded, folder)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_saved_on_windows_read_the_same(tmp_path, encoding):
    matrix, issues = load(tmp_path, MATRIX.replace("\n", "\r\n"), ISSUE.replace("\n", "\r\n"), encoding)

    assert (len(matrix.cells), [issue.id for issue in issues]) == (12, ["one"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"1.0.0", "2.0.0"', "2.10", "Put it in quotes"),
        ('"1.0.0", "2.0.0"', '"newest"', "Invalid version"),
        ("versions =", "version =", "Did you mean versions?"),
        ('torch = "<2"', 'troch = "<2"', "Did you mean torch?"),
        ('torch = "<2"', 'torch = "2"', "Invalid specifier"),
        ('why = "Built against NumPy 1."', "", "missing required field `why`"),
        ("format = 1", "format = 3", "Upgrade torchmatrix"),
        ("[[pins]]", "[[pins]", "line"),
        ("error = 'differs'", "error = '.*'", "would fit any failure"),
        ("error = 'differs'", "error = '('", "not a regular expression"),
        ("scenarios =", 'status = "broken-import"\nscenarios =', "needs either"),
        (ISSUE, ISSUE * 2, "used twice"),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(tmp_path, old, new, message):
    with pytest.raises(BadInput) as error:
        load(tmp_path, MATRIX.replace(old, new), ISSUE.replace(old, new))
    assert message in str(error.value) and ".toml" in str(error.value)


def test_a_known_issue_matches_versions_and_ids(tmp_path):
    matrix, (issue,) = load(tmp_path)

    assert issue.affects(matrix, {"torch": "1.0.0", "lightning": "1.0.0"})
    assert issue.affects(matrix, {"torch": "2.1.0a0+32f93b1", "numpy": "2.0.1"})
    assert not issue.affects(matrix, {"torch": "2.0.0"})
    assert issue.covers("lightning/test_a.py::test_b[x-1]") and not issue.covers("lightning/test_a.py::test_bx")


def test_the_projects_own_files_load():
    matrix = load_matrix()

    assert all(issue.cause and issue.workaround for issue in load_known_issues(matrix))
    assert len(matrix.cells) >= len(matrix.torch) * (1 + sum(len(each.versions) for each in matrix.libraries.values()))


def test_the_scenarios_pins_are_no_advice_and_give_way_to_a_cell_that_names_one():
    matrix, stack = load_matrix(), {"torch": "2.13.0", "transformers": "4.45.2"}

    assert (matrix.scenario_pins(stack), matrix.extra_pins(stack)) == (["accelerate<1.1", "peft<0.14"], [])
    assert matrix.scenario_pins({**stack, "accelerate": "1.16.0"}) == []
