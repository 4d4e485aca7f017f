"""Where the user's own code runs: a cell with their additions, or an environment of their own."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement

from torchmatrix.base.errors import BadInput, Uninstallable
from torchmatrix.environments.layers import install_missing, install_source, inventory_of
from torchmatrix.environments.resolver import NoSuchRelease
from torchmatrix.environments.scratch import scratch_folder
from torchmatrix.experiments.additions import Additions, name_of
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.locks import Lock
from torchmatrix.matrix.ranges import overlaps
from torchmatrix.session.runner import Session
from torchmatrix.session.variables import UsersCode

PYTHONS = ("3.10", "3.11", "3.12", "3.9", "3.13", "3.14")  # in the order in which they are tried
_MOST_FILES, _MOST_BYTES = 500, 10**6  # that are searched for imports


@dataclass(frozen=True)
class Installation:
    cell: Cell
    lock: Lock | None  # None for the user's own environment
    additions: Additions = field(default_factory=Additions)
    own_python: Path | None = None
    build: str = ""  # of torch, as a file names it, such as cu118
    index: str = ""  # where that comes from, if not from the usual index: as --torch-build takes it


def lock_with(
    session: Session, cell: Cell, additions: Additions, imported: Collection[str] = (), prefer: Lock | None = None
) -> Installation:
    """The cell's versions hold, whatever the additions declare. So does a library's under its other names."""
    matrix, resolver = session.matrix, session.resolver
    also = [text for each in additions.requirements if (text := _without_limit(each, cell.stack))]
    needed = {*imported, *map(name_of, also)}
    twins = {
        twin: v for name, v in cell.libraries for twin in matrix.distributions[name].imports if twin not in cell.stack
    }
    if not twins.keys() & needed:
        lock = resolver.lock_for(cell, also, prefer)
        if all(lock.versions.get(twin, version) == version for twin, version in twins.items()):
            return Installation(cell, lock, additions)
        needed |= lock.versions.keys()
    whole = matrix.cell({**cell.versions, **{twin: version for twin, version in twins.items() if twin in needed}})
    also = [text for each in also if (text := _without_limit(each, whole.stack))]
    try:
        return Installation(
            whole, resolver.lock_for(whole, also, prefer or resolver.published.read(cell.name)), additions
        )
    except NoSuchRelease as error:
        if not error.pins & twins.items():
            raise
        return Installation(cell, resolver.lock_for(cell, also, prefer), additions)  # it had one name in those days


def with_additions(
    session: Session, place: Cell | Installation, additions: Additions, imported: Collection[str] = ()
) -> Installation:
    """`place` is a cell, or the user's own environment, which gets them in a layer and is never changed."""
    if isinstance(place, Installation):
        return replace(place, additions=additions)
    return lock_with(
        session, with_python(place, additions.project.python if additions.project else ""), additions, imported
    )


def own_environment_in(matrix: Matrix, words: Sequence[str]) -> Installation | None:
    """For a command that takes selectors, or else one virtual environment."""
    if not (path := next((word for word in words if is_an_environment(word) or re.match(r"[./~]", word)), "")):
        return None
    if words[1:] or not is_an_environment(path):
        raise BadInput(f"Give either selectors, or one virtual environment, which has a bin/python. Look at {path}.")
    return in_own_environment(matrix, Path(path).expanduser().absolute())


def in_own_environment(matrix: Matrix, path: Path) -> Installation:
    """`path` is a virtual environment, or its Python."""
    inventory = inventory_of(path / "bin" / "python" if path.is_dir() else path, own=True)
    versions = inventory.versions
    if "torch" not in versions:
        raise BadInput(f"{path} has no torch. Install it there, or give selectors such as torch=2.5.")
    libraries = tuple((each, versions[each]) for each in matrix.distributions if each in versions)
    cell = Cell(".".join(versions["python"].split(".")[:2]), versions["torch"].partition("+")[0], libraries)
    return Installation(cell, None, own_python=inventory.python)


def is_an_environment(text: str) -> bool:
    path = Path(text).expanduser()
    return len(text) < 255 and (
        (path / "bin" / "python").exists() or (path.is_file() and bool(re.fullmatch(r"python[\d.]*", path.name)))
    )


def in_the_active_environment(matrix: Matrix) -> Installation:
    """The one whose `python` the shell would run or, where that has no torch, the one that runs torchmatrix."""
    activated = Path(os.environ.get("VIRTUAL_ENV") or os.devnull, "bin", "python")
    found = [shutil.which("python"), activated if activated.exists() else None, shutil.which("python3"), sys.executable]
    for python in dict.fromkeys(Path(each).absolute() for each in found if each):
        with contextlib.suppress(BadInput):
            return in_own_environment(matrix, python)
    raise BadInput("The active environment has no torch. Activate yours, or name a side, as in torch=2.5.")


def with_python(cell: Cell, allowed: str) -> Cell:
    """On a Python that a project allows, where the cell's own is not."""
    fitting = (python for python in (cell.python, *PYTHONS) if overlaps(allowed, f"=={python}.*"))
    return Cell(next(fitting, cell.python), cell.torch, cell.libraries)


@contextlib.contextmanager
def installed(session: Session, installation: Installation) -> Iterator[tuple[Path, UsersCode]]:
    """Yields its Python, and what else a job needs to find the user's packages."""
    additions, own = installation.additions, installation.own_python
    with contextlib.ExitStack() as stack:
        python = own or stack.enter_context(
            session.with_build(installation.index).ready(installation.cell, installation.lock)
        )
        layers = []
        if additions.sources or (own and additions.requirements):
            layers.append(layer := stack.enter_context(scratch_folder(session.cache)))
            if own and additions.requirements:
                wanted = (_without_limit(each, installation.cell.stack) for each in additions.requirements)
                install_missing(list(filter(None, wanted)), own, layer, session.cache)
            for source in additions.sources:
                session.listener.progress(f"installing {source.place}")
                try:
                    install_source(source, python, layer, session.cache)
                except Uninstallable as error:
                    raise Uninstallable(f"{source.place} cannot be built here. {error}") from None
        yield python, UsersCode((*layers, *additions.folders), own_environment=bool(own))


def libraries_imported_by(matrix: Matrix, command: Sequence[str]) -> set[str]:
    """By the command's own words and scripts, or where those import none, by the files beside them."""
    tops = {
        name: modules[0].split(".")[0] for lib in matrix.libraries.values() for name, modules in lib.imports.items()
    }

    def named_in(texts: Iterable[str]) -> set[str]:
        found = {module for text in texts for module in re.findall(r"\b(?:import|from)\s+(\w+)", text)}
        found |= {module for word in command for module in re.findall(r"(?:import .*, *)(\w+)", word)}
        return {name for name, module in tops.items() if module in found}

    scripts = [Path(each) for word in command for each in word.split() if each.endswith(".py") and len(each) < 255]
    folders = dict.fromkeys([*(script.parent for script in scripts), Path()])
    beside = (file for folder in folders for pattern in ("*.py", "*/*.py", "*/*/*.py") for file in folder.glob(pattern))
    return named_in([*command, *_texts(scripts)]) or named_in(_texts(beside))


def _texts(files: Iterable[Path]) -> Iterator[str]:
    for _, file in zip(range(_MOST_FILES), files):
        with contextlib.suppress(OSError), file.open("rb") as stream:
            yield stream.read(_MOST_BYTES).decode(errors="replace")


def _without_limit(text: str, held: Collection[str]) -> str:
    """Of a package whose version is held, only the extras remain."""
    if name_of(text) not in held:
        return text
    requirement = Requirement(text)
    return f"{requirement.name}[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
