"""The file to which one process writes its lines."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import json
import os
from pathlib import Path
from typing import Any

from torchmatrix.results.traces import Line


class TraceFile:
    def __init__(self, folder: str, rank: int) -> None:
        earlier = (line["step"]["number"] for line in lines_of(folder, rank) if "step" in line)
        self.steps_before = max(earlier, default=0)  # that earlier processes of this rank have taken
        for number in itertools.count():
            with contextlib.suppress(FileExistsError):
                self._descriptor = os.open(Path(folder, f"{rank}.{number}.trace"), os.O_WRONLY | os.O_CREAT | os.O_EXCL)
                break

    def write(self, line: Line) -> None:
        text = json.dumps(line, default=_fields_that_are_set, separators=(",", ":")).encode() + b"\n"
        while text:
            text = text[os.write(self._descriptor, text) :]


def lines_of(folder: str, rank: int) -> list[dict[str, Any]]:
    files = sorted(Path(folder).glob(f"{rank}.*.trace"), key=lambda path: int(path.name.split(".")[1]))
    return [json.loads(line) for file in files for line in file.read_bytes().split(b"\n")[:-1]]


def _fields_that_are_set(record: Any) -> dict[str, Any]:
    def is_set(field: dataclasses.Field[Any], value: Any) -> bool:
        return value != field.default and bool(value or field.default_factory is dataclasses.MISSING)

    values = ((field, getattr(record, field.name)) for field in dataclasses.fields(record))
    return {field.name: value for field, value in values if is_set(field, value)}
