"""Tells what kind of file it is by its content, and reads the stack from it."""

from __future__ import annotations

import dataclasses
import importlib.metadata
import platform
import re
import sys
from collections.abc import Collection
from pathlib import Path

from packaging.requirements import Requirement

from torchmatrix.errors import BadInput
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.known_issues import OTHER_PACKAGES
from torchmatrix.readers.listing import Listing
from torchmatrix.readers.pasted_text import read_stream, read_text
from torchmatrix.readers.projects import read_json, read_toml
from torchmatrix.readers.requirements import read_requirements
from torchmatrix.readers.stack import Stack, settle
from torchmatrix.readers.tables import read_report, read_table

_FLAGS = re.MULTILINE | re.IGNORECASE
_TOML = re.compile(
    r"^[ \t]*(\[\[? ?[\"']?(project|tool|packages?|build-system|dependency-groups)\b[^\n]*\]"
    r"|(project|tool|package)(\.[\w.-]+)? ?= ?[\[{\"'])",
    _FLAGS,
)
_YAML = re.compile(r"^[ \t]*[\"']?dependencies[\"']?[ \t]*:(?=[ \t]*(\[|[&*!]|#.*$|\s{1,200}[-#]))|: &\w+ ", _FLAGS)
_FENCE = re.compile(r"[ \t]*(```|~~~)[\w+-]*[ \t]*")


def read_file(matrix: Matrix, file: str, python: str = "", extras: Collection[str] = ()) -> Stack:
    """`file` is a path, or "-" for standard input."""
    source = "standard input" if file == "-" else file
    text = read_stream(sys.stdin.buffer, source) if file == "-" else read_text(Path(file))
    if not text.strip():
        raise BadInput(f"{source} is empty, so it names no torch. Check the command that wrote it.")
    listing = Listing(_names(matrix), source, Path(file).parent, extras)
    read_into(listing, text)
    if extras and listing.kind != "a project file":
        raise BadInput(f"--extra is for a pyproject.toml, and {source} is {listing.kind}. Leave it out.")
    return settle(listing, ["torch", *matrix.distributions], python)


def read_current_environment(matrix: Matrix) -> Stack:
    listing = Listing(_names(matrix), "this environment", Path(), kind=f"Python at {sys.prefix}", resolved=True)
    listing.add_exact("python", platform.python_version().rstrip("+"), listing.source)
    for name in listing.names:
        found = next(iter(importlib.metadata.distributions(name=name)), None)
        if found and name != "python":
            origin = found.read_text("direct_url.json") or ""
            # conda's builds name the folder that they were built in, and are releases all the same.
            from_source = '"vcs_info"' in origin or bool(re.search(r'"editable": ?true', origin))
            listing.add_exact(name, found.version, listing.source, from_source=from_source)
    subjects = ["torch", *matrix.distributions]
    if not any(entry.name in subjects for entry in listing.entries):
        raise BadInput(
            f"torch is not installed in this environment ({sys.prefix}). "
            "For another one, run `pip freeze --all | torchmatrix check -` there, or give a file."
        )
    return dataclasses.replace(settle(listing, subjects), complete=True)


def _names(matrix: Matrix) -> list[str]:
    pinned = (Requirement(text).name for pin in matrix.pins for text in pin.add)
    return list(dict.fromkeys(["python", "torch", *matrix.distributions, *OTHER_PACKAGES, *pinned]))


def read_into(listing: Listing, text: str) -> None:
    if re.search(r"^> ", text, re.MULTILINE):  # a quoted reply on a web page or in an email
        text = re.sub(r"^(> ?)+", "", text, flags=re.MULTILINE)
    if text.lstrip()[:1] in ("[", "{") and read_json(listing, text):
        return
    # A project's description may hold a fenced block, or a line of a report.
    if _TOML.search(_outside_fences(text)):
        read_toml(listing, text)
    elif not read_report(listing, text):
        _read_pasted(listing, _inside_fences(listing, text))


def _read_pasted(listing: Listing, text: str) -> None:
    if text.lstrip()[:1] in ("[", "{") and read_json(listing, text):
        return
    if _TOML.search(text):
        read_toml(listing, text)
    elif _YAML.search(text):
        from torchmatrix.readers.environment_yml import read_environment  # PyYAML is slow to import

        read_environment(listing, text)
    elif not read_table(listing, text):
        read_requirements(listing, text)


def _blocks(text: str) -> list[tuple[int, str]]:
    """Each line, with the number of fences up to it: odd inside a block of Markdown."""
    fences, lines = 0, []
    for line in text.split("\n"):
        fence = bool(_FENCE.fullmatch(line))
        fences += fence
        lines.append((fences, "" if fence else line))
    return lines


def _outside_fences(text: str) -> str:
    return "\n".join(line for fences, line in _blocks(text) if fences % 2 == 0) if "```" in text else text


def _inside_fences(listing: Listing, text: str) -> str:
    """The blocks that name a package, with each line where it was. The whole text, if it has no such block."""
    if "```" not in text and "~~~" not in text:
        return text
    lines = _blocks(text)
    names = "|".join(["pytorch", *(name.replace("-", "[-_]") for name in listing.names if name != "python")])
    entry = re.compile(rf"(?<![\w./-])({names})(\[[^\]]*\])?([\"'][:,]|[\"']?\s*($|[<>=~!@\d]))", re.IGNORECASE)
    blocks = {fences for fences, line in lines if fences % 2 and "import " not in line and entry.search(line[:500])}
    return "\n".join(line if fences in blocks else "" for fences, line in lines) if blocks else text
