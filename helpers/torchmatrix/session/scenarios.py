"""Scenarios as a job: runs pytest in a cell, and follows what it reports."""

from __future__ import annotations

import codecs
import contextlib
import json
import os
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torchmatrix.base.listener import Listener
from torchmatrix.machine.clock import RunningClock
from torchmatrix.session.events import Reported
from torchmatrix.session.process import end_of, has_ended, kept_log, started
from torchmatrix.session.variables import UsersCode

# Every test has its own timeout. This one is for a pytest that hangs by itself, or waits for GPUs that never come free.
_SILENCE_SECONDS = 2 * 60 * 60
_IMPORT_SECONDS = 10 * 60


@dataclass(frozen=True)
class ScenarioJob:
    root: Path  # the folder of scenarios
    paths: tuple[str, ...]  # below it: folders, modules or ids. With none, the cell is only imported
    log: Path
    arguments: tuple[str, ...] = ()  # for pytest
    imports: Mapping[str, Sequence[str]] = field(default_factory=dict)  # distribution -> the modules that must import
    variables: Mapping[str, str] = field(default_factory=dict)
    shows_output: bool = False
    layers: tuple[Path, ...] = ()  # folders that hold what the environment lacks to run our own tests
    one_process: bool = False  # no workers, however many would fit
    users_code: UsersCode | None = None  # `root` is then a project, whose own tests run in it
    # Asked after each scenario that did not pass. pytest's own -x would stop at a known issue, which it cannot see.
    should_stop: Callable[[Reported], bool] | None = None


def run_pytest(
    job: ScenarioJob,
    python: Path,
    orders: Mapping[str, Any],
    environ: Mapping[str, str],
    work: Path,
    listener: Listener,
) -> Reported:
    """`orders` go to plugin/cell.py. After Ctrl-C, what has been reported so far is returned, as stopped."""
    reported, events, empty = Reported(), work / "events", work / "empty"
    events.touch()
    empty.mkdir()
    arguments = ["-p", "torchmatrix.plugin", "--continue-on-collection-errors"]
    if job.users_code:  # pytest finds the project's own settings
        arguments += ["-o", f"cache_dir={work / 'cache'}"]
    else:
        settings = job.root / "pytest.ini"
        arguments += ["-p", "no:cacheprovider", f"--rootdir={job.root}", f"--confcutdir={job.root}"]
        arguments += ["-c", str(settings) if settings.exists() else os.devnull]
    arguments += [f"--basetemp={work / 'tmp'}", f"--tm-record={events}"]
    arguments += [f"--tm-answers={work / 'answers'}"] if job.should_stop else []
    arguments += [*orders["pytest"], *job.arguments, *(str(job.root / path) for path in job.paths)]
    sent = {**orders, "events": str(events), "imports": job.imports, "pytest": arguments}
    (work / "orders.json").write_text(json.dumps(sent))
    command = [str(python), "-m", "torchmatrix.plugin.cell", str(work / "orders.json")]
    folder = job.root if job.users_code else empty
    with (
        kept_log(job.log) as output,
        started(command, {**environ, **job.variables}, folder, output) as process,
        _keeping_what_was_reported(events),
    ):
        for event in _follow(events, process, reported, _echo(job, listener)):
            if event["event"] == "asking" and job.should_stop:
                reported.stopped = job.should_stop(reported)
                with (work / "answers").open("a") as answers:
                    answers.write("stop\n" if reported.stopped else "go\n")
            listener.progress(
                f"scenario {len(reported.finished)}/{len(reported.collected)}" if reported.collected else "importing"
            )
        status = process.returncode
    reported.conclude(status, end_of(job.log), of_a_project=bool(job.users_code))
    return reported


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM, with what the cell had reported by then."""

    def __init__(self, reported: Reported) -> None:
        self.reported = reported


@contextlib.contextmanager
def _keeping_what_was_reported(events: Path) -> Iterator[None]:
    """Ctrl-C may come between any two steps, so the events are read again from their start."""
    try:
        yield
    except KeyboardInterrupt:
        reported = Reported(stopped=True)
        for line in events.read_bytes().split(b"\n")[:-1]:
            with contextlib.suppress(json.JSONDecodeError):
                reported.absorb(json.loads(line))
        raise Interrupted(reported) from None


def _follow(
    events: Path, process: subprocess.Popen[bytes], reported: Reported, echo: Callable[[], None]
) -> Iterator[dict[str, Any]]:
    """Absorbs and yields events, until the process ends or has been silent for too long."""
    clock, heard, pending = RunningClock(), 0.0, b""
    with events.open("rb") as file:

        def fresh_events() -> Iterator[dict[str, Any]]:
            nonlocal pending
            *lines, pending = (pending + file.read()).split(b"\n")
            for line in lines:
                with contextlib.suppress(json.JSONDecodeError):  # cut short by a full disk, which also fails pytest
                    reported.absorb(event := json.loads(line))
                    yield event

        while clock.now() - heard < (_IMPORT_SECONDS if reported.importing else _SILENCE_SECONDS):
            ended = has_ended(process, wait=0.1)
            for event in list(fresh_events()):
                heard = clock.now()
                yield event
            echo()
            if ended:
                return


def _echo(job: ScenarioJob, listener: Listener) -> Callable[[], None]:
    """A function that hands the listener what pytest has printed since its last call."""
    decoder, shown = codecs.getincrementaldecoder("utf-8")("replace"), 0

    def echo() -> None:
        nonlocal shown
        with job.log.open("rb") as log:
            log.seek(shown)
            listener.output(decoder.decode(log.read()))
            shown = log.tell()

    return echo if job.shows_output else lambda: None
