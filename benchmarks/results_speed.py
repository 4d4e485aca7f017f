"""How long `report` and `merge` take, and their peak memory, with ten times the published results.

python benchmarks/results_speed.py

The further results are copies, as other patch releases of torch. Run it on a quiet machine.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from copies import write_copies

from torchmatrix.base import paths


def cost(*arguments: object) -> str:
    start = time.perf_counter()
    command = [sys.executable, "-m", "torchmatrix", *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1024:.0f} MB"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        copies, published = Path(scratch, "copies"), paths.PUBLISHED_RESULTS
        write_copies(copies)
        files = [*copies.iterdir(), *published.rglob("*.json")]
        print(f"{len(files)} files, {sum(file.stat().st_size for file in files) / 1e6:.0f} MB")
        print("report:", cost("report", published, copies, "--out", Path(scratch, "site")))
        print("merge, of a tenth into the rest:", cost("merge", published, "--into", copies))
        print("merge, of all into an empty folder:", cost("merge", copies, "--into", Path(scratch, "empty")))


if __name__ == "__main__":
    main()
