"""What the site answers, in a browser, from results that mix CPU, simulated and GPU runs."""

import json
import re

import pytest
from playwright.sync_api import expect

from invented import result, scenario
from torchmatrix.report.site import write_site

OLD, NEW, LATE = "torch-2.1.2_lightning-2.1.4", "torch-2.1.2_lightning-2.6.6", "torch-2.10.0_lightning-2.1.4"
expect.set_options(timeout=30_000)


def run(*more, evidence="cpu", weight=0.5, overhead=0.1, **fields):
    timing = {"overhead": overhead, "overhead_interval": [overhead - 0.01, overhead + 0.01]}
    fingerprint = {"fingerprint": {"sha256": str(weight), "values": [weight]}}
    plain = [scenario(f"test_{n}", evidence=evidence) for n in range(3)]
    measured = scenario("test_time", timing=True, measurements=timing), scenario("test_same", measurements=fingerprint)
    return result(*plain, *(measured if evidence == "cpu" else ()), *more, **fields)


@pytest.fixture(scope="module")
def site(tmp_path_factory, report_of):
    stops = scenario("test_stops", "known-issue", features=("data",), known_issue="old-stop", reason="no new futures")
    lost = scenario("test_shards", "known-issue", features=("fsdp",), known_issue="lost-step", reason="lost")
    loaded = [{"writer": {"torch": "2.1.2", "lightning": "2.1.4"}, "verdict": "rounding", "difference": 1e-7}]
    simulated = scenario("test_usual", "known-issue", "gpu-simulated", known_issue="usual")
    report = report_of(
        run(stops, scenario("test_shards", features=("fsdp",)), day=3),
        run(stops, scenario("test_shards", features=("fsdp",)), day=5, target="cpu-8"),
        run(evidence="gpu-simulated", target="gpu-2", variant="simulated-gpus"),
        run(scenario("test_stops", features=("data",)), lost, lightning="2.6.6", weight=0.9, overhead=0.4),
        result(scenario("load", measurements={"portability": loaded}), lightning="2.6.6", selection=("x",)),
        run(simulated, evidence="gpu-simulated", torch="2.9.1", target="gpu-2", variant="simulated-gpus"),
        run(torch="2.10.0", declared={"lightning": "<2.10"}),
        run(torch="2.10.0", lightning="2.6.6"),
        result(scenario(outcome="hung", evidence="gpu"), torch="2.10.0", lightning="2.6.6", target="gpu-2"),
    )
    write_site(report, folder := tmp_path_factory.mktemp("site"))
    return folder


def test_the_answer_is_the_newest_release_that_works(visit):
    page = visit()

    page.select_option("[name=torch]", "2.1.2")

    answer = page.locator("#answer")
    expect(answer).to_contain_text("Lightning 2.6.6 is the newest that works with torch 2.1.2")
    expect(answer.locator(".command")).to_have_text("pip install torch==2.1.2 lightning==2.6.6 'numpy<2'")
    expect(answer.get_by_role("listitem")).to_have_text("A step is <b>lost</b> silently wrong")
    expect(page.locator(f'#grids [href^="#cell={NEW}"] b')).to_have_text("◕ 1")


@pytest.mark.parametrize(
    ("torch", "says"),
    [("2.9.1", "has a verdict with torch 2.9.1, on a CPU or a real GPU"), ("2.10.0", "so pip refuses this pair")],
    ids=["only-simulated", "broken-on-a-gpu-or-undeclared"],
)
def test_no_install_line_rests_on_a_simulation_or_goes_against_a_gpu(visit, torch, says):
    answer = visit(f"index.html#torch={torch}").locator("#answer")

    expect(answer).to_contain_text(says)
    expect(answer.locator(".command")).to_have_count(0)


def test_each_kind_of_hardware_keeps_its_own_verdict(site):
    cells = json.loads((site / "cells.json").read_text())

    newest = [each for each in cells if [*each["versions"].values()][1:] == ["2.10.0", "2.6.6"]]
    assert {each["hardware"]: each["verdict"] for each in newest} == {"cpu": "works", "gpu": "broken"}
    assert "0 of 1 cells work" in (site / "badges/lightning-gpu.svg").read_text()


def test_details_follow_the_filters_and_have_the_squares_number(visit):
    page = visit(f"index.html#cell={OLD}&hardware=cpu")
    dialog = page.get_by_role("dialog")
    expect(dialog.locator(".verdict:visible")).to_contain_text("5 of 6 passed")
    expect(dialog.locator("summary:visible", has_text="passed")).to_have_text("5 passed")
    assert dialog.inner_text().count("2026-01") == 1

    page.goto(page.url + "&feature=fsdp")

    expect(dialog.locator(".verdict:visible")).to_have_text("✓ FSDP: works on CPU, 1 of 1 passed.")
    expect(dialog.locator("summary:visible")).to_have_text(["1 passed"])
    expect(dialog.get_by_role("link", name="An old release stops")).to_have_count(0)
    page.goto(page.url.replace("=cpu", "=gpu"))
    expect(dialog.get_by_text("Untested with these filters")).to_be_visible()


def test_a_squares_link_keeps_the_filter(visit):
    page = visit()

    page.select_option("[name=feature]", "fsdp")

    expect(page.locator(f'#grids [href^="#cell={OLD}"]')).to_have_attribute("href", f"#cell={OLD}&feature=fsdp")


def test_the_keyboard_copies_a_command(visit):
    page = visit(f"index.html#cell={NEW}", permissions=["clipboard-read", "clipboard-write"])
    button = page.get_by_role("dialog").locator(".copy").first

    button.focus()
    page.keyboard.press("Enter")

    expect(button).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == "torchmatrix run cpu-2 torch=2.1.2 lightning=2.6.6"


def test_details_that_cannot_be_loaded_say_so(visit, site):
    (site / f"cells/{LATE}.js").write_text("")

    expect(visit(f"index.html#cell={LATE}").get_by_role("status")).to_contain_text("details could not be loaded")


@pytest.mark.parametrize("address", ["index.html", "issues.html", "compare.html"])
@pytest.mark.parametrize("scripts_ran", [False, True])
def test_a_form_takes_no_choice_before_its_scripts_can_keep_it(visit, address, scripts_ran):
    page = visit(address, java_script_enabled=scripts_ran)

    assert page.locator("select").count() > 1
    for select in page.locator("select").all():
        select.focus()
        assert page.locator("select:focus").count() == scripts_ran


def test_a_pair_opens_with_its_conclusion_and_a_sentence_on_each_measurement(visit):
    page = visit(f"index.html#cell={OLD}")
    page.get_by_text("Compare it with another cell").click()
    expect(page.locator("#pair:not([inert]) [name=old]")).to_have_value(OLD)

    page.select_option("[name=new]", NEW)

    expect(page.locator("#comparison > :nth-child(-n+4)")).to_have_text(
        [
            "No different with default settings: it mends no known issues, and brings no known issues. Over all "
            "settings, it mends 1 known issue, and brings 1 known issue (1 silently wrong).",
            "Checkpoints: one small network with AdamW, saved by the first, resumed to rounding under the second.",
            "Numbers: 1 short fixed run of our own gave weights that differ, by up to 4.0e-1.",
            "Speed: the overhead over plain torch goes from +10% to +40% (X: time).",
        ]
    )
    page.get_by_label("DDP").check()
    expect(page.locator("#comparison h2")).to_contain_text("No different for DDP: it mends no known issues")
    page.get_by_label("data", exact=True).check()
    expect(page.locator("#comparison h2")).to_have_text(
        "Safer for DDP and data: the first is broken, and the second works."
    )
    page.get_by_label("FSDP").check()
    expect(page.locator("#comparison h2")).to_contain_text("Not safe for DDP and FSDP and data: the second is broken")
    page.select_option("[name=hardware]", "gpu-simulated")
    expect(page.get_by_role("status")).to_have_text("torch 2.1.2, lightning 2.6.6 was not measured on simulated GPU.")


def test_a_pair_that_was_not_measured_shows_the_nearest_that_was(visit):
    page = visit(f"compare.html#old={LATE}&new=torch-2.10.0_lightning-2.6.6")

    expect(page.locator("#comparison p").first).to_contain_text(
        "not measured for this pair. For the nearest that was, torch 2.1.2, lightning 2.1.4 to torch 2.1.2, light"
    )


def test_a_known_issue_has_an_address_a_timeline_and_a_command_that_shows_it(visit):
    issue = visit("issues.html#old-stop").locator(".issue:target")

    expect(issue.locator(".timeline li")).to_have_text(["Lightning", "✕ 2.1.4", "✓ 2.6.6"])
    expect(issue.locator(".command")).to_have_text(
        "torchmatrix run cpu torch=2.1.2 lightning=2.1.4 lightning/test_x.py::test_stops"
    )


def test_an_issue_that_only_a_simulation_met_says_so(visit):
    issue = visit("issues.html").locator("#usual")

    expect(issue.locator(".timeline .simulated")).to_have_attribute("title", re.compile("only on simulated GPUs"))
    expect(issue.locator(".timeline .met")).to_have_count(0)


@pytest.mark.parametrize(
    ("filters", "shown"),
    [
        ("harm=stops", ["old-stop"]),
        ("release=lightning-2.6.6", ["lost-step"]),
        ("feature=ddp&feature=data&harm=stops", ["old-stop"]),
        ("feature=ddp&harm=stops", []),
        ("library=torch", []),
    ],
)
def test_known_issues_are_filtered(visit, filters, shown):
    page = visit(f"issues.html#{filters}")

    expect(page.get_by_role("status")).to_have_text(f"{len(shown)} of 3 known issues.")
    assert [each.get_attribute("id") for each in page.locator(".issue:visible").all()] == shown


def test_a_search_ignores_case_outlasts_going_back_and_leaves_errors_to_explain(visit):
    page = visit("issues.html")
    page.get_by_label("Words").press_sequentially("POOL Shut")
    page.get_by_role("link", name="Grid").click()

    page.go_back()

    expect(page.locator(".issue:visible h2")).to_have_text(["An old release stops"])
    page.get_by_label("Words").fill("KeyError: 'label'")
    expect(page.get_by_text("torchmatrix explain error.txt")).to_be_visible()
