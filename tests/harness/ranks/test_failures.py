"""Every way in which a rank can go wrong, in one real run with torch and gloo. The run must go on after each."""

import pytest

from inner_pytest import InnerPytest, is_running

SOURCE = """
import atexit, ctypes, os, pathlib, signal, subprocess, sys, threading, time, unittest
import pytest, torch
import torch.distributed as dist

pytestmark = pytest.mark.ranks(2, timeout=300)

class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")
        self.lock = threading.Lock()

def fail_to_compare(): assert [1, 2] == [1, 3]
def raise_unpicklable(): raise Unpicklable("lock", "key")

FAULTS = {
    "assert": fail_to_compare,
    "unpicklable": raise_unpicklable,
    "segfault": lambda: ctypes.string_at(0),
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "os-exit": lambda: os._exit(0),
    "abort-for-memory": lambda: (os.write(2, b"  what():  std::bad_alloc\\n"), os.abort()),
    "abort-long-after": lambda: (print("No space left, so this is not cached", "." * 2000), os.abort()),
    "sys-exit": lambda: sys.exit(0),
    "skip": lambda: pytest.skip("not for me"),
    "xfail": lambda: pytest.xfail("not for me"),
    "full-disk": lambda: pathlib.Path("/dev/full").write_text("x"),
    "server": lambda: (os.kill(os.getppid(), signal.SIGKILL), time.sleep(300)),
}

@pytest.mark.parametrize("fault", FAULTS)
def test_one(world, fault):
    dist.barrier()
    if world.rank == 1:
        FAULTS[fault]()
    dist.barrier()

def test_all_fail(world):
    dist.barrier()
    raise ValueError("everywhere")

def test_all_exit(): os._exit(0)
def test_all_skip(world):
    time.sleep(1.5 * world.rank)
    pytest.skip("needs-hardware: needs a unicorn")
def test_all_xfail(): pytest.xfail("expected")
def test_one_skips_and_one_passes(world):
    if world.rank == 0:
        pytest.skip("not for me")

@pytest.mark.xfail(raises=ValueError, strict=True)
def test_marked_xfail(world):
    if world.rank == 1:
        raise ValueError
@pytest.mark.xfail(raises=KeyError)
def test_marked_xfail_of_another_kind(): raise ValueError

def wander(): time.sleep(300)
@pytest.mark.ranks(3, timeout=6)
def test_hang(world):
    if world.rank == 1:
        wander()
    dist.barrier()

@pytest.mark.ranks(1, timeout=3, init=False)
def test_hang_holding_the_gil(): ctypes.PyDLL(None).sleep(300); ctypes.PyDLL(None).sleep(300)

@pytest.fixture
def stuck(world):
    yield
    if world.rank == 1:
        wander()
@pytest.mark.ranks(2, timeout=3, init=False)
def test_hang_in_fixture_teardown(stuck): pass
@pytest.mark.ranks(1, timeout=3, init=False)
def test_hang_at_exit(): atexit.register(wander)

@pytest.fixture
def bad_ending(world):
    yield
    assert world.rank == 0
def test_failed_teardown(bad_ending): pass

def test_flood(world):
    print("first line")
    if world.rank == 1:
        for _ in range(100):
            os.write(1, (b"x" * 999 + b"\\n") * 1000)
    print("last line", file=sys.stderr)
    dist.barrier()
    assert world.rank == 0

def test_subtest(world, subtests):
    with subtests.test():
        assert world.rank == 0

class TestCase(unittest.TestCase):
    def test_unittest(self):
        self.assertEqual(dist.get_rank(), 0)

def test_children(world):
    loader = torch.utils.data.DataLoader(range(4), batch_size=2, num_workers=2, persistent_workers=True)
    assert [batch.tolist() for batch in loader] == [[0, 1], [2, 3]]
    orphan = subprocess.run("setsid sleep 300 >/dev/null 2>&1 & echo $!", shell=True, capture_output=True, text=True)
    pathlib.Path(os.environ["NOTES"], f"orphan-{world.rank}").write_text(orphan.stdout)

def test_last(world):
    for path in pathlib.Path(os.environ["NOTES"]).glob("orphan-*"):
        assert not pathlib.Path("/proc", path.read_text().strip()).exists()
    dist.barrier()
"""


@pytest.fixture(scope="module")
def run(torch_python, tmp_path_factory):
    inner = InnerPytest(tmp_path_factory.mktemp("failures"), SOURCE, torch_python)
    finished = inner.run()
    finished.folder = inner.folder
    return finished


@pytest.mark.parametrize(
    ("name", "outcome", "reason"),
    [
        ("test_one[assert]", "failed", "rank 1: assert [1, 2] == [1, 3]"),
        ("test_one[unpicklable]", "failed", "rank 1: test_inner.Unpicklable: lock and key"),
        ("test_one[segfault]", "crashed", "rank 1: was killed by SIGSEGV"),
        ("test_one[kill]", "error", "rank 1: was killed by SIGKILL"),
        ("test_one[os-exit]", "crashed", "rank 1: exited with status 0 before the test ended"),
        ("test_one[abort-for-memory]", "error", "std::bad_alloc\nwhich led to: was killed by SIGABRT"),
        ("test_one[abort-long-after]", "crashed", "rank 1: was killed by SIGABRT"),
        ("test_one[sys-exit]", "crashed", "rank 1: called sys.exit(0)"),
        ("test_one[skip]", "failed", "rank 1 skipped (not for me), but rank 0 did not"),
        ("test_one[xfail]", "failed", "rank 1 xfailed (not for me), but rank 0 did not"),
        ("test_one[full-disk]", "error", "rank 1: OSError: [Errno 28]"),
        ("test_one[server]", "error", "the fork server was killed by SIGKILL"),
        ("test_all_fail", "failed", ": ValueError: everywhere"),
        ("test_all_exit", "crashed", "exited with status 0"),
        ("test_all_skip", "needs-hardware", "needs a unicorn"),
        ("test_one_skips_and_one_passes", "failed", "rank 0 skipped (not for me), but rank 1 did not"),
        ("test_hang", "hung", "hung: not finished after 6 s; rank 1 in wander"),
        ("test_hang_holding_the_gil", "hung", "rank 0 in test_hang_holding_the_gil"),
        (
            "test_hang_in_fixture_teardown",
            "hung",
            "hung in teardown: not finished 3 s after the test's body; rank 1 in wander",
        ),
        ("test_hang_at_exit", "hung", "hung in teardown"),
        ("test_failed_teardown", "failed", "rank 1 in teardown: assert 1 == 0"),
        ("test_flood", "failed", "rank 1: assert 1 == 0"),
        ("test_subtest", "failed", "rank 1: assert 1 == 0"),
        ("test_unittest", "failed", "rank 1: AssertionError: 1 != 0"),
    ],
)
def test_outcome_and_rank_at_fault(run, name, outcome, reason):
    assert run.tests[name]["outcome"] == outcome, run.tests[name]
    assert reason in run.tests[name]["reason"]


def test_an_assertion_has_pytests_detail_and_shows_who_was_waiting(run):
    section = run.section("test_one[assert]")

    assert "At index 1 diff: 2 != 3" in section
    assert "rank 0 had not finished: in barrier" in section


def test_a_crash_shows_its_place_and_folds_the_peers_errors(run):
    section = run.section("test_one[segfault]")

    assert "string_at" in section
    assert "Connection" not in section
    assert [failure["rank"] for failure in run.tests["test_one[segfault]"]["failures"]] == [1]


def test_a_hang_groups_identical_stacks(run):
    section = run.section("test_hang")

    assert section.index("rank 1 (the odd one out):") < section.index("ranks 0, 2:")
    assert section.count("    dist.barrier()") == 1


def test_xfail_is_about_the_whole_test(run):
    assert "XFAIL test_inner.py::test_all_xfail" in run.output
    assert "XFAIL test_inner.py::test_marked_xfail\n" in run.output
    assert "FAILED test_inner.py::test_marked_xfail_of_another_kind" in run.output


def test_output_is_labelled_and_bounded(run):
    section = run.section("test_flood")

    assert all(f"[rank {rank}] {line} line" in section for rank in (0, 1) for line in ("first", "last"))
    assert "bytes left out" in section
    assert len(run.output) < 10**6


def test_ranks_start_processes_and_none_is_left(run):
    orphans = [int(path.read_text()) for path in run.folder.glob("orphan-*")]

    assert (run.outcomes["test_children"], run.outcomes["test_last"]) == ("passed", "passed")
    assert len(orphans) == 2 and not any(map(is_running, orphans))
