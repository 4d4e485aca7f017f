"""Tells what kind of file it is by its content, and reads the stack from it."""

from __future__ import annotations

import dataclasses
import re
import sys
from collections.abc import Collection
from pathlib import Path

from packaging.requirements import Requirement

from torchmatrix.base.errors import BadInput
from torchmatrix.catalogue.register import load_register
from torchmatrix.catalogue.settings import CatalogueSettings, load_settings
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.known_issues import OTHER_PACKAGES
from torchmatrix.readers.dockerfile import read_dockerfile
from torchmatrix.readers.folders import read_folder
from torchmatrix.readers.gpus import gpu_in
from torchmatrix.readers.install_logs import doubt_complaints, read_install_log
from torchmatrix.readers.installed import is_a_virtual_environment, read_installed
from torchmatrix.readers.listing import PROJECT, Listing
from torchmatrix.readers.pasted_text import read_stream, read_text
from torchmatrix.readers.platforms import other_platforms
from torchmatrix.readers.projects import read_json, read_toml
from torchmatrix.readers.requirements import read_requirements
from torchmatrix.readers.setup_files import read_setup_cfg, read_setup_py
from torchmatrix.readers.stack import NAMES_NONE, Stack, settle
from torchmatrix.readers.tables import read_report, read_table

_FLAGS = re.MULTILINE | re.IGNORECASE
_TOML = re.compile(
    r"^[ \t]*(\[\[? ?[\"']?(project|tool|packages?|build-system|dependency-groups"
    r"|workspace|(pypi-)?dependencies)\b[^\n]*\]"
    r"|(project|tool|package)(\.[\w.-]+)? ?= ?[\[{\"'])",
    _FLAGS,
)
_YAML = re.compile(r"^[ \t]*[\"']?dependencies[\"']?[ \t]*:(?=[ \t]*(\[|[&*!]|#.*$|\s{1,200}[-#]))|: &\w+ ", _FLAGS)
_FENCE = re.compile(r"[ \t]*(```|~~~)[\w+-]*[ \t]*")


def read_for_a_trial(matrix: Matrix, file: str, python: str = "", extras: Collection[str] = ()) -> Stack:
    """An install needs no package that we know. One that we do not may bring torch, or it was installed by hand."""
    try:
        return read_file(matrix, file, python, extras)
    except BadInput as refusal:
        if NAMES_NONE not in str(refusal):
            raise
    return read_file(matrix, file, python, extras, add_torch=True)


def read_file(
    matrix: Matrix, file: str, python: str = "", extras: Collection[str] = (), add_torch: bool = False
) -> Stack:
    """`file` is a path, or "-" for standard input. Of a folder, the file that says most about its stack is read."""
    if is_a_virtual_environment(Path(file)):
        return read_environment(matrix, Path(file))
    if file != "-" and Path(file).is_dir():
        return read_folder(Path(file), lambda path, own: read_file(matrix, str(path), python or own, extras, add_torch))
    source = "standard input" if file == "-" else file
    text = read_stream(sys.stdin.buffer, source) if file == "-" else read_text(Path(file))
    if not text.strip():
        raise BadInput(f"{source} is empty, so it {NAMES_NONE} torch and the libraries. Check what wrote it.")
    return read_stack(matrix, text, source, Path(file).parent, python, extras, add_torch)


def read_stack(
    matrix: Matrix,
    text: str,
    source: str,
    folder: Path,
    python: str = "",
    extras: Collection[str] = (),
    add_torch: bool = False,
) -> Stack:
    settings = load_settings()
    listing = Listing(_names(matrix), source, folder, extras, minor_names=_minor_names(settings))
    read_into(listing, text)
    if extras and listing.kind != PROJECT and not listing.takes_extras:
        raise BadInput(
            f"--extra is for a pyproject.toml, a uv.lock or a setup file, and {source} is {listing.kind}. Leave it out."
        )
    if add_torch and listing.seen - {"python"}:
        listing.add("torch", "", source)
        listing.notes.append("It names no torch, so the newest that suits its packages was installed.")
    stack = settle(listing, matrix.subjects, python, settings.companions)
    return dataclasses.replace(stack, platforms=other_platforms(text), gpu=gpu_in(text))


def read_environment(matrix: Matrix, folder: Path | None = None) -> Stack:
    """A virtual environment, or else the one that runs torchmatrix."""
    source = str(folder or "this environment")
    listing = Listing(_names(matrix), source, Path(), minor_names=_minor_names(load_settings()))
    return read_installed(listing, matrix.subjects, folder)


def _minor_names(settings: CatalogueSettings) -> set[str]:
    return {"pip", *settings.companions, *settings.others, *settings.not_judged, *load_register().packages}


def _names(matrix: Matrix) -> list[str]:
    pinned = (Requirement(text).name for pin in matrix.pins if not pin.for_scenarios for text in pin.add)
    return list(dict.fromkeys(["python", "torch", *matrix.distributions, *OTHER_PACKAGES, *pinned]))


def read_into(listing: Listing, text: str) -> None:
    if re.search(r"^> ", text, re.MULTILINE):  # a quoted reply on a web page or in an email
        text = re.sub(r"^(> ?)+", "", text, flags=re.MULTILINE)
    if text.lstrip()[:1] in ("[", "{") and read_json(listing, text):
        return
    # A project's description may hold a fenced block, or a line of a report.
    outside = _outside_fences(text)
    if _read_build_file(listing, outside):
        return
    if _TOML.search(outside):
        read_toml(listing, text)
    elif not read_report(listing, text) and not read_install_log(listing, text):
        _read_pasted(listing, _inside_fences(listing, text))
        doubt_complaints(listing, text)


def _read_build_file(listing: Listing, text: str) -> bool:
    return read_dockerfile(listing, text) or read_setup_cfg(listing, text) or read_setup_py(listing, text)


def _read_pasted(listing: Listing, text: str) -> None:
    if text.lstrip()[:1] in ("[", "{") and read_json(listing, text):
        return
    if _read_build_file(listing, text):
        return
    if _TOML.search(text):
        read_toml(listing, text)
    elif _YAML.search(text):
        from torchmatrix.readers import environment_yml  # PyYAML is slow to import

        environment_yml.read_environment(listing, text)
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
