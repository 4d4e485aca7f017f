"""The versions that a stack has once it is installed: pip's picks for a file, or those that a list shows."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.version import Version

from torchmatrix.advice.archive import Archive
from torchmatrix.advice.install_steps import AskedStep, build_of, take_steps
from torchmatrix.base.wording import count
from torchmatrix.catalogue import builds
from torchmatrix.catalogue.files import has_catalogue
from torchmatrix.catalogue.releases import PYTHONS, Catalogue, Metadata, load_catalogue
from torchmatrix.catalogue.resolving import Order, Resolution
from torchmatrix.catalogue.settings import load_settings
from torchmatrix.matrix.ranges import ABSENT, admits, as_specifier, is_exact, lies_within, overlaps
from torchmatrix.readers.listing import DOCKERFILE, FROZEN, INSTALL_LOG, LOCK, REPORT, Entry, InstallStep
from torchmatrix.readers.stack import Stack, in_order_of_use, surely_applies

Changes = Mapping[str, str]  # a version or a range for each package, in place of what the stack has
BUILD = "+build"  # among changes, the build of torch and of the packages that are compiled for it. Empty for PyPI's

OLD_PIP = ("3.6", "3.7")  # pip 24.1, which refuses some old metadata, does not run on them
_NO_PACKAGE = {"python", "pip", "wheel", "cudatoolkit", "pytorch-cuda", "cpuonly"}  # that could bring another along
_OF_TORCH = re.compile(r"nvidia-.*|cuda-.*|filelock|jinja2|markupsafe|mpmath|networkx|sympy")  # its own dependencies


@dataclass(frozen=True)
class Install:
    order: Order
    resolution: Resolution
    versions: Mapping[str, str] = field(default_factory=dict)  # with "0" for what is known to be absent
    uncatalogued: Mapping[str, str] = field(default_factory=dict)  # the ranges that no release in the catalogue meets
    builds: Mapping[str, str] = field(default_factory=dict)  # where they are known. Empty for PyPI's
    replacements: Sequence[str] = ()  # in words, where a later install replaces torch


class Installer:
    def __init__(self, stack: Stack, catalogue: Catalogue) -> None:
        listing = stack.listing
        self.stack, self.catalogue, self._listing = stack, catalogue, listing
        # `pip freeze` leaves out pip and setuptools. A list that has pip is of a whole environment.
        self.fresh = (
            not stack.resolved or listing.is_kept_for_pip or (listing.kind == FROZEN and "pip" not in listing.seen)
        )
        self._is_installed = stack.resolved and not listing.is_kept_for_pip  # so no conflict among its pins stops it
        partial = listing.kind in (REPORT, INSTALL_LOG) or "typing-extensions" not in listing.seen
        self.whole = stack.complete or (not self.fresh and not partial)
        self.strangers = listing.seen - {*catalogue.names} - _NO_PACKAGE
        self.packages = {name for name in listing.seen - _NO_PACKAGE if not _OF_TORCH.fullmatch(name)}
        self._compiled = ("torch", *load_settings().built_for_torch)
        # A requirements file cannot choose the pip that installs it. An image or a conda environment can.
        own_pip = [
            str(e.wanted) for e in listing.entries if e.name == "pip" and (e.by_conda or listing.kind == DOCKERFILE)
        ]
        self._old_pip = "pip" in listing.in_the_image or any(each and lies_within(each, "<24.1") for each in own_pip)
        self.named_python = stack.found.get("python", "")
        fitting = [python for python in reversed(PYTHONS) if overlaps(self.named_python, f"=={python}.*")]
        self.pythons = in_order_of_use(sorted(fitting, key=lambda each: (each in OLD_PIP, abs(int(each[2:]) - 11))))

    def has_an_old_pip(self, python: str) -> bool:
        """From before 24.1, which takes metadata and limits that a current one refuses."""
        return self._old_pip or python in OLD_PIP

    def install(self, changes: Changes, python: str) -> Install:
        entries, build = self._entries(python), changes.get(BUILD)
        changes = {name: wanted for name, wanted in changes.items() if name != BUILD}
        asked = {**self._ranges([each for each in entries if not each.constraint]), **changes}
        asked |= {} if "torch" in asked else {"torch": ""}
        # Nearly every package that the catalogue lacks brings NumPy along.
        asked |= {"numpy": ""} if self.fresh and self.strangers and "numpy" not in asked else {}
        missing = {name: wanted for name, wanted in asked.items() if not self._is_catalogued(name, wanted)}
        unknown = {*missing, *(each.name for each in entries if each.from_source and each.name not in changes)}
        unknown |= {name for name in self._listing.in_the_image if not asked.get(name)}
        unknown |= set() if self.fresh else {*self.catalogue.names} - {*asked}
        together = [name for name in asked if self._is_installed and is_exact(asked[name]) and name not in changes]
        lenient = not self.fresh or self.has_an_old_pip(python)
        not_by_pip = {each.name for each in entries if each.by_conda or lenient}
        limits = self._ranges([each for each in entries if each.constraint])
        order = Order(
            wanted={name: as_specifier(wanted) for name, wanted in asked.items() if name not in unknown},
            extras={each.name: _extras(each) for each in entries if each.extras and not self.stack.resolved},
            constraints={name: as_specifier(wanted) for name, wanted in {**limits, **changes}.items()},
            together=together,
            left_alone=unknown,
            not_by_pip=not_by_pip - {*changes},
        )
        taken = take_steps(self.catalogue, order, self._steps(order, entries, changes, build), python)
        versions = {**self._absent(asked, unknown), **taken.resolution.versions}
        versions |= {name: each for name, each in asked.items() if is_exact(each) and not taken.installed_by.get(name)}
        versions |= {"python": self.named_python if is_exact(self.named_python) else f"{python}.99"}
        named = self._builds(entries, versions, taken.installed_by)
        if build is not None or changes.keys() & named.keys():  # a mend installs them together
            named = dict.fromkeys(named, named.get("torch") if build is None else build)
        known = {name: each for name, each in named.items() if each is not None}
        return Install(order, taken.resolution, versions, missing, known, taken.replacements)

    def _steps(
        self, order: Order, entries: Sequence[Entry], changes: Changes, build: str | None
    ) -> dict[int, AskedStep]:
        """A change takes the place of its package's own line. The last step asks for what no line names."""
        earlier = [] if "torch" in changes else self._listing.replaced
        asking = [each for each in (*earlier, *entries) if not each.constraint and each.name in order.wanted]
        numbers, steps = sorted({each.step for each in asking}) or [0], {}
        unlisted = order.wanted.keys() - {each.name for each in asking}
        for number in numbers:
            own, options = [each for each in asking if each.step == number], self._listing.steps[number]
            ranges = self._ranges(own) | dict.fromkeys(unlisted if number == numbers[-1] else (), "")
            wanted = {name: as_specifier(changes.get(name, ranges[name])) for name in order.wanted if name in ranges}
            if build is not None:
                options = InstallStep(build, bool(build), options.upgrades)
            steps[number] = AskedStep(options, wanted, own[0].where if own else "")
        return steps

    def _builds(
        self, entries: Sequence[Entry], versions: Mapping[str, str], steps: Mapping[str, int]
    ) -> dict[str, str | None]:
        """Of torch, and of each installed package that is compiled for it."""
        found, torch = {}, versions.get("torch", ABSENT)
        by_conda = any(each.by_conda for each in entries if each.name == "torch")
        for name in (name for name in self._compiled if versions.get(name, ABSENT) != ABSENT):
            number = steps.get(name, 0)
            own = [each for each in entries if each.name == name and (each.step == number or name not in steps)]
            build = build_of(own, self._listing.steps[number], versions[name], torch)
            # It comes from wherever torch does: from conda, or from an index that only the command line names.
            follows_torch = name != "torch" and (by_conda or not (self.stack.resolved or number))
            found[name] = build or (None if follows_torch else build)
        return found

    def listed(self, python: str) -> dict[str, str]:
        """What the stack itself says of each package."""
        return self._ranges([each for each in self._entries(python) if not each.constraint])

    def assumptions(self, python: str) -> Iterator[str]:
        """What the forecast of a fresh install takes for granted."""
        yield "a pip from before 24.1" if self.has_an_old_pip(python) else "a current pip"
        kept = ", ".join(sorted(self._listing.in_the_image - {"pip"}))
        yield f"the image's own {kept}" if kept else "an empty environment"
        yield f"Python {python}{'' if len(self.pythons) == 1 else ' (--python names another)'}"
        yield "Linux on x86-64"
        if any(each.by_conda and each.name != "python" for each in self._listing.entries) and not kept:
            yield "conda packages that declare what PyPI's do"
        if self.strangers and not self.stack.resolved:
            yield f"no limits from {count(len(self.strangers), 'listed package')} outside the catalogue"

    def _entries(self, python: str) -> list[Entry]:
        names = {*self.catalogue.names}
        return [each for each in self._listing.entries if each.name in names and surely_applies(each, python)]

    def _ranges(self, entries: Sequence[Entry]) -> dict[str, str]:
        ranges: dict[str, list[str]] = {}
        for entry in entries:
            ranges.setdefault(entry.name, []).extend(map(str, entry.wanted))
        found = {name: self._one_range(clauses) for name, clauses in ranges.items()}
        settled = self.stack.exact if self._listing.kind == LOCK else {}
        return {name: settled.get(name, wanted) for name, wanted in found.items()}

    def _one_range(self, clauses: Sequence[str]) -> str:
        exact = [clause[2:] for clause in clauses if clause.startswith("==") and "*" not in clause]
        wanted = ",".join(dict.fromkeys(clauses))
        # A list of what is installed may show two copies. The first is the one that Python finds.
        return exact[0] if exact and (self._is_installed or admits(wanted, exact[0])) else wanted

    def _is_catalogued(self, name: str, wanted: str) -> bool:
        """A range that nothing can meet is the resolver's to report."""
        releases = reversed(self.catalogue.releases(name))
        return any(admits(wanted, each.version) for each in releases) or not overlaps(wanted, wanted)

    def _absent(self, asked: Changes, unknown: set[str]) -> dict[str, str]:
        if not self.fresh:
            return {name: ABSENT for name in self.catalogue.names if self.whole and name not in asked}
        # A package that the catalogue lacks may bring any other along. setuptools is then new, which is no better.
        candidates = ["setuptools"] if self.strangers and not self.stack.resolved else self.catalogue.names
        return {name: ABSENT for name in candidates if name not in unknown and name in self.catalogue.names}


def catalogue_for(archive: Archive, stack: Stack) -> Catalogue:
    """The catalogue, and for torch or a library that it lacks, the releases that the matrix and the results know."""
    matrix, catalogue = archive.matrix, load_catalogue() if has_catalogue() else Catalogue("", {})
    for name in {"torch", *matrix.distributions} & {"torch", *stack.found} - {*catalogue.names}:
        versions = {*archive.measured_versions(name), *filter(None, [stack.exact.get(name)])}
        versions |= {*(matrix.torch if name == "torch" else matrix.distributions[name].versions)}
        needs = {each: () if name == "torch" else (f"torch{archive.declared(name, each)}",) for each in versions}
        catalogue.add(name, [Metadata(each, "", "", "*", needs[each]) for each in sorted(versions, key=Version)])
    return catalogue


def pip_command(requirements: Sequence[str], build: str = "") -> str:
    """With a build, its index is named too."""
    return shlex.join(
        ["pip", "install", *requirements, *(["--extra-index-url", builds.index_of(build)] if build else [])]
    )


def _extras(entry: Entry) -> frozenset[str]:
    return frozenset(filter(None, entry.extras.strip("[]").replace(" ", "").replace("_", "-").split(",")))
