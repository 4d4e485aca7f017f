"""The site of the published results, whose long names and many columns no invented report has."""

import re

import pytest
from playwright.sync_api import expect

CELL = "torch-2.1.2_lightning-2.1.4"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def site(published_site):
    return published_site


@pytest.mark.parametrize("width", [1280, 360])
def test_the_newest_torch_is_in_sight(visit, width):
    page = visit(viewport={"width": width, "height": 800})
    newest = page.locator("#grids thead th:last-child").first

    newest.evaluate("heading => scrollTo(0, heading.closest('section').offsetTop)")

    expect(newest).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize("width", [1280, 360])
def test_each_square_stands_below_its_torch(visit, width):
    table = visit(viewport={"width": width, "height": 800}).locator("#grids table").first
    edges = "cells => cells.map(cell => cell.getBoundingClientRect().left)"

    for row in table.locator("tbody tr").all():
        row.scroll_into_view_if_needed()
        headings = table.locator("thead th").evaluate_all(edges)
        assert row.locator("th, td").evaluate_all(edges) == headings
    assert len(set(headings)) > 10


def test_every_page_fits_a_phone(visit, site):
    page = visit(f"index.html#cell={CELL}", viewport={"width": 320, "height": 700})
    expect(page.get_by_role("dialog")).to_be_visible()
    for name in ["", *(file.name for file in site.glob("*.html"))]:
        if name:
            page.goto((site / name).as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")

        widths = "[document.documentElement, ...document.querySelectorAll('dialog')].map(each => each.scrollWidth)"
        assert max(page.evaluate(widths)) <= 320, name
        assert not [text for text in page.locator("h1, h2, h3").all_text_contents() if ".py::" in text], name


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (CELL, "torch-2.1.2_lightning-2.6.6"),
        ("torch-2.5.1_lightning-2.3.3", "torch-2.16.0_lightning-2.6.6"),
        ("torch-2.15.0_colossalai-0.5.0", "torch-2.16.0_colossalai-0.5.0"),
    ],
)
def test_a_pair_lists_what_diff_does(visit, ask, old, new):
    (diffed,) = ask.json("diff", *(each.replace("-", "=").replace("_", " ") for each in (old, new))).cells
    keys = ("breaks", "added_but_wrong", "mended", "still_wrong")
    breaks, added, mended, both = ({each["title"] for each in diffed[key]} for key in keys)

    page = visit(f"compare.html#old={old}&new={new}")

    expect(page.locator("#comparison details")).to_have_count(3)
    shown = [{*each.locator("li > :first-child").all_text_contents()} for each in page.locator("details").all()]
    assert shown == [(breaks | added) - both, mended, both] and breaks


@pytest.mark.parametrize(
    ("address", "title"),
    [
        ("cell=torch-2.5.1&feature=checkpoints", "A scheduler that is resumed with last_epoch"),
        (f"cell={CELL}&feature=ddp", "Under DDP, a custom sampler's set_epoch is never called"),
    ],
)
def test_a_filter_shows_each_fault_of_its_feature(visit, address, title):
    page = visit(f"index.html#{address}&hardware=cpu")

    expect(page.get_by_role("dialog").get_by_role("link", name=title)).to_be_visible()
    expect(page.locator(f'#grids [href="#{address}&hardware=cpu"] .on-cpu').first).not_to_have_class(
        re.compile("works")
    )


@pytest.mark.parametrize("feature", ["", "fsdp", "data", "tensor-parallel"])
def test_a_square_shows_what_check_says(visit, ask, feature):
    pins = "torch==2.1.2 lightning==2.1.4 numpy==1.26.4 setuptools<81"
    answer = ask.check(pins, *(["--feature", feature] if feature else []))

    dialog = visit(f"index.html#cell={CELL}&feature={feature}&hardware=cpu").get_by_role("dialog")

    expect(dialog.locator(".verdict:visible")).to_have_count(1)
    shown = dialog.locator(".run:visible").first.locator(".flaws > li:visible").all_inner_texts()
    titles = sorted(each["title"] for each in [*answer.problems, *answer.caveats])
    assert len(shown) == len(titles) > 0 and all(map(str.startswith, sorted(shown), titles))


def test_no_internal_word_shows_and_the_site_is_small(site):
    texts = [file.read_text() for file in site.rglob("*") if file.suffix in (".html", ".js")]
    shown = (re.sub(r"<[^>]*>", " ", text) for text in texts)

    assert {word for text in shown for word in re.findall(r"cpu-8|broken-import|needs-hardware", text)} == set()
    assert sum(file.stat().st_size for file in site.rglob("*")) < 25e6
