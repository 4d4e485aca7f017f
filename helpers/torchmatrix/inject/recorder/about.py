"""What a process has in use: its environment, its packages, and the settings of its models."""

from __future__ import annotations

import gc
import itertools
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist

from torchmatrix.inject.recorder import seeds, tensors
from torchmatrix.inject.recorder.names import Names
from torchmatrix.results.traces import WHOLE_MODEL, About

_MOST_ATTRIBUTES = 5000
_TEXTS_OF_A_CONFIG = ("_attn_implementation_internal", "hidden_act", "activation_function", "problem_type")


def about_this_process(modules: Iterable[Any], names: Names, gpus: Collection[int], watch: Sequence[str]) -> About:
    loaded = {name: getattr(module, "__dict__", {}) for name, module in list(sys.modules.items()) if "." not in name}
    files = {name: file for name, own in loaded.items() if isinstance(file := own.get("__file__"), str)}
    return About(
        ranks=dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1,
        python=sys.executable,
        prefix=os.path.realpath(sys.prefix),
        threads=torch.get_num_threads(),
        seeded=seeds.was_torch_seeded(),
        modules={name: str(v) if isinstance(v := own.get("__version__"), str) else "" for name, own in loaded.items()},
        places={name: _folder_holding(file) for name, file in files.items()},
        settings=_settings_of(watch),
        attributes=dict(itertools.islice(_attributes_of(modules, names), _MOST_ATTRIBUTES)),
        gpu=torch.cuda.get_device_name(min(gpus)) if gpus else "",
    )


def _folder_holding(file: str) -> str:
    folder = os.path.dirname(os.path.abspath(file))
    return os.path.realpath(os.path.dirname(folder) if os.path.basename(file).startswith("__init__.") else folder)


def _attributes_of(modules: Iterable[Any], names: Names) -> Iterator[tuple[str, str]]:
    modules = list(modules)
    dtypes = {tensors.dtype_of(each) for module in modules for each in module.parameters()}
    yield "the dtype of the weights", " and ".join(sorted(dtypes))
    for layer in (layer for module in modules for layer in module.modules()):
        name = names.of(layer) or type(layer).__name__
        for key, value in vars(layer).items():
            if type(value) in (int, float, bool) and key != "training" and key[0] != "_":
                yield f"{name}.{key}".replace(f"{WHOLE_MODEL}.", ""), repr(value)
            elif key in ("reduction", "approximate", "padding_mode", "mode") and type(value) is str:
                yield f"{name}.{key}", value
        for key, value in getattr(vars(layer).get("config"), "__dict__", {}).items():
            if type(value) in (int, float, bool) or (key in _TEXTS_OF_A_CONFIG and type(value) is str):
                yield f"config.{key.strip('_').replace('_internal', '')}", str(value)


def _settings_of(watched: Sequence[str]) -> dict[str, str]:
    """For "Class", whether it has an instance. For "Class.attribute", that attribute's value in one."""
    found, wanted = {}, {name.partition(".")[0] for name in watched}
    classes: dict[type, set[str]] = {}
    for thing in gc.get_objects() if wanted else ():
        if (kind := type(thing)) not in classes:
            classes[kind] = wanted & {base.__name__ for base in type.mro(kind)} if kind is not type else set()
        for name in (name for name in watched if classes[kind] and name.partition(".")[0] in classes[kind]):
            value: Any = thing
            try:
                for attribute in name.split(".")[1:]:
                    value = value[attribute] if isinstance(value, dict) else getattr(value, attribute)
            except Exception:  # a property of a library's, which may raise anything
                continue
            found[name] = "" if value is thing else str(value)[:80]
    return found
