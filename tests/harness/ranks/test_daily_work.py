"""What a test's author expects to carry over to ranks: coverage, warnings, the debugger and hypothesis."""

import json
import re
import subprocess
import time

import pytest

from inner_pytest import InnerPytest

LIBRARY = """
def on(rank):
    if rank == 0:
        return "first"
    if rank == 1:
        return "second"
    if rank == 2:
        return "third"
    return "never"
"""
COVERED = """
import pytest, torchmatrix

@pytest.mark.ranks(2, init=False)
def test_marked(world, monkeypatch, tmp_path):
    import library
    monkeypatch.chdir(tmp_path)
    library.on(world.rank)

def test_called():
    import library
    torchmatrix.run_ranks(lambda world: library.on(2), 1, init=False)
"""


@pytest.mark.parametrize("options", [[], ["-n", "1"], ["--tm-launcher=spawn", "--cov-branch"]], ids=" ".join)
def test_coverage_counts_the_lines_of_every_rank(tmp_path, options):
    (tmp_path / "library.py").write_text(LIBRARY)

    run = InnerPytest(tmp_path, COVERED).run("--cov=library", "--cov-report=json", "-W", "error", *options)

    assert run.status == 0, run.output
    assert json.loads((tmp_path / "coverage.json").read_text())["files"]["library.py"]["missing_lines"] == [9]
    assert [file.name for file in tmp_path.glob(".coverage*")] == [".coverage"]


WARNS = """
import pytest, warnings

class Old(DeprecationWarning): pass

@pytest.mark.ranks(2, init=False)
def test_it(world):
    warnings.warn("on both", Old)
    if world.rank:
        warnings.warn("on the second")
"""


@pytest.mark.parametrize(
    ("options", "status", "shown"),
    [
        ([], 0, ["Old: on both", "UserWarning: on the second"]),
        (["-n", "1"], 0, ["Old: on both", "UserWarning: on the second"]),
        (["-W", "ignore::DeprecationWarning"], 0, ["UserWarning: on the second"]),
        (["-W", "error::UserWarning"], 1, ["Old: on both"]),
    ],
)
def test_warnings_reach_the_summary_once_and_obey_the_filters(tmp_path, options, status, shown):
    run = InnerPytest(tmp_path, WARNS).run(*options)

    summary = run.output.partition("warnings summary")[2].partition("-- Docs")[0]
    assert (run.status, re.findall(r"test_inner.py:\d+: (.*)", summary)) == (status, shown), run.output


STOPS = """
import pytest

@pytest.mark.ranks(2, init=False, timeout=3)
def test_breakpoint(world):
    secret = 40 + world.rank
    breakpoint()
    secret += 10
    assert secret > 0

@pytest.mark.ranks(2, init=False)
def test_failure(world):
    secret = 70 + world.rank
    if world.rank:
        pytest.fail("wrong")
"""


def debugged(tmp_path, typed, *options, think=0):
    inner = InnerPytest(tmp_path, STOPS)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*inner.command, *options], cwd=tmp_path, env=inner.env, **pipes) as process:
        seen = b""
        while think and b"(Pdb" not in seen and (more := process.stdout.read1()):
            seen += more
        time.sleep(think)
        return (seen + process.communicate(typed.encode(), timeout=300)[0]).decode()


@pytest.mark.parametrize("launcher", ["fork", "spawn"])
def test_each_rank_gets_the_prompt_in_turn_and_the_timeout_waits(tmp_path, launcher):
    output = debugged(tmp_path, "p secret\nc\n" * 2, "-k", "breakpoint", f"--tm-launcher={launcher}", think=4)

    assert sorted(re.findall(r"\(Pdb rank (\d)\) (\d+)", output)) == [("0", "40"), ("1", "41")], output
    assert "1 passed" in output


def test_pdb_stops_once_in_the_rank_that_failed(tmp_path):
    output = debugged(tmp_path, "p secret\nc\n", "-k", "failure", "--pdb")

    assert re.findall(r"\(Pdb[^)]*\) \d*", output) == ["(Pdb rank 1) 71", "(Pdb rank 1) "], output
    assert "1 failed" in output


def test_quitting_the_debugger_ends_the_run(tmp_path):
    output = debugged(tmp_path, "q\n")

    assert "Quitting debugger" in output and "test_failure" not in output


def test_a_breakpoint_under_xdist_says_what_to_do(tmp_path):
    assert "Run this test without -n" in debugged(tmp_path, "", "-k", "breakpoint", "-n", "1")


PROPERTIES = """
import os, pathlib, time, pytest
from hypothesis import assume, given, note, settings, strategies as st

pytestmark = pytest.mark.ranks(2, init=False)
few = settings(max_examples=12, derandomize=True, database=None)

def write(world, *values):
    with open(pathlib.Path(os.environ["NOTES"], f"seen-{world.rank}"), "a") as file:
        print(*values, file=file)

@settings(max_examples=12, database=None)
@given(number=st.integers(), data=st.data())
def test_same(world, number, data):
    assume(number % 3)
    note("a note")
    write(world, number, data.draw(st.lists(st.integers().map(lambda each: each * 2))))

@few
@given(st.integers(0, 200))
def test_shrinks(world, number):
    if world.rank == 1:
        assert number < 50, "too large"
    elif number >= 50:
        time.sleep(100)  # as in a collective

class TestClass:
    @few
    @given(st.booleans())
    def test_method(self, world, flag):
        assert flag in (True, False) and isinstance(self, TestClass)
"""


def test_all_ranks_draw_the_same_example_and_one_ranks_failure_shrinks(tmp_path):
    run = InnerPytest(tmp_path, PROPERTIES).run()

    assert run.outcomes == {"test_same": "passed", "test_shrinks": "failed", "test_method": "passed"}, run.output
    first, second = ((tmp_path / f"seen-{rank}").read_text().splitlines() for rank in (0, 1))
    assert first == second and len(set(first)) > 5
    section = run.section("test_shrinks")
    assert "rank 1: AssertionError: too large" in section and "assert 50 < 50" in section and "number=50" in section
