"""`pip list` and `conda list`, whole or through grep, and the reports that torch and Lightning ask for."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator

from torchmatrix.readers.conda import index_name
from torchmatrix.readers.listing import NAME, REPORT, Listing

_VERSION = r"v?\d[\w.+!-]*"
_HEADER = re.compile(r"package version\b.*|# ?name version build\b.*|name version build channel")
# After the version come pip's build number and location, or conda's build and channel. Never the words of a sentence.
_ROW = re.compile(rf"({NAME}) ({_VERSION})(?: (?:\d+ )?(?:/|[a-z]:\\).*| (?:\S*[\d_]\S*|<develop>)(?: \S+)?)?")
_REPORTED = re.compile(r"\[(pip3?|conda)\] ?(.*)")
_IMPORTED = re.compile(rf"(pytorch|python) version ?: ?({_VERSION})(?: .*)?")
_BUILT_WITH = re.compile(r"cuda used to build pytorch ?: ?(?:(\d+)\.(\d)|none)", re.IGNORECASE)
_SECTION = re.compile(r"[*-] ?(cuda|lightning|packages|system) ?:")
_ITEM = re.compile(rf"[*-] ?({NAME}) ?: ?({_VERSION})")
_FORM = re.compile(rf"#? ?[*-] ?(pytorch[ -]lightning|pytorch|python) version ?(?:\([^)]*\))? ?: ?({_VERSION})")


def read_report(listing: Listing, text: str) -> bool:
    """Whether it is a report. What the process imported outranks what pip sees, and that what conda sees."""
    imported, pip, conda, form = layers = [dataclasses.replace(listing, entries=[]) for _ in range(4)]
    in_sections = False
    for line, where in _lines(listing, text):
        in_sections = bool(_SECTION.fullmatch(line)) or (in_sections and line[0] in "*-")
        if found := _IMPORTED.fullmatch(line):
            imported.add_loose(index_name(found[1]), found[2].rstrip("."), where)
        elif found := _REPORTED.fullmatch(line):
            if row := re.match(rf"({NAME})(?: ?== ?| \(?)({_VERSION})", found[2]):
                layer = conda if found[1] == "conda" else pip
                layer.add(index_name(row[1]), f"=={row[2]}", where, by_conda=layer is conda)
        elif in_sections and (found := _ITEM.fullmatch(line)):
            pip.add_exact("torch" if found[1] == "pytorch_version" else found[1], found[2], where)
        elif found := _FORM.fullmatch(line):
            form.add_loose(index_name(found[1].replace(" ", "-")), found[2].rstrip("."), where)
    listed = pip.main_entries or conda.main_entries
    if not (listed or any(entry.name != "python" for entry in imported.entries + form.entries)):
        return False
    if not listed:  # a version typed above a pasted list
        read_table(pip, text)
    for layer in layers:
        known = {entry.name: entry for entry in listing.entries}
        for entry in layer.entries:
            if entry.name not in known:
                listing.entries.append(entry)
            elif layer is not form and not entry.minor and entry.wanted != known[entry.name].wanted:
                listing.notes.append(
                    f"{entry.where} also shows {entry.name}{entry.wanted}, so two copies are installed. "
                    f"The answer is for the one that Python finds ({known[entry.name].where})."
                )
    if cuda := _BUILT_WITH.search(text):  # conda's torch does not name its build in its version
        build = f"cu{cuda[1]}{cuda[2]}" if cuda[1] else "cpu"
        listing.entries[:] = [
            dataclasses.replace(e, build=build, by_conda=True) if e.name == "torch" and not e.build else e
            for e in listing.entries
        ]
    listing.kind, listing.resolved = REPORT, True
    return True


def read_table(listing: Listing, text: str) -> bool:
    lines = list(_lines(listing, text))
    header = next((index for index, (line, _) in enumerate(lines) if _HEADER.fullmatch(line)), None)
    # Without a header, one row among requirements is a mistyped requirement, or a sentence.
    if header is None and any(re.match(rf"{NAME}(\[[^\]]*\])? ?[<>=~]=? ?\d", line) for line, _ in lines):
        return False
    rows = [(row, where) for line, where in lines[header or 0 :] if (row := _ROW.fullmatch(line))]
    for row, where in rows:
        if not row[2].endswith("."):  # the end of a sentence
            listing.add(index_name(row[1]), f"=={row[2]}", where, by_conda=row[1] == "pytorch")
    if not listing.main_entries:
        listing.entries.clear()
        listing.seen.clear()
        return False
    listing.kind, listing.resolved = "a list of installed packages", True
    return True


def _lines(listing: Listing, text: str) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(text.lower().split("\n"), 1):
        if words := line[:500].replace("`", " ").split():
            yield " ".join(words), f"{listing.source}, line {number}"
