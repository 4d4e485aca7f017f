"""Lets a new environment share the files and bytecode of packages that ready environments already hold.

The files are hard links, so they take no more space, and evicting one environment never breaks another.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from torchmatrix.environments.integrity import Contents, read_marker, site_packages


def find_lenders(
    environments: Iterable[Path], kinds: Collection[str], wanted: Mapping[str, Iterable[str]]
) -> dict[str, Path]:
    """For each wanted pin, an environment of one of these kinds that installed it from a file with a wanted hash."""
    lenders = {}
    for environment in environments:
        ready = read_marker(environment)
        if ready and ready.python in kinds:
            lenders.update(
                {pin: environment for pin, hashes in ready.hashes.items() if set(hashes) <= set(wanted.get(pin, ()))}
            )
    return lenders


def borrow(pin: str, lender: Path, borrower: Path) -> bool:
    """Links one package into the borrower. Returns False, having changed nothing, if the lender's copy is damaged."""
    contents = Contents(lender)
    source, destination = contents.site, str(site_packages(borrower))
    files = _intact_files(contents, pin.partition("==")[0])
    folders = {os.path.dirname(file) for file in files}
    for folder in folders:
        os.makedirs(os.path.join(destination, folder), exist_ok=True)
    for file in files:
        try:
            os.link(os.path.join(source, file), os.path.join(destination, file))
        except FileExistsError:  # the packages of a namespace, such as nvidia, each list its __init__.py
            continue
    return bool(files)


def _intact_files(lender: Contents, name: str) -> list[str]:
    """The package's files with their bytecode, relative to site-packages. Empty if one is missing or resized."""
    recorded = lender.files_of(name)
    if next(lender.damaged(recorded, thorough=False), None):
        return []
    tag = "cpython-" + Path(lender.site).parent.name.removeprefix("python").replace(".", "")
    files = [file.path for file in recorded if not file.path.endswith(".pyc")]
    sources = (os.path.split(file) for file in files if file.endswith(".py"))
    bytecode = [os.path.join(folder, "__pycache__", f"{base[:-3]}.{tag}.pyc") for folder, base in sources]
    bytecode += [file.path for file in recorded if file.path.endswith(".pyc")]
    return [*files, *(file for file in bytecode if os.path.exists(f"{lender.site}/{file}"))]
