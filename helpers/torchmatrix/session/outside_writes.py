"""Undoes what a recorded command wrote outside its copy of the user's folder. inject/recorder/own_files.py notes it."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from torchmatrix.environments.cache import Cache
from torchmatrix.environments.scratch import remove

_FOLDER = "originals"


@contextlib.contextmanager
def undone_afterwards(cache: Cache, changed: list[str]) -> Iterator[Path]:
    """Yields the journal's folder, and adds each path that it puts back to `changed`.

    A journal holds N.path for each change, and N.was for what was there. After a kill it stays, as the only copy.
    """
    journal = Path(tempfile.mkdtemp(dir=cache.folder(_FOLDER)))
    try:
        yield journal
    finally:
        for entry in sorted(journal.glob("*.path"), reverse=True):
            path, was = Path(os.fsdecode(entry.read_bytes())), entry.with_suffix(".was")
            if path.is_dir() and not path.is_symlink():
                remove(path)
            elif os.path.lexists(path):
                path.unlink()
            elif not os.path.lexists(was):
                continue
            if os.path.lexists(was):
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(was, path)
            entry.unlink()
            changed.append(str(path))
        remove(journal)


def left_by_killed_runs(cache: Cache) -> list[Path]:
    """Journals that hold an original. One of a run that is still going on is among them."""
    return sorted({was.parent for was in cache.folder(_FOLDER).glob("*/*.was")})
