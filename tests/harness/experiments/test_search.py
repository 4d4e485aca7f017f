import json

SCENARIO = """
import pytest
from torchmatrix.kit.search import searched

CASES = searched("test_parts", [["a"]], lambda chance: sorted(chance.sample("abcdefgh", 6)))

@pytest.mark.searchable
@pytest.mark.parametrize("parts", CASES, ids="+".join)
def test_parts(parts):
    assert not {"b", "e"} <= set(parts), "b meets e"
    assert not {"c", "g"} <= set(parts), "c meets g"
"""
SURFACE = """
cell = "torch=2.0.0 lightning=1.0.0"
parts = ["textwrap.TextWrapper"]
no-effect = { "it is for looks" = ["*(*_indent)"] }
out-of-reach = { "it needs tabs" = ["*(tabsize)"] }
"""
WRAPS = """
import textwrap

def test_width():
    assert textwrap.TextWrapper(3, break_long_words=True).wrap("a b c") == ["a b", "c"]

def test_that_fails():
    assert textwrap.TextWrapper(max_lines=1).wrap("a") == []
"""


def test_a_search_shrinks_what_it_finds_and_proposes_only_what_is_new(toy):
    toy.write_scenario("lightning/test_parts.py", SCENARIO)
    toy.known_issue("", "c meets g", f"scenarios = {json.dumps(['lightning/test_parts.py::test_parts[c+g]'])}")

    done = toy("search", "torch=2.0.0", "lightning=1.0.0", "--seed", 1, "--tries", 6)

    proposed = [line.split()[-1] for line in done.stdout.splitlines() if "add this case" in line]
    assert (done.returncode, proposed) == (1, ["lightning/test_parts.py::test_parts[b+e]"]), done.stdout


def test_the_surface_credits_only_an_option_that_a_sound_scenario_changes(toy):
    toy.write_scenario("lightning/surface.toml", SURFACE)
    toy.write_scenario("lightning/test_wraps.py", WRAPS)

    done = toy("surface", "--out", "tables")

    assert "sets 2 of the 11 classes and options" in done.stdout, done.stdout
    page = (toy.root / "tables/lightning.md").read_text()
    assert "| `TextWrapper(width)` | `test_wraps.py::test_width` |" in page
    assert "| `TextWrapper(tabsize)` | out of reach: it needs tabs |" in page
    assert "no scenario: textwrap.TextWrapper(max_lines)" in done.stdout
    assert "no scenario: textwrap.TextWrapper(break_long_words)" in done.stdout
