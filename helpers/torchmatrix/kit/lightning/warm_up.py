"""Imported by the fork server, so that each rank finds Lightning's look-ups made. Nothing here trains."""

from __future__ import annotations

import collections.abc
import contextlib
import importlib
import sys

import torch

from torchmatrix.kit.lightning.adapter import fabric_package, pl

_IMPORTED_LATE = (
    "fsspec.implementations.cached",
    "multiprocessing.synchronize",
    "torch.distributed.algorithms.ddp_comm_hooks.post_localSGD_hook",
)

for _name in _IMPORTED_LATE:
    with contextlib.suppress(ImportError):
        importlib.import_module(_name)

_PACKAGES = tuple(package.__name__ for package in (pl, fabric_package) if package)
for _name, _module in list(sys.modules.items()):
    for _each in list(vars(_module).values()) if _name.startswith(_PACKAGES) else ():
        # Each searches the whole path for a package, once. Those that name a module would import it.
        if type(_each).__name__ == "RequirementCache" and not getattr(_each, "module", None):
            bool(_each)

# The first isinstance() against one of these walks through all of its subclasses.
for _kind in (collections.abc.Mapping, collections.abc.Sequence, collections.abc.Iterable, collections.abc.Sized):
    for _type in (torch.Tensor, torch.nn.Parameter, bool, int, float, str, list, tuple, dict, type(None)):
        issubclass(_type, _kind)
