"""Shows what changes from one cell to another, or from one folder of results to another."""

from __future__ import annotations

import dataclasses
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from torchmatrix.advice.adviser import Adviser
from torchmatrix.advice.answer import Measurement
from torchmatrix.advice.archive import Archive
from torchmatrix.advice.changes import OLD, Change, changes_in, sweeps_between, worst_first
from torchmatrix.advice.comparison import Comparison, compare
from torchmatrix.advice.expecting import Expecter
from torchmatrix.advice.ranking import newest_first
from torchmatrix.advice.selection import parse_selection
from torchmatrix.base.errors import BadInput, NotMeasured
from torchmatrix.judge.examining import Examination
from torchmatrix.judge.verdicts import Verdict
from torchmatrix.readers.result_files import read_results
from torchmatrix.results.changes import Coverage, Sweep
from torchmatrix.results.merging import merge_results
from torchmatrix.results.record import Hardware, Result


@dataclass(frozen=True)
class Diffed:
    verdict: Verdict  # of the change: broken if something breaks, and unknown if nothing could be compared
    cells: tuple[Comparison, ...] = ()
    only_old: tuple[Measurement, ...] = ()
    only_new: tuple[Measurement, ...] = ()
    reason: str = ""  # why a side has no result
    changes: tuple[Change, ...] = ()  # that generated programs show
    not_swept: tuple[str, ...] = ()  # the steps between the two sides of which `changes` knows nothing
    coverage: tuple[Coverage, ...] = ()  # of a sweep that has just run


@dataclass(frozen=True)
class _DiffSide:
    cells: Sequence[Examination]
    results: Sequence[Result]


def diff(adviser: Adviser, old: str, new: str, sweeps: Sequence[Sweep] = ()) -> Diffed:
    """Each side is selectors, or a place that holds results."""
    try:
        answer = _of_scenarios(adviser, *_sides(adviser, old, new))
    except (NotMeasured, BadInput):  # a sweep may pin a package that no cell has
        stacks = [_exact_pins(text) for text in (old, new)]
        chain, gaps = sweeps_between(adviser.matrix, sweeps, *stacks)
        if not chain:
            raise
        return of_sweeps(adviser, chain, gaps)
    if len(answer.cells) != 1:
        return answer
    chain, gaps = sweeps_between(adviser.matrix, sweeps, answer.cells[0].old.stack, answer.cells[0].new.stack)
    return dataclasses.replace(answer, changes=of_sweeps(adviser, chain, gaps).changes, not_swept=tuple(gaps))


def of_sweeps(adviser: Adviser, sweeps: Sequence[Sweep], gaps: Sequence[str] = ()) -> Diffed:
    """Any change counts against NEW, unless it is known that OLD is the one at fault."""
    issues = adviser.archive.issues
    changes = worst_first(each for sweep in sweeps for each in changes_in(adviser.matrix, issues, sweep))
    covered = [each for sweep in sweeps for each in sweep.coverage]
    whole = not gaps and not any(each.not_shrunk for each in covered)
    worse = any(each.wrong_side != OLD for each in changes)
    verdict = Verdict.BROKEN if worse else Verdict.WORKS if whole else Verdict.UNKNOWN
    return Diffed(verdict, changes=tuple(changes), not_swept=tuple(gaps))


def _exact_pins(text: str) -> dict[str, str]:
    pins = re.findall(r"(?<![\w/-])([A-Za-z][\w-]*)\s*==?\s*(\d+(?:\.\d+){2}(?:\.post\d+)?)(?![\w.])", text)
    return {canonicalize_name(name): version for name, version in pins if name != "python"}


def _of_scenarios(adviser: Adviser, before: _DiffSide, after: _DiffSide) -> Diffed:
    pairs = _pair_up(before.cells, after.cells)
    cells = tuple(compare(adviser, one, other, [*before.results, *after.results]) for one, other in pairs)
    compared = any(cell.compared or (cell.mended and cell.old.status.unusable) for cell in cells)
    return Diffed(
        Verdict.BROKEN if any(cell.is_worse for cell in cells) else Verdict.WORKS if compared else Verdict.UNKNOWN,
        cells,
        tuple(adviser.archive.measurement(each) for each in before.cells if each not in dict(pairs)),
        tuple(adviser.archive.measurement(each) for each in after.cells if each not in dict(pairs).values()),
    )


def _sides(adviser: Adviser, old: str, new: str) -> tuple[_DiffSide, _DiffSide]:
    selectors = [_selectors_in(adviser.archive, text) for text in (old, new)]
    if all(selectors) and not any(parse_selection(adviser.matrix, words).names_torch for words in selectors):
        # With another torch on each side, its changes would be put down to the library.
        torches = [[stack["torch"] for stack in _stacks(adviser.archive, words)] for words in selectors]
        if common := next((torch for torch in torches[0] if torch in torches[1]), None):
            selectors = [[f"torch={common}", *words] for words in selectors]
        elif all(torches):
            command = _run_command(adviser, [f"torch={torches[0][0]}", *selectors[1]])
            raise NotMeasured(f"No one torch was measured with both. Name a torch on each side, or run: {command}")
    before, after = (
        _cell(adviser, words) if words else _folder(adviser, text) for text, words in zip((old, new), selectors)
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


def _folder(adviser: Adviser, text: str) -> _DiffSide:
    if os.path.isfile(text) and not text.endswith(".json"):
        raise BadInput(
            f"{text} is not a result file. `torchmatrix check {shlex.quote(text)}` answers for a file of requirements; "
            'diff takes the versions themselves, as in "torch=2.1 lightning=2.1".'
        )
    results = list(map(adviser.archive.judge.apply, read_results([Path(text)])))
    merged = merge_results(result for result in results if result.is_compatibility_run)
    if not merged:
        raise BadInput(f'{text} holds no results. Give a folder that a run wrote, or a cell: "torch=2.1 lightning".')
    counting = (each for each in merged if each.hardware.is_a_real_gpu or Hardware.CPU in adviser.question.hardware)
    return _DiffSide(list(map(adviser.archive.judge.examine, counting)), results)


def _stacks(archive: Archive, words: Sequence[str]) -> list[dict[str, str]]:
    """The measured stacks that the selectors admit, the newest first."""
    return list(filter(archive.has, newest_first(archive, parse_selection(archive.matrix, words).among(archive))))


def _cell(adviser: Adviser, words: Sequence[str]) -> _DiffSide:
    archive, python = adviser.archive, parse_selection(adviser.matrix, words).python
    expecter = Expecter(archive, dataclasses.replace(adviser.question, python=python))
    for stack in _stacks(archive, words):
        if (cells := expecter.best(stack)) and python in ("", cells[0].result.python):
            return _DiffSide(cells[:1], archive.results(stack))
    raise NotMeasured(f"No result that counts matches {' '.join(words)!r}. Measure it: {_run_command(adviser, words)}")


def _run_command(adviser: Adviser, words: Sequence[str]) -> str:
    return shlex.join(["torchmatrix", "run", "cpu-2" if Hardware.CPU in adviser.question.hardware else "gpu-2", *words])


def _pair_up(old: Sequence[Examination], new: Sequence[Examination]) -> list[tuple[Examination, Examination]]:
    if len(old) == len(new) == 1:
        return [(old[0], new[0])]
    later = {cell.measured.setting: cell for cell in new}
    return [(cell, later[cell.measured.setting]) for cell in old if cell.measured.setting in later]
