"""What the measurements say across versions: overhead, drift, and the portability of checkpoints."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from torchmatrix.base.wording import label
from torchmatrix.report.grids import Grid, Key, Report, key_of
from torchmatrix.report.squares import Square, SquareRun, version_order
from torchmatrix.results.drift import Agreement, Drift, drift_between, like_hardware
from torchmatrix.results.measurements import Loading, loadings, number
from torchmatrix.results.record import Hardware

RESUMED = {
    "bitwise": "resumed bitwise",
    "rounding": "resumed to rounding",
    "different": "resumed to other weights",
    "refused": "was refused",
}
PORTABILITY_SYMBOLS = {"bitwise": "=", "rounding": "≈", "different": "≠", "refused": "✕"}


@dataclass(frozen=True)
class Overhead:
    square: Square
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class OverheadSeries:
    library: str
    scenario: str
    hardware: Hardware
    in_seconds: bool  # as its budget is; otherwise a fraction of the reference's time
    budget: float | None
    points: list[Overhead]

    def show(self, value: float) -> str:
        return f"{value:+.3g} s" if self.in_seconds else f"{value:+.1%}"


@dataclass(frozen=True)
class Upgrade:
    """From one measured version to the next, with all else the same."""

    old: Square
    new: Square
    worst: Drift


@dataclass(frozen=True)
class DriftSeries:
    grid: Grid
    upgraded: str  # torch, or the grid's library
    hardware: Hardware
    steps: list[Upgrade]


@dataclass(frozen=True)
class PortabilityGrid:
    scenario: str
    hardware: Hardware
    loadings: dict[tuple[Key, Key], Loading]  # by writer and reader

    def stacks(self, side: int) -> list[Key]:
        keys = {pair[side] for pair in self.loadings}
        return sorted(keys, key=lambda key: [(name, version_order(version)) for name, version in reversed(key)])

    @staticmethod
    def label(key: Key) -> str:
        return label(dict(key))


def overheads(report: Report) -> list[OverheadSeries]:
    found: dict[tuple[str, str, Hardware, bool], OverheadSeries] = {}
    for grid in report.grids:
        for square in (square for row in reversed(grid.rows) for square in row.squares):
            for hardware, run in _leading(square).items():
                for scenario in run.cell.measuring:
                    measured, seconds = scenario.measurements, "budget_seconds" in scenario.measurements
                    name = "overhead_seconds" if seconds else "overhead"
                    if (value := number(measured.get(name))) is None:
                        continue
                    ends = measured.get(f"{name}_interval")
                    known = [end for end in map(number, ends if isinstance(ends, list) else []) if end is not None]
                    key = (grid.library, scenario.id, hardware, seconds)
                    budget = number(measured.get("budget_seconds" if seconds else "budget"))
                    point = Overhead(square, value, min([value, *known]), max([value, *known]))
                    found.setdefault(key, OverheadSeries(*key, budget, [])).points.append(point)
    return [found[key] for key in sorted(found)]


def drifts(report: Report) -> list[DriftSeries]:
    series = []
    for grid in report.grids:
        rows = [row.squares for row in reversed(grid.rows)]
        for upgraded, lines in (("torch", rows), (grid.library, list(zip(*rows)))):
            for hardware in report.hardware:
                if steps := [step for line in lines for step in _steps(line, hardware)]:
                    series.append(DriftSeries(grid, upgraded, hardware, steps))
    return series


def portability(report: Report) -> list[PortabilityGrid]:
    """From all results, the newest last: a whole run does not measure this, so it replaces none."""
    grids: dict[tuple[str, Hardware], PortabilityGrid] = {}
    for result in report.results:
        for scenario in result.measuring:
            for loading in (each for each in loadings(scenario) if each.verdict in PORTABILITY_SYMBOLS):
                key = (scenario.id, result.ran_on)
                pair = key_of(loading.writer, report.matrix), key_of(result.stack, report.matrix)
                grids.setdefault(key, PortabilityGrid(*key, {})).loadings[pair] = loading
    return [grids[key] for key in sorted(grids)]


def _leading(square: Square) -> Mapping[Hardware, SquareRun]:
    return {run.hardware: run for run in reversed(square.runs) if not run.plain}


def _steps(line: Sequence[Square], hardware: Hardware) -> Iterator[Upgrade]:
    """Each square against the nearest earlier one that has the same fingerprints, from like hardware."""
    earlier: list[tuple[Square, SquareRun]] = []
    for square in line:
        run = _leading(square).get(hardware)
        if run is None or not any("fingerprint" in scenario.measurements for scenario in run.cell.measuring):
            continue
        for old, old_run in reversed(earlier):
            alike = like_hardware(old_run.result, run.result)
            if found := drift_between(old_run.cell.measuring, run.cell.measuring) if alike else []:
                yield Upgrade(old, square, max(found, key=lambda d: (list(Agreement).index(d.agreement), d.difference)))
                break
        earlier.append((square, run))
