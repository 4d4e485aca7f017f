"""How one rank's part in a test ended."""

from __future__ import annotations

import enum
import re
import signal
import time
from dataclasses import dataclass, field

from torchmatrix.machine.blame import is_machine_fault, machine_cause, with_cause
from torchmatrix.ranks.warned import classes_of
from torchmatrix.results.record import Gap

_LONGEST_MESSAGE, _LONGEST_DETAIL = 2_000, 50_000
_LOST_PEER = re.compile(
    r"Connection (closed|reset|refused)|Broken pipe|Socket (unexpectedly )?closed|Read error|connectFullMesh"
    r"|remote process exited|ncclRemoteError|NCCL communicator was aborted|EOF: end of file|ECONNRESET|EPIPE"
    r"|failed to recv, got 0 bytes|Connection was likely closed",
    re.IGNORECASE,
)


class EndingKind(str, enum.Enum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    XFAILED = "xfailed"
    CRASHED = "crashed"
    ERROR = "error"  # the machine's fault, or before the body: in the harness or a fixture


@dataclass(frozen=True)
class Ending:
    kind: EndingKind
    message: str = ""
    detail: str = ""
    exception: str = ""  # "module:class" of the exception and of each of its bases, separated by spaces
    at: float = field(default_factory=time.time)
    gap: Gap | None = None

    @property
    def bad(self) -> bool:
        return self.kind in (EndingKind.FAILED, EndingKind.CRASHED, EndingKind.ERROR)

    @property
    def declined(self) -> bool:
        return self.kind in (EndingKind.SKIPPED, EndingKind.XFAILED)

    @property
    def lost_peer(self) -> bool:
        """The error that a collective raises when another rank has gone."""
        return self.bad and "builtins:AssertionError" not in self.exception and bool(_LOST_PEER.search(self.message))

    @property
    def blames_machine(self) -> bool:
        return self.kind is EndingKind.ERROR or (
            "builtins:AssertionError" not in self.exception and is_machine_fault(self.message)
        )


def ending_with(error: BaseException | None, message: str, detail: str, when: str, at: float | None = None) -> Ending:
    """Of a rank that has failed in its "setup", "call" or "teardown"."""
    detail, at = _shorten(detail, _LONGEST_DETAIL), at or time.time()
    if isinstance(error, SystemExit):
        return Ending(EndingKind.CRASHED, f"called sys.exit({error.code!r}) before the test ended", detail, at=at)
    machine = "" if error is None else machine_cause(error)
    kind = EndingKind.ERROR if when == "setup" or machine else EndingKind.FAILED
    classes, gap = ("", None) if error is None else (classes_of(type(error)), gap_of(error))
    return Ending(kind, _shorten(with_cause(message, machine), _LONGEST_MESSAGE), detail, classes, at, gap)


def _shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}\n[...]\n{text[-limit // 2 :]}"


def gap_of(error: BaseException) -> Gap | None:
    """What one of the kit's comparisons found, if this is its failure."""
    gap = vars(error).get("gap")
    return gap if isinstance(gap, Gap) else None


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    names = {int(number): number.name for number in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"
