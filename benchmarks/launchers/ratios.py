"""The launcher against `mp.spawn`, and a Lightning cell against another checkout's. It needs an idle machine.

python benchmarks/launchers/ratios.py --old ../old/venv/bin/torchmatrix

The sides take turns, in the order A B B A, and each figure is the median of its rounds.
"""

from __future__ import annotations

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median

from compare import Run, run

from torchmatrix.environments.building import Environments
from torchmatrix.environments.cache import Cache
from torchmatrix.environments.resolver import Resolver
from torchmatrix.matrix.definition import load_matrix

TESTS = 50
CELL = ("cpu-2", "torch=2.1.2", "lightning=2.1.4")


@dataclass(frozen=True)
class CellRun:
    seconds: float  # this and the next are for each scenario that ran
    cpu_seconds: float
    outcomes: dict[str, str]


def in_turns(sides: Sequence[str], rounds: int) -> Iterator[str]:
    for number in range(rounds):
        yield from reversed(sides) if number % 2 else sides


def as_if_whole(short: Run) -> float:
    """Its own time, and its mean test for each one that it left out."""
    return short.seconds + (TESTS - len(short.tests)) * mean(test["seconds"] for test in short.tests)


def against_spawn(torch: str, rounds: int, spawned: int) -> None:
    counts = {"with_mp_spawn.py": spawned, "with_torchmatrix.py": TESTS}
    runs: dict[str, list[Run]] = {module: [] for module in counts}
    matrix, environments = load_matrix(), Environments(Cache.from_settings())
    cell = matrix.cell({"torch": torch})
    with environments.ready(cell.python, Resolver(matrix, environments).lock_for(cell)) as python:
        run(python, "with_torchmatrix.py", 1)  # reads torch into the page cache, for both alike
        for module in in_turns(list(counts), rounds):
            runs[module].append(run(python, module, counts[module]))
            if runs[module][-1].count("passed") != counts[module]:
                raise SystemExit(f"Not every test of {module} passed.")
    derived = f", derived from {spawned} with mp.spawn" if spawned < TESTS else ""
    for title, figure in (("median test", Run.median), (f"{TESTS} tests with start-up{derived}", as_if_whole)):
        show(title, *([figure(each) for each in own] for own in runs.values()))


def run_cell(command: Sequence[str], *arguments: str) -> CellRun:
    with tempfile.TemporaryDirectory() as folder:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([*command, "run", *CELL, *arguments], cwd=folder, stdout=subprocess.DEVNULL)
        used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        (result,) = (json.loads(file.read_text()) for file in Path(folder).glob("runs/*.json"))
    outcomes = {scenario["id"]: scenario["outcome"] for scenario in result["scenarios"]}
    ran = sum(outcome not in ("unsupported", "needs-hardware") for outcome in outcomes.values())
    return CellRun(result["seconds"] / ran, used / ran, outcomes)


def against_old(old: Path, rounds: int) -> None:
    commands = {"old": [str(old.absolute())], "new": [sys.executable, "-m", "torchmatrix"]}
    runs: dict[str, list[CellRun]] = {side: [] for side in commands}
    for command in commands.values():  # installs the cell, and compiles the scenarios
        run_cell(command, "-k", "test_fabric_collectives")
    for side in in_turns(list(commands), rounds):
        runs[side].append(run_cell(commands[side]))
    show("a Lightning scenario", *([each.seconds for each in own] for own in runs.values()))
    show("the same in CPU time", *([each.cpu_seconds for each in own] for own in runs.values()))
    every = [each.outcomes for own in runs.values() for each in own]
    differing = sorted(id_ for id_ in set().union(*every) if len({outcomes.get(id_) for outcomes in every}) > 1)
    print(f"{len(differing)} of {len(every[-1])} outcomes differ", *differing, sep="\n  ")


def show(title: str, slow: Sequence[float], fast: Sequence[float]) -> None:
    sides = [f"{median(own):.3f} s ({min(own):.3f} to {max(own):.3f})" for own in (slow, fast)]
    print(f"{title}: {' against '.join(sides)}, {median(slow) / median(fast):.2f} times", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", default="2.13.0", help="for the launchers")
    parser.add_argument("--rounds", type=int, default=3, help="of the launchers; 0 leaves them out")
    parser.add_argument(
        "--spawned", type=int, default=4, help=f"tests with mp.spawn; below {TESTS}, the rest is derived"
    )
    parser.add_argument("--old", type=Path, help="the other checkout's torchmatrix command; without it, no cell runs")
    parser.add_argument("--cell-rounds", type=int, default=2)
    options = parser.parse_args()
    print(f"load average {os.getloadavg()[0]:.1f} at the start")
    if options.rounds:
        against_spawn(options.torch, options.rounds, min(options.spawned, TESTS))
    if options.old:
        against_old(options.old, options.cell_rounds)


if __name__ == "__main__":
    main()
