"""Reads result files, of every format that a release has written."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gc
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchmatrix.base import paths
from torchmatrix.base.errors import BadInput
from torchmatrix.results import packed
from torchmatrix.results.measurements import number
from torchmatrix.results.own_files import is_of_a_report
from torchmatrix.results.record import Result, Scenario
from torchmatrix.results.scrub import scrub_stored


def result_files(places: Iterable[Path]) -> list[Path]:
    """The files that are given, and every JSON file in or below the folders, except a report's own."""
    files: set[Path] = set()
    for place in places:
        if not place.exists():
            raise BadInput(f"There is no {place}. Give a folder of result files, or a result file.")
        files.update(filter(_is_no_reports, place.rglob("*.json")) if place.is_dir() else [place])
    return sorted(files)


def _is_no_reports(path: Path) -> bool:
    return path.name != "cells.json" or not is_of_a_report(path)


def require_results(places: Sequence[Path]) -> None:
    if not result_files(places):
        raise BadInput(
            f"There is no result file in {', '.join(map(str, places))}. `torchmatrix run` writes them, "
            f"by default to {paths.DEFAULT_RESULTS}/."
        )


def read_results(places: Iterable[Path]) -> list[Result]:
    """From files and folders. A bad file is named, never passed over."""
    with _without_collecting():
        return [read_result(file, of_many=True) for file in result_files(places)]


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """Results hold no cycles, and looking for them among a million records takes longer than reading those."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_on:
            gc.enable()


def read_result(path: Path, of_many: bool = False) -> Result:
    """Keys that this release does not know are passed over: later releases may add them."""
    try:
        data = json.loads(path.read_bytes())
        if not isinstance(data, dict) or not isinstance(data.get("format"), int):
            raise ValueError('it has no "format" number')
        if data["format"] > packed.FORMAT:
            newest = f"this release reads up to {packed.FORMAT}"
            raise BadInput(f"{path} has format {data['format']}, and {newest}. Upgrade torchmatrix.")
        scenarios = _unpacked(data, of_many) if data["format"] == packed.FORMAT else None
        if of_many:  # for a report or a merge, which publish it
            scrub_stored(data)
        result = _converted(data, of_many)
        result = result if scenarios is None else dataclasses.replace(result, scenarios=scenarios)
        _check_contents(result)
        return result
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
        msgspec.ValidationError,
    ) as error:
        raise BadInput(
            f"{path} is damaged, or is not a result file: {str(error)[:200]}. Move it away, or run its cell again."
        ) from None


def _unpacked(data: dict[str, Any], cleaned: bool) -> tuple[Scenario, ...]:
    """Takes the scenarios out of a file of format 2."""
    kinds, details = (dict(enumerate(map(msgspec.json.encode, data.pop(key)))) for key in ("kinds", "details"))
    return tuple(
        _scenario(id_, kinds[entry], b"{}", cleaned)
        if type(entry) is int
        else _scenario(id_, kinds[entry[0]], details[entry[1]], cleaned)
        for id_, entry in packed.entries(data.pop("scenarios"))
    )


@functools.lru_cache(maxsize=1 << 17)  # most records are the same in many cells
def _scenario(id_: str, kind: bytes, detail: bytes, cleaned: bool) -> Scenario:
    record = _tidied({**json.loads(detail), **dict(zip(packed.KIND_KEYS, json.loads(kind))), "id": id_})
    if cleaned:
        scrub_stored({"scenarios": [record]})
    return msgspec.convert(record, Scenario)


def _converted(data: dict[str, Any], of_many: bool) -> Result:
    """Tidying takes longer than the rest of the reading, and a lone file seldom needs it."""
    if not of_many:
        with contextlib.suppress(msgspec.ValidationError):
            return msgspec.convert(data, Result)
    return msgspec.convert(_tidied(data), Result)


def _tidied(record: Any) -> Any:
    """In a record, null means the same as a key that is left out. Text that many cells repeat is kept once."""
    if not isinstance(record, dict):
        return record
    for key, value in list(record.items()):
        if value is None:
            del record[key]
        elif type(value) is str:
            record[key] = sys.intern(value)
        elif type(value) is list and key in ("scenarios", "failures", "features"):
            record[key] = [sys.intern(each) if type(each) is str else _tidied(each) for each in value]
    return record


def _check_contents(result: Result) -> None:
    """What the types alone do not say."""
    if "torch" not in result.versions:
        raise ValueError('"versions" names no torch')
    for version in result.packages.values():
        Version(version)
    for wanted in result.declared.values():
        SpecifierSet(wanted)
    gpus = result.hardware.get("gpus", [])
    if not isinstance(gpus, list) or not all(isinstance(name, str) for name in gpus):
        raise ValueError('"gpus" is not a list of names')
    for scenario in result.measuring:
        if isinstance(overhead := scenario.measurements.get("overhead"), int) and number(overhead) is None:
            raise ValueError(f"the overhead of {scenario.id} is too large a number")
