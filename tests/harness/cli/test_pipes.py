"""`python train.py 2>&1 | torchmatrix explain` must never be what ends the training."""

import json
import os
import signal
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchmatrix.readers.logs import excerpt

ERROR = "Traceback (most recent call last):\nModuleNotFoundError: No module named 'torch._six'\n"
BAR = "\r 50%|#####     | 5/10 [00:01<00:01,  5.00it/s]"
EXPLAIN = [sys.executable, "-m", "torchmatrix", "explain", "--json"]


def start(**streams):
    return subprocess.Popen(EXPLAIN, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **streams)


@pytest.mark.parametrize("rest", [BAR, "step 5, loss 0.25\n", "\0"], ids=["bar", "lines", "hole"])
def test_a_long_log_is_read_to_its_end_and_shown(tmp_path, rest):
    around = (rest * (10**6 // len(rest))).encode()
    with (tmp_path / "shown").open("wb") as shown, start(stderr=shown) as explain:
        for part in [b"Epoch 1\n" * 300, *[around] * 100, b"\n" + ERROR.encode(), *[around] * 100]:
            explain.stdin.write(part)
        explain.stdin.close()
        answer, (_, status, usage) = json.load(explain.stdout), os.wait4(explain.pid, 0)

    assert status == 0 and "torch._six" in json.dumps(answer["causes"][0])
    assert (tmp_path / "shown").stat().st_size == 2401 + 200 * len(around) + len(ERROR)
    with open("/proc/self/status") as own:  # a child starts with its parent's peak
        inherited = int(next(line for line in own if line.startswith("VmHWM")).split()[1])
    assert usage.ru_maxrss < max(inherited + 1000, 180_000)  # in kB


def test_neither_ctrl_c_nor_a_closed_terminal_closes_the_pipe():
    with start(stderr=subprocess.PIPE) as explain:
        os.write(explain.stdin.fileno(), b"Epoch 1\n")
        assert explain.stderr.readline() == b"Epoch 1\n"

        explain.send_signal(signal.SIGINT)
        explain.stderr.close()
        explain.stdin.write(b"Saving\n" * 100_000 + ERROR.encode())
        explain.stdin.close()

        assert json.load(explain.stdout)["causes"]


@given(st.lists(st.binary(max_size=50), max_size=20), st.integers(1, 1000))
def test_a_short_log_comes_back_whole(chunks, times):
    assert excerpt(chunks * times) == b"".join(chunks * times)
