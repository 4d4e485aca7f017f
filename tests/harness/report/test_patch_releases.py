"""Patch releases on the site, in a browser."""

import json

import pytest
from playwright.sync_api import expect

from invented import result, scenario
from torchmatrix.report.site import write_site

expect.set_options(timeout=30_000)
PLAIN = [scenario(f"test_{n}") for n in range(3)]


@pytest.fixture(scope="module")
def site(tmp_path_factory, report_of):
    stops = scenario("test_stops", "known-issue", known_issue="old-stop", reason="cannot schedule new futures")
    runs = [result(*PLAIN, stops, lightning=version) for version in ("2.1.0", "2.1.1")]
    write_site(report_of(*runs, result(*PLAIN)), folder := tmp_path_factory.mktemp("site"))
    return folder


def test_they_have_a_line_of_their_own_and_no_rows_in_the_grid(visit):
    page = visit()

    expect(page.get_by_label("Lightning, against torch").locator("tbody tr")).to_have_count(2)
    line = page.get_by_label("Every release of lightning").locator("tr")
    expect(line.locator("td > small")).to_have_text(["2.1.0", "2.1.1", "2.1.2", "2.1.4"])
    expect(line.locator("td").nth(2).locator(".mark")).to_have_count(0)
    line.get_by_role("link").first.click()
    expect(page.get_by_role("dialog")).to_contain_text("An old release stops")


def test_a_release_that_is_shown_twice_counts_once(site):
    assert len(json.loads((site / "cells.json").read_text())) == 3


def test_a_timeline_joins_the_neighbours_that_agree(visit):
    entries = visit("issues.html").locator("#old-stop .timeline li")

    expect(entries).to_have_text(["Lightning", "✕ 2.1.0 to 2.1.1", "? 2.1.2 to 2.1.4", "· 2.6.6"])


def test_a_report_without_them_has_no_such_line(report_of):
    assert report_of(result(*PLAIN)).patch_grids == ()
