import pytest

from torchmatrix.results.record import Evidence, Outcome, Scenario, Status

OLD, NEW = "torch=2.1 lightning=2.1", "torch=2.5 lightning=2.5"


def recorded(name, timing=False, **measurements):
    return Scenario(
        f"lightning/test.py::{name}", Outcome.PASSED, Evidence.CPU, timing=timing, measurements=measurements
    )


def numbers(weight, overhead):
    return [
        recorded("fingerprint", fingerprint={"sha256": str(weight), "values": [weight]}),
        recorded("time", timing=True, overhead=overhead, overhead_interval=[overhead - 0.02, overhead + 0.02]),
    ]


def titles(groups):
    return [group["title"] for group in groups]


def test_what_breaks_one_way_is_mended_the_other(measured):
    forward, back = measured.ask("diff", OLD, NEW), measured.ask("diff", NEW, OLD)
    expected = ["A custom scaler is refused", "Objects in checkpoints are not loaded"]
    assert (forward.status, titles(forward.cells[0]["breaks"])) == (1, expected)
    assert (back.status, titles(back.cells[0]["mended"]), back.cells[0]["breaks"]) == (0, expected, [])


def test_a_feature_that_is_gone_breaks_and_one_that_did_not_run_does_not(measured):
    assert measured.ask("diff", OLD, "torch=2.1 lightning=1.9").status == 1
    measured.publish("2.5.1 lightning=2.1.4", {"shards": "needs-hardware"})
    answer = measured.ask("diff", OLD, "torch=2.5, lightning=2.1")
    assert (answer.status, answer.cells[0]["not_compared"]) == (0, ["lightning/test.py::shards"])


def test_a_known_issue_that_is_only_expected_breaks_too(measured):
    measured.publish("2.5.1 lightning=2.5.6", {"scaler": "needs-hardware", "objects": "needs-hardware"})
    answer = measured.ask("diff", OLD, NEW)
    assert (answer.status, [each["basis"] for each in answer.cells[0]["breaks"]]) == (1, ["expected"] * 2)


def test_a_cell_that_cannot_be_imported_breaks(measured):
    measured.publish("2.5.1 lightning=2.5.6", status=Status.BROKEN_IMPORT, reason="No module named x")
    assert [each["cause"] for each in measured.ask("diff", OLD, NEW).cells[0]["breaks"]] == ["No module named x"]
    assert titles(measured.ask("diff", NEW, OLD).cells[0]["mended"]) == ["These versions cannot be imported together"]


@pytest.mark.parametrize(
    ("weight", "overhead", "agreement", "change"),
    [(0.5, 0.11, "bitwise", "within noise"), (0.5000001, 0.2, "rounding", "higher"), (0.6, 0.0, "different", "lower")],
)
def test_drift_and_overhead(project, weight, overhead, agreement, change):
    project.publish("2.1.2 lightning=2.1.4", more=numbers(0.5, 0.1))
    project.publish("2.5.1 lightning=2.5.6", more=numbers(weight, overhead))
    answer = project.ask("diff", OLD, NEW)
    assert (answer.cells[0]["drift"][0]["agreement"], answer.cells[0]["overhead"][0]["change"]) == (agreement, change)
    assert change in answer.text


def test_numbers_from_other_hardware_are_not_compared(project):
    project.publish("2.1.2 lightning=2.1.4", more=numbers(0.5, 0.1), hardware={"cpu": "one"})
    project.publish("2.5.1 lightning=2.5.6", more=numbers(0.6, 0.5), hardware={"cpu": "another"})
    answer = project.ask("diff", OLD, NEW)
    assert answer.cells[0]["drift"] == answer.cells[0]["overhead"] == [] and "different hardware" in answer.text


def test_checkpoints_come_from_the_readers_record_of_that_writer(measured):
    readings = [
        {"writer": {"torch": "2.1.2", "lightning": "2.1.4"}, "verdict": "refused", "reason": "unknown key"},
        {"writer": {"torch": "2.1.2", "lightning": "1.9.5"}, "verdict": "bitwise", "difference": 0.0},
    ]
    partial = {"selection": ("portability",), "scenarios": (recorded("read", portability=readings),), "target": "cpu-1"}
    measured.publish("2.5.1 lightning=2.5.6", folder=measured.published / "portability", **partial)
    answer = measured.ask("diff", OLD, NEW)
    checkpoints = answer.cells[0]["checkpoints"]
    assert ([each["verdict"] for each in checkpoints["old_to_new"]], checkpoints["new_to_old"]) == (["refused"], [])
    assert "unknown key" in answer.text
    measured.publish("2.5.1 lightning=2.5.6")
    assert (measured.ask("diff", OLD, NEW).status, measured.ask("diff", NEW, OLD).status) == (1, 0)


def test_folders_are_compared_cell_by_cell(measured):
    later = measured.root / "later"
    measured.publish("2.1.2 lightning=2.1.4", {"resume": "hung"}, folder=later)
    measured.publish("2.1.2", folder=later)
    measured.publish("2.9.0", folder=later)
    answer = measured.ask("diff", "published", "later")
    assert (answer.status, len(answer.cells), len(answer.only_old), len(answer.only_new)) == (1, 2, 16, 1)
    assert "No change in 1 cell" in answer.text
    assert measured.ask("diff", "published", "published").status == 0


def test_nothing_to_compare_is_not_a_pass(measured):
    assert measured.ask("diff", OLD, "torch=2.9 lightning").status == 3
    assert measured.ask("diff", OLD, "torch=2.1 fairscale").status == 3


@pytest.mark.parametrize("side", ["nowhere", "torch=two", ""])
def test_bad_input_exits_2(measured, side):
    assert measured("diff", OLD, side).status == 2
