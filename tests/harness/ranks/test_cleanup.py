"""However pytest ends, no process and no scratch folder is left."""

import os
import signal

import psutil
import pytest

from inner_pytest import InnerPytest, eventually, is_running

WAITING = """
import os, pathlib, signal, subprocess, time, pytest

@pytest.mark.ranks(2, init=False, timeout=600)
def test_wait(world):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    subprocess.run("setsid sleep 600 &", shell=True)
    pathlib.Path(os.environ["NOTES"], f"started-{world.rank}").touch()
    time.sleep(600)
"""
KILLS_THE_SERVERS = """
import os, time, psutil, pytest

@pytest.mark.ranks(1, init=False)
def test_kills():
    for process in reversed(psutil.Process().parents()[:2]):
        process.kill()
    time.sleep(600)

@pytest.mark.ranks(2, init=False)
def test_next(world):
    assert world.size == 2
"""
MANY = """
import psutil, pytest

@pytest.mark.parametrize("number", range(40))
@pytest.mark.ranks(1, init=False)
def test_count(number, record_property):
    server, keeper, runner = psutil.Process().parents()[:3]
    record_property("counts", [psutil.Process().num_fds(), runner.num_fds(), len(keeper.children(recursive=True))])
"""


@pytest.mark.parametrize(
    ("number", "options"),
    [
        (signal.SIGINT, []),
        (signal.SIGTERM, []),
        (signal.SIGKILL, []),
        (signal.SIGKILL, ["--tm-launcher=spawn"]),
        (signal.SIGKILL, ["-n", "1"]),
    ],
)
def test_no_rank_or_grandchild_outlives_pytest(tmp_path, number, options):
    inner = InnerPytest(tmp_path, WAITING)
    process = inner.start(*options)
    eventually(lambda: len(list(tmp_path.glob("started-*"))) == 2)
    family = psutil.Process(process.pid).children(recursive=True)
    # The shell returns before its background job has become `sleep`.
    eventually(lambda: sum(member.name() == "sleep" for member in family) == 2)
    folders = {file.path for member in family for file in member.open_files() if file.path.endswith("server.log")}

    # A terminal sends Ctrl-C to the whole group.
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)

    assert inner.finish(process).status != 0
    eventually(lambda: not any(is_running(member.pid) for member in family))
    assert folders and not any(map(os.path.exists, folders))


def test_the_run_goes_on_when_even_the_keeper_is_killed(tmp_path):
    run = InnerPytest(tmp_path, KILLS_THE_SERVERS).run()

    assert run.outcomes == {"test_kills": "error", "test_next": "passed"}, run.output


def test_no_descriptor_or_process_piles_up(tmp_path):
    counts = [test["measurements"]["counts"] for test in InnerPytest(tmp_path, MANY).run().tests.values()]

    # A sample may catch pytest with one file open, so the least of ten is compared.
    assert [min(column) for column in zip(*counts[-10:])] == [min(column) for column in zip(*counts[1:11])]
