"""Turns the sides of a sweep, as the user wrote them, into installed environments."""

from __future__ import annotations

import contextlib
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from torchmatrix.base.errors import BadInput, NotMeasured, Uninstallable
from torchmatrix.environments.layers import Source, inventory_of, metadata_of
from torchmatrix.experiments.additions import AdditionsReader, name_of
from torchmatrix.experiments.comparing.sides import held_equal, read_sides
from torchmatrix.experiments.installations import Installation, installed
from torchmatrix.experiments.sweeping.running import ReadySide
from torchmatrix.matrix.families import load_families
from torchmatrix.matrix.known_issues import OTHER_PACKAGES
from torchmatrix.readers.project_folder import absolute
from torchmatrix.session.runner import Session

_LINK = re.compile(r".*://.*|.*\.(whl|tar\.gz)")


@dataclass(frozen=True)
class _Asked:
    selectors: tuple[str, ...]
    pins: tuple[str, ...]  # of swept packages outside the matrix
    links: tuple[str, ...]


def installations_for(session: Session, texts: Sequence[str]) -> list[Installation]:
    """For one side or two. Each is selectors and pins, with any git URLs, wheels and folders of source."""
    matrix = session.matrix
    also = [name for name in _also_swept() if name not in matrix.distributions]
    asked = [_asked(text, also) for text in texts]
    sides, added = {}, {}
    for name, own, other in zip(("OLD", "NEW"), asked, asked[::-1]):
        selectors = list(own.selectors or other.selectors)
        for library in (each for link in own.links if (each := _package_in(session, link)) in matrix.distributions):
            if not any(re.match(rf"{library}\b(?!-)", word) for word in selectors):
                twins = "|".join(matrix.names_of(library))
                selectors = [*(word for word in selectors if not re.match(rf"({twins})\b", word)), library]
        sides[name] = " ".join(selectors) or "torch"
        reader = AdditionsReader(session, lambda: matrix.cells[-1])
        added[name] = reader.of_requirements([*(own.pins or other.pins), *own.links], Path.cwd(), name)
    return held_equal(session, read_sides(session, sides, {}), added, ())


@contextlib.contextmanager
def ready(session: Session, installation: Installation) -> Iterator[ReadySide]:
    if installation.lock and installation.lock.uninstallable:
        raise NotMeasured(f"{installation.cell} cannot be installed: {installation.lock.uninstallable}")
    additions, also = installation.additions, _also_swept()
    with installed(session, installation) as (python, code):
        found = inventory_of(python, code.layers, code.own_environment).versions
        pinned = [name for name in map(name_of, additions.requirements) if name in also and not additions.sources]
        stack = {name: found[name].partition("+")[0] for name in (*installation.cell.stack, *pinned)}
        others = found.keys() - stack.keys()
        beside = {name: found[name] for name in ("python", *OTHER_PACKAGES, *also) if name in others}
        is_a_release = not (additions.sources or installation.own_python or installation.build)
        yield ReadySide(python, code, stack, beside, is_a_release)


def _also_swept() -> list[str]:
    return list(dict.fromkeys(name for family in load_families() for name in family.also_sweeps))


def _asked(text: str, also: Sequence[str]) -> _Asked:
    try:
        words = [text] if len(text) < 255 and Path(text).is_file() else shlex.split(text)
    except ValueError as error:
        raise BadInput(f"{text!r} is not a side: {error}. Write it as in 'torch=2.13 lightning=2.6'.") from None
    if not words:
        raise BadInput("A side is empty. Give it as in 'torch=2.13 lightning=2.6', or as a git URL or a wheel.")
    links = [word for word in words if _is_a_link(word)]
    pins = {w: f"{m[1]}=={m[2]}" for w in words if (m := re.fullmatch(r"([\w-]+)==?(\S+)", w)) and m[1].lower() in also}
    rest = [word for word in words if word not in links and word not in pins]
    return _Asked(tuple(rest), tuple(pins.values()), tuple(absolute(each, Path.cwd()) for each in links))


def _is_a_link(word: str) -> bool:
    is_source = "/" in word and any(Path(word, name).is_file() for name in ("pyproject.toml", "setup.py"))
    return bool(_LINK.fullmatch(word)) or (len(word) < 255 and is_source)


def _package_in(session: Session, link: str) -> str:
    if "://" not in link and not Path(link).exists():
        raise BadInput(f"There is no {link}. Correct the path.")
    try:
        return canonicalize_name(metadata_of(Source(link), Path(sys.executable), session.cache)["Name"][0])
    except Uninstallable as error:
        raise BadInput(f"{link} cannot be fetched or built. {error}") from None
