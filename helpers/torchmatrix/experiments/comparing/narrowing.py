"""compare --bisect: moves OLD towards NEW one package at a time, and then through that package's releases."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from packaging.version import InvalidVersion, Version

from torchmatrix.base.errors import BadInput, NotMeasured, Uninstallable
from torchmatrix.base.wording import label
from torchmatrix.environments.layers import inventory_of
from torchmatrix.environments.resolver import NoFileForThisMachine, NoSuchRelease
from torchmatrix.experiments.additions import name_of
from torchmatrix.experiments.bisection.search import Goodness, Trial, find_boundaries
from torchmatrix.experiments.bisection.span import Span, releases_in
from torchmatrix.experiments.comparing.following import Track
from torchmatrix.experiments.comparing.observing import differing
from torchmatrix.experiments.comparing.recording import ReadySide, Recordings, TrainingCommand
from torchmatrix.experiments.installations import Installation, installed, lock_with
from torchmatrix.judge.training.answer import Culprit
from torchmatrix.judge.training.kinds import Difference
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.locks import Lock
from torchmatrix.session.runner import Session

STEPS_BEYOND = 10  # the difference, so that a small gap can be seen to persist
Test = Callable[[ReadySide], Goodness]  # bad where the side behaves as NEW does


@contextlib.contextmanager
def made_ready(session: Session, name: str, asked: str, installation: Installation) -> Iterator[ReadySide]:
    with installed(session, installation) as (python, code):
        inventory = inventory_of(python, code.layers, own=code.own_environment)
        yield ReadySide(name, asked, installation, python, code, inventory)


class Narrowing:
    def __init__(
        self, recordings: Recordings, sides: Sequence[ReadySide], training: TrainingCommand, imported: Collection[str]
    ) -> None:
        self._recordings, self._sides, self._training, self._imported = recordings, sides, training, imported
        self._session, self._matrix = recordings.session, recordings.session.matrix

    def of_a_difference(self, track: Track, first: Difference) -> Culprit:
        def test(side: ReadySide) -> Goodness:
            found = track.examine(track.follow(side, first.step + STEPS_BEYOND)).differences
            if any((each.what, each.step) == (first.what, first.step) for each in found):
                return Goodness.BAD
            return (
                Goodness.SKIPPED if found and found[0].step <= first.step else Goodness.GOOD
            )  # another difference hides it

        return self._narrow(test)

    def of_a_failure(self, new_fails: bool) -> Culprit:
        def test(side: ReadySide) -> Goodness:
            run = self._recordings.run(side, self._training, "recorded")
            return Goodness.BAD if bool(run.failure or run.trace.is_empty) is new_fails else Goodness.GOOD

        return self._narrow(test)

    def _narrow(self, test: Test) -> Culprit:
        moved: dict[str, str] = {}
        candidates = self._candidates()
        for name, (old, new) in candidates.items():
            if len(candidates) == 1 or self._try({**moved, name: new}, test) is Goodness.BAD:
                culprit = self._release_of(name, old, new, moved, test)
                beside = [f"That is with {label(moved)} as in NEW, which alone did not show it."] if moved else []
                return dataclasses.replace(culprit, notes=(*culprit.notes, *beside))
            moved[name] = new
        tried = (
            f"Moving {', '.join(moved)} to NEW's releases does not show it" if moved else "No imported package differs"
        )
        return Culprit(
            notes=(f"Bisecting found no package. {tried}: look at Python, and at builds of the same release.",)
        )

    def _candidates(self) -> dict[str, tuple[str, str]]:
        """The libraries first and torch last, since each torch is a large download."""
        own = {name for side in self._sides for name in side.inventory.versions if _is_layered(side, name)}
        found = {
            name: (_public(old), _public(new))
            for name, (old, new) in differing(*(side.inventory.versions for side in self._sides)).items()
            if name in self._imported
            and name != "python"
            and name not in own
            and _public(old) != _public(new)
            and _public(old)
            and _public(new)
        }
        if "torch" in found:  # these go with it
            found = {
                name: both
                for name, both in found.items()
                if name not in ("torchvision", "torchaudio", "triton", "sympy")
            }
        return dict(
            sorted(found.items(), key=lambda pair: (pair[0] == "torch", pair[0] not in self._matrix.distributions))
        )

    def _release_of(self, name: str, old: str, new: str, moved: Mapping[str, str], test: Test) -> Culprit:
        low, high = sorted([Version(old), Version(new)])
        try:
            between = [
                each for each, why_not in releases_in(self._matrix, Span(name, low, high, {})).items() if not why_not
            ]
        except BadInput:  # the index has no more of it
            between = []
        inner = [each for each in between if low < Version(each) < high][:: 1 if low == Version(old) else -1]
        marks = functools.cache(
            lambda release: (
                {old: Goodness.GOOD, new: Goodness.BAD}.get(release) or self._try({**moved, name: release}, test)
            )
        )
        releases = [old, *inner, new]
        (boundary,) = find_boundaries(releases, lambda release, _: Trial(marks(release)), every=False, repeats=0)
        skipped = releases[releases.index(boundary.before) + 1 : releases.index(boundary.after)]
        notes = [f"It may be one between them, which could not be judged: {', '.join(skipped)}."] if skipped else []
        return Culprit(name, boundary.before, boundary.after, tuple(notes))

    def _try(self, versions: Mapping[str, str], test: Test) -> Goodness:
        try:
            with made_ready(self._session, label(versions), "", self._old_with(versions)) as side:
                return test(side)
        except (Uninstallable, NoSuchRelease, NoFileForThisMachine, NotMeasured):
            return Goodness.SKIPPED

    def _old_with(self, versions: Mapping[str, str]) -> Installation:
        old, libraries = self._sides[0], self._matrix.distributions
        cell, additions = old.installation.cell, old.installation.additions
        if old.installation.own_python and "torch" not in versions:  # in a layer over it, which needs no second torch
            kept = tuple(pin for pin in cell.libraries if pin[0] not in versions)
            others = (text for text in additions.requirements if name_of(text) not in versions)
            wanted = dataclasses.replace(additions, requirements=(*others, *(f"{n}=={v}" for n, v in versions.items())))
            return dataclasses.replace(old.installation, cell=Cell(cell.python, cell.torch, kept), additions=wanted)
        held = {
            name: _public(old.inventory.versions[name])
            for name in ("torch", *libraries)
            if name in self._imported and name in old.inventory.versions
        }
        stack = {**held, **{name: version for name, version in versions.items() if name in ("torch", *libraries)}}
        python = {} if "torch" in versions else {"python": cell.python}
        free = {*versions, *(("torchvision", "torchaudio", "sympy") if "torch" in versions else ())}
        # A file's pins become preferences, so that whatever has to move with the package can.
        loose = [name_of(text) if name_of(text) in free or "==" in text else text for text in additions.requirements]
        if old.installation.own_python:
            loose += [
                name
                for name in self._imported
                if name in old.inventory.versions and name != "python" and not _is_layered(old, name)
            ]
        pins = [f"{name}=={version}" for name, version in versions.items() if name not in stack]
        prefer = Lock(
            "", {f"{n}=={_public(v)}": () for n, v in old.inventory.versions.items() if n != "python" and _public(v)}
        )
        wanted = dataclasses.replace(additions, requirements=tuple(dict.fromkeys([*loose, *pins])))
        index = "" if "torch" in versions else old.installation.index
        found = lock_with(
            self._session.with_build(index), self._matrix.cell({**python, **stack}), wanted, self._imported, prefer
        )
        return dataclasses.replace(found, index=index)


def _is_layered(side: ReadySide, name: str) -> bool:
    project, lock = side.installation.additions.project, side.installation.lock
    return (project is not None and project.name == name) or (lock is not None and name not in lock.versions)


def _public(version: str) -> str:
    try:
        return Version(version).public
    except InvalidVersion:
        return ""
