"""Where the matrix, the scenarios and the published results are, in a checkout and in an installed wheel."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from torchmatrix.base.errors import BadInput, MachineFault

PACKAGE = Path(__file__).resolve().parent.parent
IN_CHECKOUT = not (PACKAGE / "_shipped").is_dir()
_ROOT = PACKAGE.parent.parent if IN_CHECKOUT else PACKAGE / "_shipped"

SHIPPED_REQUIREMENTS = (_ROOT / "requirements").resolve()
SHIPPED_SCENARIOS = (_ROOT / "tests" / "scenarios").resolve()
PUBLISHED_RESULTS = _ROOT / "results"
DEFAULT_RESULTS = Path("runs")
CACHE_DATA = "torchmatrix-data"  # the subfolder of the cache that holds all but the environments


def requirements() -> Path:
    """The folder with matrix.toml and locks/."""
    return Path(os.environ.get("TORCHMATRIX_REQUIREMENTS") or SHIPPED_REQUIREMENTS).resolve()


def cache() -> Path:
    """The folder for environments, logs and whatever else can be made again."""
    if chosen := os.environ.get("TORCHMATRIX_CACHE"):
        return Path(chosen).resolve()
    usual = "~/Library/Caches" if sys.platform == "darwin" else os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    folder = Path(os.path.expanduser(usual), "torchmatrix")
    if str(folder).startswith("~"):
        raise MachineFault("This user has no home folder to keep a cache in. Set TORCHMATRIX_CACHE to a folder.")
    return folder.resolve()


def scenarios() -> Path:
    """The folder with a subfolder of scenarios for each library."""
    folder = Path(os.environ.get("TORCHMATRIX_SCENARIOS") or SHIPPED_SCENARIOS).resolve()
    if folder != SHIPPED_SCENARIOS and not folder.is_dir():
        raise BadInput(f"TORCHMATRIX_SCENARIOS names {folder}, which is not a folder. Correct it, or unset it.")
    return folder
