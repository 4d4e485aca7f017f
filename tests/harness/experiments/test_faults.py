"""The planted-fault session's verdict, and the session itself on a real scenario."""

import subprocess
import sys

import pytest

from torchmatrix.experiments.faults import Catches
from torchmatrix.results.record import Outcome, Scenario


def planted(name, fault, outcome, exception=""):
    return Scenario(f"lib/test_a.py::{name}", outcome, exception=exception, measurements={"planted": fault})


def verdict(*scenarios, passed=("one",)):
    tally = Catches(passed={f"lib/test_a.py::{name}" for name in passed})
    for scenario in scenarios:
        tally.add(scenario)
    return [complaint.partition(" (")[0] for complaint in tally.complaints]


CAUGHT = planted("one", "doubled", Outcome.FAILED, "AssertionError")


def test_green_where_every_fault_is_caught_and_every_scenario_catches():
    assert verdict(CAUGHT) == []


def test_a_fault_that_escapes_is_named():
    assert verdict(CAUGHT, planted("one", "stale", Outcome.PASSED)) == ["escaped: lib: stale"]


def test_a_scenario_that_catches_none_is_named():
    assert verdict(CAUGHT, passed=("one", "two")) == ["catches none: lib/test_a.py::two"]


@pytest.mark.parametrize(
    "broken",
    [planted("one", "stale", Outcome.FAILED, "TypeError"), planted("one", "stale", Outcome.ERROR)],
)
def test_a_fault_that_is_itself_broken_is_no_catch(broken):
    assert "catches none: lib/test_a.py::one" in verdict(broken)


@pytest.mark.cell
@pytest.mark.weekly
def test_a_real_scenario_catches_its_faults(tmp_path):
    words = ["torch=2.1.2", "lightning=2.1.4", "lightning/test_ddp_parity.py::test_weights"]

    done = subprocess.run(
        [sys.executable, "-m", "torchmatrix", "faults", *words], cwd=tmp_path, capture_output=True, text=True
    )

    assert (done.returncode, "3 of 3 faults caught" in done.stdout) == (0, True), done.stdout
