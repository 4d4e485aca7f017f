"""How one rank's part in a test ended."""

from __future__ import annotations

import enum
import re
import signal
import time
from dataclasses import dataclass, field

from torchmatrix.blame import is_machine_fault
from torchmatrix.results.record import Gap

_LOST_PEER = re.compile(
    r"Connection (closed|reset|refused)|Broken pipe|Socket (unexpectedly )?closed|Read error|connectFullMesh"
    r"|remote process exited|ncclRemoteError|NCCL communicator was aborted|EOF: end of file|ECONNRESET|EPIPE"
    r"|failed to recv, got 0 bytes|Connection was likely closed",
    re.IGNORECASE,
)


class Kind(str, enum.Enum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    XFAILED = "xfailed"
    CRASHED = "crashed"
    ERROR = "error"  # the machine's fault, or before the body: in the harness or a fixture


@dataclass(frozen=True)
class Ending:
    kind: Kind
    message: str = ""
    detail: str = ""
    exception: str = ""  # "module:class" of the exception and of each of its bases, separated by spaces
    at: float = field(default_factory=time.time)
    gap: Gap | None = None

    @property
    def bad(self) -> bool:
        return self.kind in (Kind.FAILED, Kind.CRASHED, Kind.ERROR)

    @property
    def declined(self) -> bool:
        return self.kind in (Kind.SKIPPED, Kind.XFAILED)

    @property
    def lost_peer(self) -> bool:
        """The error that a collective raises when another rank has gone."""
        return self.bad and "builtins:AssertionError" not in self.exception and bool(_LOST_PEER.search(self.message))

    @property
    def blames_machine(self) -> bool:
        return self.kind is Kind.ERROR or (
            "builtins:AssertionError" not in self.exception and is_machine_fault(self.message)
        )


def gap_of(error: BaseException) -> Gap | None:
    """What one of the kit's comparisons found, if this is its failure."""
    gap = vars(error).get("gap")
    return gap if isinstance(gap, Gap) else None


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    names = {int(number): number.name for number in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"
