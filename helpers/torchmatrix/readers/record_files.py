"""The file of `compare --save`: one run of a training, which can later be either side of a comparison."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional

import msgspec

from torchmatrix.base.errors import BadInput
from torchmatrix.matrix.text import decoded
from torchmatrix.results.files import write_atomically
from torchmatrix.results.scrub import scrub
from torchmatrix.results.traces import Trace

# Optional, and not `| None`: these annotations are read as a file is decoded, also on Python 3.9.
# ruff: noqa: UP045

FORMAT, _KIND, _LARGEST = 1, "torchmatrix training record", 500 * 10**6
_MARK = re.compile(rf'"kind"\s*:\s*"{_KIND}"')


@dataclass(frozen=True)
class TrainingRecord:
    """What one side did, left to itself."""

    trace: Trace
    versions: dict[str, str]  # of Python and of every distribution in its environment
    imported: dict[str, str]  # those that it used
    device: str  # "CPU", "simulated GPU", or a GPU's name
    command: str
    date: str
    seed: Optional[int] = None  # of --seed
    hash_seed: str = "0"


def is_a_record(path: Path) -> bool:
    """Of any format. A tool that sorts the keys leaves the mark near the start too."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_MARK.search(file.read(1 << 16).replace(b"\0", b"").decode("latin-1")))


def is_replaceable(contents: bytes) -> bool:
    return not contents or contents.startswith(f'{{"format": {FORMAT}, "kind": "{_KIND}"'.encode())


def write_record(record: TrainingRecord, path: Path) -> None:
    """A step holds only what has changed since the one before it, on a line of its own."""
    data = msgspec.to_builtins(record)
    trace, about = data.pop("trace"), record.trace.about
    hidden = {"python": "", "prefix": "", "places": {}, "modules": {}}
    trace["about"] = about and {**trace["about"], **hidden, "settings": scrub(about.settings, [Path.cwd()])}
    trace["saved"] = [{**each, "file": scrub(Path(each["file"]).name)} for each in trace["saved"]]
    ranks = ",\n".join(
        f'"{rank}":[\n' + ",\n".join(map(_tight, _changes(own))) + "]" for rank, own in trace.pop("ranks").items()
    )
    head = json.dumps({"format": FORMAT, "kind": _KIND, **data, "command": scrub(record.command, [Path.cwd()])})
    write_atomically(path, f'{head[:-1]},\n"trace":{_tight(trace)[:-1]},\n"ranks":{{\n{ranks}}}}}}}\n')


def read_record(path: Path) -> TrainingRecord:
    if path.stat().st_size > _LARGEST:
        raise BadInput(f"{path} is over 500 MB, which is more than a record may be. Save it with fewer --steps.")
    try:
        data = json.loads(decoded(path.read_bytes()))
        if data["format"] > FORMAT:
            raise BadInput(
                f"{path} has format {data['format']}, and this release reads up to {FORMAT}. Upgrade torchmatrix."
            )
        for steps in data["trace"]["ranks"].values():
            for index in range(1, len(steps)):
                steps[index] = {**steps[index - 1], **steps[index]}
        record = msgspec.convert(data, TrainingRecord, str_keys=True)
        if record.trace.is_empty or not all(record.trace.ranks.values()) or not record.trace.about:
            raise ValueError("it holds no step and no forward pass")
        return record
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise BadInput(f"{path} is a damaged record: {str(error)[:200]}. Restore it, or save it again.") from None


def _changes(steps: list[dict[str, Any]]) -> list[dict[str, Any]]:
    for step in steps:
        step["norms"] = [norm and float(f"{norm:.7g}") for norm in step["norms"]]
    pairs = zip([{}, *steps], steps)
    return [{key: value for key, value in step.items() if before.get(key, ...) != value} for before, step in pairs]


def _tight(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))
