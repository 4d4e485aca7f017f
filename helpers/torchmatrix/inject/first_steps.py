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


def _main(steps: Path, said: Path) -> None:
    sys.argv[1:] = []
    with said.open("a", buffering=1) as output:
        for title, code in json.loads(steps.read_text()).items():
            output.write(json.dumps([title, None]) + "\n")
            error = ""
            try:
                with contextlib.suppress(SystemExit):
                    exec(compile(code, "<the project>", "exec"), {"__name__": "__main__"})
            except Exception:
                error = traceback.format_exc()
            output.write(json.dumps([title, error]) + "\n")


if __name__ == "__main__":
    _main(*map(Path, sys.argv[1:]))
