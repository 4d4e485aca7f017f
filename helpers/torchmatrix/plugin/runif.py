"""RunIf: the conditions under which a test can run."""

from __future__ import annotations

import platform
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import pytest
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from torchmatrix.errors import did_you_mean
from torchmatrix.installed import installed_version, library_names, release_of

_FLAGS = ("bf16_cuda", "mpi", "standalone", "skip_windows", "linux_only", "slow")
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
    min_python: str | None = None,
    min_torch: str | None = None,
    max_torch: str | None = None,
    packages: Mapping[str, bool | str] | None = None,
    **libraries: bool | str,
) -> pytest.MarkDecorator:
    """A decorator, or a mark for `pytest.param`, that skips a test unless every condition holds.

    `max_torch` is exclusive. Each library of the matrix is a keyword, and `packages` takes any other by its name.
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
    return pytest.mark.runif.with_args(**{name: value for name, value in conditions.items() if value})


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


def _library_keywords() -> dict[str, str]:
    return {re.sub(r"\W", "_", name): name for name in library_names()}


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
