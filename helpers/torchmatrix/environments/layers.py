"""Packages that no lock can hold, such as the user's own. They go into a folder in front of an environment."""

from __future__ import annotations

import json
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import Distribution
from pathlib import Path

from packaging.utils import canonicalize_name

from torchmatrix.environments.cache import Cache
from torchmatrix.environments.installer import run_uv
from torchmatrix.environments.scratch import scratch_folder
from torchmatrix.environments.workspace import copy_around
from torchmatrix.errors import BadInput
from torchmatrix.wording import first_line

_INVENTORY = """
import importlib.metadata as m, json, platform, sys
sys.path[:0] = sys.argv[1:]
def modules(d):
    files = (line.split(",")[0] for line in (d.read_text("RECORD") or "").splitlines())
    names = {f.split("/")[0].split(".")[0] for f in files if f.endswith((".py", ".so"))}
    return sorted(names | set((d.read_text("top_level.txt") or "").split()))
found = [[d.metadata["Name"], d.version, modules(d)] for d in m.distributions() if d.metadata["Name"]]
print(json.dumps([["python", platform.python_version(), []], *found]))
"""


@dataclass(frozen=True)
class Source:
    """A package that comes from a folder, a file or a link."""

    place: str  # an absolute path, or a link as pip takes it
    builds_with_torch: bool = False  # so it is built with the environment's own packages


@dataclass(frozen=True)
class Inventory:
    versions: Mapping[str, str]  # of Python and of each distribution
    modules: Mapping[str, Sequence[str]]  # the top-level ones of each distribution


def install_source(source: Source, python: Path, layer: Path, cache: Cache) -> None:
    """Without its dependencies. A folder is built in a copy, since builds write beside their sources."""
    with scratch_folder(cache) as work:
        place = source.place
        if Path(place).is_dir():
            place = str(copy_around(Path(place), work / "copy", leave_out=("build", "*.egg-info")))
        command = ["pip", "install", f"--python={python}", f"--target={layer}", "--no-deps", "--no-sources"]
        command += ["--no-build-isolation"] if source.builds_with_torch else []
        run_uv([*command, place], cache.folder("metadata"))


def metadata_of(source: Source, python: Path, cache: Cache) -> Mapping[str, list[str]]:
    """The fields of its METADATA."""
    with scratch_folder(cache) as layer:
        install_source(source, python, layer, cache)
        fields = Distribution.at(next(layer.glob("*.dist-info"))).metadata
        return {key: fields.get_all(key, []) for key in ("Name", "Requires-Python", "Requires-Dist", "Provides-Extra")}


def install_missing(wanted: Sequence[str], python: Path, layer: Path, cache: Cache) -> None:
    """Whatever the user's own environment lacks of these requirements. Its torch stays, whatever they ask for."""
    installed = {name: version for name, version in inventory_of(python).versions.items() if name != "python"}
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


def inventory_of(python: Path, layers: Sequence[Path] = ()) -> Inventory:
    """What this Python would import. Asking changes nothing in its environment."""
    command = [str(python), "-I", "-B", "-c", _INVENTORY, *map(str, layers)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    if done.returncode or not done.stdout.strip().endswith("]]"):
        said = first_line(done.stderr.strip().rpartition("\n")[2]) or "it gave no list of packages"
        raise BadInput(f"{python} is not a working Python of 3.8 or later: {said}. Give another environment.")
    found = json.loads(done.stdout.splitlines()[-1])[::-1]  # the first on the path wins
    return Inventory(
        {canonicalize_name(name): version for name, version, _ in found},
        {canonicalize_name(name): modules for name, _, modules in found},
    )
