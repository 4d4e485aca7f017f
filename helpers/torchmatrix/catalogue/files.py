"""Where the catalogue's files are, and how those that torchmatrix writes are stored."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeVar

import msgspec

from torchmatrix.base import paths
from torchmatrix.base.errors import BadInput
from torchmatrix.results.files import write_atomically

FORMAT = 1
_Contents = TypeVar("_Contents")


class _Header(msgspec.Struct):
    format: int


def own_folder() -> Path:
    return paths.requirements() / "catalogue"


def has_catalogue() -> bool:
    """Whether the matrix in use has one. Without it, `check` answers from results alone."""
    return own_folder().is_dir()


def path_of(name: str) -> Path:
    """The shipped file takes the place of one that the user's own catalogue lacks."""
    own = own_folder() / name
    return own if own.is_file() else paths.SHIPPED_REQUIREMENTS / "catalogue" / name


def read(path: Path, kind: type[_Contents]) -> _Contents:
    try:
        data = path.read_bytes()
        if (found := msgspec.json.decode(data, type=_Header).format) > FORMAT:
            raise BadInput(f"{path} has format {found}, and this release reads up to {FORMAT}. Upgrade torchmatrix.")
        return msgspec.json.decode(data, type=kind)
    except msgspec.DecodeError as error:
        raise BadInput(f"{path} is damaged: {error}. Restore it from git, or install torchmatrix again.") from None


def write(name: str, packages: Mapping[str, Iterable[object]]) -> None:
    """Dated today. With a line for each record, so that a refresh shows as a small diff."""
    lists = (
        f'"{package}":[\n' + ",\n".join(msgspec.json.encode(record).decode() for record in records) + "]"
        for package, records in sorted(packages.items())
    )
    date = datetime.datetime.now(datetime.timezone.utc).date().isoformat()
    text = f'{{"format":{FORMAT},"date":"{date}","packages":{{\n' + ",\n".join(lists) + "}}\n"
    write_atomically(own_folder() / name, text)
