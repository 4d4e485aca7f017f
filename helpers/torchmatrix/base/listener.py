"""How long work tells of itself. Only the command line prints."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torchmatrix.results.record import Result


class Listener:
    """By itself it says nothing."""

    @contextlib.contextmanager
    def working_on(self, title: str) -> Iterator[None]:
        yield

    def progress(self, message: str) -> None:
        """The stage that the work has reached."""

    def output(self, text: str) -> None:
        """What a process printed, where the user has asked to see it."""

    def note(self, message: str) -> None:
        """Something that the user should know."""

    def command_starts(self) -> None:
        """The user's own, now that its cell is ready."""

    def cell_ended(self, title: str, result: Result, note: str = "") -> None:
        pass
