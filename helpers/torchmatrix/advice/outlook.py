"""The answer for a file or an environment: what pip would install, what stands in the way, and how that would train."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from torchmatrix.advice.adviser import Adviser
from torchmatrix.advice.answer import Answer
from torchmatrix.advice.availability import Availability
from torchmatrix.advice.builds import from_builds
from torchmatrix.advice.installing import BUILD, OLD_PIP, Changes, Install, Installer, catalogue_for
from torchmatrix.advice.obstacles import (
    Obstacle,
    from_bitsandbytes,
    from_companions,
    from_compromised,
    from_conflict,
    from_extensions,
    from_hazard,
    from_system,
)
from torchmatrix.advice.pins import Departure, departures_from_pins
from torchmatrix.catalogue.builds import UsersGpu
from torchmatrix.catalogue.settings import load_settings
from torchmatrix.judge.examining import Examination
from torchmatrix.judge.verdicts import Basis, Verdict, ranked
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.known_issues import OTHER_PACKAGES
from torchmatrix.matrix.ranges import ABSENT, admits, is_exact, overlaps
from torchmatrix.readers.stack import Stack


@dataclass(frozen=True)
class Outlook:
    answer: Answer
    install: Install
    obstacles: Sequence[Obstacle] = ()  # each with the ways to be rid of it

    @property
    def stack(self) -> Mapping[str, str]:
        return self.answer.assessed or {}


def subjects_of(matrix: Matrix, found: Mapping[str, str]) -> dict[str, str]:
    """torch, and each library under the first of its names that the stack has. A sparse one, only if it is pinned."""
    found = {name: wanted for name, wanted in found.items() if name in matrix.subjects or is_exact(wanted)}
    present = ([name for name in library.imports if name in found] for library in matrix.libraries.values())
    return {"torch": found.get("torch", ""), **{names[0]: found[names[0]] for names in present if names}}


class Forecaster:
    def __init__(self, adviser: Adviser, stack: Stack) -> None:
        self.adviser, self.stack, self._matrix = adviser, stack, adviser.matrix
        self.catalogue = catalogue_for(adviser.archive, stack)
        self.installer = Installer(stack, self.catalogue)
        self.availability = Availability(stack, self._matrix.subjects, {*self.catalogue.names})
        self._companions = load_settings().built_for_torch

    def outlook(self, changes: Changes, python: str = "", run: Examination | None = None) -> Outlook:
        """For the stack with these changes. `run` is a run of this very stack, which shows what gets installed."""
        install = self.installer.install(changes, python) if python else self._on_the_likeliest_python(changes)
        changed = {*changes}
        changes = {name: wanted for name, wanted in changes.items() if name != BUILD}
        if install.resolution.conflict and (self.installer.fresh or changes) and not run:
            several = len(self.installer.pythons) > 1 and not python
            pythons = "any Python that it allows" if several else f"Python {install.resolution.python}"
            conflict = from_conflict(self.catalogue, install, pythons)
            asked = subjects_of(self._matrix, self.stack.found)
            pinned = asked if all(map(is_exact, asked.values())) else None
            refused = Answer(Verdict.BROKEN, Basis.EXPECTED, pinned, (conflict.flaw,))
            if pinned and not changes:
                once_installed = self.adviser.answer(pinned)
                refused = dataclasses.replace(refused, caveats=once_installed.caveats, evidence=once_installed.evidence)
            return Outlook(refused, install, [conflict])
        listed = {**dict.fromkeys(OTHER_PACKAGES if self.stack.complete else (), ABSENT), **self.stack.found, **changes}
        versions = {name: each for name, each in listed.items() if is_exact(each) and name not in self.catalogue.names}
        versions |= self._versions_of(install) | ({**run.result.packages, **run.result.stack} if run else {})
        stack = run.result.stack if run else self._stack_of(install, versions)
        answer = Answer(Verdict.UNKNOWN, Basis.EXPECTED, None)
        if stack:
            stated = self.stack.exact.get("python", self.stack.python)
            others = {name: each for name, each in listed.items() if name not in self._matrix.subjects}
            others |= {name: each for name, each in versions.items() if name not in stack} | {"python": stated}
            answer = self.adviser.answer(stack, {name: each for name, each in others.items() if each}, run)
        told = {flaw.known_issue for flaw in answer.problems}
        in_range = self.adviser.archive.issues.affecting(versions)
        hazards = [each for each in in_range if each.is_hazard or (each.id in told and each.stops_one_import)]
        source = self.adviser.source
        obstacles = [
            *([from_system(place)] if (place := self.stack.listing.without_glibc) else []),
            *self._of_compiled_code(install, versions, changed),
            *from_compromised(self._matrix, {**self.stack.exact, **changes}),
            *(
                from_hazard(self._matrix, each, versions)
                for each in hazards
                if each.id in told or not stack or each.in_the_build or "python" in each.packages  # an assumed one
                if self.installer.fresh or not each.in_the_build
            ),
            *(source.obstacles(versions, self._matrix.names_of) if source else ()),
        ]
        doubts = [] if run else [*self.stack.doubts, *self._doubts(install, stack)]
        pins = departures_from_pins(self.adviser, self.stack, stack, listed, versions) if stack and not run else []
        # Where the file may not show its stack, only what stops the install is sure.
        untold = [] if run else self._may_decide_numpy(listed)
        unsure = {each.id for each in hazards if untold and "numpy<2" in each.add}
        stopping = [each for each in obstacles if each.flaw.known_issue not in unsure]
        wrong = [each for each in answer.problems if each.known_issue not in unsure]
        sure = stopping or (wrong and (run or not self.stack.doubts))
        holders = ", ".join(untold[:3])
        if unsure & {*told, *(each.flaw.known_issue for each in obstacles)}:
            doubts.append(
                f"It breaks with the newest NumPy, which a package outside the catalogue may hold back: {holders}."
            )
        elif untold and not sure and self._is_from_before_numpy_2(install):
            text = f"Its pins are older than NumPy 2, which it gets. Nothing shows that this suits {holders}."
            pins.append(Departure("numpy<2", text, is_outside=False, is_a_doubt=True))
        doubts += [pin.text for pin in pins if pin.is_a_doubt]
        flaws = [each.flaw if each.flaw.applies or not source else source.marked(each.flaw) for each in obstacles]
        met = {flaw.name: flaw for flaw in answer.problems if flaw.basis is Basis.MEASURED}
        problems = {flaw.name: flaw for flaw in (*answer.problems, *flaws)} | met
        as_measured = bool(met) if problems else not doubts and not any(pin.is_outside for pin in pins)
        answer = dataclasses.replace(
            answer,
            verdict=Verdict.BROKEN if sure else Verdict.UNKNOWN if doubts else answer.verdict,
            basis=answer.basis if as_measured else Basis.EXPECTED,
            problems=ranked(problems.values()),
            doubts=() if sure else (*doubts, *answer.doubts),
            notes=tuple(pin.text for pin in pins if not pin.is_a_doubt and not problems),
        )
        return Outlook(answer, install, [*obstacles, *(pin.as_an_obstacle() for pin in pins if pin.is_a_doubt)])

    def _of_compiled_code(self, install: Install, versions: Mapping[str, str], changed: set[str]) -> list[Obstacle]:
        """torch's build must suit the GPU, and all that is compiled for torch must suit that build."""
        to_install = self.installer.fresh or bool(changed)
        known = [
            *from_builds(self.catalogue, install, self._companions, self.gpu_for(install), to_install),
            *from_companions(self.catalogue, self._companions, versions),
        ]
        # Where the catalogue tells of a package, or a mend installs it again, its files have no more to say.
        settled = {name for each in known for way in (each.ways, *each.instead) for name in way} | changed
        settled |= {*self._companions} if BUILD in changed else set()
        misfits = {name: why for name, why in self.stack.misfits.items() if name not in settled}
        if self.stack.bitsandbytes_misfit and self.gpu_for(install) and not changed & {"bitsandbytes", "torch", BUILD}:
            known.append(Obstacle(from_bitsandbytes(self.stack.bitsandbytes_misfit)))
        return [*known, *from_extensions(misfits, versions.get("torch", ""))]

    def gpu_for(self, install: Install) -> UsersGpu | None:
        """The one that was asked about, or else that the stack shows. Who chose a build for the CPU means it."""
        shown = None if install.builds.get("torch") == "cpu" else self.stack.gpu
        return asked.over(shown) if (asked := self.adviser.question.gpu) else shown

    def _may_decide_numpy(self, listed: Mapping[str, str]) -> list[str]:
        """The limited packages outside the catalogue, where NumPy is open. Old releases often limit it, or need to."""
        wanted = listed.get("numpy", "")
        is_open = overlaps(wanted, "<2") and overlaps(wanted, ">=2") and not self.stack.resolved
        return sorted(self.installer.strangers & self.stack.listing.limited) if is_open else []

    def _is_from_before_numpy_2(self, install: Install) -> bool:
        """By the newest of its pins, of which it takes two to date a file."""
        picks, numpy_2 = install.resolution.picks, self.catalogue.release("numpy", "2.0.0")
        pinned = {name for name, wanted in install.order.wanted.items() if wanted.startswith("==")}
        days = [picks[name].date for name in pinned & picks.keys()]
        gets_it = admits(">=2", install.versions.get("numpy", ABSENT))
        return bool(numpy_2 and gets_it and len(days) > 1 and max(days) < numpy_2.date)

    def _versions_of(self, install: Install) -> dict[str, str]:
        """Without a library's second distribution that only came along, and a Python that is only a guess."""
        versions, asked = dict(install.versions), {*install.order.wanted, *install.uncatalogued}
        for library in self._matrix.libraries.values():
            there = [name for name in library.imports if versions.get(name, ABSENT) != ABSENT]
            for name in {*there} - {*([name for name in there if name in asked] or there)[:1]}:
                del versions[name]
        if not self.installer.fresh and len(self.installer.pythons) > 1:
            del versions["python"]
        return versions

    def _stack_of(self, install: Install, versions: Mapping[str, str]) -> dict[str, str]:
        """Empty where the version of torch or of a listed library is not known."""
        subjects, linked = self._matrix.subjects, {each.name for each in self.stack.listing.entries if each.from_source}
        names = (name for name in ("torch", *self._matrix.distributions) if name in subjects or name not in linked)
        stack = {name: versions[name] for name in names if versions.get(name, ABSENT) != ABSENT}
        lost = any(name in subjects and name not in install.versions for name in self.stack.found)
        return min(self._as_cells_had_it(stack), key=len) if "torch" in stack and not lost else {}

    def _as_cells_had_it(self, stack: dict[str, str]) -> Iterator[dict[str, str]]:
        """The stack, and the same without the libraries that others bring along: these have run in the others' cell."""
        yield stack
        archive, libraries = self.adviser.archive, list(stack)[1:]
        for some in (some for size in range(1, len(libraries)) for some in itertools.combinations(libraries, size)):
            for brought in map(archive.came_along, archive.cells({name: stack[name] for name in ("torch", *some)})):
                yield {name: version for name, version in stack.items() if brought.get(name) != version}

    def _on_the_likeliest_python(self, changes: Changes) -> Install:
        """The first on which nothing has to be compiled, and which is no fault of its own. Else the best of them."""
        tried: list[tuple[tuple[bool, ...], Install]] = []
        serving = [python for python in self.installer.pythons if self._has_its_pins(python)]
        current = [python for python in serving if python not in OLD_PIP]
        for python in self.availability.best_pythons(current or serving) or self.installer.pythons[:1] or ["3.11"]:
            install = self.installer.install(changes, python)
            resolution, hazards = install.resolution, self.adviser.archive.issues.hazards_in(install.versions)
            faults = (not resolution.picks, bool(resolution.to_compile), any("python" in h.packages for h in hazards))
            tried.append((faults, install))
            if not any(faults) or resolution.gave_up:
                break
        return min(tried, key=lambda each: each[0])[1]

    def _has_its_pins(self, python: str) -> bool:
        pins = ((name, wanted) for name, wanted in self.installer.listed(python).items() if is_exact(wanted))
        return all(release.serves(python) for pin in pins if (release := self.catalogue.release(*pin)))

    def _doubts(self, install: Install, stack: Mapping[str, str]) -> Iterator[str]:
        resolution, fresh = install.resolution, self.installer.fresh
        missing = {name: wanted for name, wanted in install.uncatalogued.items() if name in self._matrix.subjects}
        for name, wanted in missing.items() if fresh or not stack else ():
            yield f"The catalogue has no release {name} {wanted}. Check the version."
        if resolution.gave_up:
            yield "The ranges leave too many combinations to try. Pin torch and the libraries."
        elif not (stack or missing or self.stack.doubts):
            yield "It does not show which torch, or which release of each library, is installed. List them."
        for name in resolution.to_compile if fresh else ():
            release = f"{name} {resolution.picks[name].version}"
            yield f"{release} has no wheel for Python {resolution.python}. pip would compile it, which often fails."
