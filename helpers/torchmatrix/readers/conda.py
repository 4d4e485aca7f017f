"""conda's names and match specs, such as pytorch::pytorch=1.13.1=py3.10_cuda11.7_0."""

from __future__ import annotations

import re

from packaging.utils import canonicalize_name

from torchmatrix.base.errors import BadInput
from torchmatrix.readers.listing import NAME, Listing

_SPEC = re.compile(rf"(?:\S+::)?({NAME})\s*(?:\[(.*)\]|(.*))")


def index_name(name: str) -> str:
    return "torch" if name.replace("_", "-") in ("pytorch", "pytorch-cpu", "pytorch-gpu") else name


def read_spec(listing: Listing, text: str, where: str) -> None:
    spec = _SPEC.fullmatch(" ".join(text.lower().split()))
    if spec is None:
        return
    name, by_conda = index_name(spec[1]), not text.endswith("=pypi_0")  # as an export marks pip's packages
    if by_conda and listing.of_conda is not None and canonicalize_name(name) not in listing.of_conda:
        return
    keyword = re.search(r"version ?= ?(?:['\"]([^'\"]*)|([^,]*))", spec[2] or "")
    rest = (keyword[1] or keyword[2] or "") if keyword else (spec[3] or "").partition("[")[0]
    # The build follows the version, after a space or an equals sign.
    wanted = re.split(r"(?<=[\w*])[= ]", re.sub(r" ?(,|\|) ?|([<>=]) ", r"\1\2", rest))[0]
    if "|" in wanted and listing.matters(name):
        raise BadInput(f"{where} gives {name} a choice of ranges. Keep one of them, or give `conda list`'s output.")
    if re.match(r"==|[<>!~]", wanted):
        listing.add(name, wanted, where, by_conda=by_conda)
    else:
        listing.add_loose(name, wanted.removeprefix("="), where, by_conda=by_conda)
