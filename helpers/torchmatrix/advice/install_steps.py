"""Installs that happen one after another, as in a Dockerfile, and the build of torch that each brings.

Any other file is one step.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from packaging.version import Version

from torchmatrix.catalogue import builds
from torchmatrix.catalogue.releases import Catalogue, Metadata
from torchmatrix.catalogue.resolving import Order, Resolution, resolve
from torchmatrix.matrix.ranges import admits, overlaps, series
from torchmatrix.readers.listing import Entry, InstallStep


@dataclass(frozen=True)
class AskedStep:
    options: InstallStep
    wanted: Mapping[str, str]
    where: str = ""


@dataclass(frozen=True)
class StepsTaken:
    resolution: Resolution
    installed_by: Mapping[str, int] = field(default_factory=dict)  # the number of each package's step
    replacements: Sequence[str] = ()  # in words, each time that torch was replaced


def take_steps(catalogue: Catalogue, order: Order, steps: Mapping[int, AskedStep], python: str) -> StepsTaken:
    """As pip does, each keeps what is installed if that fits, and replaces it otherwise."""
    picks: dict[str, Metadata] = {}
    installed_by: dict[str, int] = {}
    replacements = []
    for number, step in steps.items():
        upgraded = step.wanted if step.options.upgrades else ()
        kept = {name: each.version for name, each in picks.items() if name not in upgraded}
        limits = dict(order.constraints)
        for name, limit in _limits_of_its_index(catalogue, step).items():
            limits[name] = ",".join(filter(None, [limits.get(name), limit]))
        done = resolve(
            catalogue, dataclasses.replace(order, wanted=step.wanted, constraints=limits, installed=kept), python
        )
        if done.conflict or done.gave_up:
            return StepsTaken(done)
        new = {name: each for name, each in done.picks.items() if picks.get(name) != each}
        if "torch" in new and "torch" in picks:
            replacements.append(f"{step.where} replaces torch {picks['torch'].version} with {new['torch'].version}.")
        picks, installed_by = picks | new, installed_by | dict.fromkeys(new, number)
    return StepsTaken(Resolution(python, picks), installed_by, replacements)


def build_of(entries: Sequence[Entry], options: InstallStep, version: str, torch: str) -> str | None:
    """Of torch or a package that is compiled for it, by its own entries and the options of its install.

    Empty for PyPI's, and None where it is not known, as for conda's or a vendor's.
    """
    if named := next((each.build for each in entries if each.build), ""):
        return named if re.fullmatch(builds.NAME, named) else None
    if any(each.by_conda or each.from_source for each in entries) or Version(version).is_prerelease:
        return None
    return options.build if options.only_that_index or builds.is_on_index(options.build, torch) else ""


def _limits_of_its_index(catalogue: Catalogue, step: AskedStep) -> dict[str, str]:
    """An index of PyTorch's own ends at some release. If it has none that is wanted, another place says so.

    torchaudio ends with the same series. Its later releases declare no torch, so nothing else holds them back.
    """
    releases = catalogue.releases("torch") if step.options.only_that_index else ()
    offered = [each.version for each in releases if builds.is_on_index(step.options.build, each.version)]
    if not any(admits(step.wanted.get("torch", ""), each) for each in offered):
        return {}
    major, minor = series(offered[-1])
    limits = {"torch": f">={offered[0]},<={offered[-1]}", "torchaudio": f"<{major}.{minor + 1}"}
    return {name: limit for name, limit in limits.items() if overlaps(step.wanted.get(name, ""), limit)}
