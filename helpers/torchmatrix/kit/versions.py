"""For adapters: which versions are installed, and how to say that a scenario cannot run on them."""

from __future__ import annotations

from typing import NoReturn

import pytest
from packaging.specifiers import SpecifierSet

from torchmatrix.machine.installed import installed_version, release_of
from torchmatrix.results.record import Outcome


def has(name: str, specifier: str = "") -> bool:
    """As in has("torch", ">=2.2"). "lightning" also answers for pytorch-lightning."""
    version = installed_version(name)
    return version is not None and SpecifierSet(specifier).contains(release_of(version))


def unsupported(reason: str) -> NoReturn:
    """These versions lack the feature. Call it on every rank."""
    pytest.skip(f"{Outcome.UNSUPPORTED}: {reason}")


def needs_hardware(reason: str) -> NoReturn:
    """The versions have the feature, and this machine or target cannot show it. Call it on every rank."""
    pytest.skip(f"{Outcome.NEEDS_HARDWARE}: {reason}")
