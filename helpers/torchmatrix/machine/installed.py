"""The versions of installed packages, read without importing them."""

from __future__ import annotations

import functools
import importlib.metadata
import importlib.util
import os
import re
import sys
from pathlib import Path

from packaging.version import Version

from torchmatrix.base import paths
from torchmatrix.inject.gpus import served

# By which a run tells its cells the matrix's libraries: "name,other-name next". `colossalai run` would mangle quotes.
LIBRARIES = "TORCHMATRIX_LIBRARIES"


@functools.cache
def library_names() -> dict[str, list[str]]:
    """Each library of the shipped matrix and of the one in use, with the distributions that it is published as."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib  # pytest brings it
    shipped = tomllib.loads((paths.SHIPPED_REQUIREMENTS / "matrix.toml").read_text(encoding="utf-8"))["libraries"]
    names = {name: [name, *table.get("also-published-as", ())] for name, table in shipped.items()}
    given = (library.split(",") for library in os.environ.get(LIBRARIES, "").split())
    return {**names, **{distributions[0]: distributions for distributions in given}}


def release_of(text: str) -> Version:
    """The release that a nightly or vendor build belongs to: 2.1.0 for 2.1.0a0+32f93b1."""
    digits = re.match(r"v?(\d+(?:\.\d+)*)", text.strip())
    if digits is None:
        raise ValueError(f"{text!r} is not a version")
    return Version(digits[1])


@functools.cache
def installed_version(name: str) -> str | None:
    for distribution in library_names().get(name, [name]):
        try:
            return importlib.metadata.version(distribution)
        except importlib.metadata.PackageNotFoundError:
            continue
    version = getattr(sys.modules.get(name), "__version__", None)  # a source tree on the path
    return str(version) if version else None


def torch_is_cpu_only() -> bool:
    return bool(re.search(r"^cuda\b.*= None", _about_torch(), re.MULTILINE))


def torch_cuda() -> str | None:
    """The CUDA that the installed torch was built for, such as "12.1"."""
    built_for = re.search(r"""^cuda\b.*= ['"]([\d.]+)""", _about_torch(), re.MULTILINE)
    return built_for[1] if built_for else None


def require_served_torch() -> None:
    """Raises unless the simulated GPUs serve the installed torch."""
    version, cuda = installed_version("torch"), torch_cuda()
    if version is None:
        raise served.refusal("an environment without torch")
    if not served.serves(version, cuda):
        raise served.refusal(f"torch {version}, built {f'for CUDA {cuda}' if cuda else 'without CUDA'}")


def _about_torch() -> str:
    spec = importlib.util.find_spec("torch")
    about = Path(spec.origin).with_name("version.py") if spec and spec.origin else None
    return about.read_text() if about and about.exists() else ""
