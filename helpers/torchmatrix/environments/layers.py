"""Packages that no lock can hold, such as the user's own. They go into a folder in front of an environment."""

from __future__ import annotations

import json
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import Distribution
from pathlib import Path

from packaging.utils import canonicalize_name

from torchmatrix.base.errors import BadInput
from torchmatrix.base.wording import first_line
from torchmatrix.environments.cache import Cache
from torchmatrix.environments.installer import run_uv
from torchmatrix.environments.scratch import scratch_folder
from torchmatrix.environments.workspace import copy_around

_INVENTORY = """
import importlib.metadata as m, json, os, pkgutil, platform, sys
sys.path[:] = sys.argv[1:] + [entry for entry in sys.path if entry]
def about(d):
    files = (line.split(",")[0] for line in (d.read_text("RECORD") or "").splitlines())
    names = {f.split("/")[0].split(".")[0] for f in files if f.endswith((".py", ".so"))}
    place = os.path.realpath(d.locate_file("")) if d.metadata["Name"].lower().replace("-", "_") in names else ""
    return [d.metadata["Name"], d.version, sorted(names | set((d.read_text("top_level.txt") or "").split())), place]
found = [about(d) for d in m.distributions() if d.metadata["Name"]]
python = ["python", platform.python_version(), [], ""]
own = pkgutil.iter_modules([entry for entry in sys.path if "-packages" not in entry and entry not in sys.argv])
standard = [*sys.builtin_module_names, *(module.name for module in own)]
print(json.dumps([[sys.executable, os.path.realpath(sys.prefix), standard], [python, *found]]))
"""


@dataclass(frozen=True)
class Source:
    """A package that comes from a folder, a file or a link."""

    place: str  # an absolute path, or a link as pip takes it
    builds_with_torch: bool = False  # so it is built with the environment's own packages


@dataclass(frozen=True)
class CellContents:
    versions: Mapping[str, str]  # of Python and of each distribution
    modules: Mapping[str, Sequence[str]]  # the top-level ones of each distribution
    places: Mapping[str, str]  # the folder that holds each one's module. An editable install has none
    python: Path  # the program itself, where a shim was asked
    prefix: str
    standard: frozenset[str]  # the modules of the standard library


def install_source(source: Source, python: Path, layer: Path, cache: Cache) -> None:
    """Without its dependencies. A folder is built in a copy, since builds write beside their sources."""
    with scratch_folder(cache) as work:
        place = source.place
        if Path(place).is_dir():
            place = str(copy_around(Path(place), work / "copy", leave_out=("build", "*.egg-info")))
        command = ["pip", "install", f"--python={python}", f"--target={layer}", "--no-deps", "--no-sources"]
        command += ["--no-build-isolation"] if source.builds_with_torch else []
        run_uv([*command, place], cache.folder("metadata"))


def build_beside(requirement: str, python: Path, layer: Path, cache: Cache) -> list[str]:
    """Builds a release with the packages of this Python in sight, and returns what it requires.

    It is shown no GPU and no CUDA toolkit: the kernels of flash-attn would take hours, and most of the memory.
    """
    with scratch_folder(cache) as work:  # uv's usual cache would give back what was built for another torch
        command = ["pip", "install", f"--python={python}", f"--target={layer}", "--no-deps", "--no-build-isolation"]
        flags = {name: f"{os.environ.get(name, '')} -g0" for name in ("CFLAGS", "CXXFLAGS")}  # debug symbols are slow
        hidden = {"CUDA_VISIBLE_DEVICES": "", "CUDA_HOME": str(work)}
        run_uv([*command, "-r", "-"], work / "downloads", requirement, True, **flags, **hidden)
    return Distribution.at(next(layer.glob("*.dist-info"))).requires or []


def metadata_of(source: Source, python: Path, cache: Cache) -> Mapping[str, list[str]]:
    """The fields of its METADATA."""
    with scratch_folder(cache) as layer:
        install_source(source, python, layer, cache)
        fields = Distribution.at(next(layer.glob("*.dist-info"))).metadata
        return {key: fields.get_all(key, []) for key in ("Name", "Requires-Python", "Requires-Dist", "Provides-Extra")}


def install_missing(wanted: Sequence[str], python: Path, layer: Path, cache: Cache) -> None:
    """Whatever the user's own environment lacks of these requirements. Its torch stays, whatever they ask for."""
    installed = {name: version for name, version in inventory_of(python, own=True).versions.items() if name != "python"}
    with scratch_folder(cache) as work:
        pins, overrides = work / "pins.txt", work / "overrides.txt"
        pins.write_text("".join(f"{name}=={version}\n" for name, version in installed.items()))  # uv keeps to them
        overrides.write_text("torch ; python_version < '0'\n")
        command = ["pip", "compile", "-", f"--python={python}", f"--overrides={overrides}", "-o", str(pins)]
        run_uv(command, cache.folder("metadata"), "\n".join(wanted))
        chosen = re.findall(r"^([\w.-]+)==([^\s;]+)", pins.read_text(), re.MULTILINE)
    missing = [f"{name}=={version}" for name, version in chosen if installed.get(name, "").split("+")[0] != version]
    if missing:
        command = ["pip", "install", f"--python={python}", f"--target={layer}", "--no-deps", "-r", "-"]
        run_uv(command, cache.folder("metadata"), "\n".join(missing))


def inventory_of(python: Path, layers: Sequence[Path] = (), own: bool = False) -> CellContents:
    """What this Python would import. Asking changes nothing. The user's `own` may have packages in their home too."""
    command = [str(python), "-E" if own else "-I", "-B", "-c", _INVENTORY, *map(str, layers)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    if done.returncode or not done.stdout.strip().endswith("]]"):
        said = first_line(done.stderr.strip().rpartition("\n")[2]) or "it gave no list of packages"
        raise BadInput(f"{python} is not a working Python of 3.8 or later: {said}. Give another environment.")
    (program, prefix, standard), listed = json.loads(done.stdout.splitlines()[-1])
    found = {canonicalize_name(name): rest for name, *rest in listed[::-1]}  # the first on the path wins
    return CellContents(
        versions={name: version for name, (version, _, _) in found.items()},
        modules={name: modules for name, (_, modules, _) in found.items()},
        places={name: place for name, (_, _, place) in found.items() if place},
        python=Path(program),
        prefix=prefix,
        standard=frozenset(standard),
    )
