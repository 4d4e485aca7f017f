"""The stack of an environment that is installed on this machine."""

from __future__ import annotations

import dataclasses
import importlib.metadata
import os
import platform
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from torchmatrix.base.errors import BadInput
from torchmatrix.catalogue.builds import with_driver
from torchmatrix.machine.hardware import find_gpus
from torchmatrix.readers.listing import Listing
from torchmatrix.readers.platforms import other_platforms
from torchmatrix.readers.stack import Stack, settle


def is_a_virtual_environment(folder: Path) -> bool:
    return os.path.isfile(folder / "pyvenv.cfg")


def read_installed(listing: Listing, subjects: Sequence[str], folder: Path | None) -> Stack:
    """Of a virtual environment, or without one, of the environment that runs torchmatrix. Nothing in it is run."""
    from torchmatrix.readers.extensions import misfits, without_gpu_code  # pyelftools is slow to import

    places = sorted(folder.glob("lib/python3*/site-packages")) if folder else []
    listing.kind, listing.resolved = "a virtual environment" if folder else f"Python at {sys.prefix}", True
    python = re.sub(r"[^\d.]", "", places[0].parent.name) if places else platform.python_version().rstrip("+")
    listing.add_loose("python", python, listing.source)
    every = importlib.metadata.distributions(path=list(map(str, places)) if folder else sys.path)
    # The first on the path is the one that Python finds.
    installed: dict[str, importlib.metadata.Distribution] = {}
    for found in every:
        if (name := canonicalize_name((fields := found.metadata)["Name"] or "")) and name not in installed:
            installed[name], origin = found, found.read_text("direct_url.json") or ""
            # conda's builds name the folder that they were built in, and are releases all the same.
            from_source = '"vcs_info"' in origin or bool(re.search(r'"editable": ?true', origin))
            by_conda = "conda" in (found.read_text("INSTALLER") or "")
            listing.add(name, f"=={fields['Version']}", listing.source, from_source=from_source, by_conda=by_conda)
    if not installed.keys() & {*subjects}:
        raise BadInput(
            f"torch is not installed in this environment ({folder or sys.prefix}). "
            "For another one, give its folder, or run `pip freeze --all | torchmatrix check -` there."
        )
    torch = installed["torch"].version if "torch" in installed else ""
    newest = max(find_gpus().gpus, key=lambda gpu: gpu.capability, default=None)
    capability = int("".join(map(str, newest.capability)) or 0) if newest else 0
    return dataclasses.replace(
        settle(listing, subjects),
        complete=True,
        platforms=other_platforms(f"OS: {platform.system()}\ntorch=={torch}"),
        gpu=with_driver(newest.name, capability, newest.driver) if newest else None,
        misfits=misfits(installed),
        bitsandbytes_misfit=without_gpu_code(installed),
    )
