"""Finds the Python that a cell needs: on PATH, in pyenv, in conda, or through uv."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.environments.cache import Cache
from torchmatrix.environments.installer import run_uv
from torchmatrix.errors import MachineFault, TorchmatrixError

_IDENTIFY = "import platform as p, sys; print(p.python_implementation() + sys.abiflags, p.python_version())"


@dataclass(frozen=True)
class Interpreter:
    path: Path
    version: str


def find_interpreter(version: str, cache: Cache, download: bool = True) -> Interpreter:
    """A CPython whose version is `version` or starts with it. Where none is installed, uv fetches one."""
    for path in _candidates(version):
        if found := _identify(path, version):
            return found
    downloads = cache.folder("metadata")
    for fetch in (False, True) if download else (False,):
        try:
            if fetch:
                run_uv(["python", "install", "--no-bin", version], downloads)
            answer = run_uv(["python", "find", "--system", "--no-project", version], downloads, quiet=False)
        except TorchmatrixError:
            continue
        if found := _identify(Path(answer.strip()), version):
            return found
    raise MachineFault(
        f"Python {version} is not on PATH, in pyenv or in conda{', and uv could not download it' if download else ''}. "
        f"Get it with `uv python install {version}`, `pyenv install {version}` or "
        f"`conda create -n py{version} -c conda-forge python={version}`."
    )


def _candidates(version: str) -> Iterator[Path]:
    program = "python" + ".".join(version.split(".")[:2])
    home = Path(os.path.expanduser("~"))
    # pyenv's shims are slow, and fail for the versions that are not active. Its own folder is searched instead.
    yield from (Path(folder, program) for folder in os.get_exec_path() if Path(folder).name != "shims")
    yield Path(sys.base_prefix, "bin", program)
    yield from sorted(Path(os.environ.get("PYENV_ROOT") or home / ".pyenv").glob(f"versions/*/bin/{program}"))
    roots = [Path(os.environ[name]) for name in ("CONDA_PREFIX", "MAMBA_ROOT_PREFIX") if os.environ.get(name)]
    roots += [Path(os.environ["CONDA_EXE"]).parent.parent] if os.environ.get("CONDA_EXE") else []
    roots += [home / name for name in ("miniconda3", "anaconda3", "miniforge3", "micromamba", ".conda")]
    for root in [*roots, home / ".local/share/mamba", Path("/opt/conda")]:
        yield root / "bin" / program
        yield from sorted(root.glob(f"envs/*/bin/{program}"))
    registry = home / ".conda/environments.txt"
    if registry.is_file():
        yield from (Path(line, "bin", program) for line in registry.read_text(errors="replace").splitlines() if line)


def _identify(path: Path, version: str) -> Interpreter | None:
    try:
        answer = subprocess.run([path, "-I", "-S", "-c", _IDENTIFY], capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    kind, _, found = answer.strip().partition(" ")
    # Resolved, so that a cell outlives the virtual environment in which its Python was found.
    return Interpreter(path.resolve(), found) if kind == "CPython" and f"{found}.".startswith(f"{version}.") else None
