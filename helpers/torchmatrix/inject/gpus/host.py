"""Moves between a simulated GPU and the CPU. Their memory is the same, so one way needs no copy."""

from __future__ import annotations

import contextlib
import hashlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

CPU = torch.device("cpu")
_OFFSET_OF_A_DRAW = 4  # a CUDA generator's offset moves in multiples of this
_drawing = threading.RLock()


def on_host(tensor: torch.Tensor) -> torch.Tensor:
    """A CPU tensor over the very memory of a CUDA one."""
    shape, strides = tensor.shape, tensor.stride()
    if not tensor.numel():
        return torch.empty_strided(shape, strides, dtype=tensor.dtype)
    size = tensor.element_size()
    reach = (1 + sum((length - 1) * stride for length, stride in zip(shape, strides))) * size
    if tensor.storage_offset() * size + reach > tensor.untyped_storage().nbytes():  # as after FSDP has freed a shard
        raise RuntimeError("CUDA error: an illegal memory access was encountered (the tensor's storage was freed)")
    storage = torch._C._construct_storage_from_data_pointer(tensor.data_ptr(), CPU, reach)
    view = torch.empty(0, dtype=tensor.dtype).set_(storage, 0, shape, strides)
    view = view.conj() if tensor.is_conj() else view
    return torch._neg_view(view) if tensor.is_neg() else view


def on_gpu(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """A copy, in memory from torch's own CUDA allocator, so that its statistics hold."""
    if tensor.layout is not torch.strided or tensor.is_quantized:
        return tensor.to(device)
    copy = torch.empty_like(tensor, device=device)
    on_host(copy).copy_(tensor)
    return copy


def each_tensor(change: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """The value, with `change` applied to it if it is a tensor, or to the tensors that it lists."""
    if isinstance(value, torch.Tensor):
        return change(value)
    return type(value)([each_tensor(change, item) for item in value]) if type(value) in (list, tuple) else value


@contextlib.contextmanager
def drawing_from(generator: torch.Generator | None, device: torch.device) -> Iterator[None]:
    """In the block, the CPU's random numbers follow from a CUDA generator's state, which then moves on.

    So seeding, saving and restoring that generator work as on a GPU, and the CPU's own generator is left as it was.
    """
    if generator is None:
        generator = torch.cuda.default_generators[torch.cuda.current_device() if device.index is None else device.index]
    if generator.device.type != "cuda":
        raise RuntimeError(f"Expected a 'cuda' device type for generator but found '{generator.device.type}'")
    with _drawing:
        kept, offset = torch.default_generator.get_state(), generator.get_offset()
        generator.set_offset(offset + _OFFSET_OF_A_DRAW)
        # Hashed, because the CPU's generator uses only the lower half of a seed.
        seed = hashlib.sha256(f"{generator.initial_seed()} {offset}".encode()).digest()[:4]
        torch.default_generator.manual_seed(int.from_bytes(seed, "little"))
        try:
            yield
        finally:
            torch.default_generator.set_state(kept)
