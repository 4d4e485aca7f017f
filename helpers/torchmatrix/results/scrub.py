"""Removes what identifies a machine or a person from a result, so that it can be published."""

from __future__ import annotations

import contextlib
import dataclasses
import getpass
import os
import re
import socket
import tempfile
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

T = TypeVar("T")

# Links in the libraries' own messages. Any other URL may be a private index, with a password in it.
_PUBLIC_SITES = r"(?:github\.com|(?:\w+\.)?pytorch\.org|lightning\.ai|numpy\.org)/"
_URL = re.compile(rf"\b[a-z][a-z+]{{1,15}}://(?!{_PUBLIC_SITES})[^\s'\"`)>]+")
_PATH = re.compile(r"(?<![\w./:<\]-])(?:\.\./)*(?:\.\.)?/(?:[^\s/'\"`:,;()\[\]]+/)+[^\s/'\"`:,;()\[\]]*")
_ENDS_A_PATH = re.compile(r"[\s'\"`:,;()\[\]]")
_ADDRESS = re.compile(r"\[(?!127\.)\d{1,3}(?:\.\d{1,3}){3}\]|\b(?!127\.)\d{1,3}(?:\.\d{1,3}){3}(?=:\d)")
_ENVIRONMENT = re.compile(r"environ\(\{.*")
_TERMINAL_STYLE = re.compile(r"\x1b\[[\d;]*m")  # torch puts bold type in some of its messages
_ROOTS = re.compile(r".*/(?:site-packages|scenarios|lib/python[\d.]+|(?=torchmatrix/(?:kit|ranks|plugin)/))/?")
# As names of users or hosts these identify nobody, and as words they are common in tracebacks.
_ORDINARY = {"root", "user", "runner", "localhost", "test", "tests", "torch", "python", "rank", "main", "model"}


def scrub(value: T, folders: Iterable[object] = ()) -> T:
    """A copy of a record, or of text, with no host name, user name, absolute path, index URL or environment.

    `folders` are known to occur in it. Only so can a path be told from its sentence, if it holds a space or a bracket.
    """
    names = {socket.gethostname(), socket.gethostname().partition(".")[0]}
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        names.add(getpass.getuser())
    private = sorted((name for name in names - _ORDINARY if len(name) > 2), key=len, reverse=True)
    pattern = re.compile(rf"(?<![\w-])(?:{'|'.join(map(re.escape, private))})(?![\w-])" if private else "$^.")
    known = {*map(str, folders), os.path.expanduser("~"), tempfile.gettempdir()}
    odd = sorted((folder for folder in known if _ENDS_A_PATH.search(folder)), key=len, reverse=True)

    def clean(text: str) -> str:
        for folder in odd:
            text = text.replace(folder, _ENDS_A_PATH.sub("_", folder))
        text = _ENVIRONMENT.sub("environ(...)", _TERMINAL_STYLE.sub("", text))
        text = _PATH.sub(_shorten, _URL.sub("<url>", text))
        return pattern.sub("<name>", _ADDRESS.sub("<address>", text))

    return cast(T, _walk(value, clean))


def _walk(value: Any, clean: Callable[[str], str]) -> Any:
    if type(value) is str:
        return clean(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        free_text = {"reason", "message", "detail", "measurements", "selection", "scenarios", "failures", "gap", "what"}
        fields = [field.name for field in dataclasses.fields(value) if field.name in free_text]
        return dataclasses.replace(value, **{name: _walk(getattr(value, name), clean) for name in fields})
    if isinstance(value, dict):
        return {key: _walk(item, clean) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(_walk(item, clean) for item in value)
    return value


def _shorten(path: re.Match[str]) -> str:
    """Keeps the part of a path that is the same on every machine."""
    root = _ROOTS.match(path[0])
    return path[0][root.end() :] if root else "<path>/" + path[0].rpartition("/")[2]
