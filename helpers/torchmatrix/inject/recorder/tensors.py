"""Reads tensors of any kind, and digests them. Nothing in the recorder needs NumPy, which may not fit the torch."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from torchmatrix.results.traces import DTENSOR, FLAT

_WORDS_IN_A_ROW = 1021  # a prime, so that a layer's rows do not line up
_DEEPEST = 6
_WITHOUT_SUBCLASSES: Any = getattr(torch._C, "DisableTorchFunctionSubclass", torch._C.DisableTorchFunction)


def local(tensor: Any) -> Any:
    """This rank's own values, sharing their memory. None for a tensor that has none to read."""
    if isinstance(tensor, torch.nn.parameter.UninitializedTensorMixin):
        return None
    data = getattr(tensor, "_local_tensor", tensor)
    with _WITHOUT_SUBCLASSES():  # an image or a MetaTensor is a plain tensor with a label
        data = data.data
        if data.is_meta or data.is_quantized or getattr(data, "is_nested", False) or type(data) is not torch.Tensor:
            return None
    if hasattr(tensor, "_local_tensor"):
        data.whole = tensor
    if data.layout is not torch.strided:
        return data.to_dense()
    return None if data.numel() and not data.data_ptr() else data  # FSDP frees what it has gathered


def sharding_of(tensor: Any) -> str:
    if hasattr(tensor, "_local_tensor"):
        return DTENSOR if tensor._local_tensor.shape != tensor.shape else ""
    is_flat = any(hasattr(tensor, mark) for mark in ("_is_flat_param", "_fsdp_flattened", "_is_sharded", "ds_id"))
    return FLAT if is_flat else ""


@contextlib.contextmanager
def gathered(named: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """With the whole of each DTensor in place of its local part. What is written to that goes back into the part."""
    sharded = {name: data.whole for name, data in named.items() if hasattr(data, "whole")}
    whole = {name: each.detach().full_tensor() for name, each in sharded.items()}
    yield {**named, **whole}
    for name, each in sharded.items():
        copy = type(each).from_local(whole[name], each.device_mesh)
        named[name].copy_(copy.redistribute(each.device_mesh, each.placements).to_local())


def size_of(tensor: Any) -> int:
    return int(tensor.numel() * tensor.element_size())


def dtype_of(tensor: Any) -> str:
    return str(tensor.dtype).rpartition(".")[2]


def epsilon_of(dtype: Any) -> float:
    return float(torch.finfo(dtype).eps) if dtype.is_floating_point or dtype.is_complex else 0.0


def memory_of(tensor: Any) -> Any:
    """The bytes of a contiguous tensor on the CPU, which must outlive them."""
    return (ctypes.c_char * size_of(tensor)).from_address(tensor.data_ptr())


def flat(tensor: Any) -> Any:
    return (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).reshape(-1)


def digests_of(tensors: Sequence[Any]) -> list[str]:
    """All the work is queued before any of it is fetched, so a GPU is waited for once."""
    found = []
    for tensor, parts in zip(tensors, [_parts_to_digest(tensor) for tensor in tensors]):
        digest = hashlib.blake2b(f"{tuple(tensor.shape)} {tensor.dtype}".encode(), digest_size=7)
        for part in (part.cpu() for part in parts):
            digest.update(memory_of(part))
        found.append(digest.hexdigest())
    return found


def norms_of(tensors: Sequence[Any]) -> list[float | None]:
    def norm(values: Any) -> Any:
        if values.dtype in (torch.float32, torch.float64):
            return torch.dot(values, values).sqrt()
        return torch.linalg.vector_norm(values, dtype=torch.float32)

    return [value if math.isfinite(value) else None for value in map(float, [norm(flat(each)) for each in tensors])]


def leaves(value: Any, path: str, most: int, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """What a batch, a call's arguments or a checkpoint holds, with `most` items of each list or mapping."""
    if isinstance(value, Mapping):
        items: Any = value.items()
    elif isinstance(value, (list, tuple)):
        items = enumerate(value)
    elif dataclasses.is_dataclass(value):
        items = getattr(value, "__dict__", {}).items()
    else:
        yield path, value
        return
    for _, (key, item) in zip(range(most if depth < _DEEPEST else 0), items):
        yield from leaves(item, f"{path}[{key}]", most, depth + 1)


def _parts_to_digest(tensor: Any) -> list[Any]:
    """A large tensor is first summed in rows, as whole numbers. That is as fast as reading it, on a GPU too."""
    values = flat(tensor).contiguous()
    in_a_row = _WORDS_IN_A_ROW * 8 // values.element_size()
    if not (rows := values.numel() // in_a_row):
        return [values]
    whole, rest = values[: rows * in_a_row], values[rows * in_a_row :]
    aligned = whole.clone() if whole.storage_offset() * whole.element_size() % 8 else whole
    words = aligned.view(torch.int64).view(rows, _WORDS_IN_A_ROW)
    return [torch.cat([words.sum(1), words[0], words[:, rows % _WORDS_IN_A_ROW]]), rest]  # sums alone miss an order
