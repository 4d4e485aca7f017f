import dataclasses
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from invented import result, scenario
from torchmatrix.base.errors import BadInput
from torchmatrix.cli.merge import command as merge
from torchmatrix.cli.report import command as report
from torchmatrix.readers.result_files import read_results
from torchmatrix.report import grids, markdown
from torchmatrix.results.files import write_result
from torchmatrix.results.record import RankFailure

PASS, FAIL = scenario(), scenario(outcome="failed")
NAME = "torch-2.1.2_lightning-2.1.4_py3.10_cpu-2.json"
MARKUP = "<img src=x> [a](https://github.com/b) **c** | `d` \x1b[2J \ud800 ]]> @e\n# f"


def write(folder, *results):
    for each in results:
        write_result(each, Path(folder))


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "versions",
    [
        {"torch": "2.1.2", "lightning": "2.1.4"},
        {"torch": "9.0.0", "deepspeed": "0.1"},
        {"torch": "../x", "<b>": "</y>"},
    ],
)
def test_a_file_with_only_the_fixed_keys_is_shown(invoke, versions):
    scenarios = [{"id": "x/test_ddp_parity.py::test_a", "outcome": "passed", "evidence": "cpu", "seconds": 0.4}]
    fixed = {"versions": {"python": "3.10.14", **versions}, "target": "cpu-2", "status": "ran", "scenarios": scenarios}
    Path("one.json").write_text(json.dumps({"format": 1, **fixed}))

    assert "1 cell measured on CPU: 1 works" in invoke(report, "one.json", "--out", "site")

    assert "1 of 1 passed" in Path("site/index.html").read_text()
    assert "1 of 1 passed" in Path("site/features/0.js").read_text()
    assert sorted(path.name for path in Path().iterdir()) == ["one.json", "site"]
    for picture in Path("site").rglob("*.svg"):
        ElementTree.parse(picture)


def test_junit_counts_only_what_ran_and_agreed_as_a_pass(invoke):
    outcomes = ["passed", "failed", "hung", "crashed", "known-issue", "unsupported", "needs-hardware", "error"]
    write("runs", result(*(scenario(outcome, outcome, reason=MARKUP) for outcome in outcomes)))
    write("runs", result(torch="2.9.1", status="broken-import"), result(torch="2.10.0", status="error"))

    invoke(report, "runs", "--out", "site")

    root = ElementTree.parse("site/junit.xml").getroot()
    assert [root.get(count) for count in ("tests", "failures", "errors", "skipped")] == ["10", "4", "2", "3"]
    assert root.find(".//failure").text.startswith("<img src=x>")


def test_markdown_keeps_text_as_text(invoke):
    write("runs", result(scenario(MARKUP, "failed", reason=MARKUP)))

    invoke(report, "runs", "--out", "site")

    html = MarkdownIt().enable("table").render(Path("site/report.md").read_text())
    assert "<td>failed: &lt;img src=x&gt; [a](https://github.com/b) **c** | `d` [2J ]]&gt; @e # f</td>" in html


def test_markdown_fits_a_job_summary(report_of, monkeypatch):
    monkeypatch.setattr(markdown, "MOST_BYTES", 2000)

    text = markdown.markdown(report_of(result(*(scenario(f"t{number}", "failed") for number in range(200)))))

    assert len(text.encode()) < 2100 and "Cut short" in text


def test_a_badge_never_shows_cpu_results_as_gpu_results(invoke):
    write("runs", result(scenario(evidence="cpu-stand-in")))

    invoke(report, "runs", "--out", "site")

    labels = [ElementTree.parse(f"site/badges/lightning-2.1.4-{kind}.svg").getroot()[0].text for kind in ("cpu", "gpu")]
    assert labels == [
        "Lightning 2.1.4 on CPU: torch 2.1.2 (known issues, stand-ins)",
        "Lightning 2.1.4 on GPU: untested",
    ]


def test_a_report_replaces_an_earlier_one_and_no_other_file(invoke):
    write("old", result(PASS, torch="2.0.0"))
    write("new", result(PASS))
    invoke(report, "old", "--out", "site")
    Path("site/cells/mine.js").write_text("mine")

    invoke(report, "new", "--out", "site")
    invoke(report, "new", "--out", "fresh")

    assert contents("site") == {**contents("fresh"), "cells/mine.js": b"mine"}


def test_a_report_never_overwrites_someone_elses_page(invoke):
    write("runs", result(PASS))
    Path("index.html").write_text("mine")

    with pytest.raises(BadInput, match=r"index\.html is not as an earlier report left it"):
        invoke(report, "runs", "--out", ".")

    assert Path("index.html").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "says"),
    [(["."], "--out site"), (["nowhere", "--out=x"], "There is no nowhere"), ([".", "--out=x"], "no result file")],
)
def test_bad_arguments(invoke, arguments, says):
    with pytest.raises(BadInput, match=says):
        invoke(report, *arguments)


def test_readme_changes_only_between_its_markers(invoke):
    write("runs", result(PASS))
    Path("README.md").write_text(f"Before\n{markdown.START}\nstale\n{markdown.END}\nAfter\n")

    invoke(report, "runs", "--readme")

    text = Path("README.md").read_text()
    assert text.startswith(f"Before\n{markdown.START}\n![") and text.endswith(f"\n{markdown.END}\nAfter\n")
    assert "stale" not in text and "(docs/grid.svg)" in text and "- 1 cell measured on CPU" in text
    assert "Lightning 2.1.4" in "".join(ElementTree.parse("docs/grid.svg").getroot().itertext())


def test_readme_without_markers_is_left_alone(invoke):
    write("runs", result(PASS))
    Path("README.md").write_text("Mine")

    with pytest.raises(BadInput, match="no place for the findings"):
        invoke(report, "runs", "--readme")

    assert Path("README.md").read_text() == "Mine" and not Path("docs").exists()


def test_merge_keeps_repeats_that_disagree_in_any_order(invoke):
    write("a", result(FAIL))
    write("b", result(PASS, day=2))

    said = invoke(merge, "a", "b", "--into", "one")
    invoke(merge, "b", "a", "--into", "other")
    for folder in ("a", "b", "a"):
        invoke(merge, folder, "--into", "stepwise")

    assert f"flaky    torch 2.1.2, lightning 2.1.4, cpu: {PASS.id}" in said
    assert contents("one") == contents("other") and len(contents("one")) == 2
    assert sorted(contents("stepwise").values()) == sorted(contents("one").values())


@pytest.mark.parametrize(
    ("incoming", "days"),
    [
        (result(FAIL, day=3), [3]),
        (result(PASS, day=3, suite="new"), [3]),
        (result(PASS, day=1, suite="old"), [2]),
        (result(status="error", day=3), [2]),
        (result(PASS, day=3, suite="new", selection=("-k", "a")), [2, 3]),
    ],
    ids=["agrees", "newer-suite", "older-suite", "error", "partial"],
)
def test_what_merge_replaces(invoke, incoming, days):
    write("results", result(FAIL, day=2))
    write("runs", incoming)

    invoke(merge, "runs", "--into", "results")

    assert sorted(int(each.date[8:10]) for each in read_results([Path("results")])) == days
    assert Path("results", NAME).exists()


def test_merge_files_portability_apart_and_keeps_unknown_keys(invoke):
    write("a", result(scenario(measurements={"portability": []}), selection=("x",)))
    write("b", result(PASS, day=2, suite="new"))
    Path("b", NAME).write_text(Path("b", NAME).read_text().replace('"target"', '"later": 1, "target"'))

    invoke(merge, "a", "b", "--into", "results")

    assert contents("results") == {f"portability/{NAME}": contents("a")[NAME], NAME: contents("b")[NAME]}


def test_a_brief_merge_drops_only_the_tracebacks_of_known_issues(invoke):
    failures = (RankFailure(0, "lost", "a frame"), RankFailure(1, "lost: a differs from b: max 2", "a frame"))
    known = scenario("test_known", "failed", reason="rank 0: lost", failures=failures)
    unexplained = scenario("test_new", "failed", reason="rank 0: odd", failures=(RankFailure(0, "odd", "a frame"),))
    write("runs", result(known, unexplained, selection=("-m", "not timing")))

    invoke(merge, "runs", "--into", "results", "--brief")
    first = contents("results")
    invoke(merge, "runs", "--into", "results", "--brief")

    known, unexplained = read_results([Path("results")])[0].scenarios
    assert (known.outcome, known.observed, known.gap.size) == ("known-issue", "failed", 2)
    assert known.failures == (RankFailure(1, failures[1].message),)
    assert unexplained.failures[0].detail == "a frame"
    assert contents("results") == first


def test_a_brief_pass_is_still_the_pass_that_was_measured(invoke):
    write("runs", result(dataclasses.replace(PASS, observed=PASS.outcome)))

    invoke(merge, "runs", "--into", "results", "--brief")
    invoke(merge, "runs", "--into", "results")

    assert read_results([Path("results")])[0].scenarios == (PASS,)
    assert list(contents("results")) == [NAME]


@pytest.mark.parametrize("brief", [[], ["--brief"]])
def test_merging_the_same_file_again_adds_nothing(invoke, brief):
    write("runs", result(PASS))
    invoke(merge, "runs", "--into", "runs", *brief)

    for _ in range(2):
        invoke(merge, "runs", "--into", "results")

    assert contents("results") == contents("runs")


def test_a_large_report_lists_only_the_red_scenarios_singly(invoke, monkeypatch):
    monkeypatch.setattr(grids, "_MOST_LISTED", 3)
    write("runs", result(FAIL, *(scenario(f"test_{number}") for number in range(4))))

    invoke(report, "runs", "--out", "site")

    cases = ElementTree.parse("site/junit.xml").getroot().iter("testcase")
    assert [(each.get("name"), each.find("failure") is None) for each in cases] == [
        (FAIL.id, False),
        ("4 scenarios: passed", True),
    ]
    detail = Path("site/cells/torch-2.1.2_lightning-2.1.4.js").read_text()
    assert FAIL.id in detail and "test_3" not in detail and "DDP: 4" in detail


def test_merge_changes_nothing_on_a_dry_run_or_a_bad_file(invoke):
    write("results", result(FAIL))
    write("runs", result(PASS, day=2, suite="new"))
    before = contents("results")

    assert f"replaced {NAME}" in invoke(merge, "runs", "--into", "results", "--dry-run")
    Path("runs/z.json").write_text("{")
    with pytest.raises(BadInput, match=r"z\.json is damaged"):
        invoke(merge, "runs", "--into", "results")

    assert contents("results") == before
