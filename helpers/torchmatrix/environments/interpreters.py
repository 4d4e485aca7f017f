"""Finds the Python that a cell needs, through uv, which downloads it if the machine has none."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.base.errors import MachineFault, TorchmatrixError
from torchmatrix.environments.cache import Cache
from torchmatrix.environments.installer import run_uv


@dataclass(frozen=True)
class Interpreter:
    path: Path
    version: str


def find_interpreter(version: str, cache: Cache, download: bool = True) -> Interpreter:
    """A CPython whose version is `version` or starts with it."""
    downloads, listing = cache.folder("metadata"), ["python", "list", "--only-installed", "--output-format=json"]
    for found in json.loads(run_uv([*listing, f"cpython{version}"], downloads, quiet=False, PATH=_search_path())):
        # Resolved, so that a cell outlives the virtual environment in which its Python was found.
        return Interpreter((downloads.parent / found["path"]).resolve(), found["version"])
    if download:
        with contextlib.suppress(TorchmatrixError):
            run_uv(["python", "install", "--no-bin", version], downloads)
            return find_interpreter(version, cache, download=False)
    raise MachineFault(
        f"Python {version} is not on PATH, in pyenv or in conda{', and uv could not download it' if download else ''}. "
        f"Get it with `uv python install {version}`, `pyenv install {version}` or "
        f"`conda create -n py{version} -c conda-forge python={version}`."
    )


def _search_path() -> str:
    """uv looks only on PATH, which has just the active one of pyenv's and of conda's Pythons."""
    home = Path(os.path.expanduser("~"))
    pyenv = Path(os.environ.get("PYENV_ROOT") or home / ".pyenv").glob("versions/*")
    registry = home / ".conda/environments.txt"  # conda and mamba list each environment here
    conda = registry.read_text(errors="replace").splitlines() if registry.is_file() else []
    on_path = (folder for folder in os.get_exec_path() if Path(folder).name != "shims")  # those are slow
    return os.pathsep.join([*on_path, *(f"{prefix}/bin" for prefix in (sys.base_prefix, *sorted(pyenv), *conda))])
