"""Nine copies of each published result, as other patch releases of torch."""

from __future__ import annotations

import json
from pathlib import Path

from packaging.version import Version

from torchmatrix.base import paths


def write_copies(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for file in paths.PUBLISHED_RESULTS.glob("*.json"):
        result = json.loads(file.read_text())
        torch = Version(result["versions"]["torch"])
        for patch in range(20, 29):
            result["versions"]["torch"] = other = f"{torch.major}.{torch.minor}.{patch}"
            (folder / file.name.replace(torch.public, other, 1)).write_text(json.dumps(result))
