"""Leases between real processes, on a faked inventory."""

import itertools
import subprocess
import sys

import pytest

from inner_pytest import InnerPytest, eventually, fake_gpus
from torchmatrix.ranks.leases import lease_port

SPANS = """
import os, pathlib, socket, time, pytest

def hold(world, record_property):
    start = time.monotonic()
    if world.rank == 0:
        with socket.create_server(("127.0.0.1", int(os.environ["MASTER_PORT"]))):
            notes = pathlib.Path(os.environ["NOTES"])
            (notes / f"arrived-{os.getpid()}").touch()
            while len(list(notes.glob("arrived-*"))) < int(os.environ.get("TOGETHER", 1)):
                time.sleep(0.02)
            time.sleep(0.1)
    record_property("span", [start, time.monotonic(), os.environ["CUDA_VISIBLE_DEVICES"].split(",")])

@pytest.mark.parametrize("number", range(8))
@pytest.mark.ranks(2, init=False)
def test_pair(world, number, record_property): hold(world, record_property)

@pytest.mark.timing
@pytest.mark.ranks(2, init=False)
def test_timed(world, record_property): hold(world, record_property)
"""
HOLDER = """
import sys
from torchmatrix.machine.hardware import find_gpus
from torchmatrix.ranks.leases import lease_gpus
with lease_gpus(find_gpus().gpus, int(sys.argv[1])) as gpus:
    print(*(gpu.index for gpu in gpus), flush=True)
    sys.stdin.read()
"""


def overlapping(tests):
    spans = [test["measurements"]["span"] for test in tests]
    return [(a, b) for a, b in itertools.combinations(spans, 2) if a[0] < b[1] and b[0] < a[1]]


def test_eight_gpus_run_four_tests_at_once_and_a_timing_test_alone(tmp_path):
    inner = InnerPytest(tmp_path, SPANS)

    run = inner.run("-n", "4", "--tm-device=gpu", "-k", "pair", TOGETHER="4", **fake_gpus(tmp_path, 8))
    # They hold GPUs and use none, so they show nothing about one.
    assert [(test["outcome"], test["evidence"]) for test in run.tests.values()] == [("passed", "cpu")] * 8
    assert all(len(test["measurements"]["span"][2]) == 2 for test in run.tests.values())
    assert overlapping(run.tests.values())
    assert not any({*a[2]} & {*b[2]} for a, b in overlapping(run.tests.values()))

    run = inner.run("-n", "3")
    timed = run.tests["test_timed"]["measurements"]["span"]
    assert run.status == 0
    assert not any(timed in pair for pair in overlapping(run.tests.values()))


def test_two_runs_never_share_a_gpu_whether_named_by_index_or_uuid(tmp_path):
    inner, machine = InnerPytest(tmp_path, SPANS), fake_gpus(tmp_path, 4)

    processes = [
        inner.start("--tm-device=gpu", **{**machine, "CUDA_VISIBLE_DEVICES": v})
        for v in ("1,3", "GPU-3abc,GPU-1abc-1def")
    ]

    tests = [test for process in processes for test in inner.finish(process).tests.values()]
    assert [sorted(test["measurements"]["span"][2]) for test in tests] == [["1", "3"]] * 18
    assert overlapping(tests) == []


@pytest.fixture
def hold(tmp_path):
    env, holders = {**fake_gpus(tmp_path, 2), "TORCHMATRIX_LEASES": str(tmp_path / "leases")}, []

    def start(count):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holders.append(subprocess.Popen([sys.executable, "-c", HOLDER, str(count)], env=env, text=True, **pipes))
        return holders[-1]

    yield start
    for holder in holders:
        holder.kill()
        holder.communicate()


def locks_of(process):
    with open("/proc/locks") as table:
        return [line for line in table if f" {process.pid} " in line]


def test_a_crash_frees_a_lease_and_a_wide_test_is_not_overtaken(hold):
    narrow = hold(1)
    assert narrow.stdout.readline() == "0\n"
    wide = hold(2)
    eventually(lambda: len(locks_of(wide)) == 3)  # the head of both queues, and GPU 1
    later = hold(1)
    eventually(lambda: locks_of(later))

    narrow.kill()

    assert wide.stdout.readline() == "0 1\n"
    wide.kill()
    assert later.stdout.readline() in ("0\n", "1\n")


def test_a_leased_port_is_not_given_out_again(monkeypatch):
    with lease_port() as first, lease_port() as second:
        pass
    monkeypatch.setattr("torchmatrix.ranks.leases._PORTS", [first, second])

    for _ in range(20):
        with lease_port() as one, lease_port() as other:
            assert {one, other} == {first, second}
