"""What pip and uv print when they install, and when they fail to."""

from __future__ import annotations

import re

from torchmatrix.readers.listing import FROZEN, INSTALL_LOG, NAME, REQUIREMENTS, Listing
from torchmatrix.readers.requirements import RequirementsReader

_FAILURE = re.compile(
    r"no matching distribution found|could not find a version that|resolutionimpossible|the conflict is caused by"
    r"|has invalid metadata|no solution found when resolving|subprocess-exited-with-error|metadata-generation-failed"
    r"|failed (building wheel|to build)|error: (invalid requirement|cannot install|could not)"
    r"|requires a different python"
)
_COMPLAINT = re.compile(
    r"\b((would|will|does|did|could|can) ?n[o']?t (be )?(install|resolve)|won't install|fail(s|ed))|error:"
)
_ASKED = re.compile(
    rf"(?:the user requested|^collecting|found for|satisfies the requirement|you require) "
    rf"({NAME}(?:[<>=!~][\w<>=!~.,*+]+)?)(.*)"
)
_ADDED = re.compile(rf"[+~] ({NAME})==(\S+)(?: \(from .*\))?")
_SATISFIED = re.compile(rf"requirement already satisfied: ({NAME})\S* in .*\((\d[^ )]*)\)")


def read_install_log(listing: Listing, text: str) -> bool:
    """Whether it is one. Of an install that failed, what was asked for is read."""
    lines = [" ".join(line[:20_000].split()) for line in text.lower().split("\n")]
    installed: dict[str, tuple[str, str]] = {}
    asked, failed = [], ""
    for number, line in enumerate(lines, 1):
        where = f"{listing.source}, line {number}"
        if line.startswith("successfully installed "):
            pins = (word.rpartition("-") for word in line.split()[2:])
            installed.update({name.replace("_", "-"): (version, where) for name, _, version in pins if name})
            failed = ""
        elif found := _ADDED.fullmatch(line) or _SATISFIED.fullmatch(line):
            installed[found[1].replace("_", "-")] = (found[2], where)
        elif not line.startswith("#"):
            failed = where if _FAILURE.search(line) else failed
            if (found := _ASKED.search(line)) and not re.match(r" \(from (?!-r|versions)", found[2]):
                asked.append((found[1].rstrip(".,"), where))
    if failed:
        listing.doubts.append(
            f"This is the log of an install that failed ({failed}). `torchmatrix explain` reads errors."
        )
        RequirementsReader(listing).read(asked, listing.folder)
    elif any(map(listing.matters, installed)):
        listing.resolved = True
        for name, (version, where) in installed.items():
            listing.add_exact(name, version, where)
    listing.kind = INSTALL_LOG
    return bool(listing.entries)


def doubt_complaints(listing: Listing, text: str) -> None:
    """Requirements amid a complaint about installing are scraps of an error, and not the whole stack."""
    if listing.kind not in (REQUIREMENTS, FROZEN) or listing.doubts or "```" in text:
        return
    for number, line in enumerate(text.lower().split("\n"), 1):
        words = " ".join(line[:500].partition("#")[0].split())
        if " " in words and _COMPLAINT.search(words):
            listing.doubts.append(
                f"{listing.source}, line {number}, tells of a failure, so this may be an error and not a list of "
                "packages. `torchmatrix explain` reads errors."
            )
            return
