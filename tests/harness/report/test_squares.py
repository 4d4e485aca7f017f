import dataclasses

import pytest

from invented import result, scenario
from torchmatrix.report import trends
from torchmatrix.report.commands import commands_for
from torchmatrix.report.findings import MOST_FINDINGS, findings
from torchmatrix.report.squares import Flag, Grade
from torchmatrix.results.drift import Agreement
from torchmatrix.results.record import Hardware

PASS, FAIL = scenario(), scenario(outcome="failed")


def passes(count):
    return [scenario(f"test_{number}") for number in range(count)]


@pytest.fixture
def marks_of(report_of):
    def marks(*results, feature=""):
        (square,) = (square for square in report_of(*results).squares if square.runs)
        return square.marks(feature)

    return marks


@pytest.mark.parametrize(
    ("measured", "grade", "count"),
    [
        (result(PASS, scenario("skip", "unsupported"), scenario("slow", "failed", timing=True)), Grade.CAVEATS, "1/1"),
        (result(PASS, lightning="2.6.6"), Grade.WORKS, "1/1"),
        (result(*passes(4), scenario(outcome="known-issue")), Grade.CAVEATS, "4/5"),
        (result(*passes(3), scenario("test_usual", "known-issue", known_issue="usual")), Grade.RISKY, "3/4"),
        (result(PASS, scenario("b", "known-issue")), Grade.BROKEN, "1/2"),
        (result(PASS, selection=("-k", "a")), Grade.UNKNOWN, "1/1"),
        (result(*passes(99), FAIL), Grade.BROKEN, "99/100"),
        (result(scenario(outcome="known-issue")), Grade.BROKEN, "0/1"),
        (result(status="uninstallable"), Grade.BROKEN, "install"),
        (result(status="error"), Grade.UNTESTED, "error"),
        (result(scenario(outcome="needs-hardware")), Grade.UNTESTED, "not run"),
        (result(scenario(outcome="unsupported")), Grade.UNSUPPORTED, ""),
    ],
)
def test_grades(marks_of, measured, grade, count):
    assert [(mark.grade, mark.count) for mark in marks_of(measured)] == [(grade, count)]


@pytest.mark.parametrize(
    ("results", "flags"),
    [
        ([result(PASS)], ()),
        ([result(FAIL)], (Flag.DECLARED_BUT_BROKEN,)),
        ([result(FAIL, torch="2.10.0")], ()),
        ([result(PASS, torch="2.10.0+cu128")], (Flag.UNDECLARED_BUT_WORKS,)),
        ([result(PASS, selection=("-k", "a"))], (Flag.PARTIAL,)),
        ([result(PASS, scenario("lost", "error"))], (Flag.PARTIAL,)),
        ([result(PASS, selection=("-k", "a")), result(PASS, day=2)], ()),
        ([result(PASS), result(FAIL, day=2)], (Flag.DECLARED_BUT_BROKEN, Flag.FLAKY)),
        ([result(PASS), result(status="broken-import", variant="no-extra-pins")], (Flag.PLAIN_INSTALL_WORSE,)),
        ([result(PASS), result(FAIL, variant="no-extra-pins")], (Flag.PLAIN_INSTALL_WORSE,)),
        ([result(PASS), result(PASS, variant="no-extra-pins")], ()),
        ([result(PASS), result(FAIL, python="3.9.1")], (Flag.OTHER_RUNS_DIFFER,)),
    ],
)
def test_flags(marks_of, results, flags):
    assert [mark.flags for mark in marks_of(*results)] == [flags]


def test_a_cell_from_a_smaller_suite_is_marked(report_of):
    report = report_of(result(*passes(26)), result(*passes(46), torch="2.9.1"))

    assert [square.overall[0].flags for square in report.measured] == [(Flag.SMALLER_SUITE,), ()]


def test_a_partial_run_beside_a_whole_one_of_its_series_is_only_expected_to_work(report_of):
    report = report_of(result(PASS, lightning="2.1.1", selection=("-k", "a")), result(PASS))

    assert {square.stack["lightning"]: square.overall[0].grade for square in report.measured} == {
        "2.1.1": Grade.EXPECTED,
        "2.1.4": Grade.CAVEATS,
    }


def test_a_broken_plain_install_alone_does_not_condemn_the_cell(marks_of):
    (mark,) = marks_of(result(status="broken-import", variant="no-extra-pins"))

    assert (mark.grade, mark.flags) == (Grade.UNTESTED, (Flag.PLAIN_INSTALL_WORSE,))


def test_each_kind_of_hardware_has_its_own_mark(marks_of):
    marks = marks_of(
        result(scenario(evidence="cpu-stand-in")),
        result(scenario(outcome="hung", evidence="gpu"), target="gpu-2"),
        result(scenario(evidence="gpu-shared"), target="gpu-2"),
        result(scenario(evidence="gpu-simulated"), target="gpu-2"),
    )

    assert [(mark.hardware, mark.grade, mark.ran_on) for mark in marks] == [
        (Hardware.CPU, Grade.CAVEATS, "stand-in"),
        (Hardware.GPU, Grade.BROKEN, "GPU"),
        (Hardware.GPU_SHARED, Grade.CAVEATS, "shared GPU"),
        (Hardware.GPU_SIMULATED, Grade.CAVEATS, "simulated"),
    ]


def test_a_feature_is_judged_by_its_own_scenarios(marks_of):
    measured = result(PASS, scenario("sharded", "failed", features=("fsdp",)))

    grades = [marks_of(measured, feature=feature)[0].grade for feature in ("ddp", "fsdp", "zero")]

    assert grades == [Grade.WORKS, Grade.BROKEN, Grade.UNTESTED]


def test_versions_outside_the_matrix_extend_only_their_grid(report_of):
    lightning, fairscale, _ = report_of(result(PASS, torch="2.2.0", lightning="2.10.0")).grids

    assert lightning.torches == ("2.1.2", "2.2.0", "2.9.1", "2.10.0")
    assert [row.version for row in lightning.rows] == ["2.10.0", "2.6.6", "2.1.4"]
    assert "2.2.0" not in fairscale.torches


def test_findings_claim_no_torch_that_was_not_measured(report_of):
    ends = [result(PASS, torch=torch) for torch in ("2.1.2", "2.10.0")]

    with_gap, without = findings(report_of(*ends)), findings(report_of(*ends, result(PASS, torch="2.9.1")))

    assert with_gap[0] == "2 cells measured on CPU: 2 work by default. None was measured on a GPU."
    assert "Lightning 2.1.4, on CPU: works by default with torch 2.1.2, 2.10.0." in with_gap
    assert "Lightning 2.1.4, on CPU: works by default with torch 2.1.2 to 2.10.0." in without
    assert len(without) <= MOST_FINDINGS


def test_drift_compares_only_like_hardware(report_of):
    def trained(torch, weight, cpu):
        fingerprint = {"sha256": str(weight), "values": [weight]}
        return result(scenario(measurements={"fingerprint": fingerprint}), torch=torch, hardware={"cpu": cpu})

    report = report_of(trained("2.1.2", 0.5, "A"), trained("2.9.1", 0.9, "B"), trained("2.10.0", 0.5 + 1e-7, "A"))

    ((step,),) = (series.steps for series in trends.drifts(report))
    assert (step.old.stack["torch"], step.new.stack["torch"]) == ("2.1.2", "2.10.0")
    assert step.worst.agreement is Agreement.ROUNDING


def test_portability_outlives_a_whole_run_and_stays_off_the_square(report_of):
    loaded = [{"writer": {"torch": "2.9.1", "lightning": "2.6.6"}, "verdict": "refused", "difference": None}, "junk"]
    reader = result(scenario("load", measurements={"portability": loaded}), selection=("portability",))

    report = report_of(reader, result(PASS, day=2, suite="new"))

    (grid,) = trends.portability(report)
    assert [loading.verdict for loading in grid.loadings.values()] == ["refused"]
    assert [mark.count for square in report.measured for mark in square.overall] == ["1/1"]


@pytest.mark.parametrize(
    ("changes", "repeat", "install", "note"),
    [
        ({}, "torchmatrix run cpu-2 torch=2.1.2 lightning=2.1.4", "--no-deps --require-hashes -r lock.txt", ""),
        ({"selection": ("-k", "a; b")}, "-k 'a; b'", "lock --export torch=2.1.2 lightning=2.1.4 >", ""),
        ({"lock": "older"}, "torchmatrix run", "lock --export", "lock has changed"),
        ({"variant": "no-extra-pins"}, "--no-extra-pins", "pip install torch==2.1.2 lightning==2.1.4", "plain"),
        ({"variant": "here"}, "--here", "", "own environment"),
        ({"versions": {"torch": "1.8.1", "fairscale": "0.1.4"}}, "fairscale=0.1.4", "--no-build-isolation", ""),
        ({"versions": {"torch": "2.1.2", "deepspeed": "1.0"}}, "", "", "no library deepspeed"),
        ({"versions": {"torch": "nightly"}}, "", "", "No command"),
    ],
)
def test_the_commands_of_a_square(report_of, changes, repeat, install, note):
    commands = commands_for(report_of().matrix, dataclasses.replace(result(PASS), **changes), "lock")

    for expected, actual in zip((repeat, install, note), dataclasses.astuple(commands)):
        assert expected in actual if expected else actual == ""
