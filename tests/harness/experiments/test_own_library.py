"""A library is data: one that lives wholly in a user's folder is run, gated, planted in, judged and shown."""

import json

from toy_index import ToyIndex
from toy_project import outcomes

SCENARIOS = """
import halver, pytest
from torchmatrix import RunIf

@RunIf(halver=True)
@pytest.mark.feature("ddp")
@pytest.mark.ranks(2, init=False)
@pytest.mark.catches("rounds-down")
def test_half(world):
    assert halver.half(3) == 1.5

@RunIf(halver=">=2", packages={"psutil": True})
def test_later(): pass
"""
FAULTS = '''
import halver
from torchmatrix.kit.planting import fault

@fault
def rounds_down(patch):
    """It divides as integers."""
    patch.setattr(halver, "half", lambda number: number // 2)
'''


def test_a_library_in_a_users_folder(toy):
    index = ToyIndex(toy.folder("index"))
    index.add("halver", "1.0", {"halver/__init__.py": "def half(number): return number / 2"}, ["torch"])
    toy.env["PIP_INDEX_URL"] = index.url
    with (toy.requirements / "matrix.toml").open("a") as matrix:
        matrix.write('[libraries.halver]\nversions = ["1.0"]\ntitle = "The Halver"\n')
    toy.write_scenario("halver/test_half.py", SCENARIOS)
    toy.write_scenario("halver/faults.py", FAULTS)
    cell = ("torch=2.0.0", "halver=1.0")
    (toy.root / "stack.txt").write_text("torch==2.0.0\nhalver==1.0\n")

    assert toy("run", "cpu-2", *cell).returncode == 0
    assert outcomes(toy.results()[0]) == ["passed", "unsupported"]
    planted = toy("faults", *cell, "--target", "cpu-2")
    assert (planted.returncode, "1 of 1 faults caught" in planted.stdout) == (0, True), planted.stdout

    toy("run", "cpu-2", *cell, "--plant=1")
    assert sorted(map(outcomes, toy.results())) == [["failed"], ["passed", "unsupported"]]
    assert toy("check", "stack.txt", "--results", "runs").returncode == 0
    toy("merge", "runs", "--into", "published")
    assert len(list(toy.root.glob("published/*.json"))) == 1
    toy("report", "runs", "--out", "site")
    assert "The Halver" in (toy.root / "site/report.md").read_text()
    assert [cell["verdict"] for cell in json.loads((toy.root / "site/cells.json").read_text())] == ["works"]
