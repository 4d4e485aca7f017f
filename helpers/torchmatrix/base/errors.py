"""The failures that reach users as one short message, and the exit statuses."""

from __future__ import annotations

import difflib
import enum
from collections.abc import Iterable


class Exit(enum.IntEnum):
    OK = 0
    RED = 1
    BAD_INPUT = 2
    NOTHING_RAN = 3  # no answer, or a fault of the machine

    @classmethod
    def of(cls, *, bad: object, good: object) -> Exit:
        """A bad finding stands whatever else happened. Without one, only a whole answer is good."""
        return cls.RED if bad else cls.OK if good else cls.NOTHING_RAN


class TorchmatrixError(Exception):
    """Its message names the cause and the next step."""

    status = Exit.RED


class BadInput(TorchmatrixError):
    """An argument or a file that the user can correct."""

    status = Exit.BAD_INPUT


class MachineFault(TorchmatrixError):
    """The network, the disk or a missing tool. It says nothing about the versions."""

    status = Exit.NOTHING_RAN


class MissingHardware(TorchmatrixError):
    """The machine cannot offer the target."""

    status = Exit.NOTHING_RAN


class Uninstallable(TorchmatrixError):
    """The versions themselves cannot be installed together."""


class NotMeasured(TorchmatrixError):
    """No result answers the question."""

    status = Exit.NOTHING_RAN


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or lists them all when none is near."""
    known = sorted(choices)
    near = difflib.get_close_matches(word, known, n=1, cutoff=0.5)
    return f"Did you mean {near[0]}?" if near else f"Choose from: {', '.join(known)}."
