"""Runs the same 2-rank DDP test through each launcher, one after the other, and prints a table.

python benchmarks/launchers/compare.py 2.1.2 2.13.0
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchmatrix.environments.building import Environments
from torchmatrix.environments.cache import Cache
from torchmatrix.environments.resolver import Resolver
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.session.variables import cell_variables

HERE = Path(__file__).parent
# Launcher: its module, and how many tests it runs. A few are enough for the median of the slowest ones.
WAYS = {
    "`mp.spawn`": ("with_mp_spawn.py", 50),
    "torchmatrix": ("with_torchmatrix.py", 50),
    "a pytest process for each test": ("with_own_pytest.py", 5),
    "`MultiProcessTestCase`": ("with_test_case.py", 5),
    "`MultiProcContinuousTest` (reuses processes)": ("with_reusing_test_case.py", 50),
}


@dataclass(frozen=True)
class Run:
    seconds: float
    tests: list[dict[str, Any]]

    def median(self, part: slice = slice(None)) -> float:
        return statistics.median(test["seconds"] for test in self.tests[part])

    def count(self, outcome: str) -> int:
        return sum(test["outcome"] == outcome for test in self.tests)


def run(python: Path, module: str, count: int) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        record = Path(folder, "record")
        environ = {
            **cell_variables(python, Path(folder)),
            "BENCHMARK_TESTS": str(count),
            "GLOO_SOCKET_IFNAME": "lo",
        }
        command = [python, "-m", "pytest", "-p", "torchmatrix.plugin", "-p", "no:cacheprovider", "-c", os.devnull]
        command += [f"--basetemp={folder}/tmp"]  # or pytest would take time to remove the folders of earlier runs
        start = time.perf_counter()
        subprocess.run([*command, f"--tm-record={record}", HERE / module], env=environ, cwd=folder, capture_output=True)
        seconds = time.perf_counter() - start
        events = map(json.loads, record.read_text().splitlines())
        return Run(seconds, [event["scenario"] for event in events if event["event"] == "scenario"])


def compare(python: Path, most: int) -> None:
    print(
        "| launcher | passed | median test | against `mp.spawn` | whole run | against `mp.spawn` |\n" + "|---" * 6 + "|"
    )
    run(python, "with_torchmatrix.py", 1)  # reads torch into the page cache, for all alike
    baseline = None
    for name, (module, count) in WAYS.items():
        this = run(python, module, min(count, most))
        baseline = baseline or this
        if not this.count("passed"):
            print(f"| {name} | {this.tests[0]['reason'].splitlines()[-1]} | | | | |")
            continue
        comparable = len(this.tests) == len(baseline.tests)
        whole = f"{this.seconds:.1f} s | {baseline.seconds / this.seconds:.1f}x" if comparable else " | "
        median = f"{this.median():.3f} s | {baseline.median() / this.median():.1f}x"
        print(f"| {name} | {this.count('passed')} of {len(this.tests)} | {median} | {whole} |", flush=True)


def endure(python: Path, count: int) -> None:
    long = run(python, "with_torchmatrix.py", count)
    print(f"\n{long.count('passed')} of {count} passed in {long.seconds:.0f} s.")
    for number in (50, count):
        state = ", ".join(f"{name} {value}" for name, value in long.tests[number - 1]["measurements"].items())
        print(f"At test {number}: median of the last 50 {long.median(slice(number - 50, number)):.3f} s, {state}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("torch", nargs="+", help="exact versions")
    parser.add_argument("--most", type=int, default=50, help="the most tests for any launcher")
    parser.add_argument("--endurance", type=int, default=500, help="tests in the long run; 0 leaves it out")
    options = parser.parse_args()
    matrix, environments = load_matrix(), Environments(Cache.from_settings())
    for version in options.torch:
        cell = matrix.cell({"torch": version})
        lock = Resolver(matrix, environments).lock_for(cell, also=["expecttest", "setuptools<81"])  # for torch.testing
        with environments.ready(cell.python, lock) as python:
            print(f"\n{cell}, Python {cell.python}\n")
            compare(python, options.most)
            if options.endurance:
                endure(python, max(50, options.endurance))


if __name__ == "__main__":
    main()
