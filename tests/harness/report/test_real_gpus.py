"""How a real GPU's result is drawn, ours or a contributed one. Every result here is invented."""

import json

import pytest
from playwright.sync_api import expect

from invented import contributed, result, scenario
from torchmatrix.report.site import write_site

CELL, OURS, ELSEWHERE = "torch-2.1.2_lightning-2.1.4", "torch-2.9.1_lightning-2.6.6", "torch-2.4.0_lightning-2.1.4"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def site(tmp_path_factory, report_of):
    ours = {"target": "gpu-2", "hardware": {"gpus": ["NVIDIA L4"] * 2, "driver": "580.65.06"}}
    report = report_of(
        result(scenario()),
        result(scenario(evidence="gpu-simulated"), target="gpu-2", variant="simulated-gpus"),
        contributed(),
        contributed("failed", gpu="NVIDIA GeForce RTX 4090", day=2),
        contributed(torch="2.4.0"),
        result(scenario(evidence="gpu"), torch="2.9.1", lightning="2.6.6", **ours),
        contributed("failed", torch="2.9.1", lightning="2.6.6", day=3),
    )
    write_site(report, folder := tmp_path_factory.mktemp("site"))
    return folder


def marks(page, name):
    return page.locator(f'#grids [href^="#cell={name}"] .mark:visible')


def test_a_contributed_mark_stands_apart_and_never_leads_our_own(visit):
    page = visit()

    expect(marks(page, CELL)).to_have_text(["◕ 1/1 CPU", "?*§‡ 1/1 GPU", "◕ 1/1 simulated"])
    expect(marks(page, OURS)).to_have_text(["✓‡ 1/1 GPU"])
    page.select_option("[name=hardware]", "gpu")
    expect(marks(page, CELL)).to_have_text(["?*§‡ 1/1 GPU"])


def test_each_contribution_is_listed_with_its_gpus_and_driver_and_opens(visit):
    page = visit(viewport={"width": 320, "height": 700})
    rows = page.get_by_role("table", name="Contributed results").get_by_role("row")

    expect(rows).to_have_count(4)
    expect(rows.nth(1)).to_contain_text("2 NVIDIA GeForce RTX 4090, driver 550.54✕ 0/1 on GPU")
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    rows.nth(1).get_by_role("link").click()

    runs = page.get_by_role("dialog").locator(".run", has_text="On GPU, contributed")
    expect(runs).to_contain_text(["2 NVIDIA A100, driver 550.54", "2 NVIDIA GeForce RTX 4090, driver 550.54"])
    expect(runs.locator(".repeat").first).to_have_text("torchmatrix run gpu-2 --here torch/test_torch_ddp.py")
    expect(page.get_by_role("dialog")).not_to_contain_text("Flaky")


def test_our_own_gpu_is_named_and_not_called_contributed(visit):
    ours = visit(f"index.html#cell={OURS}").get_by_role("dialog").locator(".run").first

    expect(ours).to_contain_text("2 NVIDIA L4, driver 580.65.06")
    expect(ours).not_to_contain_text("contributed")


def test_a_strangers_versions_add_no_column(visit):
    page = visit()

    expect(page.get_by_role("columnheader", name="2.4.0")).to_have_count(0)
    expect(page.get_by_role("table", name="Other cells").locator(f'[href="#cell={ELSEWHERE}"]')).to_be_visible()


def test_the_other_files_say_what_is_contributed(site):
    summary, cells = (site / "report.md").read_text(), json.loads((site / "cells.json").read_text())

    assert "3 cells measured on GPU (2 with only some scenarios, 2 contributed)" in summary
    assert "None was measured on a" not in summary and "| 2 NVIDIA A100, driver 550.54 | 2026-01-01 |" in summary
    assert "contributed" in (site / "badges/lightning-2.1.4-gpu.svg").read_text()
    assert "contributed" in (site / "grid.svg").read_text()
    assert [each["versions"]["torch"] for each in cells if each["hardware"] == "gpu"] == ["2.9.1"]
