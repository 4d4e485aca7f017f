"""Refreshes the catalogue's register from the index, and tries the source archives that pip would have to build."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor

import msgspec
from packaging.utils import canonicalize_version

from torchmatrix.base.errors import BadInput, MachineFault, Uninstallable
from torchmatrix.catalogue import files
from torchmatrix.catalogue.register import FILE, AlikeReleases, BuildError
from torchmatrix.environments.cache import Cache
from torchmatrix.environments.cataloguing import THREADS, described
from torchmatrix.environments.installer import run_uv
from torchmatrix.environments.releases import releases_of
from torchmatrix.environments.scratch import scratch_folder

# Only these are the same on every machine.
_BUILD_ERRORS = {
    BuildError.NEEDS_TORCH: r"No module named 'torch'",
    BuildError.NEEDS_PIP: r"No module named 'pip'",
    BuildError.NEEDS_PKG_RESOURCES: r"No module named 'pkg_resources'",
    BuildError.OUTDATED_SETUP: r"error in \S+ setup command",
    BuildError.PLACEHOLDER: r"(?i)install the \S+ package|package (named for PyTorch|is deprecated|has been removed)",
}
_ALSO_OF_OLDER_RELEASES = (BuildError.NEEDS_TORCH, BuildError.NEEDS_PIP, BuildError.NEEDS_PKG_RESOURCES)


def refresh_register(names: Collection[str], builds: Sequence[str], cache: Cache) -> None:
    """A build runs its package's code, so only `builds` are tried. Each is a pin, or a name for its newest release."""
    every = list({*names, *(each.partition("==")[0] for each in builds)})
    with ThreadPoolExecutor(THREADS) as pool:
        files.write(FILE, dict(zip(every, pool.map(lambda name: _registered(name, builds, cache), every))))


def _registered(name: str, builds: Sequence[str], cache: Cache) -> list[AlikeReleases]:
    try:
        releases = [described(each) for each in releases_of(name)]
    except BadInput:
        return []
    final = [each for each in releases if "yanked" not in each.marks and not each.number.is_prerelease]
    errors: dict[str, BuildError] = {}
    for release in (each for each in final if not each.wheels):
        asked = f"{name}=={release.version}" in builds or (name in builds and release is final[-1])
        if asked and (error := _build_error(f"{name}=={release.version}", cache)):
            older = (each for each in releases if not each.wheels and each.number < release.number)
            errors |= {each.version: error for each in (release, *(older if error in _ALSO_OF_OLDER_RELEASES else ()))}
    groups: dict[AlikeReleases, list[str]] = {}
    for each in releases:
        key = AlikeReleases("", each.python, each.wheels, each.marks, errors.get(each.version))
        groups.setdefault(key, []).append(canonicalize_version(each.version))
    return [msgspec.structs.replace(key, versions=" ".join(versions)) for key, versions in groups.items()]


def _build_error(pin: str, cache: Cache) -> BuildError | None:
    try:
        with scratch_folder(cache) as work:  # as the PATH too, so that a sound build stops at the compiler
            command = ["pip", "install", "-r", "-", "--no-deps", f"--target={work}", f"--python={sys.executable}"]
            run_uv(command, work / "downloads", pin, PATH=str(work))
    except (Uninstallable, MachineFault) as error:
        return next((kind for kind, words in _BUILD_ERRORS.items() if re.search(words, str(error))), None)
    return None
