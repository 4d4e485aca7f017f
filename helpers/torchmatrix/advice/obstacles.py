"""What stops a stack before any training: a refusal by pip, a hazard, or a companion built for another torch."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from torchmatrix.advice.installing import Changes, Install
from torchmatrix.base.wording import label
from torchmatrix.catalogue.releases import Catalogue, Metadata, version_of
from torchmatrix.catalogue.resolving import Demand
from torchmatrix.judge.verdicts import Flaw
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.known_issues import KnownIssue
from torchmatrix.matrix.ranges import ABSENT, admits, is_exact

Way = Callable[[Metadata], bool]  # whether this release of a package would be rid of an obstacle


@dataclass(frozen=True)
class Obstacle:
    flaw: Flaw
    ways: Mapping[str, Way] = field(default_factory=dict)  # for each package that could move
    add: Sequence[str] = ()  # requirements that remove it
    instead: Sequence[Changes] = ()  # whole changes, of which each removes it


def from_hazard(matrix: Matrix, hazard: KnownIssue, versions: Mapping[str, str]) -> Obstacle:
    def out_of(name: str) -> Way:
        return lambda release: not hazard.affects(matrix, {**versions, name: release.version})

    installed = [name for name, version in versions.items() if version != ABSENT]
    names = [
        next((each for each in matrix.names_of(name) if each in installed), name)
        for name in hazard.holding(matrix, versions) or ()
    ]
    has = ", ".join(f"{n} {versions[n].removesuffix('.99')}" if n in installed else f"no {n}" for n in names)
    flaw = dataclasses.replace(Flaw.of(hazard), cause=f"{hazard.cause.strip()} This stack has {has}.")
    return Obstacle(flaw, {name: out_of(name) for name in names if name != "python"}, hazard.add)


def from_compromised(matrix: Matrix, listed: Mapping[str, str]) -> Iterator[Obstacle]:
    for name, version in listed.items():
        if is_exact(version) and matrix.is_compromised(name, version):
            title = f"{name} {version} is a compromised release, and must never be installed"
            workaround = "Remove it. If it was ever imported, rebuild the environment and replace its credentials."
            yield Obstacle(Flaw(title, workaround=workaround), {name: lambda release: True})


def from_companions(catalogue: Catalogue, names: Sequence[str], versions: Mapping[str, str]) -> Iterator[Obstacle]:
    """pip keeps these together, but a second install or --no-deps does not."""
    for name in names:
        release = catalogue.release(name, versions[name]) if name in versions and "torch" in versions else None
        if release and not admits(wanted := release.range_of("torch"), torch := _final(versions["torch"])):
            fitting = built_for(catalogue, name, torch)
            flaw = Flaw(
                f"{name} {release.version} is built for torch{wanted}, and cannot be loaded with torch {torch}",
                cause="Its compiled operators load only into the torch that they were built against.",
                workaround=f"Install {name}=={fitting}." if fitting else f"Install torch{wanted}.",
            )
            yield Obstacle(flaw, {name: _declares("torch", torch), "torch": _within(wanted)})


def from_extensions(misfits: Mapping[str, str], torch: str) -> Iterator[Obstacle]:
    for name, why in misfits.items():
        again = f"pip install --force-reinstall --no-deps --no-cache-dir --no-build-isolation {name}"
        flaw = Flaw(
            f"{name} is compiled for another torch than {torch}, and cannot be loaded",
            f"{why}.",
            f"Install its build for this torch, or compile it again: {again}",
        )
        yield Obstacle(flaw)


def from_bitsandbytes(why: str) -> Flaw:
    workaround = "Upgrade bitsandbytes, or install a build of torch for a CUDA that it has."
    return Flaw("bitsandbytes has no library for torch's CUDA, so it cannot use a GPU", f"{why}.", workaround)


def from_system(place: str) -> Obstacle:
    cause = f"{place} chooses Alpine, whose C library is musl. torch has wheels only for glibc, and no source archive."
    return Obstacle(
        Flaw("Alpine has no torch, so pip refuses this file", cause, "Use an image such as python:3.11-slim.")
    )


def built_for(catalogue: Catalogue, name: str, torch: str) -> str:
    """The companion's newest release for this torch, if it has one."""
    releases = (each for each in reversed(catalogue.releases(name)) if "yanked" not in each.marks)
    return next((each.version for each in releases if (own := each.range_of("torch")) and admits(own, torch)), "")


def from_conflict(catalogue: Catalogue, install: Install, pythons: str) -> Obstacle:
    """`pythons` says in words which were tried."""
    python, demands = install.resolution.python, list({(d.name, d.by): d for d in install.resolution.conflict}.values())
    pinned = {
        name: install.versions[name] for name in install.order.wanted if install.versions.get(name, ABSENT) != ABSENT
    }
    involved = dict.fromkeys(name for each in demands for name in (each.by, each.name) if name)
    movable = [name for name in involved if install.order.wanted.get(name)] or list(
        filter(install.order.wanted.get, install.order.wanted)
    )
    ways = {name: _fits_beside(catalogue, name, pinned, demands, python) for name in movable}
    for demand in demands:
        fitting = [each for each in catalogue.releases(demand.name) if admits(demand.wanted, each.version)]
        if fitting and not any(each.serves(python) for each in fitting):
            title = f"{demand.name}{demand.wanted} has no release for {pythons} on Linux, so pip refuses this file"
            cause = f"{_asker(demand)} asks for it."
            return Obstacle(Flaw(title, cause, _pythons_of(fitting[-1])), ways)
        if fitting and all("refused" in each.marks for each in fitting) and demand.name not in install.order.not_by_pip:
            title = f"Today's pip refuses {demand.name} {fitting[-1].version}, whose metadata is not valid"
            cause = "It declares a range such as torch>=1.9.*, which pip has not accepted since 24.1."
            return Obstacle(Flaw(title, cause, "Install it with 'pip<24.1'. uv refuses it too."), ways)
    wishes = "; ".join(
        f"{_asker(each)} needs {each.name}{each.wanted}" for each in demands[:5] if each.wanted or not each.by
    )
    names = ", ".join(dict.fromkeys(each.name for each in demands))
    title = f"No release of {names} meets every requirement, so pip refuses this file"
    return Obstacle(Flaw(title, f"{wishes}."), ways)


def _pythons_of(release: Metadata) -> str:
    minors = release.wheels.split() if release.wheels != "*" else []
    serving = f"3.{minors[0]} to 3.{minors[-1]}" if minors else release.python
    return f"Use Python {serving}." if serving else ""


def _asker(demand: Demand) -> str:
    return label({demand.by: demand.by_version}) if demand.by else "The file"


def _fits_beside(
    catalogue: Catalogue, name: str, pinned: Mapping[str, str], demands: Sequence[Demand], python: str
) -> Way:
    """Only the packages of the conflict are looked at. The resolver decides on the rest."""
    of_it = [each.wanted for each in demands if each.name == name and each.by]
    by_others = {each.name: each.wanted for each in demands if each.by != name and each.name != name}

    def fits(release: Metadata) -> bool:
        own = {other: str(wanted) for other, wanted, _ in release.needs(python) if other in by_others}
        return all(admits(wanted, release.version) for wanted in of_it) and all(
            any(admits(wanted, v) and admits(by_others[other], v) for v in _versions(catalogue, other, pinned))
            for other, wanted in own.items()
        )

    return fits


def _versions(catalogue: Catalogue, name: str, pinned: Mapping[str, str]) -> list[str]:
    return [pinned[name]] if name in pinned else [each.version for each in reversed(catalogue.releases(name))]


def _declares(name: str, version: str) -> Way:
    return lambda release: admits(release.range_of(name), version)


def _within(wanted: str) -> Way:
    return lambda release: admits(wanted, release.version)


def _final(version: str) -> str:
    """A vendor's build, such as 2.1.0a0, stands for its release."""
    return version_of(version).base_version
