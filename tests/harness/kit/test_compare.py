"""The assertions on which every scenario rests. They need torch, so they run in a real cell."""

from pathlib import Path

from inner_pytest import InnerPytest


def test_the_comparisons(torch_python, tmp_path):
    run = InnerPytest(tmp_path, Path(__file__).with_name("comparing.py").read_text(), torch_python).run()

    recorded = run.tests.pop("test_a_failure_that_is_recorded")
    assert set(run.outcomes.values()) == {"passed"}, run.output
    assert recorded["gap"] == {"what": "the loss", "size": 0.25, "allowed": 0, "step": 2}
