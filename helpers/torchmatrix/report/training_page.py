"""The page of `compare --out`: both loss curves, the gap at each step, and the first difference. It is one file."""

from __future__ import annotations

import math
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.base.errors import BadInput
from torchmatrix.judge.training import sentences
from torchmatrix.judge.training.answer import Likeness, TrainingAnswer
from torchmatrix.report.rendering import render
from torchmatrix.report.site import printable
from torchmatrix.results.files import write_atomically
from torchmatrix.results.own_files import require_free
from torchmatrix.results.scrub import scrub

_NAME, _MARK = "index.html", '<meta name="generator" content="torchmatrix compare">'
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 880, 12, 212
_FLOOR = -9  # the exponent at which a gap of nothing is drawn


@dataclass(frozen=True)
class Curves:
    title: str
    paths: Sequence[tuple[str, str]]  # the name of each, and its SVG path
    ticks: Sequence[tuple[float, str]]  # y, and the value there
    steps: Sequence[tuple[float, int]]  # x, and the step there
    first: float | None  # the x of the first difference


def require_free_page(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        require_free(folder / _NAME, lambda page: _MARK.encode() in page, "--out")
    except OSError as error:
        raise BadInput(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from None


def write_training_page(answer: TrainingAnswer, command: Sequence[str], folder: Path) -> Path:
    require_free_page(folder)  # the runs may have taken hours
    answer, shown = scrub(answer, [Path.cwd()]), scrub(shlex.join(command), [Path.cwd()])
    parts = [(each, _curves_of(each)) for each in filter(None, [answer, answer.resume])]
    style = (Path(__file__).parent / "static" / "report.css").read_text(encoding="utf-8")
    page = render("training.html", parts=parts, command=shown, sentences=sentences, style=style)
    write_atomically(folder / _NAME, printable(page))
    return folder / _NAME


def _curves_of(answer: TrainingAnswer) -> list[Curves]:
    found = []
    losses = {"OLD": answer.old.losses, "NEW": answer.new.losses}
    if values := [value for curve in losses.values() for value in curve if value is not None]:
        low, high = min(values), max(max(values), min(values) + 1e-9)
        ticks = [low + (high - low) * quarter / 4 for quarter in range(5)]
        found.append(_curves(answer, "The loss, with each side left to itself", losses, ticks, "{:.3g}".format))
    sizes = [gap.size for gap in answer.gaps] or [0.0] * answer.steps * (answer.verdict is Likeness.SAME)
    gaps = {"gap": sizes, **({"tolerance": [gap.tolerance for gap in answer.gaps]} if answer.gaps else {})}
    if sizes:
        powers = {
            name: [v if v is None else math.log10(max(v, 10.0**_FLOOR)) for v in own] for name, own in gaps.items()
        }
        how = "NEW kept on OLD's weights" if answer.followed else "each side left to itself"
        title = f"The relative gap of the gradients, with {how}"
        found.append(_curves(answer, title, powers, range(_FLOOR, 2, 2), lambda p: f"1e{p:.0f}" if p > _FLOOR else "0"))
    return found


def _curves(
    answer: TrainingAnswer,
    title: str,
    series: dict[str, Sequence[float | None]] | dict[str, tuple[float | None, ...]] | dict[str, list[float | None]],
    ticks: Sequence[float],
    show: Callable[[float], str],
) -> Curves:
    length = max(2, *map(len, series.values()), answer.first.step if answer.first else 0)

    def x(step: int) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (step - 1) / (length - 1), 1)

    def y(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (min(value, ticks[-1]) - ticks[0]) / (ticks[-1] - ticks[0]), 1)

    def path(values: Sequence[float | None]) -> str:
        """It breaks where a value is NaN. A lone point is a line of no length, which a round cap shows."""
        points = enumerate(zip([None, *values], values), 1)
        return "".join(
            f"{'M' if before is None else 'L'}{x(n)} {y(value)}h0" for n, (before, value) in points if value is not None
        )

    steps = sorted({1 + (length - 1) * fifth // 5 for fifth in range(6)})
    return Curves(
        title=title,
        paths=[(name, path(values)) for name, values in series.items()],
        ticks=[(y(tick), show(tick)) for tick in ticks],
        steps=[(x(step), step) for step in steps],
        first=x(answer.first.step) if answer.first else None,
    )
