"""Imports what a project imports, and takes a training step. It is run as a script, on any Python from 3.8.

Its first argument is a JSON file that maps a title to its code. To the second it appends a line as each one begins, and
another with its traceback, which is empty if all went well.
"""

from __future__ import annotations

import contextlib
import json
import sys
import traceback
from pathlib import Path
from types import TracebackType


class _FailedModules:
    """Raises a module's first error again. A second import meets what the first left half done, and fails otherwise."""

    def __init__(self) -> None:
        self._errors: dict[str, tuple[Exception, TracebackType | None]] = {}

    def note(self, error: Exception) -> None:
        frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__) if frame.f_code.co_name == "<module>")
        for name in {frame.f_globals.get("__name__", "") for frame in frames} - {*sys.modules}:
            self._errors.setdefault(name, (error, error.__traceback__))

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in self._errors:
            error, frames = self._errors[name]
            raise error.with_traceback(frames)


def _main(steps: Path, said: Path) -> None:
    sys.argv[1:] = []
    sys.meta_path.insert(0, failed := _FailedModules())
    with said.open("a", buffering=1) as output:
        for title, code in json.loads(steps.read_text()).items():
            output.write(json.dumps([title, None]) + "\n")
            error = ""
            try:
                with contextlib.suppress(SystemExit):
                    exec(compile(code, "<the project>", "exec"), {"__name__": "__main__"})
            except Exception as raised:
                error = traceback.format_exc()
                failed.note(raised)
            output.write(json.dumps([title, error]) + "\n")


if __name__ == "__main__":
    _main(*map(Path, sys.argv[1:]))
