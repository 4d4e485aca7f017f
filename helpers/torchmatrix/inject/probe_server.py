"""Imports torch once, and then runs each probe in a fork. It is run as a script, so that nothing else is on the path.

Its arguments, and each request's `layers`, are folders that hold one package each. A line answers each request.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import signal
import site
import sys
import tempfile
import traceback
from collections.abc import Sequence

_SECONDS = 300


def _put_in_front(layers: Sequence[str]) -> None:
    sys.path[:0] = layers
    for layer in layers:
        site.addsitedir(layer)  # setuptools stands in for distutils through a .pth file
    if "pkg_resources" in sys.modules:  # it has listed the packages already
        for layer in layers:
            sys.modules["pkg_resources"].working_set.add_entry(layer)


def _error_of(layers: Sequence[str], code: str) -> str:
    try:
        _put_in_front(layers)
        exec(code, {"__name__": "__main__"})
    except BaseException as error:
        frames = [each.filename for each in traceback.extract_tb(error.__traceback__) if each.filename.endswith(".py")]
        root = next((each for each in sys.path if each and frames[-1].startswith(each + os.sep)), None)
        place = f" (in {os.path.relpath(frames[-1], root)})" if root else ""
        return f"{type(error).__name__}: {' '.join(str(error).split())[:600]}{place}"
    return ""


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    _put_in_front(sys.argv[1:])
    for module in ("torch", "torch._dynamo"):
        # In a fork first, since an import that fails half-way would spoil every probe.
        if not _in_a_fork([], f"import {module}"):
            importlib.import_module(module)
    for line in sys.stdin:
        answers.write(json.dumps(_in_a_fork(**json.loads(line))) + "\n")
        answers.flush()


def _in_a_fork(layers: Sequence[str], code: str) -> str:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as said:
        if not (child := os.fork()):
            with contextlib.suppress(BaseException):
                os.chdir(folder)
                signal.alarm(_SECONDS)
                said.write(_error_of(layers, code))
                said.flush()
                os._exit(0)
            os._exit(1)
        status = os.waitpid(child, 0)[1]
        said.seek(0)
        return f"The process ended with wait status {status}" if status else said.read()


if __name__ == "__main__":
    _serve()
