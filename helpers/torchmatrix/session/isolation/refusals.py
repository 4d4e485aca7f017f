"""What isolation refused a run, and whether that is why the run failed."""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import dataclass, field

from torchmatrix.session.commands import errors_in

_OF_A_WRITE = re.compile(
    r"Read-only file system|Invalid cross-device link|Value too large for defined data type"
    r"|readonly database|unable to open database|cannot be opened|[Ee]rrno ?=? ?30\b"
)
_OF_A_CONNECTION = re.compile(
    r"Network is unreachable|name resolution|NameResolution|Name or service not known|Could not resolve"
    r"|OfflineMode|[Oo]ffline mode|HF_HUB_OFFLINE|[Cc]ouldn't (connect|reach)|LocalEntryNotFound"
)
_OF_A_SERVICE = re.compile(
    r"[Cc]onnection (refused|error|failed)|Connect(ion)?Error|(Failed|[Cc]ould not) (to )?connect"
)


@dataclass
class Refusals:
    writes: list[str] = field(default_factory=list)  # real paths
    connections: list[str] = field(default_factory=list)  # in words

    def explaining(self, output: str) -> str:
        """What to tell the user, if the errors at the end of a failed run's output come from a refusal."""
        errors = "\n".join([*errors_in(output), *output.splitlines()[-3:]])
        named = [path for path in self.writes if os.path.basename(path) in errors]
        plainly = _OF_A_WRITE.search(errors)
        if named or (plainly and self.writes):
            path = (named or self.writes)[-1]
            return (
                f"The command failed because it may not write to {path}. "
                f"--writable {shlex.quote(os.path.dirname(path))} gives it a private version of that folder. With "
                "Landlock, it must then reach that by a relative path, by ~, or by a path among its arguments."
            )
        if plainly:
            line = next(line for line in errors.splitlines() if _OF_A_WRITE.search(line))
            if "cannot be opened" not in line and "database" not in line:  # which a missing folder gives too
                return f"The command failed on a write that its isolation cannot take: {line.strip()} See --writable."
        if _OF_A_CONNECTION.search(errors) or (self.connections and _OF_A_SERVICE.search(errors)):
            what = self.connections[-1] if self.connections else "the network"
            return (
                f"The command failed because it may not reach {what}. Run it once by itself, so that its downloads are "
                "cached, and switch its uploads off. Or allow them with --network."
            )
        return ""
