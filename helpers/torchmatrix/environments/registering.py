"""Refreshes the catalogue's register from the index, and tries the source archives that pip would have to build."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor

from packaging.utils import canonicalize_version
from packaging.version import Version

from torchmatrix.base.errors import BadInput, MachineFault, Uninstallable
from torchmatrix.catalogue import files
from torchmatrix.catalogue.register import FILE, AlikeReleases
from torchmatrix.catalogue.releases import Metadata
from torchmatrix.environments.cache import Cache
from torchmatrix.environments.cataloguing import THREADS, described
from torchmatrix.environments.installer import run_uv
from torchmatrix.environments.releases import releases_of
from torchmatrix.environments.scratch import scratch_folder

# Only these are the same on every machine: a build that imports what it does not declare, and a name that is a mistake.
_UNDECLARED = re.compile(r"No module named '(torch|pkg_resources)'")
_PLACEHOLDER = re.compile(
    r"(?i)please install the `?[\w-]+`? package|package named for PyTorch|package (is deprecated|has been removed)"
)


def refresh_register(names: Collection[str], built: Collection[str], cache: Cache) -> None:
    """A build runs its package's code, so only those of `built` are tried."""
    every = list({*names, *built})
    with ThreadPoolExecutor(THREADS) as pool:
        files.write(FILE, dict(zip(every, pool.map(lambda name: _registered(name, name in built, cache), every))))


def _registered(name: str, built: bool, cache: Cache) -> list[AlikeReleases]:
    try:
        releases = [described(each, (), False, "") for each in releases_of(name)]
    except BadInput:
        return []
    errors, groups = _build_errors(name, releases, cache) if built else {}, dict[tuple[str, ...], list[str]]()
    for each in releases:
        key = (each.python, each.wheels, each.marks, errors.get(each.version, ""))
        groups.setdefault(key, []).append(canonicalize_version(each.version))
    return [AlikeReleases(" ".join(versions), *key) for key, versions in groups.items()]


def _build_errors(name: str, releases: Sequence[Metadata], cache: Cache) -> dict[str, str]:
    """The newest release is built, if it has no wheel. What it imports is expected of the older ones too."""
    final = [each for each in releases if "yanked" not in each.marks and not Version(each.version).is_prerelease]
    if not final or final[-1].wheels or "source" not in final[-1].marks:
        return {}
    try:
        with scratch_folder(cache) as work:  # as the PATH too, so that a sound build stops at the compiler
            command = ["pip", "install", "-r", "-", "--no-deps", f"--target={work}", f"--python={sys.executable}"]
            run_uv(command, work / "downloads", f"{name}=={final[-1].version}", path=str(work))
    except (Uninstallable, MachineFault) as error:
        if found := _UNDECLARED.search(str(error)):
            return {each.version: found[1] for each in releases if not each.wheels}
        return {final[-1].version: "placeholder"} if _PLACEHOLDER.search(str(error)) else {}
    return {}
