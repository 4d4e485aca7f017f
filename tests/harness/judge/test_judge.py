import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchmatrix.judge.judge import Judge
from torchmatrix.judge.verdicts import ranked
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.results.merging import Measured
from torchmatrix.results.record import Gap, Outcome, Result, Scenario, Status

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


BOUNDED = ISSUE.replace("no NumPy", "differs") + "max-gap = 0.1\n"


def judge_of(folder, issues):
    (folder / "known_issues.toml").write_text(issues)
    (folder / "torch").mkdir(exist_ok=True)
    (folder / "torch/test_a.py").touch()
    return Judge(load_matrix(), folder)


def alone(*scenarios):
    return Result({"torch": "2.2.2"}, "cpu-2", Status.RAN, scenarios)


@pytest.mark.parametrize("old_file", [False, True], ids=["fields", "old-file"])
@pytest.mark.parametrize(
    ("size", "more", "excused"),
    [(0.1, "", True), (0.2, "", False), (None, "", False), (None, "nan = true", True)],
)
def test_an_issue_excuses_only_a_gap_within_its_bound(tmp_path, size, more, excused, old_file):
    reason = f"w differs from DDP: max {size or math.nan:.1e}, allowed 0"
    stored = {"known_issue": "wide"} if old_file else {"observed": Outcome.FAILED, "gap": Gap("w", size)}
    judge = judge_of(tmp_path, BOUNDED + more)

    judged = judge.apply(alone(Scenario("torch/test_a.py::test_c", Outcome.KNOWN_ISSUE, reason=reason, **stored)))

    assert judged.scenarios[0].outcome is (Outcome.KNOWN_ISSUE if excused else Outcome.FAILED)
    assert judge.apply(judged) == judged


@given(
    st.sampled_from([Outcome.PASSED, Outcome.FAILED, Outcome.HUNG, Outcome.ERROR]), st.sampled_from(["differs", "x"])
)
def test_what_was_observed_survives_any_known_issue(tmp_path_factory, observed, reason):
    seen = alone(Scenario("torch/test_a.py::test_c", observed, reason=reason, observed=observed))
    folder = tmp_path_factory.mktemp("issues")

    assert judge_of(folder, "").apply(judge_of(folder, BOUNDED).apply(seen)) == seen


def test_caveats_are_ordered_by_harm_and_not_by_number(tmp_path):
    harms = ["changed", "stops", "loses-work", "wrong-results"]
    issues = "".join(f'{ISSUE.replace("wide", h).replace("no NumPy", h)}harm = "{h}"\n' for h in harms)
    scenarios = [
        Scenario(f"torch/test_a.py::{harm}[{case}]", Outcome.FAILED, reason=harm)
        for index, harm in enumerate(harms)
        for case in range(4 - index)
    ]
    judge = judge_of(tmp_path, issues)

    cell = judge.examine(Measured((judge.apply(alone(*scenarios)),)))

    assert [flaw.known_issue for flaw in ranked(cell.flaws)] == harms[::-1]
