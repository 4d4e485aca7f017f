"""Time and CUDA memory, as a rank sees them."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable

import torch
import torch.distributed as dist

from torchmatrix.ranks.world import World

_WATCHDOG_SECONDS = 0.3  # NCCL's watchdog looks every 0.1 s


def clock(world: World) -> float:
    if world.gpus:
        torch.cuda.synchronize(world.device)
    return time.perf_counter()


def time_of(world: World, work: Callable[[], object]) -> float:
    start = clock(world)
    work()
    return clock(world) - start


def interleave(
    world: World, actual: Callable[[], object], reference: Callable[[], object], rounds: int
) -> list[tuple[float, float]]:
    """Pairs of (actual, reference) seconds. The sides take turns to go first, and two warm-up rounds are dropped."""
    pairs = []
    for number in range(rounds + 2):
        order = (actual, reference) if number % 2 else (reference, actual)
        seconds = {work: time_of(world, work) for work in order}
        pairs.append((seconds[actual], seconds[reference]))
    return pairs[2:]


class CudaMemory:
    """Bytes allocated since this object was made. Use it on every rank alike."""

    def __init__(self, world: World) -> None:
        self._device = world.device
        _release_what_is_finished()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(self._device)
        self._before: int = torch.cuda.memory_allocated(self._device)

    def now(self) -> int:
        _release_what_is_finished()
        return int(torch.cuda.memory_allocated(self._device)) - self._before

    def peak(self) -> int:
        return int(torch.cuda.max_memory_allocated(self._device)) - self._before


def _release_what_is_finished() -> None:
    """From torch 2.8, a collective's tensors are freed only once the watchdog has seen it end, and another begins."""
    if dist.is_initialized() and dist.get_backend() == "nccl":
        torch.cuda.synchronize()
        time.sleep(_WATCHDOG_SECONDS)
        dist.all_reduce(torch.empty(0, device="cuda"))
    gc.collect()
