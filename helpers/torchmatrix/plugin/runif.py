"""RunIf: the conditions under which a test can run."""

from __future__ import annotations

import functools
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import pytest
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from torchmatrix.base.errors import did_you_mean
from torchmatrix.machine.installed import installed_version, library_names, release_of

_FLAGS = ("bf16_cuda", "mpi", "standalone", "skip_windows", "linux_only", "slow", "tpu", "mps", "dynamo")
# Lightning's keywords, and the distribution that each stands for.
_PACKAGES = {
    **{name: name for name in ("accelerate", "deepspeed", "omegaconf", "onnx", "onnxscript", "psutil", "rich")},
    "sklearn": "scikit-learn",
    "tensorrt": "torch-tensorrt",
}
# For each torch, the first Python on which it has no torch.compile. See `check_if_dynamo_supported` in its source.
_PAST_DYNAMO = {"2.0": (3, 11), "2.1": (3, 12), "2.4": (3, 13), "2.6": (3, 14), "2.10": (3, 15), "2.16": (3, 16)}
_BOUNDS = {"min_python": ("python", ">="), "min_torch": ("torch", ">="), "max_torch": ("torch", "<")}


def RunIf(
    *,
    min_cuda_gpus: int = 0,
    bf16_cuda: bool = False,
    mpi: bool = False,
    standalone: bool = False,
    skip_windows: bool = False,
    linux_only: bool = False,
    slow: bool = False,
    tpu: bool = False,
    mps: bool | None = None,
    dynamo: bool = False,
    min_python: str | None = None,
    min_torch: str | None = None,
    max_torch: str | None = None,
    packages: Mapping[str, bool | str] | None = None,
    **libraries: bool | str,
) -> pytest.MarkDecorator:
    """A decorator, or a mark for `pytest.param`, that skips a test unless every condition holds.

    `max_torch` is exclusive, and `mps=False` asks for a machine without MPS. Each library of the matrix is a keyword,
    as is each package that Lightning's RunIf has one for, and `packages` takes any other by its name.
    Either is True for any version, or a specifier such as ">=2.0,<2.3". Nightly and vendor builds count as their
    release. Nothing is asked of the machine until the test is about to run.
    """
    given = {name: value for name, value in locals().items() if name != "libraries"}
    __tracebackhide__ = True
    for name in libraries.keys() - _library_keywords():
        hint = did_you_mean(name, [*given, *_library_keywords()])
        raise TypeError(f"RunIf has no keyword {name!r}. {hint} For any other package: packages={{{name!r}: True}}.")
    conditions = {
        name: value for name, value in {**given, **libraries}.items() if value is not None and value is not False
    }
    for name, value in conditions.items():
        if expected := _misuse(name, value):
            raise TypeError(f"RunIf({name}={value!r}): it takes {expected}.")
    kept = {name: value for name, value in conditions.items() if value}
    return pytest.mark.runif.with_args(**kept, **({"mps": False} if mps is False else {}))


def asked(item: pytest.Item, keyword: str) -> int:
    """The most that any RunIf on a test asks for, of a flag or a count."""
    return max((int(mark.kwargs.get(keyword, 0)) for mark in item.iter_markers("runif")), default=0)


def unmet_by_software(conditions: Mapping[str, Any]) -> Iterator[str]:
    """Each condition on versions or the system that does not hold."""
    for keyword, value in conditions.items():
        if keyword in _BOUNDS:
            name, operator = _BOUNDS[keyword]
            yield from _unmet_version(name, f"{operator}{release_of(value)}")
        elif keyword == "packages" or keyword in _library_keywords():
            for name, wanted in (value if keyword == "packages" else {_library_keywords()[keyword]: value}).items():
                yield from _unmet_version(name, "" if wanted is True else wanted) if wanted else ()
        elif keyword == "skip_windows" and sys.platform == "win32":
            yield "a system other than Windows"
        elif keyword == "linux_only" and sys.platform != "linux":
            yield f"Linux (found {sys.platform})"
        elif keyword == "dynamo" and not _has_dynamo():
            yield f"torch.compile (found torch {installed_version('torch')} on Python {platform.python_version()})"


def unmet_by_accelerators(conditions: Mapping[str, Any]) -> Iterator[str]:
    if conditions.get("tpu") and not _has_a_tpu():
        yield "a TPU, with torch-xla"
    has_mps = sys.platform == "darwin" and platform.machine() == "arm64" and os.environ.get("DISABLE_MPS") != "1"
    if conditions.get("mps", has_mps) is not has_mps:
        yield "a machine without MPS" if has_mps else "MPS, on Apple silicon"


def _has_dynamo() -> bool:
    torch = release_of(installed_version("torch") or "0")
    limits = [python for since, python in _PAST_DYNAMO.items() if torch >= Version(since)]
    return bool(limits) and sys.version_info < limits[-1] and (sys.platform != "win32" or torch >= Version("2.4"))


def _has_a_tpu() -> bool:
    """torch-xla counts them from the PCI bus. Importing it starts torch, so that happens in another process."""
    return installed_version("torch-xla") is not None and _xla_finds_a_tpu()


@functools.cache
def _xla_finds_a_tpu() -> bool:
    code = "from torch_xla._internal import tpu; raise SystemExit(not tpu.num_available_devices())"
    return not subprocess.run([sys.executable, "-c", code], capture_output=True).returncode


def _library_keywords() -> dict[str, str]:
    return {**_PACKAGES, **{re.sub(r"\W", "_", name): name for name in library_names()}}


def _unmet_version(name: str, wanted: str) -> Iterator[str]:
    found = platform.python_version() if name == "python" else installed_version(name)
    if found is None:
        yield f"{name}{wanted} (not installed)"
    elif not SpecifierSet(wanted).contains(release_of(found)):
        yield f"{name}{wanted} (found {found})"


def _misuse(name: str, value: object) -> str:
    """What the keyword takes, if this value is not that."""
    if name in _FLAGS:
        return "" if value is True else "True or False"
    if name == "packages":
        fits = isinstance(value, Mapping) and not any(_misuse("", wanted) for wanted in value.values())
        return "" if fits else 'names with True or a specifier, such as {"transformers": ">=4.40"}'
    if name == "min_cuda_gpus":
        return "" if type(value) is int and value >= 0 else "a whole number"
    expected = 'a version in quotes, such as "2.1"' if name in _BOUNDS else 'True, or a specifier such as ">=2.1"'
    if isinstance(value, bool) and name not in _BOUNDS:
        return ""
    if not isinstance(value, str) or not value.strip():  # the number 2.10 would be 2.1
        return expected
    try:
        Version(value) if name in _BOUNDS else SpecifierSet(value)
    except (InvalidSpecifier, ValueError):
        return expected
    return ""
