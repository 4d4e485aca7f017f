"""Writes a run's results, so that no measurement is lost."""

from __future__ import annotations

import contextlib
import fcntl
import fnmatch
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from torchmatrix.base.errors import BadInput
from torchmatrix.matrix.locks import digest_of
from torchmatrix.readers.result_files import read_result
from torchmatrix.results.files import has_our_name, name_of, write_result
from torchmatrix.results.merging import supersedes
from torchmatrix.results.record import Result

_TRIAL_BYTES = 64 << 10


def require_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as trial:
            for _ in range(2):  # a write to a full disk may only come short, and the next one fails
                trial.write(os.urandom(_TRIAL_BYTES // 2))
            os.fsync(trial.fileno())
    except OSError as error:
        raise BadInput(
            f"Cannot write results to {folder}: {error.strerror}. Choose another folder with --results."
        ) from None


def keep(result: Result, folder: Path) -> Path | None:
    """Returns the result's file, or None where it says nothing and an earlier result does.

    It takes the cell's plain name unless that would lose something. Otherwise its name gains a digest.
    """
    folder.mkdir(parents=True, exist_ok=True)
    plain = folder / name_of(result)
    with _one_at_a_time(folder):
        own = _own_results(plain)
        beside = {path: earlier for path, earlier in own.items() if path != plain}
        if _replaces(result, own[plain]) if plain in own else not os.path.lexists(plain):
            path = plain
        elif result.says_something or plain not in own:
            replaced = (path for path, each in beside.items() if _replaces(result, each))
            path = next(replaced, None) or plain.with_suffix(f".{digest_of(repr(result))[:8]}.json")
        else:
            return None
        write_result(result, folder, path.name)
        for other in (other for other, each in beside.items() if other != path and _replaces(result, each)):
            other.unlink()
    return path


def kept_results(folder: Path, name: str) -> list[Result]:
    """Those that `keep` has put under this plain name or beside it, the newest first. In the name, * is any text."""
    return sorted(_own_results(folder / name).values(), key=lambda result: result.date, reverse=True)


def _own_results(plain: Path) -> dict[Path, Result]:
    files = plain.parent.glob(f"{plain.stem.rstrip('*')}*.json")
    return {path: own for path in files if (own := _own_result(path, plain))}


def _replaces(later: Result, earlier: Result) -> bool:
    if later.has_changed_rules and later.selection != earlier.selection:
        return False
    if earlier.interrupted and later.selection == earlier.selection:
        return {each.id for each in earlier.scenarios} <= {each.id for each in later.scenarios if later.says_something}
    return supersedes(later, earlier)


def _own_result(path: Path, plain: Path) -> Result | None:
    """None for what is never replaced: a file of a newer format, a damaged one, or one that the user has named."""
    try:
        result = read_result(path)
    except BadInput:
        return None
    return result if fnmatch.fnmatchcase(name_of(result), plain.name) and has_our_name(path, result) else None


@contextlib.contextmanager
def _one_at_a_time(folder: Path) -> Iterator[None]:
    """Runs that end together each see what the other wrote. The lock is on the folder itself, and leaves no file."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # a network disk may not lock folders
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
