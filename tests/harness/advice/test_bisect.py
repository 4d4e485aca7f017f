import json
import signal
import time

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchmatrix.environments.releases import Release
from torchmatrix.experiments.bisection import span
from torchmatrix.experiments.bisection.search import Goodness, Trial, find_boundaries
from torchmatrix.matrix.definition import load_matrix

DOUBLES = "import lightning\nassert lightning.double(1) == 2\n"


def search(marks, every=False):
    """The boundaries, and the runs that they took."""
    runs = set()

    def attempt(release, number):
        runs.add((release, number))
        return Trial(marks[int(release)])

    return find_boundaries([str(index) for index in range(len(marks))], attempt, every, repeats=1), runs


def bisect(toy, *arguments, script=None):
    if script:
        (toy.root / "try.py").write_text(script)
    done = toy("bisect", *arguments, *(["--script", "try.py"] if script else []), "--json")
    return done.returncode, json.loads(done.stdout[done.stdout.index("{\n") :]), done.stdout


def change(before, after, became):
    return {"from": before, "to": after, "became": became}


@pytest.mark.parametrize("first_bad", range(1, 30))
def test_30_releases_take_at_most_9_runs(first_bad):
    (boundary,), runs = search([Goodness.GOOD] * first_bad + [Goodness.BAD] * (30 - first_bad))
    assert (int(boundary.before), int(boundary.after), boundary.became) == (first_bad - 1, first_bad, Goodness.BAD)
    assert len(runs) <= 9


@given(st.lists(st.sampled_from(Goodness), max_size=20))
def test_every_boundary_is_real_whatever_is_skipped(marks):
    tried = [(str(index), mark) for index, mark in enumerate(marks) if mark is not Goodness.SKIPPED]
    real = [(a, b) for (a, old), (b, new) in zip(tried, tried[1:]) if old is not new]
    assert [(found.before, found.after) for found in search(marks, every=True)[0]] == real
    narrowed = [(found.before, found.after) for found in search(marks)[0]]
    assert len(narrowed) == len(real) % 2 and set(narrowed) <= set(real)


def test_compromised_yanked_and_early_releases_are_not_installed(monkeypatch):
    versions = ["2.4.0", "2.5.0", "2.5.0.post0", "2.6.0rc1", "2.6.0", "2.6.1", "2.6.2", "2.7.0"]
    monkeypatch.setattr(span, "releases_of", lambda name: [Release(v, v == "2.6.1", None) for v in versions])
    matrix = load_matrix()
    releases = span.releases_in(matrix, span.parse_span(matrix, ["PyTorch_Lightning=2.5..2.6", "torch=2.1"]))
    assert [version for version, refusal in releases.items() if not refusal] == ["2.5.0", "2.5.0.post0", "2.6.0"]
    assert "yanked" in releases["2.6.1"] and "compromised" in releases["2.6.2"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["lightning=2.1.4", "torch=2.1", "-k", "x"], "a range"),
        (["lightning=2.5..2.1", "torch=2.1", "-k", "x"], "older release first"),
        (["lightning=a..b", "torch=2.1", "-k", "x"], "no valid range"),
        (["lightning=2.1..2.5", "-k", "x"], "which torch"),
        (["lightning=2.1..2.5", "pytorch-lightning=2.1", "torch=2.1", "-k", "x"], "twice"),
        (["lightning=2.1..2.5", "torch=2.1"], "either -k"),
        (["lightning=2.1..2.5", "torch=2.1", "--script", "nowhere.py"], "no file nowhere.py"),
    ],
)
def test_bad_input_exits_2(project, words, cause):
    done = project("bisect", *words)
    assert done.status == 2 and cause in done.text


def test_the_distribution_that_the_script_imports_is_the_one_bisected(project, monkeypatch):
    monkeypatch.setattr(span, "releases_of", lambda name: [])
    (project.root / "try.py").write_text("import pytorch_lightning as pl")
    done = project("bisect", "lightning=2.1..2.5", "torch=2.1", "--script", "try.py")
    assert "in place of lightning" in done.text and "releases of pytorch-lightning" in done.text


def test_all_reports_each_change_and_steps_round_what_cannot_be_tried(toy):
    status, answer, _ = bisect(toy, "lightning=1.0.0..1.5.0", "torch=2.0", "--all", script=DOUBLES)
    assert (status, answer["changes"]) == (0, [change("1.1.0", "1.2.0", "bad"), change("1.2.0", "1.5.0", "good")])
    assert "cannot be imported" in answer["skipped"]["1.3.0"] and "cannot be installed" in answer["skipped"]["1.4.0"]
    assert answer["boundaries"][1]["between"] == ["1.3.0", "1.4.0"]
    done = toy("bisect", "lightning=1.0.0..1.5.0", "torch=2.0", "--script", "try.py")
    assert done.returncode == 3 and "both good" in done.stdout and "--all" in done.stdout


def test_a_scenario_can_decide(toy):
    status, answer, _ = bisect(toy, "lightning=1.1..1.3", "torch=2.0", "-k", "double")
    assert (status, answer["changes"], list(answer["skipped"])) == (0, [change("1.1.0", "1.2.0", "bad")], ["1.3.0"])
    assert toy("bisect", "lightning=1.1..1.3", "torch=2.0", "-k", "nothing").returncode == 2


def test_the_rest_of_the_stack_is_held_still(toy):
    script = "import importlib.metadata as m\nassert m.version('numpy') < '2' and m.version('torch') < '2'"
    _, answer, _ = bisect(toy, "torch=1.0.0..2.0.0", script=script)
    assert (answer["changes"], answer["boundaries"][0]["also_changed"]) == ([change("1.0.0", "2.0.0", "bad")], {})
    _, answer, _ = bisect(toy, "numpy=1.26..2.0", "torch=1.0", script=script)
    assert answer["changes"] == [change("1.26.0", "2.0.0", "bad")]


def test_a_flaky_boundary_is_not_reported_as_a_change(toy):
    script = f"import os\nif not os.path.exists('seen'):\n    os.mkdir('seen')\n    raise SystemExit(1)\n{DOUBLES}"
    status, answer, _ = bisect(toy, "lightning=1.0.0..1.1.0", "torch=2.0", script=script)
    assert (status, answer["changes"], answer["boundaries"][0]["flaky"]) == (1, [], ["1.0.0"])


HANGS = """
import lightning, subprocess, sys, time
if lightning.double(1) != 2 and not __import__("os").path.exists("cured"):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)
    open("child", "w").write(str(child.pid))
    time.sleep(600)
"""


def child_has_ended(toy):
    try:
        child = psutil.Process(int((toy.root / "child").read_text()))
        return any(child.status() == psutil.STATUS_ZOMBIE or time.sleep(0.05) for _ in range(200))
    except psutil.NoSuchProcess:
        return True


def test_a_hang_is_bad_and_leaves_nothing_running(toy):
    _, answer, _ = bisect(toy, "lightning=1.1.0..1.2.0", "torch=2.0", "--timeout", "2", script=HANGS)
    assert answer["changes"] == [change("1.1.0", "1.2.0", "bad")] and "hung" in answer["boundaries"][0]["reason"]
    assert child_has_ended(toy)


def test_it_goes_on_after_an_interruption(toy):
    (toy.root / "try.py").write_text(script := HANGS + DOUBLES)
    process = toy.start("bisect", "lightning=1.0.0..1.2.0", "torch=2.0", "--script", "try.py")
    while not ((toy.root / "child").exists() and (toy.root / "child").read_text()):
        assert process.poll() is None
        time.sleep(0.05)
    process.send_signal(signal.SIGTERM)
    assert "lightning 1.0.0: good" in process.communicate()[0] and child_has_ended(toy)
    (toy.root / "cured").touch()
    _, answer, output = bisect(toy, "lightning=1.0.0..1.2.0", "torch=2.0", script=script)
    assert answer["changes"] == [change("1.1.0", "1.2.0", "bad")] and "lightning 1.0.0:" not in output
    assert not list(toy.data.glob("bisections/*"))
