"""The one order of measured stacks, from which `recommend`, the site and a far-reaching mend all choose."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

from torchmatrix.advice.adviser import Adviser
from torchmatrix.advice.answer import Answer, Support
from torchmatrix.advice.archive import Archive
from torchmatrix.judge.verdicts import Verdict


def newest_first(archive: Archive, versions: Mapping[str, Sequence[str]]) -> Iterator[dict[str, str]]:
    """Each stack of these ascending versions whose pairs have results. The newest torch leads, then the libraries."""
    libraries = [name for name in versions if name != "torch"]
    for torch in reversed(versions["torch"]):
        partners = [
            [v for v in reversed(versions[name]) if _has_results(archive, torch, name, v)] for name in libraries
        ]
        if libraries or archive.has({"torch": torch}):
            yield from ({"torch": torch, **dict(zip(libraries, chosen))} for chosen in itertools.product(*partners))


def judged(adviser: Adviser, versions: Mapping[str, Sequence[str]], declared: bool = False) -> Iterator[Answer]:
    """In that order, the answers whose verdict rests on runs. With `declared`, only of stacks that pip accepts."""
    for stack in newest_first(adviser.archive, versions):
        if not (declared and adviser.archive.beyond_declared(stack)):
            answer = adviser.answer(stack)
            if answer.verdict is not Verdict.UNKNOWN and all(map(_ran, answer.evidence)):
                yield answer


def best(adviser: Adviser, versions: Mapping[str, Sequence[str]], declared: bool = False) -> Answer | None:
    """The first that works, and that no real GPU has shown to be broken."""
    for answer in (each for each in judged(adviser, versions, declared) if each.verdict is Verdict.WORKS):
        cells = (cell for part in answer.evidence for cell in adviser.archive.cells(part.asked))
        on_gpus = (cell for cell in cells if cell.measured.hardware.is_a_real_gpu and not cell.result.departures)
        if not any(cell.finding(adviser.question.features).problems for cell in on_gpus):
            return answer
    return None


def _ran(part: Support) -> bool:
    """These very releases did, perhaps under a library's other name."""
    return bool(part.measured) and sorted(part.measured[0].stack.values()) == sorted(part.asked.values())


def _has_results(archive: Archive, torch: str, name: str, version: str) -> bool:
    return any(archive.has({"torch": torch, other: version}) for other in archive.matrix.names_of(name))
