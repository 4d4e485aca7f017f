"""Releases that import a name which another package's release lacks, though their metadata allows the pair."""

from __future__ import annotations

import re
from collections.abc import Iterator

import msgspec

from torchmatrix.catalogue import files
from torchmatrix.matrix.known_issues import Harm, KnownIssue

FILE = "boundaries.json"


class ImportBoundary(msgspec.Struct, frozen=True, array_like=True):
    """One real import, and the ranges that it speaks for. They are empty where it did not confirm the suspicion."""

    version: str
    provider: str
    providers_version: str
    error: str  # empty where the import worked
    name: str = ""  # such as huggingface_hub.cached_download
    first: str = ""  # the releases that import it
    last: str = ""
    gone_from: str = ""  # the provider's series that lack it. Empty for an open end
    back_in: str = ""


class _BoundariesFile(msgspec.Struct):
    packages: dict[str, list[ImportBoundary]]


def load_boundaries() -> dict[str, list[ImportBoundary]]:
    return files.read(path, _BoundariesFile).packages if (path := files.path_of(FILE)).is_file() else {}


def boundaries_as_hazards() -> Iterator[KnownIssue]:
    for package, own in load_boundaries().items():
        yield from (_as_a_hazard(package, each) for each in own if each.name)


def error_for(name: str) -> str:
    """A pattern for the errors that a missing name gives, also where its module is missing."""
    holder, _, last = name.rpartition(".")
    modules = "|".join(re.escape(name[: dot.start()]) for dot in list(re.finditer(r"\.|$", name))[1:])
    return f"cannot import name '{last}' from '{re.escape(holder)}'|No module named '({modules})'"


def _as_a_hazard(package: str, found: ImportBoundary) -> KnownIssue:
    provider, gone, back = found.provider, found.gone_from, found.back_in
    releases = found.first if found.first == found.last else f"{found.first} to {found.last}"
    limits = [*([f">={gone}"] if gone else []), *([f"<{back}"] if back else [])]
    words = " ".join([*([f"from {gone}"] if gone else []), *([f"before {back}"] if back else [])])
    needed = f"{provider}>={back}" if back else f"{provider}<{gone}"
    return KnownIssue(
        id=f"{package}-{found.first}-imports-{found.name}" + (f"-gone-in-{gone}" if gone else ""),
        title=f"{package} {releases} cannot be imported with {provider} {words}",
        harm=Harm.STOPS,
        cause=f"It imports {found.name}, which {provider} {f'removed in {gone}' if gone else f'added in {back}'}.",
        workaround=f"Install '{needed}', or {package} {f'after {found.last}' if gone else f'before {found.first}'}.",
        error=re.compile(error_for(found.name)),
        when=({package: f">={found.first},<={found.last}", provider: ",".join(limits)},),
        common_error=True,  # the user's own code may import that name too
        add=(needed,),
    )
