"""Runs uv, and tells the versions' failures from the machine's."""

from __future__ import annotations

import functools
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from torchmatrix.base.errors import MachineFault, TorchmatrixError, Uninstallable
from torchmatrix.environments.indexes import pip_settings_for_uv
from torchmatrix.machine.blame import is_machine_fault
from torchmatrix.machine.keeper import kept

# These would change what is installed, or where.
_DROPPED = re.compile(
    r"PYTHON.*|VIRTUAL_ENV|CONDA_PREFIX|UV_(PYTHON|SYSTEM_PYTHON|(BUILD_)?CONSTRAINT|OVERRIDE|EXCLUDE.*|RESOLUTION"
    r"|PRERELEASE|TORCH_BACKEND|NO_VERIFY_HASHES|REQUIRE_HASHES|COMPILE_BYTECODE|LINK_MODE|NO_CACHE|VENV_SEED)"
)
# What only an install can meet: the network, the index, or a missing compiler.
_MACHINE = re.compile(
    r"failed to (fetch|download `)|request failed|error sending request|timed out|network(?!x)|offline|dns error"
    r"|urlopen error|name or service not known|name resolution|max retries exceeded"  # in a build that downloads
    r"|not found in the (package registry|cache|provided package locations)|could not be queried|index lookups"
    r"|40[13] |permission denied|hash mismatch|signal: |command '.*(cc|\+\+)' failed: no such file|python\.h",
    re.IGNORECASE,
)
_BUILD_FAILED = re.compile(r"build backend returned an error|call to `.*` failed", re.IGNORECASE)


class Unresolvable(Uninstallable):
    """uv found no set of releases that meets the requirements."""


@functools.cache
def find_uv() -> str:
    try:
        from uv import find_uv_bin

        return find_uv_bin()
    except (ImportError, FileNotFoundError):
        program = shutil.which("uv")
    if program is None:
        raise MachineFault("uv is not installed. Run `pip install uv`, or use --here for the current environment.")
    return program


def run_uv(
    arguments: Sequence[str | Path], downloads: Path, stdin: str = "", quiet: bool = True, **overrides: str
) -> str:
    """Runs uv with `downloads` as its cache, and returns what it printed. `overrides` are variables, such as PATH."""
    environ = {name: value for name, value in os.environ.items() if not _DROPPED.fullmatch(name)}
    variables, index_arguments = pip_settings_for_uv(environ)
    environ.update(variables, UV_CACHE_DIR=str(downloads), NO_COLOR="1", UV_NO_WRAP="1", UV_LINK_MODE="hardlink")
    environ.update(overrides)
    environ.setdefault("UV_HTTP_TIMEOUT", "300")  # single wheels reach 900 MB
    command = [find_uv(), *map(str, arguments), *(index_arguments if arguments[0] == "pip" else [])]
    command += ["--quiet"] if quiet else []
    # Outside the user's project, whose pyproject.toml could add overrides and constraints.
    if Path("uv.toml").is_file():
        environ.setdefault("UV_CONFIG_FILE", str(Path("uv.toml").resolve()))
    downloads.mkdir(parents=True, exist_ok=True)
    done = subprocess.run(
        kept(command), input=stdin, env=environ, cwd=downloads.parent, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        raise blame(done.stderr)
    return done.stdout


def is_of_a_build(complaint: str) -> bool:
    """Of a source archive, whoever is at fault."""
    return bool(re.search("Failed to (download and )?build", complaint))


def blame(complaint: str) -> TorchmatrixError:
    """A failure is the versions' only where uv says so, and nothing in it points to the machine."""
    text = re.sub(r"(?<=://)[^/\s@]+@", "", complaint.strip())
    text = text if len(text) < 3000 else f"{text[:1000]}\n...\n{text[-2000:]}"
    if not is_machine_fault(complaint) and not _MACHINE.search(complaint):
        if "no solution found" in complaint.lower():
            return Unresolvable(text)
        if _BUILD_FAILED.search(complaint):
            return Uninstallable(text)
    return MachineFault(f"uv failed: {text}\nCheck the network, the index settings and the disk: `torchmatrix doctor`.")
