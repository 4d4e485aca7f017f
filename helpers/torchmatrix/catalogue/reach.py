"""How many of the surveyed public projects hold each known issue's trigger. benchmarks/reach.py counts them."""

from __future__ import annotations

import functools

import msgspec

from torchmatrix.base import paths
from torchmatrix.catalogue import files

FILE = paths.SHIPPED_REQUIREMENTS / "catalogue" / "reach.json"


class Reach(msgspec.Struct, frozen=True):
    projects: int
    found: dict[str, int]  # by the id of a known issue


@functools.cache
def load_reach() -> Reach:
    return files.read(FILE, Reach)
