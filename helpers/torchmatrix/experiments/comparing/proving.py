"""Proves from what a run reported that it used the side that was asked for. Otherwise both may have run the same."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from torchmatrix.base.errors import BadInput
from torchmatrix.experiments.comparing.recording import ReadySide
from torchmatrix.results.traces import About


def require_its_environment(side: ReadySide, abouts: Sequence[About], theirs: Mapping[str, str]) -> None:
    """`theirs` are the other side's versions. A side that was not named may choose its own Python."""
    inventory = side.inventory
    for about in abouts if side.asked else ():
        if about.prefix != inventory.prefix:
            raise BadInput(
                f"{side.name} should train in {side.asked}, and the command ran the Python of {about.prefix}. Take "
                "`source .../activate`, `conda activate`, `uv run` or the path to a Python out of it: torchmatrix puts "
                "each side's `python` first on PATH."
            )
        torch, build = about.modules.get("torch", ""), side.installation.build
        if build and torch.partition("+")[2] != build:  # the usual index's wheels name their build only in here
            raise BadInput(
                f"{side.name} should train with the {build} build of torch, and the command imported torch {torch}. "
                "Name an index that has that build, or give an environment that has it as the side."
            )
        for name, version in inventory.versions.items():
            module = next((top for top in inventory.modules.get(name, ()) if top == name.replace("-", "_")), "")
            if version == theirs.get(name, version) or module not in about.places:
                continue
            is_elsewhere = name in inventory.places and about.places[module] != inventory.places[name]
            if is_elsewhere or about.modules[module] == theirs[name]:
                raise BadInput(
                    f"{side.name} should train with {name} {version}, and the command imported {module} "
                    f"{about.modules[module]} from {about.places[module]}. Take that folder off PYTHONPATH, and any "
                    "`pip install` out of the command."
                )


def require_its_revision(side: ReadySide, abouts: Sequence[About], modules: Collection[str], seen_at: Path) -> None:
    """`modules` are those whose files differ between the commits. The run sees its commit's checkout at `seen_at`."""
    assert side.revision
    root = Path(side.revision.changes.root)
    for name, place in ((name, Path(each.places[name])) for each in abouts for name in modules if name in each.places):
        is_an_installed_copy = place.name.endswith("-packages") and (place / name).exists()
        is_the_working_tree = place.is_relative_to(root) and not place.is_relative_to(seen_at)
        if (is_an_installed_copy and _is_a_package(root, name)) or (is_the_working_tree and not is_an_installed_copy):
            raise BadInput(
                f"{side.name} should train with {name} of {side.revision}, and the command imported the one in "
                f"{place}. Add --project DIR, which installs each commit's own."
            )


def _is_a_package(root: Path, name: str) -> bool:
    """A folder of scripts may be named like a library, as datasets/ often is."""
    return any((root / folder / name / "__init__.py").is_file() for folder in ("", "src", "lib"))
