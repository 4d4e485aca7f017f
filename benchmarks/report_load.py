"""How long the report takes to open from file://, with many times the matrix's cells. The results are invented.

python benchmarks/report_load.py [--times 10] [--scenarios 150]
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from torchmatrix.judge.judge import Judge
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.report.grids import build_report
from torchmatrix.report.site import write_site

sys.path.insert(0, str(Path(__file__).parent.parent / "tests/harness/support"))

from chromium import headless_chromium
from invented import crowd

LIMIT = 1.0  # seconds
ROUNDS = 5
PAINTED = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(done))))"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=int, default=10, help="multiples of the matrix's cells")
    parser.add_argument("--scenarios", type=int, default=150, help="in each cell")
    options = parser.parse_args()
    matrix = load_matrix()
    # Each copy has its own version of each library, or of torch where that is alone.
    stacks = [
        {**cell.stack, name: f"{version.partition('.post')[0]}.{copy}" if copy else version}
        for copy in range(options.times)
        for cell in matrix.cells
        for name, version in [[*cell.stack.items()][-1]]
    ]
    with tempfile.TemporaryDirectory() as folder, headless_chromium() as browser:
        index, started = Path(folder, "index.html"), time.perf_counter()
        write_site(build_report(crowd(stacks, options.scenarios), Judge(matrix)), index.parent)
        print(f"{len(stacks)} cells of {options.scenarios} scenarios, written in {time.perf_counter() - started:.0f} s")
        print(f"index.html is {index.stat().st_size / 1e6:.2f} MB")
        timings: dict[str, list[float]] = {"open the grid": [], "open a square": [], "filter by a feature": []}
        for _ in range(ROUNDS):
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            page.evaluate(PAINTED)  # the browser's own start is not the report's
            steps = [
                (index.as_uri(), "#grids .square"),
                (f"{index.as_uri()}#cell=torch-2.1.2_lightning-2.1.4", "#square-title"),
                (f"{index.as_uri()}#feature=fsdp", "#grids h2:text('FSDP')"),
            ]
            for seconds, (address, shown) in zip(timings.values(), steps):
                started = time.perf_counter()
                page.goto(address)
                page.wait_for_selector(shown)
                page.evaluate(PAINTED)
                seconds.append(time.perf_counter() - started)
            page.close()
        print(f"Chromium {browser.version}, until painted, over {ROUNDS} rounds:")
    for step, seconds in timings.items():
        print(f"  {step:20} median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s")
    return int(statistics.median(timings["open the grid"]) > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
