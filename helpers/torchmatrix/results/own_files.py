"""Tells the files that torchmatrix wrote into a user's folder from the user's own, which it never touches."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from torchmatrix.base.errors import BadInput
from torchmatrix.results.files import write_atomically

RECORD = ".torchmatrix-files"  # a line for each file: its name and, after a tab, the digest of what was written
Maker = Callable[[], Iterable[str]]  # gives a file's text, in parts, when its turn comes


def write_own_files(folder: Path, files: Mapping[str, Maker]) -> None:
    """Replaces what an earlier call wrote. A file that anyone else has made or changed stops it before it writes."""
    record, own = folder / RECORD, _unchanged(folder)
    if taken := next((name for name in files if name not in own and os.path.lexists(folder / name)), None):
        raise BadInput(f"{folder / taken} is not as an earlier report left it. Move it, or choose another --out.")
    write_atomically(record, _lines(own))
    draft, written = folder / f"{RECORD}.draft", {}
    for name, make in files.items():
        with draft.open("w", encoding="utf-8") as file:
            file.writelines(make())
        written[name] = _digest(draft)
        with record.open("a", encoding="utf-8") as file:  # first, so that the file is known as ours after a kill
            file.write(_lines({name: written[name]}))
        (folder / name).parent.mkdir(exist_ok=True)
        draft.replace(folder / name)
    for name in own.keys() - files.keys():
        (folder / name).unlink()
    write_atomically(record, _lines(written))


def is_of_a_report(path: Path) -> bool:
    return any(name == path.name for name, _ in _recorded(path.parent))


def require_free(path: Path, is_ours: Callable[[bytes], object], option: str) -> None:
    """For a lone file, which is known as ours by what it holds."""
    if os.path.lexists(path) and (path.is_symlink() or not path.is_file() or not is_ours(path.read_bytes())):
        raise BadInput(f"{path} is there already, and this command did not write it. Move it, or change {option}.")


def _recorded(folder: Path) -> list[tuple[str, str]]:
    record = folder / RECORD
    lines = record.read_text(encoding="utf-8", errors="replace").splitlines() if record.is_file() else []
    return [line.partition("\t")[::2] for line in lines]


def _unchanged(folder: Path) -> dict[str, str]:
    found, root = {}, folder.resolve()
    for name, digest in _recorded(folder):
        path = root / name
        if path.is_file() and path.resolve() == path and path.is_relative_to(root):
            # The first records held no digests. They were written last, so a file that is newer has been changed.
            now = _digest(path)
            if now == digest or (not digest and path.stat().st_mtime <= (folder / RECORD).stat().st_mtime):
                found[name] = now
    return found


def _lines(digests: Mapping[str, str]) -> str:
    return "".join(f"{name}\t{digest}\n" for name, digest in sorted(digests.items()))


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
    return digest.hexdigest()[:32]
