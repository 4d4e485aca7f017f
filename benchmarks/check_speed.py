"""How long `check` takes on open ranges, with the published results and with ten times as many.

python benchmarks/check_speed.py

The further results are copies, as other patch releases of torch. Run it on a quiet machine.
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from copies import write_copies

QUESTIONS = ("torch>=2.3\nlightning>=2.2", "torch\nlightning", "torch\npytorch-lightning\ntransformers\ntorchvision")


def seconds(question: str, *options: str) -> float:
    def once() -> float:
        start = time.perf_counter()
        command = [sys.executable, "-m", "torchmatrix", "check", "-", *options]
        done = subprocess.run(command, input=question, capture_output=True, text=True)
        assert done.stdout, done.stderr
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(5))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_copies(Path(folder))
        for question in QUESTIONS:
            times = seconds(question), seconds(question, "--results", folder)
            print(f"{' '.join(question.split()):50} {times[0]:.2f} s; with ten times the results {times[1]:.2f} s")


if __name__ == "__main__":
    main()
