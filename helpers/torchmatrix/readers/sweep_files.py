"""Reads the files in which sweeps are stored."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import msgspec
from packaging.version import Version

from torchmatrix.base.errors import BadInput
from torchmatrix.matrix.text import decoded
from torchmatrix.results.changes import FOLDER, FORMAT, SUFFIX, Sweep

_LARGEST = 20 * 10**6


def read_sweeps(places: Iterable[Path]) -> list[Sweep]:
    """From the `changes` subfolder of each folder of results. Of two with the same sides, the newer."""
    files = (file for place in places if place.is_dir() for file in sorted((place / FOLDER).glob(f"torch-*{SUFFIX}")))
    return list({each.file_name: each for each in sorted(map(read_sweep, files), key=lambda each: each.date)}.values())


def read_sweep(file: Path) -> Sweep:
    try:
        if file.stat().st_size > _LARGEST:
            raise ValueError(f"it is over {_LARGEST // 10**6} MB")
        return sweep_in(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise BadInput(f"{file} is not a sweep that this release reads: {error}. Move it away.") from None


def sweep_in(content: bytes) -> Sweep:
    """Raises ValueError."""
    try:
        head, *found = (msgspec.json.decode(line, type=dict) for line in decoded(content).split("\n") if line.strip())
        if head.get("format") != FORMAT:
            raise ValueError(f"it has format {head.get('format')!r}, so upgrade torchmatrix")
        sweep = msgspec.convert({**head, "found": found}, Sweep)
    except msgspec.MsgspecError as error:
        raise ValueError(str(error)) from None
    if len(sweep.beside) != 1 + bool(sweep.old):
        raise ValueError("`beside` must have an entry for each side")
    for side in (sweep.old, sweep.new, *sweep.beside):
        list(map(Version, side.values()))
    return sweep
