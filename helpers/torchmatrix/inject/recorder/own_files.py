"""Keeps a recorded command from changing the user's files.

It runs in a copy of their folder, in which links stand for what is large. Just before Python changes anything at or
below such a link, the link becomes a file or folder of the copy's own. What it changes elsewhere, by an absolute path,
is first saved in a journal, from which the controller puts it back.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import hashlib
import os
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from torchmatrix.inject.hooks import around_import
from torchmatrix.results.traces import Orders

_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_CHANGE_THE_FILE = {"os.truncate", "os.chmod", "os.chown", "os.utime", "sqlite3.connect"}
_CHANGE_ITS_FOLDER = {"os.remove": (0,), "os.mkdir": (0,), "os.rmdir": (0,), "os.rename": (0, 1), "os.link": (1,)}
_CHANGE_ITS_FOLDER["os.symlink"] = (1,)
# Writers that open their file in compiled code, which Python does not hear of: module, function, its path argument.
_NATIVE = ("safetensors._safetensors_rust", "serialize_file", "filename")


class _Guard:
    def __init__(self, orders: Orders) -> None:
        self._root, self._journal = os.path.realpath(orders.copy) + os.sep, orders.journal
        self._free = tuple(os.path.realpath(folder) + os.sep for folder in [orders.copy, *orders.free])
        self._state = threading.local()

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            if arguments[2] & _WRITES:
                self.before_change(arguments[0], keep_contents=not arguments[2] & os.O_TRUNC, whole_folder=False)
        elif event in _CHANGE_THE_FILE:
            self.before_change(arguments[0], whole_folder=False)
        elif event == "shutil.rmtree":
            self.before_change(arguments[0])
        elif event in _CHANGE_ITS_FOLDER and arguments[-1] in (None, -1):  # or it is relative to an open folder
            for index in _CHANGE_ITS_FOLDER[event]:
                self.before_change(arguments[index], only_the_entry=True, whole_folder=event == "os.rename")

    def before_change(
        self, path: Any, keep_contents: bool = True, only_the_entry: bool = False, whole_folder: bool = True
    ) -> None:
        if not isinstance(path, (str, bytes, os.PathLike)) or getattr(self._state, "busy", False):
            return
        self._state.busy = True
        try:
            whole = os.path.abspath(os.fsdecode(path))
            if whole.startswith(self._root):
                self._make_own(os.path.dirname(whole) if only_the_entry else whole, keep_contents)
            parent, name = os.path.split(whole)
            real = os.path.join(os.path.realpath(parent), name) if only_the_entry else os.path.realpath(whole)
            is_folder = os.path.isdir(real) and not os.path.islink(real)
            if not (real + os.sep).startswith(self._free) and (whole_folder or not is_folder):
                self._save(real)
        finally:
            self._state.busy = False

    def _make_own(self, path: str, keep_contents: bool) -> None:
        reached = self._root
        for part in path[len(self._root) :].split(os.sep):
            reached = os.path.join(reached, part)
            if os.path.islink(reached):
                with self._one_at_a_time():
                    self._replace_link(reached, keep_contents)

    def _replace_link(self, link: str, keep_contents: bool) -> None:
        if (target := os.path.realpath(link)).startswith(self._root):
            return
        draft = f"{self._root[:-1]}.draft"
        if os.path.isdir(target):
            os.mkdir(draft)
            for name in os.listdir(target):
                os.symlink(os.path.join(target, name), os.path.join(draft, name))
            os.unlink(link)
            os.rename(draft, link)
        elif os.path.isfile(target):
            shutil.copyfile(target if keep_contents else os.devnull, draft)
            os.replace(draft, link)
        elif not os.path.exists(target):
            os.unlink(link)

    def _save(self, path: str) -> None:
        mark = os.path.join(self._journal, hashlib.sha256(os.fsencode(path)).hexdigest())
        special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
        if special or os.path.exists(mark) or not os.access(os.path.dirname(path), os.W_OK):
            return
        with self._one_at_a_time():
            if os.path.exists(mark):
                return
            entry = os.path.join(self._journal, f"{time.monotonic_ns():020}")
            if os.path.isdir(path) and not os.path.islink(path):
                shutil.copytree(path, f"{entry}.was", symlinks=True)
            elif os.path.lexists(path):
                shutil.copy2(path, f"{entry}.was", follow_symlinks=False)
            with open(mark, "wb") as file:
                file.write(os.fsencode(path))
            os.link(mark, f"{entry}.path")  # last, and at once: without it, nothing is put back

    @contextlib.contextmanager
    def _one_at_a_time(self) -> Iterator[None]:
        with open(f"{self._root[:-1]}.lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # ranks write side by side
            yield

    def guard_writer(self, module: Any, name: str, keyword: str) -> None:
        write = getattr(module, name)

        @functools.wraps(write)
        def guarded(*arguments: Any, **options: Any) -> Any:
            self.before_change(arguments[1] if len(arguments) > 1 else options.get(keyword), keep_contents=False)
            return write(*arguments, **options)

        setattr(module, name, guarded)

    def guard_torch(self) -> None:
        torch: Any = sys.modules["torch"]
        self.guard_writer(torch.serialization, "save", "f")
        torch.save = torch.serialization.save


def protect(orders: Orders) -> None:
    guard = _Guard(orders)
    sys.addaudithook(guard.audit)
    around_import("torch", lambda: None, guard.guard_torch)
    around_import(_NATIVE[0], lambda: None, lambda: guard.guard_writer(sys.modules[_NATIVE[0]], *_NATIVE[1:]))
