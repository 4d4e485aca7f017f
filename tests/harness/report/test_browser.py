"""The site in headless Chromium, from file://. Without Chromium these fail: see .ci/install-tools."""

import dataclasses

import pytest
from playwright.sync_api import expect

from invented import result, scenario
from torchmatrix.report.site import write_site
from torchmatrix.results.changes import Coverage, Found, Sweep
from torchmatrix.results.record import RankFailure

MARKUP = '"></script></pre><img src=x onerror="window.ran=1"><script>window.ran=1</script>\u2028{{ 7*7 }}'
MIXED, BROKEN, BEYOND = (f"torch-{torch}_lightning-2.1.4" for torch in ("2.1.2", "2.9.1", "2.10.0"))
UNTESTED = "torch-2.1.2_lightning-2.6.6"
PAGES = ["index", "issues", "compare", "changes", "overhead", "drift", "portability"]
expect.set_options(timeout=30_000)


def measuring(overhead, weight):
    timing = {"overhead": overhead, "overhead_interval": [overhead - 0.01, overhead + 0.01], "budget": 0.5}
    fingerprint = {"fingerprint": {"sha256": str(weight), "values": [weight]}}
    return scenario(f"time{MARKUP}", timing=True, measurements=timing), scenario(measurements=fingerprint)


@pytest.fixture(scope="module")
def site(tmp_path_factory, report_of):
    failures = (RankFailure(1, f"first {MARKUP}", f"its stack {MARKUP}"), RankFailure(0, "second"))
    wrong = scenario(MARKUP, "known-issue", features=("fsdp", MARKUP), known_issue="lost-step", failures=failures)
    loaded = [{"writer": {"torch": "2.9.1", "lightning": MARKUP}, "verdict": "refused", "reason": MARKUP}]
    report = report_of(
        result(*measuring(0.1, 0.5), wrong, day=7),
        result(status="broken-import", reason="No module named pkg_resources", variant="no-extra-pins"),
        result(torch="2.9.1", status="broken-import", reason=MARKUP),
        result(*measuring(0.7, 0.6), torch="2.10.0"),
        result(scenario(outcome="hung", evidence="gpu"), torch="2.10.0", target="gpu-2"),
        result(scenario("load", measurements={"portability": loaded}), selection=("x",)),
    )
    folder = tmp_path_factory.mktemp("site")
    found = Found("lightning/trainer", f"logged: {MARKUP}", MARKUP, "2", (MARKUP,), script=f"print(1)  # {MARKUP}")
    sides = [{"torch": "2.1.2", "lightning": version} for version in ("2.0.9", "2.1.4")]
    swept = Sweep(*sides, ({}, {}), MARKUP, 0, 2, 1.0, (Coverage("lightning/trainer", 7, 1, 0, 3, 3),), (found,))
    write_site(dataclasses.replace(report, sweeps=(swept,)), folder)
    return folder


def test_a_change_opens_on_its_script(visit):
    page = visit("changes.html")

    expect(page.locator("h2")).to_have_text("lightning 2.0.9 to 2.1.4, with torch 2.1.2")
    expect(page.locator("summary")).to_contain_text("No known issue explains it.")
    page.locator("summary").click()
    expect(page.locator("details pre")).to_contain_text("print(1)  # " + MARKUP[:40])
    assert page.evaluate("window.ran") is None


def square(page, name):
    return page.locator(f'#grids [href^="#cell={name}"]')


def shows(page, name, text):
    expect(square(page, name)).to_have_text(text, use_inner_text=True)


def test_the_grid_reads_without_colour_or_scripts(visit):
    page = visit(java_script_enabled=False)

    shows(page, MIXED, "✕!† 1/2 CPU")
    shows(page, BROKEN, "✕! import CPU")
    shows(page, BEYOND, "◕+° 1/1 CPU ✕° 0/1 GPU")
    shows(page, UNTESTED, "")
    expect(square(page, UNTESTED)).to_have_accessible_description(
        "torch 2.1.2, lightning 2.6.6: untested; lightning declares any torch"
    )
    expect(page.get_by_role("rowheader", name="2.1.4 declares torch >=1.12,<2.10")).to_be_visible()


def test_filters_are_part_of_the_link_and_of_history(visit):
    page = visit()

    page.select_option("[name=feature]", "ddp")
    shows(page, MIXED, "✓† 1/1 CPU")
    page.select_option("[name=hardware]", "gpu")
    shows(page, MIXED, "")
    shows(visit(page.url.rpartition("/")[2]), BEYOND, "✕° 0/1 GPU")
    page.go_back()
    shows(page, MIXED, "✓† 1/1 CPU")


def test_a_squares_link_opens_on_its_evidence(visit):
    dialog = visit(f"index.html#cell={MIXED}").get_by_role("dialog", name="torch 2.1.2, lightning 2.1.4")

    dialog.get_by_text("rank 1: first").click()

    for text in ("2026-01-07", "its stack", "rank 0: second", "Count again.", "No module named pkg_resources"):
        expect(dialog.get_by_text(text).first).to_be_visible()
    expect(dialog.locator(".repeat").first).to_have_text("torchmatrix run cpu-2 torch=2.1.2 lightning=2.1.4")
    expect(dialog.locator(".install").first).to_contain_text("lock --export torch=2.1.2 lightning=2.1.4")


def test_the_keyboard_reaches_opens_and_closes_a_square(visit):
    page = visit()
    page.get_by_text("How to read a square").focus()

    page.keyboard.press("Tab")
    expect(square(page, UNTESTED)).to_be_focused()
    for key in ("ArrowDown", "End", "ArrowLeft", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("dialog")).to_contain_text("declared but broken")
    assert page.url.endswith(f"#cell={BROKEN}")
    page.keyboard.press("Escape")
    page.wait_for_url(lambda url: "cell=" not in url)
    expect(square(page, BROKEN)).to_be_focused()
    page.keyboard.press("Tab")
    expect(square(page, "torch-2.1.2_fairscale-0.4.13")).to_be_focused()


@pytest.mark.parametrize(
    "address", [f"index.html#cell={MIXED}", f"index.html#cell={BROKEN}", *(f"{name}.html" for name in PAGES[3:])]
)
def test_text_from_tests_stays_text(visit, address):
    page = visit(address)

    expect(page.locator("dialog" if "#" in address else "main")).to_contain_text(
        "<script>window.ran=1</script>" if "drift" not in address else "different"
    )

    assert page.evaluate("window.ran") is None
    assert page.locator("img, main b:text('lost'), [href^='javascript:'], script:not([src])").count() == 0


def test_a_link_loads_nothing_but_a_square(visit):
    page = visit("index.html#cell=../report&feature=nothing")

    expect(page.get_by_role("status")).to_have_text("This report has no such square.")
    shows(page, MIXED, "✕!† 1/2 CPU")


def test_plots_place_each_measurement_and_link_to_its_square(visit):
    page = visit("overhead.html")

    within, above, budget = (page.locator(f".plot .{shape}").bounding_box() for shape in ("dot", "cross", "limit"))
    assert above["y"] < budget["y"] < within["y"] and within["x"] < above["x"]
    page.locator(".plot .dot circle").click()
    expect(page.get_by_role("dialog", name="torch 2.1.2, lightning 2.1.4")).to_be_visible()
    expect(visit("drift.html").locator(".plot .cross")).to_contain_text("different against torch 2.1.2, by 1.0e-01")
    expect(visit("portability.html").get_by_role("cell")).to_have_text("✕ refused")


def test_nothing_is_wider_than_a_phone(visit, site):
    page = visit(f"index.html#cell={MIXED}", viewport={"width": 320, "height": 700})
    expect(page.get_by_role("dialog")).to_be_visible()

    assert page.get_by_role("dialog").evaluate("box => box.scrollWidth") <= 320
    for name in PAGES:
        page.goto((site / f"{name}.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 320, name


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_mark_has_enough_contrast(visit, scheme):
    page = visit(color_scheme=scheme)

    def luminance(colour):
        parts = [int(part) / 255 for part in colour.removeprefix("rgb(").removesuffix(")").split(",")]
        return sum(weight * ((part + 0.055) / 1.055) ** 2.4 for weight, part in zip((0.2126, 0.7152, 0.0722), parts))

    colours = page.locator("body, .chip").evaluate_all(
        "all => all.map(each => getComputedStyle(each)).map(style => [style.color, style.backgroundColor])"
    )
    assert (luminance(colours[0][1]) < 0.1) == (scheme == "dark")
    for pair in colours:
        darker, lighter = sorted(map(luminance, pair))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, pair
