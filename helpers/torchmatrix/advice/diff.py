"""Shows what changes from one cell to another, or from one folder of results to another."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torchmatrix.advice.adviser import Adviser, Question
from torchmatrix.advice.applying import SourceJudge
from torchmatrix.advice.archive import Archive
from torchmatrix.advice.choices import newest_first
from torchmatrix.advice.comparison import Comparison, Group, compare
from torchmatrix.advice.evidence import Measurement
from torchmatrix.advice.selection import parse_selection
from torchmatrix.errors import BadInput, NotMeasured
from torchmatrix.judge.verdicts import Verdict
from torchmatrix.readers.result_files import read_results
from torchmatrix.results.merging import Measured, merge_results
from torchmatrix.results.record import Result


@dataclass(frozen=True)
class Diffed:
    verdict: Verdict  # of the change: broken if something breaks, and unknown if nothing could be compared
    cells: tuple[Comparison, ...] = ()
    only_old: tuple[Measurement, ...] = ()
    only_new: tuple[Measurement, ...] = ()
    reason: str = ""  # why a side has no result


@dataclass(frozen=True)
class _Side:
    cells: Sequence[Measured]
    results: Sequence[Result]


def diff(archive: Archive, old: str, new: str, gpu: bool, source: SourceJudge | None = None) -> Diffed:
    """Each side is selectors, or a place that holds results."""
    before, after = _sides(archive, old, new, gpu)
    pairs = _pair_up(before.cells, after.cells)
    cells = tuple(compare(archive, one, other, [*before.results, *after.results]) for one, other in pairs)
    cells = tuple(_for_the_source(archive, cell, source) for cell in cells) if source else cells
    compared = any(cell.compared or cell.mended for cell in cells)
    return Diffed(
        Verdict.BROKEN if any(cell.is_worse for cell in cells) else Verdict.WORKS if compared else Verdict.UNKNOWN,
        cells,
        _unpaired(archive, before.cells, [one for one, _ in pairs]),
        _unpaired(archive, after.cells, [other for _, other in pairs]),
    )


def _for_the_source(archive: Archive, cell: Comparison, source: SourceJudge) -> Comparison:
    """Marks each known issue, and adds to what breaks each name that the source uses and only NEW lacks."""
    names_of = Adviser(archive, Question()).names_of
    old, new = (source.obstacles({**side.packages, **side.stack}, names_of) for side in (cell.old, cell.new))
    before = {each.problem.title for each in old}
    lost = [
        Group(p.title, "", (), p.harm, p.applies, p.where) for p in (e.problem for e in new) if p.title not in before
    ]

    def marked(groups: Sequence[Group]) -> tuple[Group, ...]:
        reaches = (source.reach_of(group.known_issue) for group in groups)
        return tuple(
            replace(group, applies=applies, where=tuple(where)) for group, (applies, where) in zip(groups, reaches)
        )

    return replace(
        cell,
        breaks=(*lost, *marked(cell.breaks)),
        mended=marked(cell.mended),
        added_but_wrong=marked(cell.added_but_wrong),
        still_wrong=marked(cell.still_wrong),
    )


def _sides(archive: Archive, old: str, new: str, gpu: bool) -> tuple[_Side, _Side]:
    selectors = [_selectors_in(archive, text) for text in (old, new)]
    if all(selectors) and not any(parse_selection(archive.judge.matrix, words).names_torch for words in selectors):
        # With another torch on each side, its changes would be put down to the library.
        torches = [[stack["torch"] for stack in _stacks(archive, words, gpu)[1]] for words in selectors]
        if common := next((torch for torch in torches[0] if torch in torches[1]), None):
            selectors = [[f"torch={common}", *words] for words in selectors]
        elif all(torches):
            command = shlex.join(
                ["torchmatrix", "run", "gpu-2" if gpu else "cpu-2", f"torch={torches[0][0]}", *selectors[1]]
            )
            raise NotMeasured(f"No one torch was measured with both. Name a torch on each side, or run: {command}")
    before, after = (
        _cell(archive, words, gpu) if words else _folder(archive, text, gpu)
        for text, words in zip((old, new), selectors)
    )
    return before, after


def _selectors_in(archive: Archive, text: str) -> list[str]:
    """Empty where the text names a place."""
    if not text.strip():
        raise BadInput('OLD and NEW are each a folder of results, or a cell such as "torch=2.1 lightning=2.1".')
    words = re.split(r"[\s,]+(?=[A-Za-z])(?!latest)", text.strip())
    names_a_package = {word.lower().replace("_", "-") for word in words} & {
        "torch",
        *archive.judge.matrix.distributions,
    }
    return (
        words if not os.path.exists(text) and "/" not in text and (names_a_package or re.search("[=<>]", text)) else []
    )


def _folder(archive: Archive, text: str, gpu: bool) -> _Side:
    if os.path.isfile(text) and not text.endswith(".json"):
        raise BadInput(
            f"{text} is not a result file. `torchmatrix check {shlex.quote(text)}` answers for a file of requirements; "
            'diff takes the versions themselves, as in "torch=2.1 lightning=2.1".'
        )
    results = list(map(archive.judge.apply, read_results([Path(text)])))
    merged = merge_results(result for result in results if result.is_compatibility_run)
    if not merged:
        raise BadInput(f'{text} holds no results. Give a folder that a run wrote, or a cell: "torch=2.1 lightning".')
    return _Side([measured for measured in merged if measured.hardware.is_a_real_gpu or not gpu], results)


def _stacks(archive: Archive, words: Sequence[str], gpu: bool) -> tuple[Adviser, list[dict[str, str]]]:
    """The measured stacks that the selectors admit, the newest first."""
    selection = parse_selection(archive.judge.matrix, words)
    adviser = Adviser(archive, Question(gpu=gpu, python=selection.python))
    return adviser, [stack for stack in newest_first(adviser, selection.among(adviser)) if archive.has(stack)]


def _cell(archive: Archive, words: Sequence[str], gpu: bool) -> _Side:
    adviser, stacks = _stacks(archive, words, gpu)
    for stack in stacks:
        findings = adviser.best(stack)
        if findings and adviser.question.python in ("", findings[0].measured.latest.python):
            return _Side([findings[0].measured], archive.results(stack))
    command = shlex.join(["torchmatrix", "run", "gpu-2" if gpu else "cpu-2", *words])
    raise NotMeasured(f"No {'GPU ' if gpu else ''}result matches {' '.join(words)!r}. Measure it with: {command}")


def _pair_up(old: Sequence[Measured], new: Sequence[Measured]) -> list[tuple[Measured, Measured]]:
    if len(old) == len(new) == 1:
        return [(old[0], new[0])]
    later = {measured.setting: measured for measured in new}
    return [(measured, later[measured.setting]) for measured in old if measured.setting in later]


def _unpaired(archive: Archive, cells: Iterable[Measured], paired: Iterable[Measured]) -> tuple[Measurement, ...]:
    taken = set(map(id, paired))
    return tuple(Measurement.of(each, archive.is_published(each.latest)) for each in cells if id(each) not in taken)
