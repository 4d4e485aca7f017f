import re

import pytest

from torchmatrix.base import paths
from torchmatrix.base.errors import BadInput
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.matrix.regressions import load_regressions

ONE = """
[[regression]]
name = "drift"
title = "The ranks drift apart"
scenario = "lightning/test_a.py::test_b[c+d]"
error = 'differs'
bad = { torch = "2.1.2", pytorch-lightning = "2.0.9" }
good = { torch = "2.1.2", pytorch-lightning = "2.1.0" }
"""


def load(tmp_path, text):
    (tmp_path / "regressions.toml").write_text(text)
    return load_regressions(load_matrix(), tmp_path / "regressions.toml")


def test_each_side_becomes_a_cell(tmp_path):
    (regression,) = load(tmp_path, ONE)

    assert regression.bad.versions == {"python": "3.10", "torch": "2.1.2", "pytorch-lightning": "2.0.9"}
    assert str(regression.good) == "torch 2.1.2, pytorch-lightning 2.1.0"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("'differs'", "'.*'", "would fit any failure"),
        ("'differs'", "'('", "not a regular expression"),
        ("error =", "eror =", "Did you mean error?"),
        ("::test_b[c+d]", "", "must be one id"),
        ('"lightning/', '"../', "must be one id"),
        ('"2.1.0"', '"2.0.9"', "just one package"),
        ('good = { torch = "2.1.2"', 'good = { torch = "2.5.1"', "just one package"),
        (', pytorch-lightning = "2.1.0"', "", "just one package"),
        ('"2.1.0"', '">=2.1"', "Invalid version"),
        ('"2.1.0"', "2.1", "Put it in quotes"),
        ('"2.1.0"', '"2.6.2"', "compromised"),
        ('bad = { torch = "2.1.2",', "bad = {", "needs a version of torch"),
        ("pytorch-lightning", "lightening", "Did you mean lightning?"),
        ("[[regression]]", "format = 2\n[[regression]]", "Upgrade torchmatrix"),
        (ONE, ONE + ONE, "used twice"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        load(tmp_path, ONE.replace(old, new))


def test_a_scenario_may_lie_in_a_subfolder(tmp_path):
    (regression,) = load(tmp_path, ONE.replace('"lightning/', '"lightning/fsdp/'))

    assert regression.scenario.startswith("lightning/fsdp/")


def test_the_shipped_regressions_name_real_scenarios():
    regressions = load_regressions(load_matrix())

    assert len(regressions) >= 10
    for regression in regressions:
        module, _, test = regression.scenario.partition("::")
        assert f"def {test.partition('[')[0].rpartition('::')[2]}(" in (paths.scenarios() / module).read_text()
