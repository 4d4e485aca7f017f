"""Brings result files into a folder of published results, and drops only what no longer says anything."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torchmatrix.judge.old_records import with_observation
from torchmatrix.matrix.definition import Matrix
from torchmatrix.readers.contributions import read_contribution
from torchmatrix.readers.result_files import read_result, read_results, result_files
from torchmatrix.results import packed
from torchmatrix.results.contributed import contribution_name, contribution_text
from torchmatrix.results.files import as_text, has_our_name, name_of, write_atomically
from torchmatrix.results.merging import Measured, is_from_the_future, merge_results, oldest_first, supersedes
from torchmatrix.results.record import CONTRIBUTED, PORTABILITY, Result
from torchmatrix.results.scrub import scrub_stored


@dataclass(frozen=True)
class Publication:
    added: tuple[Path, ...]
    removed: tuple[Path, ...] = ()  # replaced by a newer run, or repeated by one
    passed_over: int = 0  # given results that were already there, or that say nothing new
    refused: tuple[Path, ...] = ()  # runs with a planted fault or changed limits
    from_the_future: tuple[Path, ...] = ()
    flaky: tuple[str, ...] = ()  # each cell and scenario whose repeats in the folder then disagree


def publish(sources: Sequence[Path], folder: Path, dry_run: bool = False) -> Publication:
    """Reads everything before it writes, and writes before it removes, so a bad file or a kill loses nothing."""
    there = published_in(folder)
    known = {path.resolve() for path in there}
    offered = _read([path for path in result_files(sources) if path.resolve() not in known])
    given = {path: result for path, result in offered.items() if not result.has_changed_rules}
    results = {**there, **given}
    paths = {id(result): path for path, result in results.items()}
    # Of two equal results the later one stays, so those in the folder come last.
    kept = [paths[id(result)] for result in worth_keeping([*given.values(), *there.values()])]
    taken = {path for path in kept if path in there}
    removed = tuple(sorted(there.keys() - taken))
    added = []
    for source in (path for path in reversed(kept) if path in given):
        result, text = given[source], _publishable(source, given[source])
        place = folder / PORTABILITY if result.portability else folder
        path, digest = place / name_of(result), hashlib.sha256(text.encode())
        partial = result.selection and not result.is_whole and place == folder  # the plain name is for the whole run
        while partial or path in taken or (path not in there and os.path.lexists(path)):
            path, partial = (place / name_of(result)).with_suffix(f".{digest.hexdigest()[:8]}.json"), False
            digest.update(b"again")
        taken.add(path)
        added.append(path)
        if not dry_run:
            write_atomically(path, text)
    for path in () if dry_run else set(removed) - taken:
        path.unlink()
    return Publication(
        added=tuple(sorted(added)),
        removed=removed,
        passed_over=len(given) - len(added),
        refused=tuple(sorted(offered.keys() - given.keys())),
        from_the_future=tuple(path for path, result in results.items() if is_from_the_future(result)),
        flaky=tuple(_flaky([results[path] for path in kept])),
    )


def admit(sources: Sequence[Path], folder: Path, matrix: Matrix, dry_run: bool = False) -> Publication:
    """Contributed results are all checked before one is written. They replace nothing, and nothing replaces them."""
    given = [read_contribution(path, matrix) for path in result_files(sources)]
    named = {folder / CONTRIBUTED / contribution_name(result): result for result in given}
    added = sorted(path for path in named if not os.path.lexists(path))
    for path in () if dry_run else added:
        write_atomically(path, contribution_text(named[path]))
    return Publication(tuple(added), passed_over=len(given) - len(added))


def published_in(folder: Path) -> dict[Path, Result]:
    """Those that are where a merge puts them. What the user keeps under another name or in a subfolder is theirs."""
    found = _read([path for place in (folder, folder / PORTABILITY) for path in place.glob("*torch-*.json")])
    in_place = {path: result for path, result in found.items() if path.parent == folder or result.portability}
    return {path: result for path, result in in_place.items() if has_our_name(path, result)}


def worth_keeping(results: Iterable[Result]) -> list[Result]:
    """Oldest first. Of repeats that agree, the newest stays. Of repeats that disagree, one of each does."""
    ordered = oldest_first(results)
    by_name: dict[str, list[Result]] = {}
    for result in (each for measured in merge_results(ordered) for each in measured.results):
        by_name.setdefault(name_of(result), []).append(result)
    newest: dict[object, Result] = {}
    for result in ordered:
        peers = by_name.get(name_of(result), [])
        hidden = _only_erred(result) and any(not _only_erred(peer) and supersedes(peer, result) for peer in peers)
        # No whole run measures portability, so none replaces a result that does.
        if result.portability or (result in peers and not hidden):
            newest[_likeness(result) if len(peers) > 1 or result.portability else name_of(result)] = result
    return oldest_first(newest.values())


def _read(files: Sequence[Path]) -> dict[Path, Result]:
    return dict(zip(sorted(files), read_results(files)))


def _publishable(source: Path, cleaned: Result) -> str:
    """As it came, with any keys that this release does not know, unless it holds something private."""
    raw = source.read_bytes()
    data = json.loads(raw)
    if data["format"] == packed.FORMAT:
        return raw.decode(json.detect_encoding(raw)) if read_result(source) == cleaned else packed.packed_text(cleaned)
    return as_text(data) if scrub_stored(data) else raw.decode(json.detect_encoding(raw))


def _flaky(results: Sequence[Result]) -> Iterator[str]:
    for repeats in (measured.results for measured in merge_results(results) if len(measured.results) > 1):
        measured = Measured(
            tuple(replace(each, scenarios=tuple(map(with_observation, each.scenarios))) for each in repeats)
        )
        for scenario in [*sorted(measured.flaky), *["the whole cell"] * measured.flaky_status]:
            yield f"{measured.latest.label}, {measured.hardware}: {scenario}"


def _only_erred(result: Result) -> bool:
    """Its errors are all that it has to say."""
    return result.met_errors and not result.says_something


def _likeness(result: Result) -> str:
    """The same for two runs of which one adds nothing to the other."""
    outcomes = sorted((each.id, with_observation(each).observed, each.evidence or "") for each in result.scenarios)
    setting = (name_of(result), result.selection, result.lock, result.suite, sorted(result.hardware.items()))
    return repr((setting, result.status, outcomes, result.portability))
