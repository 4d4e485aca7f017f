"""Installs the releases that a sweep compares, and stores what it finds."""

from __future__ import annotations

import contextlib
import functools
import re
import shlex
import sys
from collections.abc import MutableMapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from torchmatrix.base.errors import BadInput, NotMeasured, Uninstallable
from torchmatrix.base.wording import label
from torchmatrix.environments.layers import Source, metadata_of
from torchmatrix.experiments.additions import AdditionsReader
from torchmatrix.experiments.comparing.sides import held_equal, read_sides
from torchmatrix.experiments.installations import Installation
from torchmatrix.experiments.sweeping.running import runner_in
from torchmatrix.experiments.sweeping.sweep import Effort, families_for, sweep
from torchmatrix.judge.observations import Observed
from torchmatrix.matrix.families import load_families
from torchmatrix.readers.project_folder import absolute
from torchmatrix.readers.sweep_files import sweep_in
from torchmatrix.results.changes import FOLDER, Sweep
from torchmatrix.results.files import write_atomically
from torchmatrix.results.own_files import require_free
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


@functools.lru_cache(maxsize=2)
def _seen_in(pins: str) -> MutableMapping[str, Observed]:
    """In a row of releases, each runs its programs once: not again as the next one's reference."""
    return {}


def sweep_of(session: Session, installations: Sequence[Installation], effort: Effort) -> Sweep:
    for installation in installations:
        if installation.lock and installation.lock.uninstallable:
            raise NotMeasured(f"{installation.cell} cannot be installed: {installation.lock.uninstallable}")
    with contextlib.ExitStack() as held:
        pins = [str((each.cell, each.lock and each.lock.versions)) for each in installations]
        shares = is_of_releases(installations) and len({*pins}) == len(pins)  # a release against itself runs twice
        runners = [
            held.enter_context(runner_in(session, each, _also_swept(), _seen_in(key) if shares else {}))
            for each, key in zip(installations, pins)
        ]
        stacks = [each.stack for each in runners]
        every = [{**each.beside, **each.stack} for each in runners]
        families = [each for each in load_families() if all(session.matrix.version_in(s, each.library) for s in stacks)]
        chosen = families_for(session.matrix, families, every)
        if not chosen or (len(stacks[0]) > 1 and {each.library for each in chosen} == {"torch"}):
            libraries = ", ".join(dict.fromkeys(each.library for each in load_families()))
            raise NotMeasured(f"No programs are written for {label(stacks[-1])}. There are some for {libraries}.")
        return sweep(chosen, runners, effort, session.listener)


def is_of_releases(installations: Sequence[Installation]) -> bool:
    """A branch or an environment of the user's may call itself by a release's number, and is not that release."""
    return not any(each.additions.sources or each.own_python or each.build for each in installations)


def store(found: Sweep, results: Path) -> Path:
    def is_a_sweep(content: bytes) -> bool:
        with contextlib.suppress(ValueError):
            return bool(sweep_in(content))
        return False

    require_free(path := results / FOLDER / found.file_name, is_a_sweep, "--results")
    write_atomically(path, found.as_text())
    return path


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
