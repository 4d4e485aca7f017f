import re

import pytest

from torchmatrix.experiments.replay import Catch, compare_sides
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.regressions import Regression
from torchmatrix.results.record import Outcome, Result, Scenario, Status

ID = "lightning/test_toy.py::test_double"
REGRESSION = Regression("drift", "It drifts", ID, re.compile("differs"), Cell("3.10", "1.0"), Cell("3.10", "2.0"))


def result(outcome, reason="weight differs", scenario=ID, status=Status.RAN):
    return Result({"torch": "1.0"}, "cpu-2", status, (Scenario(scenario, Outcome(outcome), reason=reason),))


@pytest.mark.parametrize(
    ("bad", "good", "catch"),
    [
        (result("failed"), result("passed"), Catch.CAUGHT),
        (result("crashed"), result("passed"), Catch.CAUGHT),
        (result("passed"), result("passed"), Catch.MISSED),
        (result("failed", "ImportError"), result("passed"), Catch.OTHER_ERROR),
        (result("failed"), result("failed"), Catch.FALSE_ALARM),
        (result("failed"), result("hung"), Catch.FALSE_ALARM),
        (result("error"), result("passed"), Catch.UNTESTED),
        (result("unsupported"), result("passed"), Catch.UNTESTED),
        (result("failed"), result("needs-hardware"), Catch.UNTESTED),
        (result("failed", scenario="lightning/test_toy.py"), result("passed"), Catch.UNTESTED),
        (result("failed", status=Status.ERROR), result("passed"), Catch.UNTESTED),
        (result("failed"), result("passed", status=Status.BROKEN_IMPORT), Catch.UNTESTED),
    ],
)
def test_only_the_recorded_failure_beside_a_pass_is_a_catch(bad, good, catch):
    assert compare_sides(REGRESSION, bad, good).catch is catch


ENTRY = f"""
[[regression]]
name = "{{name}}"
title = "It triples"
scenario = "{ID}"
error = '{{error}}'
bad = {{{{ torch = "2.0.0", lightning = "1.2.0" }}}}
good = {{{{ torch = "2.0.0", lightning = "1.0.0" }}}}
"""
KNOWN = f"""
[[issue]]
id = "triples"
title = "It triples"
when = {{ lightning = "==1.2.*" }}
scenarios = ["{ID}"]
error = 'assert 3 =='
cause = "A wrong factor."
workaround = "Use 1.1."
"""


@pytest.fixture
def recorded(toy):
    entries = ENTRY.format(name="triples", error="assert 3 ==") + ENTRY.format(name="mislabelled", error="KeyError")
    toy.write_scenario("regressions.toml", entries)
    return toy


def test_a_named_regression_is_caught_even_where_it_is_a_known_issue(recorded):
    recorded.write_scenario("known_issues.toml", KNOWN)
    marker = recorded.root / "ran"
    recorded.write_scenario("lightning/test_other.py", f"def test_other(): open({str(marker)!r}, 'w')")

    done = recorded("replay", "triples")

    assert done.returncode == 0, done.stdout
    assert "CAUGHT  triples" in done.stdout and "1 of 1 regressions caught" in done.stdout
    assert not marker.exists()


def test_one_that_fails_in_another_way_turns_the_replay_red(recorded):
    done = recorded("replay")

    assert done.returncode == 1
    assert "OTHER-ERROR  mislabelled" in done.stdout and "1 of 2 regressions caught" in done.stdout
    assert f"torchmatrix run cpu-2 torch=2.0.0 lightning=1.2.0 {ID}" in done.stdout


def test_listing_and_a_wrong_name_install_nothing(recorded):
    before = recorded.environments()

    listed, wrong = recorded("replay", "--list"), recorded("replay", "tripels")

    assert listed.stdout.splitlines() == ["triples: It triples", "mislabelled: It triples"]
    assert wrong.returncode == 2 and "Did you mean triples?" in wrong.stdout
    assert recorded.environments() == before
