"""A lone `compare --save`: the user's own run, once and unaltered, which leaves a record."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.base.errors import BadInput, NotMeasured
from torchmatrix.environments.layers import inventory_of
from torchmatrix.experiments.comparing.observing import record_of
from torchmatrix.experiments.comparing.recording import HOOK, Seeds
from torchmatrix.inject.hooks import with_hook
from torchmatrix.judge.judge import Judge
from torchmatrix.judge.training.suspects import watched
from torchmatrix.readers.record_files import TrainingRecord, is_replaceable, write_record
from torchmatrix.readers.trace_files import TraceReader
from torchmatrix.results.own_files import require_free
from torchmatrix.results.traces import ORDERS, Orders
from torchmatrix.session.process import has_ended
from torchmatrix.session.runner import Session

_PASSED_ON = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)  # by which a cluster warns a job


@dataclass(frozen=True)
class SavedRun:
    status: int  # the command's
    record: TrainingRecord | None  # None where it failed before the last step that was to be recorded


def require_free_record(path: Path) -> None:
    require_free(path, is_replaceable, "--save")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise BadInput(f"Cannot write {path}. Create its folder, or change --save.")


def save(record: TrainingRecord, path: Path) -> None:
    require_free_record(path)
    write_record(record, path)


def run_and_save(
    session: Session, command: Sequence[str], path: Path, steps: int, seed: int | None, quiet: bool
) -> SavedRun:
    """The record is written as soon as its steps are taken, so a time limit that ends the job later costs nothing.

    With `quiet`, the command's output goes to standard error.
    """
    seeds, watch, record = Seeds(seed), watched(Judge(session.matrix).by_id.values()), None
    # Beside the record, since the ranks on other nodes must reach it too.
    with tempfile.TemporaryDirectory(prefix=".torchmatrix-", dir=path.absolute().parent) as work:
        orders = Orders(work, steps, goes_on=True, seed=seed, watch=watch)
        (file := Path(work, "orders.json")).write_text(json.dumps(vars(orders)))
        environ = with_hook(session.with_its_gpus(os.environ), HOOK)
        environ.update({ORDERS: str(file), "PYTHONHASHSEED": seeds.hash_seed})
        reader, process = TraceReader(Path(work)), _started(command, environ, quiet)
        while True:
            ended = has_ended(process, wait=1)
            reader.read_on()
            ranks = max([len(reader.steps), *(about.ranks for about in reader.abouts)])
            is_whole = len(reader.stopped) >= max(1, ranks) or (ended and not process.returncode)
            if is_whole and not record and not reader.error and (trace := reader.trace()).about and not trace.is_empty:
                inventory = inventory_of(Path(trace.about.python), own=True)
                save(record := record_of(trace, inventory, command, seeds, session.setup.simulate_gpus), path)
            if ended:
                break
    if reader.error:
        raise NotMeasured(f"Nothing was saved. The recorder failed, which is torchmatrix's fault: {reader.error}")
    return SavedRun(process.returncode, record)


def _started(command: Sequence[str], environ: dict[str, str], quiet: bool) -> subprocess.Popen[bytes]:
    try:
        process = subprocess.Popen(command, env=environ, stdout=sys.stderr if quiet else None)
    except OSError as error:
        raise BadInput(f"The command is not there ({command[0]}: {error.strerror}). Correct it.") from None
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the command by itself
    for number in _PASSED_ON:
        signal.signal(number, lambda number, _: process.send_signal(number))
    return process
