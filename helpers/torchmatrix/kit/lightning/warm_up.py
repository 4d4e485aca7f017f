"""Imported by the fork server, so that each rank finds Lightning's look-ups made. Nothing here trains."""

from __future__ import annotations

import collections.abc
import contextlib
import functools
import importlib
import importlib.metadata
import importlib.util
import inspect
import sys
import types
from typing import Any

import torch
import torchmetrics

from torchmatrix.kit.lightning.adapter import fabric_package, pl

_IMPORTED_LATE = (
    "fsspec.implementations.cached",
    "multiprocessing.popen_fork",
    "multiprocessing.synchronize",
    "torch.distributed.algorithms.ddp_comm_hooks.post_localSGD_hook",
)

for _name in _IMPORTED_LATE:
    with contextlib.suppress(ImportError):
        importlib.import_module(_name)

_PACKAGES = tuple(package.__name__ for package in (pl, fabric_package, torchmetrics) if package)
_search_entry_points = importlib.metadata.entry_points


@functools.cache
def _entry_points_on(path: tuple[str, ...], **selection: str) -> Any:
    return _search_entry_points(**selection)


def _entry_points(**selection: str) -> Any:
    """Each Trainer and each Fabric asks for callbacks' factories, which reads the metadata of every package."""
    return _entry_points_on(tuple(sys.path), **selection)


importlib.metadata.entry_points = _entry_points  # type: ignore[assignment]
for _package in ("pytorch", "fabric") if sys.version_info >= (3, 10) else ():
    _entry_points(group=f"lightning.{_package}.callbacks_factory")

for _name, _module in list(sys.modules.items()):
    for _key, _each in list(vars(_module).items()) if _name.startswith(_PACKAGES) else ():
        if _each is _search_entry_points:
            setattr(_module, _key, _entry_points)
        # Each searches the whole path for a package, once. One that names a module would import it, if it is there.
        elif type(_each).__name__ == "RequirementCache":
            _named = (getattr(_each, "module", None) or "").partition(".")[0]
            if not (_named and importlib.util.find_spec(_named)):
                bool(_each)

# The first isinstance() of a type against an abstract class walks through all of the latter's subclasses. Each logged
# value is searched for metrics, attribute by attribute.
_ABSTRACT = [collections.abc.Mapping, collections.abc.Sequence, collections.abc.Iterable, collections.abc.Sized]
_ABSTRACT += [torchmetrics.Metric, torch.utils.data.IterDataPipe, torch.utils.data.MapDataPipe]
_TYPES = [bool, int, float, str, list, tuple, dict, set, type(None), collections.OrderedDict, inspect.Signature]
_TYPES += [types.FunctionType, types.MethodType, types.BuiltinFunctionType]
_TYPES += [torch.Tensor, torch.nn.Parameter, torch.dtype, torch.device, torch.utils.data.TensorDataset]
_logging = sys.modules.get(f"{pl.__name__}.trainer.connectors.logger_connector.result")
_TYPES += [each for _, each in inspect.getmembers(_logging, inspect.isclass)]
for _kind in _ABSTRACT:
    for _type in _TYPES:
        issubclass(_type, _kind)
