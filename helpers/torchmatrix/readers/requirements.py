"""Requirements files and `pip freeze`, and conda's exports, which look much like them."""

from __future__ import annotations

import os
import re
import urllib.parse
from collections.abc import Iterable, Iterator
from pathlib import Path

from torchmatrix.base.errors import BadInput
from torchmatrix.readers.conda import index_name, read_spec
from torchmatrix.readers.listing import FROZEN, LOOSE_LIMIT, NAME, REQUIREMENTS, Listing
from torchmatrix.readers.pasted_text import LARGEST, read_text

_DEEPEST = 30
_LONGEST_LINE = 100_000  # a release with hundreds of hashes takes a third of it
_INCLUDE = re.compile(r"(-r|-c|--requirement|--constraint)(?:\s+|=|(?<=^-[rc]))(\S.*)", re.IGNORECASE)
_INDEX = re.compile(r"(-[if]|--(?:extra-)?index-url|--find-links)[ =]?\s*(\S+)")
_REQUIREMENT = re.compile(rf"({NAME}) ?(?:\[[^\]]*\])? ?(?:@ ?(\S.*)|\(? ?((?:[<>]|[=!~]=)[^;)]*)\)?)? ?(?:;(.*))?")
_CONDA_EXPORT = re.compile(rf"(?:\S+::)?{NAME} ?= ?[\d*].*|\S+::.*")
_ARCHIVE = re.compile(r"([a-z][\w.-]*?)-(\d[^-]*?)(?:-.+\.whl|(-.+)?(?:\.conda|\.tar\.bz2)|\.tar\.gz|\.zip)")
_COMMAND = re.compile(r"(?:.*\s)?[!%]?pip3?\s+install\s.*")


def numbered_lines(text: str, source: str) -> Iterator[tuple[str, str]]:
    """Each line with its place, without comments, and with its continuations joined."""
    parts: list[str] = []
    for number, line in enumerate(text.split("\n"), 1):
        line = re.split(r"(?:^|\s)#", line, maxsplit=1)[0].strip()
        if line.endswith("\\"):
            parts.append(line[:-1])
        elif line or parts:
            yield "".join([*parts, f" {line}"]).strip(), f"{source}, line {number - len(parts)}"
            parts = []
    if parts:
        yield "".join(parts).strip(), f"{source}, the last line"


class RequirementsReader:
    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._open: list[Path] = []
        self._seen: set[tuple[Path, bool]] = set()
        self._size = 0
        self.names: set[str] = set()  # of every package, also those that do not matter
        self.all_pinned = True

    def read(self, lines: Iterable[tuple[str, str]], folder: Path, constraint: bool = False) -> None:
        for line, where in lines:
            if len(line) > _LONGEST_LINE:
                raise BadInput(f"{where} is too long to be a requirement. Give a list with a package on each line.")
            if include := _INCLUDE.fullmatch(line):
                limits = constraint or include[1].lower() in ("-c", "--constraint")
                self.include(include[2].strip("'\""), folder, where, limits)
            elif index := _INDEX.fullmatch(line):
                place = index[2].strip("'\"")
                self._listing.steps[self._listing.step].take_index(index[1], place)
                self._listing.indexes.append(place if "://" in place else str(folder / place))
            else:
                self.read_line(line, where, constraint)

    def include(self, name: str, folder: Path, where: str, constraint: bool = False) -> None:
        if "://" in name:
            self._listing.unread.append(where)
            return
        path = folder / name
        try:
            path = path if path.exists() else folder / name.replace("\\", "/")
            if not path.is_file():  # also a device or a pipe, which might never end
                raise BadInput(
                    f"{where} includes {name}, which is not a file there. Put it in place, or join the files."
                )
        except OSError as error:
            raise BadInput(f"{where} includes a file that cannot be read: {error.strerror}. Check its path.") from None
        real = path.resolve()
        if real in self._open:
            raise BadInput(f"{where} includes {name} again, so the includes form a cycle. Remove one of them.")
        if len(self._open) >= _DEEPEST:
            raise BadInput(f"{where}: the includes are nested over {_DEEPEST} deep. Join the files.")
        if (real, constraint) in self._seen:
            return
        self._seen.add((real, constraint))
        text = read_text(path)
        self._size += len(text)
        if self._size > LARGEST:
            raise BadInput(f"{where}: the included files are over 20 MB together. Give the output of `pip freeze`.")
        self._open.append(real)
        self.read(numbered_lines(text, str(path)), path.parent, constraint)
        self._open.pop()

    def read_line(self, line: str, where: str, constraint: bool = False, marker: str = "") -> None:
        written = re.sub(r"(?i)^(-e|--editable)[ =]?", "", " ".join(line.split())).partition(" --")[0]
        line, listing = written.lower(), self._listing
        if line.startswith("-") or not line:
            return
        if (found := _REQUIREMENT.fullmatch(line)) and not _ARCHIVE.fullmatch(found[1][:300]):
            self.names.add(found[1].replace("_", "-"))
            self.all_pinned &= bool(found[2]) or (found[3] or "").startswith("==")
            if found[2]:
                self._read_link(found[2], where, written, found[1])
            else:
                both = " and ".join(f"({each})" for each in (marker, found[4]) if each)
                extras = re.match(r"[^ \[]* ?(\[[^\]]*\])?", line)
                wanted, fault = _as_meant(found[3] or "", where)
                listing.add(found[1], wanted, where, both, False, constraint, (extras and extras[1]) or "", fault=fault)
        elif _CONDA_EXPORT.fullmatch(line):
            listing.kind = "a conda export"
            listing.resolved |= line.count("=") == 2
            read_spec(listing, line, where)
        elif re.match(r"[^\s=<>]*/|[^\s=<>]+$", line):
            self._read_link(line, where, written)
        elif (start := re.match(rf"({NAME}) ?(\[|[<>=!~^]=?[ =<>]*[\w.])", line)) and listing.matters(start[1]):
            raise BadInput(f"{where} is not a valid requirement. Write it as {start[1]}==1.2.3, alone on its line.")
        else:
            listing.garbled.append(where)
            if _COMMAND.fullmatch(line) and any(map(listing.matters, re.findall(NAME, line))):
                listing.notes.append(f"{where} is a command, and was not read.")

    def _read_link(self, text: str, where: str, written: str, name: str = "") -> None:
        """A wheel's or an archive's name gives its version. A repository or a folder gives none."""
        link, _, marker = text.replace(" ;", "; ", 1).partition("; ")
        address, _, fragment = link.strip().partition("#")
        last = urllib.parse.unquote(address.partition("?")[0].rstrip("/").rpartition("/")[2]).partition("[")[0]
        archive = _ARCHIVE.fullmatch(last[:300])
        # conda's packages name the folder that they were built in, and torch's wheels are on an index too.
        built_elsewhere = address.startswith("file://") and _is_missing(written.partition("file://")[2])
        fault = f"{where} points to a folder that is not here, as `pip freeze` does under conda." * built_elsewhere
        if self._listing.everything and not (archive and (archive[3] or archive[1].startswith("torch"))):
            self._listing.add(name if built_elsewhere else "", "", where, marker, fault=fault)
            self._listing.links += [] if built_elsewhere else [written.replace(" ;", ";").partition("; ")[0]]
            return
        if archive and name.replace("-", "_") in ("", archive[1].replace("-", "_")):
            if archive[3]:
                self._listing.kind, self._listing.resolved = "a conda export", True
                read_spec(self._listing, f"{archive[1]}=={archive[2]}", where)
            else:
                self._listing.add_exact(index_name(archive[1]), archive[2], where, marker)
                self._listing.archive_lines.add(where)
            return
        egg = re.search(rf"egg=({NAME})", fragment)
        repository = re.match(rf"git\+.*?/({NAME}?)(?:\.git)?/?(?:@[^:]*)?$", address[:500])
        name = name or (egg[1] if egg else index_name(repository[1]) if repository else "")
        self._listing.add(name, "", where, marker, from_source=True, fault=fault)


def _as_meant(specifier: str, where: str) -> tuple[str, str]:
    """Without a `.*` or a build after a limit such as `>=`. With why pip refuses it as it is written, if so."""
    meant = re.sub(r"((?:[<>]=?|~=) ?[\w.]*\w)(?:\.\*|\+[\w.]+)", r"\1", specifier)
    return meant, f"{where}: {LOOSE_LIMIT}. Write {meant[:60]}." * (meant != specifier)


def _is_missing(after_the_scheme: str) -> bool:
    """Of a file:// link. pip fills in a ${VARIABLE}, so that one may be there."""
    path = urllib.parse.unquote(re.split(r"#| ?; ", after_the_scheme)[0]).removeprefix("localhost")
    return "${" not in path and not os.path.exists(path)


def read_requirements(listing: Listing, text: str) -> None:
    listing.kind = REQUIREMENTS
    reader = RequirementsReader(listing)
    reader.read(numbered_lines(text, listing.source), listing.folder)
    # Nobody pins torch's own dependencies by hand.
    if reader.all_pinned and reader.names & {"typing-extensions", "filelock", "sympy"}:
        listing.kind, listing.resolved = FROZEN, True
