"""The generators of Python, NumPy and torch: seeding them for --seed, and telling their states apart."""

from __future__ import annotations

import functools
import itertools
import os
import random
import sys
import zlib
from collections.abc import Collection
from typing import Any

from torchmatrix.inject.hooks import around_import

_FROM_THE_SYSTEM: set[int] = set()  # the seed that torch began with


def seed_everything(seed: int) -> None:
    random.seed(seed)
    os.register_at_fork(after_in_child=lambda: random.seed(seed))  # Python seeds each fork from the system
    around_import("numpy.random", lambda: None, lambda: _seed_numpy(seed))


def start_torch(seed: int | None) -> None:
    _FROM_THE_SYSTEM.add(sys.modules["torch"].initial_seed())
    if seed is not None:
        sys.modules["torch"].manual_seed(seed)


def was_torch_seeded() -> bool:
    return sys.modules["torch"].initial_seed() not in _FROM_THE_SYSTEM


def _seed_numpy(seed: int) -> None:
    numpy_random: Any = sys.modules["numpy.random"]
    numpy_random.seed(seed)
    make, numbers = numpy_random.default_rng, itertools.count()

    @functools.wraps(make)
    def default_rng(seed: Any = None, _chosen: int = seed) -> Any:
        return make([_chosen, next(numbers)] if seed is None else seed)

    numpy_random.default_rng = default_rng


def states(gpus: Collection[int]) -> dict[str, str]:
    """A short mark for each global generator's state, the same on every version."""
    torch: Any = sys.modules["torch"]
    twin = torch.Generator()
    twin.set_state(torch.get_rng_state())
    marks = {"torch": f"{int(torch.randint(1 << 24, (), generator=twin, device='cpu')):x}"}
    if gpus:  # the seed and the offset of each
        marks["torch.cuda"] = "+".join(bytes(torch.cuda.get_rng_state(n)[-16:].tolist()).hex() for n in sorted(gpus))
    # A Mersenne Twister that has never been drawn from stands at the end of its 624 words.
    if (python := random.getstate()[1])[-1] < 624:
        marks["random"] = f"{hash(python):x}"
    state: Any = getattr(sys.modules.get("numpy.random"), "get_state", tuple)()
    if isinstance(state, tuple) and state and state[2] < 623:
        marks["numpy"] = f"{zlib.crc32(state[1].tobytes()):x}-{state[2]}"
    return marks
