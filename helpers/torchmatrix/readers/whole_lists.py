"""Every package of a requirements or lock file, for installing it. `check` reads only those that it judges."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.base.errors import BadInput
from torchmatrix.readers.listing import Entry, Listing
from torchmatrix.readers.pasted_text import read_text
from torchmatrix.readers.recognise import read_into
from torchmatrix.readers.stack import applies

_OF_A_TORCH_BUILD = re.compile(r"nvidia-.*-cu\d+|(pytorch-)?triton(-rocm)?")  # torch brings those that fit it


@dataclass(frozen=True)
class WholeList:
    listing: Listing

    @property
    def python(self) -> str:
        """The range that the file allows."""
        return ",".join(str(each.wanted) for each in self.listing.entries if each.name == "python" and each.wanted)

    def requirements(self, python: str) -> list[str]:
        """Those on the index. A constraint counts only for a package that is also asked for."""
        entries = [each for each in self.listing.entries if each.name and applies(each, python)]
        asked = {each.name for each in entries if not each.constraint} - {"python"}
        kept = (each for each in entries if each.name in asked and not each.from_source)
        return list(dict.fromkeys(self._text(each) for each in kept if not _OF_A_TORCH_BUILD.fullmatch(each.name)))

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
        """A lock's packages that come from no index."""
        return [each.name for each in self.listing.entries if each.from_source] if not self.links else []

    def _text(self, entry: Entry) -> str:
        return f"{entry.name}{entry.extras}{entry.wanted}"


def read_whole_list(path: Path, extras: Collection[str] = ()) -> WholeList:
    listing = Listing(["torch"], str(path), path.parent, extras, everything=True)
    read_into(listing, read_text(path))
    if "conda" in listing.kind:
        raise BadInput(f"{path} is {listing.kind}, which only conda installs. Create it, and give its folder.")
    if listing.unread:
        raise BadInput(f"{listing.unread[0]} includes a URL, which is not followed. Save that file beside it.")
    return WholeList(listing)
