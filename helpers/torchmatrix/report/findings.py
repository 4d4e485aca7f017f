"""The main findings, the most harmful first, on one screen. Each is computed from the results."""

from __future__ import annotations

import itertools
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from torchmatrix.base.wording import count
from torchmatrix.judge.verdicts import Basis
from torchmatrix.matrix.known_issues import Harm
from torchmatrix.report import trends
from torchmatrix.report.grids import Report, Row
from torchmatrix.report.squares import Flag, Grade, Mark, Square
from torchmatrix.report.titles import title_of
from torchmatrix.results.drift import Agreement
from torchmatrix.results.record import Evidence, Hardware

MOST_FINDINGS = 13
_MOST_ROWS = 2  # named in one finding
_MOST_LIBRARIES = 3  # whose silently wrong results get a finding
_MOST_ISSUES = 2  # named for each
_LIMITS = {Flag.PARTIAL: "with only some scenarios", Flag.CONTRIBUTED: "contributed"}


def findings(report: Report) -> list[str]:
    if not report.hardware:
        return [coverage(report) if report.projects else "Nothing ran in these results, so every cell is untested."]
    hardware = max(report.hardware, key=lambda kind: len(_marks(report.squares, kind)))
    lines = [coverage(report), *_silently_wrong(report, hardware), *_newest(report, hardware)]
    return [*lines, *_flagged(report, hardware), *_measurements(report, hardware)][:MOST_FINDINGS]


def coverage(report: Report) -> str:
    sentences = [
        f"{project.name}, on {hardware.label}: {project.summary(hardware)}."
        for project in report.projects
        for hardware in Hardware
        if project.on(hardware)
    ]
    if report.only_projects:
        return " ".join(sentences)
    for hardware in report.hardware:
        marks = _marks(report.squares, hardware)
        counts = Counter(mark.grade for mark in marks)
        split = ", ".join(f"{counts[grade]} {_plural(grade, counts[grade])}" for grade in Grade if counts[grade])
        flagged = {words: sum(flag in mark.flags for mark in marks) for flag, words in _LIMITS.items()}
        limits = ", ".join(f"{number} {words}" for words, number in flagged.items() if number)
        only = f" ({limits})" if limits else ""
        sentences.append(f"{count(len(marks), 'cell')} measured on {hardware.label}{only}: {split}.")
    if not any(hardware.is_a_real_gpu for hardware in report.hardware):
        sentences.append(f"None was measured on a {'real ' if Hardware.GPU_SIMULATED in report.hardware else ''}GPU.")
    return " ".join(sentences)


def torch_spans(row: Row, hardware: Hardware, holds: Callable[[Mark], bool]) -> str:
    """Such as "2.1.2 to 2.4.1, 2.6.0". A span never reaches across a torch that was not measured."""
    spans = []
    for inside, group in itertools.groupby(row.squares, lambda square: any(map(holds, _marks([square], hardware)))):
        torches = [square.stack["torch"] for square in group]
        if inside:
            spans.append(f"{torches[0]} to {torches[-1]}" if len(torches) > 1 else torches[0])
    return ", ".join(spans)


def _silently_wrong(report: Report, hardware: Hardware) -> list[str]:
    """The most that a run met in each library's newest release that works."""
    found = []
    for grid in report.grids:
        rows = ([each for each in row.squares if _works(each, hardware)] for row in grid.rows)
        squares = next(filter(None, rows), [])[None if grid.library else -1 :]
        if titles := max((_silent_titles(square, hardware) for square in squares), key=len, default=[]):
            name = f"{grid.title} {squares[0].stack[grid.library]}" if grid.library else str(squares[0])
            ways = f"{count(len(titles), 'known way')}{', such as' if len(titles) > _MOST_ISSUES else ''}"
            found.append(
                (
                    len(titles),
                    f"On {hardware.label}, {name} is silently wrong in {ways}: {'. '.join(titles[:_MOST_ISSUES])}.",
                )
            )
    return [line for _, line in sorted(found, key=lambda pair: -pair[0])[:_MOST_LIBRARIES]]


def _works(square: Square, hardware: Hardware) -> bool:
    return any(mark.grade.usable for mark in _marks([square], hardware))


def _silent_titles(square: Square, hardware: Hardware) -> list[str]:
    met = (each for each in square.leading(hardware).answer().caveats if each.basis is Basis.MEASURED)
    return [each.title.rstrip(".") for each in met if each.harm is Harm.WRONG_RESULTS]


def _newest(report: Report, hardware: Hardware) -> Iterator[str]:
    for grid in (grid for grid in report.grids if grid.library):
        if row := next((row for row in grid.rows if _marks(row.squares, hardware)), None):
            spans = {grade: torch_spans(row, hardware, _graded(grade)) for grade in Grade}
            said = "; ".join(f"{grade.label} with torch {span}" for grade, span in spans.items() if span)
            yield f"{row.label}, {_basis(_marks(row.squares, hardware))}: {said}."


def _flagged(report: Report, hardware: Hardware) -> Iterator[str]:
    titles = {
        Flag.DECLARED_BUT_BROKEN: "Declared but broken",
        Flag.PLAIN_INSTALL_WORSE: "A plain install does worse than one with the extra pins",
    }
    for flag, title in titles.items():
        rows = [(row, torch_spans(row, hardware, _flagged_as(flag))) for grid in report.grids for row in grid.rows]
        named = [f"{row.label} with torch {spans}" if row.library else f"torch {spans}" for row, spans in rows if spans]
        if named:
            marks = [mark for mark in _marks(report.squares, hardware) if flag in mark.flags]
            more = "; and others" if len(named) > _MOST_ROWS else ""
            yield f"{title}, in {count(len(marks), 'cell')} {_basis(marks)}: {'; '.join(named[:_MOST_ROWS])}{more}."


def _measurements(report: Report, hardware: Hardware) -> Iterator[str]:
    medians: dict[str, list[float]] = {}
    for series in trends.overheads(report):
        if series.hardware is hardware and not series.in_seconds:
            title = title_of(series.scenario.partition("[")[0])
            medians.setdefault(title, []).append(statistics.median(point.value for point in series.points))
    if medians:
        spans = {title: dict.fromkeys(f"{end(own):+.0%}" for end in (min, max)) for title, own in medians.items()}
        said = "; ".join(f"{title}, {' to '.join(span)}" for title, span in spans.items())
        yield f"Median overhead for each of our small models, on {hardware.label}: {said}."
    steps = [step for series in trends.drifts(report) if series.hardware is hardware for step in series.steps]
    if agreements := Counter(step.worst.agreement for step in steps):
        same, rounding, different = (agreements[agreement] for agreement in Agreement)
        yield (
            f"On our own short fixed runs, of {len(steps)} upgrades {same} train bitwise the same weights, {rounding} "
            f"differ by rounding, and {different} by more. Your training may differ: torchmatrix compare tells."
        )
    grids = [grid for grid in trends.portability(report) if grid.hardware is hardware]
    if loads := Counter(each.verdict for g in grids for (one, other), each in g.loadings.items() if one != other):
        split = ", ".join(f"{loads[verdict]} {verdict}" for verdict in trends.PORTABILITY_SYMBOLS if loads[verdict])
        yield f"One small network with AdamW was resumed {sum(loads.values())} times under other versions: {split}."


def _basis(marks: Sequence[Mark]) -> str:
    """What a claim about these marks rests on."""
    limits = {
        "with stand-ins for CUDA": any(Evidence.CPU_STAND_IN in mark.evidence for mark in marks),
        "with partial runs": any(Flag.PARTIAL in mark.flags for mark in marks),
        "with contributed runs": any(Flag.CONTRIBUTED in mark.flags for mark in marks),
    }
    said = " and ".join(limit for limit, holds in limits.items() if holds)
    return f"on {marks[0].hardware.label}{f' ({said})' if said else ''}"


def _marks(squares: Sequence[Square], hardware: Hardware) -> list[Mark]:
    return [mark for square in squares for mark in square.overall if mark.hardware is hardware and mark.measured]


def _graded(grade: Grade) -> Callable[[Mark], bool]:
    return lambda mark: mark.grade is grade


def _flagged_as(flag: Flag) -> Callable[[Mark], bool]:
    return lambda mark: flag in mark.flags


def _plural(grade: Grade, number: int) -> str:
    return grade.label if number == 1 else grade.label.replace("works", "work")
