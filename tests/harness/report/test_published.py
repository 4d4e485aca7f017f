"""The site of the published results, whose long names and many columns no invented report has."""

import json
import subprocess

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


def test_the_comparison_agrees_with_diff(visit):
    sides = ["torch=2.1.2 lightning=2.1.4", "torch=2.1.2 lightning=2.6.6"]
    done = subprocess.run(["torchmatrix", "diff", *sides, "--json"], capture_output=True, text=True)
    (diffed,) = json.loads(done.stdout)["cells"]

    page = visit(f"compare.html#old={CELL}&new=torch-2.1.2_lightning-2.6.6")

    for key, heading in {"breaks": "What breaks", "mended": "What is mended", "still_wrong": "Still wrong"}.items():
        links = page.locator("section", has=page.get_by_role("heading", name=heading)).get_by_role("link")
        expect(links).to_have_count(len(diffed[key]))
        shown = {link.get_attribute("href").partition("#")[2] for link in links.all()}
        assert shown == {group["known_issue"] for group in diffed[key]} != set()
