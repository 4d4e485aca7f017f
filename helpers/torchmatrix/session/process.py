"""Starts a process in a cell, and leaves nothing of it running."""

from __future__ import annotations

import contextlib
import os
import subprocess
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

import psutil

from torchmatrix.machine.clock import TICK
from torchmatrix.machine.keeper import kept
from torchmatrix.results.scrub import without_secrets


@contextlib.contextmanager
def started(
    command: Sequence[str | Path], environ: Mapping[str, str], cwd: Path | None, output: IO[bytes] | None
) -> Iterator[subprocess.Popen[bytes]]:
    """Without `output`, the process has this one's own streams."""
    stdin = subprocess.DEVNULL if output else None
    process = subprocess.Popen(
        kept(list(map(str, command))), cwd=cwd, env=environ, stdin=stdin, stdout=output, stderr=output
    )
    try:
        yield process
    finally:
        process.terminate()
        # An interrupt can leave Popen's own lock held, and its wait() would then never return.
        if process.returncode is None:
            with contextlib.suppress(ChildProcessError):
                os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
            process.poll()


@contextlib.contextmanager
def kept_log(log: Path) -> Iterator[IO[bytes]]:
    """A file for a process's output, from which the secrets go when the block ends."""
    try:
        with log.open("wb") as output:
            yield output
    finally:
        draft = log.with_name(f".{uuid.uuid4().hex}.tmp")
        with contextlib.suppress(OSError):  # on a full disk, the job's own failure tells more
            with log.open(errors="replace", newline="") as raw, draft.open("w", errors="replace") as clean:
                clean.writelines(map(without_secrets, iter(lambda: raw.readline(1 << 20), "")))
            draft.replace(log)
        draft.unlink(missing_ok=True)


def has_ended(process: subprocess.Popen[bytes], wait: float = TICK) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(wait)
    return process.returncode is not None


def kill_at_once(process: subprocess.Popen[bytes]) -> None:
    """Gives the command no time to clean up. Its keeper then ends all that it started."""
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(process.pid).children() if process.poll() is None else ():
            child.kill()


def end_of(log: Path, size: int = 20_000) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - size))
        return file.read().decode(errors="replace").strip()
