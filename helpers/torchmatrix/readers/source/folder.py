"""Finds the source files at a path, and reads them all."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from torchmatrix.base.errors import BadInput
from torchmatrix.matrix.text import decoded
from torchmatrix.readers.source.configs import read_config
from torchmatrix.readers.source.facts import Facts
from torchmatrix.readers.source.python import read_notebook, read_python

_READERS = {".py": read_python, ".ipynb": read_notebook, ".yaml": read_config, ".yml": read_config}
_LARGEST = {".ipynb": 50 * 10**6}  # its outputs hold pictures
_LARGEST_OTHER, _MOST_FILES, _MOST_ENTRIES = 2 * 10**6, 5000, 200_000
_NOT_THE_USERS = {"site-packages", "node_modules", "__pycache__", "lightning_logs"}


def read_source(places: Sequence[Path]) -> Facts:
    facts = Facts()
    for place in places:
        if not place.exists():
            raise BadInput(f"There is no {place}. Give --source your code: a folder, a script, a notebook or a config.")
        found = list(_files_in(place)) if place.is_dir() else [place]
        if not found:
            raise BadInput(f"{place} holds no Python file, notebook or YAML file. Give --source your code's folder.")
        for file in found:
            if cause := _read(file, facts):
                if not place.is_dir():
                    raise BadInput(f"{file} cannot be read: {cause}. Correct it, or give --source another path.")
                facts.unread.append(f"{file} ({cause})")
        folder = place if place.is_dir() else place.parent
        facts.path_parts |= {part for file in found for part in file.relative_to(folder).with_suffix("").parts}
        facts.own_modules |= {*_modules_in(folder), *(each.parent.name for each in folder.glob("src/*/__init__.py"))}
    for folder in {Path(script).parent for script in facts.scripts}:
        for module in () if (folder / "__init__.py").exists() else _modules_in(folder):
            facts.beside_scripts.setdefault(module, set()).add(str(folder))
    return facts


def _modules_in(folder: Path) -> set[str]:
    return {each.parent.name for each in folder.glob("*/__init__.py")} | {each.stem for each in folder.glob("*.py")}


def _read(file: Path, facts: Facts) -> str:
    """Returns why it cannot be read, if so."""
    kind = file.suffix.lower()
    try:
        if not file.is_file():
            return "it is not a plain file"
        if file.stat().st_size > (limit := _LARGEST.get(kind, _LARGEST_OTHER)):
            return f"it is over {limit // 10**6} MB"
        text = decoded(file.read_bytes()).replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")
        _READERS.get(kind, read_python)(text.replace("\xa0", " "), str(file), facts)
    except SyntaxError as error:
        return f"line {error.lineno} is not valid Python here"
    except RecursionError:
        return "it is nested too deeply"
    except (OSError, ValueError, AttributeError, TypeError) as error:  # the last two from a notebook of another shape
        return getattr(error, "strerror", None) or str(error)[:100]
    facts.files += 1
    return ""


def _files_in(folder: Path) -> Iterator[Path]:
    files, entries, seen = 0, 0, set()
    for parent, inner, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen or (
            parent != str(folder) and _is_generated(parent, inner, names)
        ):
            inner.clear()
            continue
        seen.add(real)
        inner[:] = sorted(name for name in inner if name[0] != "." and name not in _NOT_THE_USERS)
        wanted = [
            Path(parent, name) for name in sorted(names) if name[0] != "." and Path(name).suffix.lower() in _READERS
        ]
        files, entries = files + len(wanted), entries + len(names) + len(inner)
        if files > _MOST_FILES or entries > _MOST_ENTRIES:
            raise BadInput(
                f"{folder} holds over {_MOST_FILES:,} source files, or {_MOST_ENTRIES:,} files in all. "
                "Give --source the folders with your training code."
            )
        yield from wanted


def _is_generated(folder: str, inner: Sequence[str], names: Sequence[str]) -> bool:
    """An environment, or a copy of the code that a build or a tracker made. The name alone does not show that."""
    name = os.path.basename(folder)
    built = name == "build" and any(each.startswith(("lib", "bdist.")) for each in inner) and "__init__.py" not in names
    tracked = name == "wandb" and any(each.startswith(("run-", "offline-run-")) for each in inner)
    return built or tracked or bool({"pyvenv.cfg", "conda-meta"} & {*inner, *names})
