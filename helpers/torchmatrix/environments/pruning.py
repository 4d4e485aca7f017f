"""Clears the cache of what is unfinished, damaged or over the budget."""

from __future__ import annotations

import shutil
from dataclasses import dataclass

from torchmatrix.environments.cache import Cache
from torchmatrix.environments.integrity import first_damage


@dataclass(frozen=True)
class Pruned:
    freed: int  # bytes
    size: int
    damaged: int  # environments that were removed for it
    in_use: int  # environments that would have been removed


def prune(cache: Cache) -> Pruned:
    with cache.changing():
        before = cache.size()
        cache.clear_leftovers()
        shutil.rmtree(cache.folder("metadata"), ignore_errors=True)
        broken = [each for each in cache.environments() if cache.budget and first_damage(each, thorough=False)]
        damaged = sum(cache.evict(environment) is not None for environment in broken)
        size, in_use = cache.size(), 0
        for environment in cache.environments():
            if size > cache.budget:
                freed = cache.evict(environment)
                size, in_use = size - (freed or 0), in_use + (freed is None)
        cache.remember_size(size)
    return Pruned(before - size, size, damaged, in_use)
