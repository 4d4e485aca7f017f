"""Every package of a requirements or lock file, for installing it. `check` reads only those that it judges."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.base.errors import BadInput
from torchmatrix.readers.listing import DOCKERFILE, Entry, InstallStep, Listing
from torchmatrix.readers.pasted_text import read_text
from torchmatrix.readers.recognise import read_into
from torchmatrix.readers.stack import applies

_OF_A_TORCH_BUILD = re.compile(  # torch brings those that fit it. From CUDA 13, most of NVIDIA's have no suffix
    r"nvidia-(.*-cu\d+|cuda-(cupti|nvrtc|runtime)|cu(blas|fft|file|rand|solver|sparse)|nv(jitlink|tx))"
    r"|cuda-(toolkit|bindings)|(pytorch-)?triton(-rocm)?"
)


@dataclass(frozen=True)
class PipInstall:
    requirements: Sequence[str]
    options: InstallStep


@dataclass(frozen=True)
class WholeList:
    listing: Listing

    @property
    def python(self) -> str:
        """The range that the file allows."""
        return ",".join(str(each.wanted) for each in self.listing.entries if each.name == "python" and each.wanted)

    def requirements(self, python: str) -> list[str]:
        return _on_the_index(self.listing.entries, python)

    def faults(self, python: str, old_pip: bool) -> dict[str, str]:
        """For each package whose line pip refuses, why. `requirements` has it as it was meant, or with no version."""
        refused = (each for each in self.listing.entries if each.is_refused(old_pip))
        return {each.name: each.fault for each in refused if applies(each, python)}

    @property
    def is_pips_alone(self) -> bool:
        kind = self.listing.kind
        return kind != DOCKERFILE and "conda" not in kind and not any(each.by_conda for each in self.listing.entries)

    def not_by_pip(self, python: str) -> list[str]:
        """What conda installs, which always includes setuptools, and what the image has."""
        by_conda = [each for each in (*self.listing.replaced, *self.listing.entries) if each.by_conda]
        always = self.listing.in_the_image - {"pip"} | ({"setuptools"} if by_conda else set())
        return [*_on_the_index(by_conda, python), *sorted(always)]

    def installs(self, python: str) -> list[PipInstall]:
        """pip's, in their order. There is always one."""
        by_pip = [each for each in (*self.listing.replaced, *self.listing.entries) if not each.by_conda]
        every = (
            PipInstall(_on_the_index((each for each in by_pip if each.step == number), python), options)
            for number, options in self.listing.steps.items()
        )
        return [each for each in every if each.requirements] or [PipInstall([], InstallStep())]

    def torch_build(self, python: str) -> str:
        """As its pin says or, failing that, the index of PyTorch's own that the file names."""
        pinned = (each.build for each in self.listing.entries if each.name == "torch" and applies(each, python))
        return next(filter(None, [*pinned, *(step.build for step in self.listing.steps.values())]), "")

    @property
    def indexes(self) -> list[str]:
        return self.listing.indexes

    @property
    def links(self) -> list[str]:
        """Folders, files and repositories, as they are written."""
        return self.listing.links

    @property
    def left_out(self) -> list[str]:
        """The packages of a lock or a workspace that come from no index, or from one of their own."""
        return [each.name for each in self.listing.entries if each.from_source] if not self.links else []


def _on_the_index(entries: Iterable[Entry], python: str) -> list[str]:
    """A constraint counts only for a package that is also asked for."""
    entries = [each for each in entries if each.name and applies(each, python)]
    asked = {each.name for each in entries if not each.constraint} - {"python"}
    kept = (each for each in entries if each.name in asked and not each.from_source)
    return list(dict.fromkeys(f"{e.name}{e.extras}{e.wanted}" for e in kept if not _OF_A_TORCH_BUILD.fullmatch(e.name)))


def read_whole_list(
    path: Path, extras: Collection[str] = (), of_conda: Collection[str] | None = None, on_trial: bool = False
) -> WholeList:
    """A conda file is taken only with `of_conda`: the names that are known to mean the same package on PyPI."""
    listing = Listing(["torch"], str(path), path.parent, extras, everything=True, on_trial=on_trial, of_conda=of_conda)
    read_into(listing, read_text(path))
    if "conda" in listing.kind and of_conda is None:
        raise BadInput(f"{path} is {listing.kind}, which only conda installs. Create it, and give its folder.")
    if listing.unread:
        raise BadInput(f"{listing.unread[0]} includes a URL, which is not followed. Save that file beside it.")
    return WholeList(listing)
