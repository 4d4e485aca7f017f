import pytest

from torchmatrix.judge.judge import Judge
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.results.record import Outcome, Result, Scenario, Status

ISSUE = """
[[issue]]
id = "wide"
title = "It breaks in many places"
when = { torch = "<2.3" }
scenarios = ["torch/test_a.py::*"]
may-hit = ["lightning/*"]
error = "no NumPy"
cause = "It was built against another."
workaround = "Pin it."
"""


@pytest.mark.parametrize(
    ("torch", "scenario", "outcome", "reason", "expected"),
    [
        ("2.2.2", "lightning/test_b.py::test_c", Outcome.FAILED, "no NumPy", Outcome.KNOWN_ISSUE),
        ("2.2.2", "lightning/test_b.py::test_c", Outcome.PASSED, "", Outcome.PASSED),
        ("2.2.2", "lightning/test_b.py::test_c", Outcome.HUNG, "something else", Outcome.HUNG),
        ("2.2.2", "lightning/test_b.py::test_c", Outcome.ERROR, "no NumPy", Outcome.ERROR),
        ("2.3.1", "lightning/test_b.py::test_c", Outcome.FAILED, "no NumPy", Outcome.FAILED),
        ("2.2.2", "fairscale/test_b.py::test_c", Outcome.FAILED, "no NumPy", Outcome.FAILED),
        ("2.2.2", "torch/test_a.py::test_c", Outcome.FAILED, "no NumPy", Outcome.KNOWN_ISSUE),
        ("2.2.2", "torch/test_a.py::test_c", Outcome.PASSED, "", Outcome.FAILED),
    ],
)
def test_an_issue_explains_what_it_may_hit_and_expects_only_its_scenarios(
    tmp_path, torch, scenario, outcome, reason, expected
):
    (tmp_path / "known_issues.toml").write_text(ISSUE)
    module = tmp_path / scenario.partition("::")[0]
    module.parent.mkdir()
    module.touch()
    result = Result({"torch": torch}, "cpu-2", Status.RAN, (Scenario(scenario, outcome, reason=reason),))

    (judged,) = Judge(load_matrix(), tmp_path).apply(result).scenarios

    assert judged.outcome is expected
