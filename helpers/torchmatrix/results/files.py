"""Writes result files: one JSON file for each cell and target."""

from __future__ import annotations

import dataclasses
import json
import os
import re
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchmatrix.results.record import Result

FORMAT = 1
_ALWAYS_WRITTEN = {
    "versions",
    "target",
    "status",
    "scenarios",
    "id",
    "evidence",
    "seconds",
    "rank",
    "message",
    "size",
    "allowed",
}


def file_name(versions: Mapping[str, str], target: str, variant: str = "") -> str:
    stack = [f"{name}-{version.partition('+')[0]}" for name, version in versions.items() if name != "python"]
    python = "py" + ".".join(versions.get("python", "").split(".")[:2])
    return re.sub(r"[^\w.-]", "-", "_".join(filter(None, [*stack, python, target, variant]))) + ".json"


def name_of(result: Result) -> str:
    name = file_name(result.versions, result.target, result.variant)
    return f"{re.sub(r'[^A-Za-z0-9-]', '-', result.subject)[:60]}@{name}" if result.subject else name


def has_our_name(path: Path, result: Result) -> bool:
    """Whether a run or a merge would have called it so. Any other file, and a link, is the user's."""
    return re.sub(r"\.[0-9a-f]{8}(?=\.json$)", "", path.name) == name_of(result) and not path.is_symlink()


def write_result(result: Result, folder: Path, name: str = "") -> Path:
    path = folder / (name or name_of(result))
    write_atomically(path, as_text({"format": FORMAT, **to_json(result)}))
    return path


def as_text(data: Mapping[str, Any]) -> str:
    head = dict(data)
    # One tight line for each scenario keeps the files small and their diffs readable.
    scenarios = ",".join("\n  " + json.dumps(each, separators=(",", ":")) for each in head.pop("scenarios", ()))
    lines = [f" {json.dumps(key)}: {json.dumps(value)}," for key, value in head.items()]
    return "\n".join(["{", *lines, f' "scenarios": [{scenarios}\n ]', "}", ""])


def write_atomically(path: Path, text: str) -> None:
    """After a kill or a full disk, the file is either as it was or whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def to_json(value: Any) -> Any:
    """A record as plain data, without its empty optional fields."""
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {
            name: to_json(item)
            for name, item in fields.items()
            if item or name in _ALWAYS_WRITTEN or (name == "step" and item == 0)
        }
    if isinstance(value, (tuple, list)):
        return [to_json(item) for item in value]
    return value
