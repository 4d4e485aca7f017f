"""Digests of tensors, and distances between them. None of this needs NumPy, which may not fit the torch."""

from __future__ import annotations

import ctypes
import dataclasses
import hashlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from torchmatrix.results.traces import Distance, Sample

_COLUMNS = 1021  # a prime, so that a layer's rows do not line up
_PIECE = 1 << 22  # elements at a time, which bounds the memory for a distance
_MOST_SAMPLED, _MOST_ITEMS, _DEEPEST = 1 << 16, 64, 5


def local(tensor: Any) -> Any:
    """This rank's own values, sharing their memory. None for a tensor that has none to read."""
    if isinstance(tensor, torch.nn.parameter.UninitializedTensorMixin):
        return None
    data = getattr(tensor, "_local_tensor", tensor).data
    if data.is_meta or data.is_quantized or getattr(data, "is_nested", False) or type(data) is not torch.Tensor:
        return None
    if data.layout is not torch.strided:
        return data.to_dense()
    return None if data.numel() and not data.data_ptr() else data  # FSDP frees what it has gathered


def size_of(tensor: Any) -> int:
    return int(tensor.numel() * tensor.element_size())


def memory_of(tensor: Any) -> Any:
    """The bytes of a contiguous tensor on the CPU, which must outlive them."""
    return (ctypes.c_char * size_of(tensor)).from_address(tensor.data_ptr())


def digest_of(tensor: Any) -> bytes:
    """A large tensor is first summed in columns, as whole numbers. That is as fast as reading it, on a GPU too."""
    flat = _real(tensor).reshape(-1).contiguous()
    parts = [flat]
    if (rows := flat.numel() // _COLUMNS) > 8:
        words = flat.view({1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[flat.element_size()])
        sums = words[: rows * _COLUMNS].view(rows, _COLUMNS).sum(0, dtype=words.dtype)
        parts = [torch.cat([sums, words[rows * _COLUMNS :], words[::rows]])]  # sums alone would miss an order
    digest = hashlib.blake2b(f"{tuple(tensor.shape)} {tensor.dtype}".encode(), digest_size=16)
    for part in (part.cpu() for part in parts):
        digest.update(memory_of(part))
    return digest.digest()


def epsilon_of(dtype: Any) -> float:
    return float(torch.finfo(dtype).eps) if dtype.is_floating_point or dtype.is_complex else 0.0


def distance(own: Any, leaders: Any) -> Distance:
    """A tensor that is None counts as zeros."""
    either = own if leaders is None else leaders
    epsilon = epsilon_of(either.dtype)
    if own is not None and own.shape != either.shape:
        return Distance(None, 0.0, epsilon, f"{tuple(either.shape)} and {tuple(own.shape)}")
    apart = scale = 0.0
    for mine, theirs in zip(_pieces(own, either), _pieces(leaders, either)):
        theirs = theirs.to(mine.device)
        finite = theirs.isfinite()
        scale += float(torch.where(finite, theirs, torch.zeros_like(theirs)).square().sum())
        gaps = mine - theirs
        apart += float(torch.where(finite | mine.isfinite(), gaps, torch.zeros_like(gaps)).square().sum())
    return Distance(math.sqrt(apart) if math.isfinite(apart) else None, math.sqrt(min(scale, 1e300)), epsilon)


def nudge(tensor: Any, units: int, generator: Any) -> None:
    """Moves each value up or down by about that many units in fp32's last place, and by at least one of its own."""
    if tensor.is_floating_point():
        own = epsilon_of(tensor.dtype)
        amount = math.copysign(max(own, abs(units) * min(own, epsilon_of(torch.float32))), units)
        signs = torch.randint(2, tensor.shape, generator=generator, dtype=torch.int8, device="cpu") * 2 - 1
        tensor.add_(tensor * signs.to(tensor.device) * amount)


def samples_of(value: Any, path: str, depth: int = 0) -> Iterator[tuple[str, Sample]]:
    """For each tensor in a batch or in a call's arguments, except those that a model has computed."""
    if isinstance(value, torch.Tensor):
        if value.grad_fn is None and not isinstance(value, torch.nn.Parameter) and (data := local(value)) is not None:
            yield path, _sample(data)
    elif depth < _DEEPEST:
        for key, item in list(_items(value))[:_MOST_ITEMS]:
            yield from samples_of(item, f"{path}[{key}]", depth + 1)


def _items(value: Any) -> Any:
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, (list, tuple)):
        return enumerate(value[:_MOST_ITEMS])
    return getattr(value, "__dict__", {}).items() if dataclasses.is_dataclass(value) else ()


def _sample(data: Any) -> Sample:
    digest = digest_of(data).hex()
    if not epsilon_of(data.dtype):
        return Sample(digest)
    flat = _real(data).reshape(-1)
    some = flat[:: flat.numel() // _MOST_SAMPLED + 1].cpu().double().nan_to_num(1, 2, 3)
    weights = torch.arange(1, some.numel() + 1, dtype=torch.float64, device="cpu").square().sin()
    margin = max(1e-5, 4 * epsilon_of(data.dtype)) * float(some.norm())
    return Sample(digest, float((some * weights).sum()), margin) if math.isfinite(margin) else Sample(digest)


def _real(tensor: Any) -> Any:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _pieces(tensor: Any, like: Any) -> Iterator[Any]:
    for piece in _real(like if tensor is None else tensor).reshape(-1).split(_PIECE):
        yield torch.zeros_like(piece, dtype=torch.float64) if tensor is None else piece.double()
