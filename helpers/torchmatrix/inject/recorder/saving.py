"""Sees the tensors that a run saves, as they are handed to the library that writes them."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch

from torchmatrix.inject.hooks import after_import
from torchmatrix.inject.recorder import sketches, tensors
from torchmatrix.results.traces import Saved

_MOST_ITEMS = 5000  # of one mapping or list
# Each module's functions, with the place and the keyword of the contents and of the file. "*" is all the arguments.
_WRITERS: dict[str, dict[str, tuple[int, str, int, str]]] = {
    "torch": {"save": (0, "obj", 1, "f")},
    "torch.jit": {"ScriptModule.save": (0, "", 1, "f")},
    "torch.onnx": {"export": (0, "model", 2, "f")},
    "torch.distributed.checkpoint": dict.fromkeys(
        ("save", "async_save", "save_state_dict"), (0, "state_dict", 9, "checkpoint_id")
    ),
    "safetensors.torch": {"save_file": (0, "tensors", 1, "filename"), "save": (0, "tensors", 9, "")},
    "numpy": {"save": (1, "arr", 0, "file"), **dict.fromkeys(("savez", "savez_compressed"), (1, "*", 0, "file"))},
    "pickle": {"dump": (0, "obj", 1, "file")},
}


def watch_writers(around: Callable[..., Any], tell: Callable[[Any, Any], None]) -> None:
    """`tell` hears what was written and where to, once the writer has returned."""
    writing: list[bool] = []  # one writer may call another

    def write(places: tuple[int, str, int, str], original: Any, /, *arguments: Any, **options: Any) -> Any:
        writing.append(True)
        try:
            returned = original(*arguments, **options)
        finally:
            writing.pop()
        contents, file = (
            arguments[place] if place < len(arguments) else options.get(name)
            for place, name in (places[:2], places[2:])
        )
        if not writing:
            tell({**dict(enumerate(arguments[1:])), **options} if places[1] == "*" else contents, file)
        return returned

    def watch(module: str) -> None:
        for name, places in _WRITERS[module].items():
            *path, function = name.split(".")
            if hasattr(owner := functools.reduce(getattr, path, sys.modules[module]), function):
                around(owner, function, functools.partial(write, places))

    for module in _WRITERS:
        after_import(module, functools.partial(watch, module))


def saved_from(contents: Any, file: Any, after: int, constants: Collection[str]) -> Saved:
    """`constants` are the digests of buffers as they began. Releases differ in which of those they keep."""
    found = dict(_tensors_in(contents, ""))
    values = {name: data for name, tensor in found.items() if (data := tensors.local(tensor)) is not None}
    samples = {name: sketches.sample_of(data, whole=True) for name, data in values.items()}
    sharded = any(map(tensors.sharding_of, found.values()))
    return Saved(
        after, name_of(file), {n: each for n, each in samples.items() if each.digest not in constants}, sharded
    )


def name_of(file: Any) -> str:
    path = file if isinstance(file, (str, bytes, os.PathLike)) else getattr(file, "name", "")
    return os.path.abspath(os.fsdecode(path)) if path and not isinstance(path, int) else ""


def _tensors_in(contents: Any, path: str) -> Iterator[tuple[str, Any]]:
    numpy: Any = sys.modules.get("numpy")
    for place, leaf in tensors.leaves(contents, path, _MOST_ITEMS):
        if isinstance(leaf, torch.nn.Module):  # its state_dict() could start a collective
            yield from ((f"{place}[{name}]", each) for name, each in (*leaf.named_parameters(), *leaf.named_buffers()))
        elif isinstance(leaf, torch.Tensor) and type(leaf).__name__ != "ShardedTensor":
            yield place, leaf
        elif numpy and isinstance(leaf, numpy.ndarray) and leaf.size and leaf.dtype.isnative:
            dtype = getattr(torch, leaf.dtype.name, None)
            if isinstance(dtype, torch.dtype):
                yield place, torch.frombuffer(bytearray(leaf.tobytes()), dtype=dtype).view(leaf.shape)
