"""Working folders in the cache, which may grow large, and which a killed run does not leave for long."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from torchmatrix.environments.cache import Cache
from torchmatrix.matrix.locks import digest_of

_LONGEST_RUN = 30 * 24 * 60 * 60  # seconds


@contextlib.contextmanager
def scratch_folder(cache: Cache) -> Iterator[Path]:
    root = cache.folder("scratch")
    (root / "CACHEDIR.TAG").write_text("Signature: 8a477f597d28d172789f06886806bc55\n")  # https://bford.info/cachedir/
    host = f".{digest_of(socket.gethostname())[:8]}"
    with contextlib.ExitStack() as stack:
        with _locked(root, fcntl.LOCK_EX):
            for left in filter(Path.is_dir, root.iterdir()):
                with contextlib.suppress(OSError), _locked(left, fcntl.LOCK_EX | fcntl.LOCK_NB):
                    # On NFS, a folder's lock is seen only on the host that took it.
                    if left.suffix in ("", host) or time.time() - left.stat().st_mtime > _LONGEST_RUN:
                        remove(left)
            folder = Path(tempfile.mkdtemp(host, dir=root))
            stack.enter_context(_locked(folder, fcntl.LOCK_EX))
        stack.callback(remove, folder)
        yield folder


def remove(folder: Path) -> None:
    """Links are removed, and never followed."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_dir():  # a command has made some of it read-only
        for parent, names, _ in os.walk(folder):
            for inner in (Path(parent, name) for name in names):
                if not inner.is_symlink():
                    inner.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _locked(folder: Path, how: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)
