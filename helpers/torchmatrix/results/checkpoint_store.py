"""Carries checkpoints from the cells that write them to the cells that read them.

Loading a checkpoint can run code, so a reader gets only bytes that a writer of the same run vouched for. A writer
reports its file's digest, the controller lists those digests in an index, and a reader is told the index's digest.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from torchmatrix.base.errors import BadInput, MachineFault

_FOLDER, _INDEX = "TORCHMATRIX_CHECKPOINTS", "TORCHMATRIX_CHECKPOINT_INDEX"


@dataclass(frozen=True)
class Written:
    kind: str  # the folder of the scenario that wrote it, and that can read it
    writer: Mapping[str, str]  # versions
    sha256: str


@dataclass(frozen=True)
class CheckpointStore:
    folder: Path
    index: str = ""  # a digest; empty while the cells are still writing

    @classmethod
    def from_environment(cls) -> CheckpointStore:
        if _FOLDER not in os.environ:
            raise BadInput("This scenario exchanges checkpoints with other cells. Run `torchmatrix portability`.")
        return cls(Path(os.environ[_FOLDER]), os.environ.get(_INDEX, ""))

    @property
    def environment(self) -> dict[str, str]:
        return {_FOLDER: str(self.folder), _INDEX: self.index}

    def put(self, content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        (self.folder / digest).write_bytes(content)
        return digest

    def sealed(self, written: Sequence[Written]) -> CheckpointStore:
        """The store from which just these can be read."""
        return CheckpointStore(self.folder, self.put(json.dumps([asdict(each) for each in written]).encode()))

    def copy_out(self, kind: str, into: Path) -> list[tuple[Mapping[str, str], Path]]:
        """Each writer, and a copy of the very bytes that were verified."""
        copies = []
        for number, entry in enumerate(json.loads(self._verified(self.index))):
            written = Written(**entry)
            if written.kind == kind:
                copy = into / f"written-{number}.ckpt"
                copy.write_bytes(self._verified(written.sha256))
                copies.append((written.writer, copy))
        return copies

    def _verified(self, digest: str) -> bytes:
        path = self.folder / digest
        content = path.read_bytes() if re.fullmatch("[0-9a-f]{64}", digest) and path.is_file() else None
        if content is None or hashlib.sha256(content).hexdigest() != digest:
            raise MachineFault(
                "A checkpoint is missing, or has changed since it was written, so none was loaded. "
                "Run `torchmatrix portability` again."
            )
        return content
