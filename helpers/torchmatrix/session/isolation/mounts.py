"""Inside the namespaces: makes every mount read-only, and gives some folders a private layer with overlayfs."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
import socket
import struct
from collections import deque
from pathlib import Path

from torchmatrix.session.isolation.kernel import call
from torchmatrix.session.isolation.terms import SHARED_MEMORY, Terms

WRITTEN = "written"  # the part of a layer that holds what the run wrote

_NO_SUID_DEV_EXEC, _BIND, _RECURSIVE, _PRIVATE = 0xE, 0x1000, 0x4000, 0x40000
_MOUNT_SETATTR, _AT_RECURSIVE, _READ_ONLY = 442, 0x8000, 1
_LARGEST_COPY = 10**6  # bytes, of a file that no overlay can cover
_MOST_ADOPTED = 20_000  # entries that are looked at


def make_private(terms: Terms) -> None:
    """Every view is built aside while the real folders can still be reached, and only then put in their place."""
    _mount(None, "/", None, _RECURSIVE | _PRIVATE)
    _set_read_only("/", True)
    layer = _Layer(terms)
    for place in [terms.layer, *terms.shared]:
        _mount(place, place, None, _BIND)
        _set_read_only(place, False)
    tops = [each for each in terms.layered if not any(_is_below(each, other) for other in terms.layered)]
    views = {folder: layer.view_of(folder) for folder in tops if not _is_below(folder, SHARED_MEMORY)}
    views[SHARED_MEMORY] = layer.shared_memory()
    views.update({} if terms.network else layer.hosts())
    views.update({place: Path(place) for place in terms.shared})
    for place, view in [(place, _held(view)) for place, view in views.items()]:
        _mount(view, place, None, _BIND | _RECURSIVE)
    _mount("proc", "/proc", "proc", _NO_SUID_DEV_EXEC)


def cleared(path: Path) -> Path:
    """Only once all is private."""
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
    return path


class _Layer:
    def __init__(self, terms: Terms) -> None:
        self._root, self._layered = Path(terms.layer), terms.layered
        lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
        escaped = (line.split()[4] for line in lines)
        points = (os.fsdecode(re.sub(rb"\\(\d{3})", lambda n: bytes([int(n[1], 8)]), each)) for each in escaped)
        self._mount_points = [each for each in points if each not in (terms.layer, *terms.shared)]

    def view_of(self, folder: str) -> Path:
        """The kernel refuses to overlay a folder that has a mount beneath it, so such a one is built entry by entry."""
        written = self._place(WRITTEN, folder)
        if any(_is_below(point, folder) for point in self._mount_points):
            _mount(written, written, None, _BIND)
            return self._rebuilt(folder, written)
        for wanted in (each for each in self._layered if each == folder or _is_below(each, folder)):
            _adopt(Path(wanted), written / os.path.relpath(wanted, folder))
        view, work = self._place("views", folder), self._place("work", folder)
        options = f"lowerdir={_held(folder)},upperdir={_held(written)},workdir={_held(work)},userxattr"
        _mount("overlay", view, "overlay", 0, options, f"overlaying {folder}")
        return view

    def shared_memory(self) -> Path:
        """New memory, in which a data set that the user keeps there can still be read."""
        _mount("tmpfs", view := self._place("views", "memory"), "tmpfs", 0, "mode=1777")
        return self._rebuilt(SHARED_MEMORY, view)

    def hosts(self) -> dict[str, Path]:
        """Ranks meet at the host's name, whose usual address the private network lacks."""
        if not (real := Path("/etc/hosts")).is_file():
            return {}
        own = self._place("views", "hosts") / "hosts"
        lines = [line for line in real.read_bytes().splitlines() if re.match(rb"\s*(127\.|::1\s)", line)]
        own.write_bytes(b"\n".join([b"127.0.0.1 localhost " + os.fsencode(socket.gethostname()), *lines, b""]))
        return {str(real): own}

    def _rebuilt(self, folder: str, view: Path) -> Path:
        for real in Path(folder).iterdir():
            own = view / real.name
            with contextlib.suppress(FileNotFoundError, PermissionError):  # another user's, or just removed
                if real.is_symlink() or (real.is_file() and real.stat().st_size <= _LARGEST_COPY):
                    if not os.path.lexists(own):  # or an earlier run left it
                        shutil.copy2(real, own, follow_symlinks=False)
                elif real.is_file():
                    own.touch()
                    _mount(real, own, None, _BIND)
                elif real.is_dir():
                    own.mkdir(exist_ok=True)
                    _mount(self._view_or_read_only(real), own, None, _BIND | _RECURSIVE)
        return view

    def _view_or_read_only(self, folder: Path) -> Path:
        try:
            return self.view_of(str(folder))
        except OSError:  # some file systems take no overlay
            if str(folder) in self._layered:
                raise
            return folder

    def _place(self, part: str, folder: str) -> Path:
        place = self._root / part / hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
        place.mkdir(parents=True, exist_ok=True)
        return place


def _adopt(folder: Path, written: Path) -> None:
    """overlayfs cannot take over what another user or group owns, as on a team's disk. So that is put there first."""
    written.mkdir(parents=True, exist_ok=True)
    waiting, seen = deque([folder] if os.geteuid() else []), 0
    while waiting and seen < _MOST_ADOPTED:
        with contextlib.suppress(OSError), os.scandir(waiting.popleft()) as entries:
            for _, entry in zip(range(_MOST_ADOPTED - seen), entries):
                seen, status = seen + 1, entry.stat(follow_symlinks=False)
                is_folder, own = entry.is_dir(follow_symlinks=False), written / os.path.relpath(entry, folder)
                waiting += [Path(entry)] if is_folder else []
                is_foreign = (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid())
                if is_foreign and status.st_mode & 0o022 and not os.path.lexists(own):
                    (own if is_folder else own.parent).mkdir(parents=True, exist_ok=True)
                    if entry.is_file(follow_symlinks=False) and status.st_size <= _LARGEST_COPY:
                        with contextlib.suppress(PermissionError):
                            shutil.copy2(entry, own)


def _is_below(path: str, folder: str) -> bool:
    return path.startswith(f"{folder}/")


def _held(path: str | Path) -> str:
    """A name that no later mount hides, and that holds none of the commas and colons which options cannot."""
    return f"/proc/self/fd/{os.open(path, os.O_PATH)}"


def _mount(
    source: str | Path | None, target: str | Path, kind: str | None, flags: int, options: str = "", what: str = ""
) -> None:
    call(what or f"mounting {target}", "mount", str(source or "none"), str(target), kind, flags, options)


def _set_read_only(place: str, read_only: bool) -> None:
    change = struct.pack("=QQQQ", *((_READ_ONLY, 0) if read_only else (0, _READ_ONLY)), 0, 0)
    call(f"protecting {place}", _MOUNT_SETATTR, -1, place, _AT_RECURSIVE if read_only else 0, change, len(change))
