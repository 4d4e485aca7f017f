"""Finds the file in a project's folder that says most about its stack."""

from __future__ import annotations

import dataclasses
import fnmatch
import re
from collections.abc import Callable
from pathlib import Path

from torchmatrix.base.errors import BadInput
from torchmatrix.readers.pasted_text import read_text
from torchmatrix.readers.stack import NAMES_NONE, Stack

# The most exact first.
_FILES = (
    *("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml", "pipfile.lock", "requirements.txt", "environment.y*ml"),
    *("pixi.toml", "pyproject.toml", "setup.cfg", "setup.py", "pipfile", "*requirements*.txt", "requirements*.in"),
    *(
        "requirements/*.txt",
        "*env*.y*ml",
        "requirements*.y*ml",
        "conda*.y*ml",
        "dockerfile*",
        "*.dockerfile",
        "docker/*dockerfile*",
    ),
)
_FOR_THE_DOCS = re.compile(r"(?<![a-z])(docs?|readthedocs|rtd)(?![a-z])", re.IGNORECASE)
_MOST_FILES = 30


def read_folder(folder: Path, read: Callable[[Path, str], Stack]) -> Stack:
    """`read` takes a file, and the Python that the folder's .python-version names."""
    inner = (each for each in folder.iterdir() if each.name.lower() in ("requirements", "docker") and each.is_dir())
    names = sorted(str(file.relative_to(folder)) for each in (folder, *inner) for file in each.iterdir())
    names = [name for name in names if not _FOR_THE_DOCS.search(name)]
    matching = (name for pattern in _FILES for name in names if fnmatch.fnmatchcase(name.lower(), pattern))
    files = [folder / name for name in dict.fromkeys(matching) if (folder / name).is_file()][:_MOST_FILES]
    python, without_torch = _python_of(folder), None
    for file in files:
        try:
            stack = read(file, python)
        except BadInput as refusal:
            if NAMES_NONE in str(refusal) or "--extra is for" in str(refusal) or without_torch:
                continue
            raise
        others = ", ".join(str(each.relative_to(folder)) for each in files if each != file)
        notes = [f"The folder also has {others}. Give one by name to check it."] if others else []
        notes += [f"Python {python} is from .python-version."] if python and python == stack.python else []
        stack = dataclasses.replace(stack, notes=(*stack.notes, *notes))
        # A list of what pip adds may leave torch to another file, which then takes in that list.
        takes_in = not without_torch or (without_torch.found.keys() <= {"python", *stack.found} and not stack.doubts)
        if "torch" in stack.found and takes_in:
            return stack
        without_torch = without_torch or stack
    if without_torch:
        return without_torch
    tried = f"It {NAMES_NONE} them in {', '.join(file.name for file in files)}." if files else "It has no such file."
    advice = "Give a file, or add --install to try it with the newest torch." if files else "Give a file."
    raise BadInput(f"{folder} is a folder, and no list of packages in it has torch or a library. {tried} {advice}")


def _python_of(folder: Path) -> str:
    file = folder / ".python-version"
    found = re.search(r"^\D{0,20}(3\.\d+)", read_text(file), re.MULTILINE) if file.is_file() else None
    return found[1] if found else ""
