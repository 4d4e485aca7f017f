"""The torchmatrix command: it parses, prints and exits. Nothing else does."""

from __future__ import annotations

import gc
import io
import signal
import sys
from typing import NoReturn


def main() -> None:
    gc.set_threshold(50_000)  # results are many small records with no cycles, which the default goes through often
    try:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):  # a test's message may hold what the terminal cannot
                stream.reconfigure(errors="backslashreplace")
        from torchmatrix.cli.group import dispatch  # here, because Ctrl-C may come during the imports

        dispatch()
    except KeyboardInterrupt:
        interrupted()


def interrupted() -> NoReturn:
    sys.stderr.write("\nInterrupted.\n")
    raise SystemExit(128 + signal.SIGINT) from None
