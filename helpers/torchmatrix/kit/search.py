"""Lets `torchmatrix search` choose a scenario's cases. A case is a list of parts, and its id joins them with +."""

from __future__ import annotations

import json
import os
import random
from collections.abc import Callable, Sequence

Case = Sequence[str]


def searched(name: str, usual: Sequence[Case], draw: Callable[[random.Random], Case]) -> list[Case]:
    """The usual cases of the test `name`. In a search they are drawn from its seed, or are those that it asks for."""
    if not (asked := json.loads(os.environ.get("TORCHMATRIX_SEARCH", "{}"))):
        return list(usual)
    if "cases" in asked:
        return list(asked["cases"].get(name, ()))
    chance = random.Random(f"{asked['seed']} {name}")
    return list(dict.fromkeys(tuple(draw(chance)) for _ in range(asked["tries"])))
