"""Every scenario is accounted for, and no measurement is lost or polluted."""

import os
import signal
import threading

import pytest

from inner_pytest import eventually
from torchmatrix.session.process import started
from toy_project import GOOD, outcomes

WRONG = ("cpu-2", "torch=2.0.0", "lightning=1.2.0")
TWO = "import os, time, pytest\ndef test_a(): {a}\ndef test_b(): {b}\ndef test_c(): pass\n"


@pytest.mark.parametrize("workers", ["0", "2"])
@pytest.mark.parametrize("ending", ["os._exit(0)", "pytest.exit('enough', 0)", "raise KeyboardInterrupt"])
def test_a_scenario_that_ends_pytest_is_red_and_the_rest_are_listed(toy, ending, workers):
    toy.write_scenario("lightning/test_toy.py", TWO.format(a="pass", b=ending))

    done = toy("run", *GOOD, "-n", workers)

    (result,) = toy.results()
    assert done.returncode == 3 and len(outcomes(result)) == 3 and outcomes(result)[1] != "passed"


def test_a_known_issue_does_not_stop_a_run_that_stops_at_the_first_red(toy):
    toy.known_issue()
    toy.write_scenario("lightning/test_z.py", TWO.format(a="assert False", b="time.sleep(600)"))

    assert toy("run", *WRONG, "-x", "-n", "0").returncode == 1
    assert outcomes(toy.results()[0]) == ["known-issue", "failed"]


def test_correcting_a_known_issue_needs_no_new_run(toy):
    toy("run", *WRONG)
    (toy.root / "stack.txt").write_text("torch==2.0.0\nlightning==1.2.0")
    toy.known_issue()

    assert "It triples" in toy("check", "stack.txt", "--results", "runs").stdout
    again = toy("run", *WRONG, "--resume")
    assert (again.returncode, "unchanged since" in again.stdout) == (0, True)
    assert toy.results()[0]["scenarios"][0]["observed"] == "failed"


def test_an_empty_or_failed_run_replaces_nothing(toy):
    toy("run", *GOOD)
    before = toy.results()

    toy("run", *GOOD, "-k", "nothing")
    toy("run", *GOOD, "--co")
    assert toy("run", *GOOD, "--disk-budget", "1MB", TORCHMATRIX_CACHE=str(toy.root / "empty")).returncode == 3

    assert toy.results() == before


def test_partial_runs_at_once_keep_each_other_and_the_whole_result(toy):
    toy.write_scenario("lightning/test_toy.py", TWO.format(a="pass", b="assert False"))
    toy("run", *GOOD)

    for run in [toy.start("run", *GOOD, "-k", name) for name in ("test_a", "test_b")]:
        run.communicate()

    assert sorted(map(outcomes, toy.results())) == [["failed"], ["passed"], ["passed", "failed", "passed"]]
    assert len([log for log in toy.data.glob("logs/*lightning*") if "control" not in log.name]) == 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_shows_and_keeps_what_it_saw(toy, number):
    toy("run", *GOOD)
    reached = toy.root / "reached"
    toy.write_scenario(
        "lightning/test_toy.py", TWO.format(a="assert 1 == 2", b=f"open('{reached}', 'w'); time.sleep(600)")
    )
    run = toy.start("run", *GOOD, "-n", "0")
    eventually(reached.exists)

    run.send_signal(number)

    assert "assert 1 == 2" in run.communicate()[0] and run.returncode == 130
    kept = sorted((result.get("interrupted", False), outcomes(result)) for result in toy.results())
    assert kept == [(False, ["passed"]), (True, ["failed"])]


def test_a_job_is_ended_even_if_the_interrupt_left_its_lock_held():
    def interrupted():
        with started(["sleep", "600"], os.environ, None, None) as process:
            process._waitpid_lock.acquire()

    (job := threading.Thread(target=interrupted, daemon=True)).start()

    eventually(lambda: not job.is_alive())


def test_resume_runs_only_the_modules_whose_code_changed(toy):
    def write(name, comment="", extra=""):
        code = f"def test_it():\n    print('{name}', file=open('{toy.root}/ran', 'a'))  {comment}\n{extra}"
        toy.write_scenario(f"lightning/test_{name}.py", code)

    write("a")
    write("b")
    toy("run", *GOOD)
    (toy.root / "ran").unlink()

    write("a", comment="# only a comment")
    write("b", extra="def test_new(): pass")
    assert "1 of 3 modules run again" in toy("run", *GOOD, "--resume").stdout

    (result,) = toy.results()
    assert ((toy.root / "ran").read_text(), outcomes(result), "selection" in result) == ("b\n", ["passed"] * 4, False)
