"""Runs commands as a SLURM job array, and tells as each ends or is lost. SLURM schedules, and needs no database.

    with slurm.array([Task("torch 2.5.1", [python, script, out]), ...], cache, listener, gpus=0) as endings:
        for ending in endings:  # as they come
            ...  # ending.index is the task's place. Read its file, unless ending.fault says why there is none

Leaving the block in any way cancels what is left of these jobs, and no others. Nodes may have no network, so enter
`session.ready` for each environment first, and stay in it. Of this machine's folders, count only on the cache.
"""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.base.errors import BadInput, MachineFault
from torchmatrix.base.listener import Listener
from torchmatrix.environments.cache import Cache
from torchmatrix.environments.scratch import scratch_folder
from torchmatrix.session.process import end_of

_OURS = re.compile(r"--(array|job-name|output|error|wrap|wait|test-only|quiet)(=.*)?|-[aJoeWQ].*")
_ASKS_FOR_GPUS = re.compile(r"--gpus|-G|--gres=.*gpu|--gres$|SBATCH_GPUS|SBATCH_GRES$")
# squeue's states for a job that is over. In any other, it may yet finish.
_OVER = {
    "BOOT_FAIL": "could not boot its node",
    "CANCELLED": "was cancelled",
    "COMPLETED": "ended without its answer",
    "DEADLINE": "missed its deadline",
    "FAILED": "failed",
    "NODE_FAIL": "lost its node",
    "OUT_OF_MEMORY": "ran out of memory",
    "PREEMPTED": "was preempted",
    "TIMEOUT": "reached its time limit",
    "GONE": "is no longer in the queue",  # ours, for one that SLURM has forgotten
}
_LOOK_SECONDS = 0.5  # between looks at the folder, in which a command that succeeds leaves a mark
_ASK_SECONDS = 10  # between calls of squeue, each of which costs the site's controller
_MOST_UNANSWERED = 30  # calls in a row, which leaves a controller the time to restart


@dataclass(frozen=True)
class Task:
    title: str  # for the progress, which also shows the last line that the command has printed
    command: Sequence[str | Path]  # runs in this folder, with these variables, and ends with status 0


@dataclass(frozen=True)
class TaskEnding:
    index: int
    fault: str = ""  # why the command did not succeed. It is never a version's, and names no host
    details: str = ""  # for the terminal only: the job, its nodes and the end of its output


@dataclass(frozen=True)
class _Queued:
    state: str = "GONE"
    id: str = ""
    nodes: str = ""
    reason: str = ""


@dataclass(frozen=True)
class Slurm:
    options: tuple[str, ...] = ()  # the user's own, for sbatch

    def __post_init__(self) -> None:
        if ours := next(filter(_OURS.fullmatch, self.options), None):
            raise BadInput(f"torchmatrix follows its jobs by their names and files, so leave {ours} out of --sbatch.")
        if self.options and not self.options[0].startswith("-"):
            raise BadInput(f'--sbatch takes options of sbatch, as in --sbatch="--time=30", not {self.options[0]!r}.')
        if missing := [name for name in ("sbatch", "squeue", "scancel", "scontrol") if not shutil.which(name)]:
            raise MachineFault(f"{missing[0]} is not on PATH. Run this on a cluster's login node, or without --slurm.")

    @property
    def as_typed(self) -> list[str]:
        """For a command that repeats a run."""
        return ["--slurm", *([f"--sbatch={shlex.join(self.options)}"] if self.options else [])]

    def try_out(self, gpus: int = 0) -> None:
        """Raises if SLURM would refuse such jobs. It submits none, so call it before anything is installed."""
        _largest_array()
        _ask("sbatch", *self.options_for(gpus), "--test-only", "--wrap=true")

    def options_for(self, gpus: int) -> list[str]:
        """The last of an option wins. A requeued job could wait for ever, where a second call runs it at once."""
        asked = any(map(_ASKS_FOR_GPUS.match, [*self.options, *os.environ]))
        return ["--no-requeue", "--export=ALL", *([f"--gres=gpu:{gpus}"] if gpus and not asked else []), *self.options]

    @contextlib.contextmanager
    def array(
        self, tasks: Sequence[Task], cache: Cache, listener: Listener, gpus: int = 0
    ) -> Iterator[Iterator[TaskEnding]]:
        """Each task is one job with `gpus` GPUs. Beyond the site's limit on an array, there are several arrays."""
        with scratch_folder(cache) as folder, _interrupted_by_a_hangup():
            jobs = _Jobs(tasks, folder, listener)
            try:
                jobs.submit(self.options_for(gpus))
                yield jobs.endings()
            finally:
                jobs.cancel()


class _Jobs:
    def __init__(self, tasks: Sequence[Task], folder: Path, listener: Listener) -> None:
        self._tasks, self._folder, self._listener = tasks, folder, listener
        # A name finds a job even where sbatch was interrupted before it gave the number.
        self._name = f"torchmatrix-{uuid.uuid4().hex[:12]}"
        self._ours = (f"--name={self._name}", f"--user={os.getuid()}")
        self._cluster = ""  # where sbatch chose another than the local one
        self._firsts: dict[str, int] = {}  # for each array's number, the index of its first task
        self._left = set(range(len(tasks)))
        self._unanswered = 0

    def submit(self, options: Sequence[str]) -> None:
        for index, task in enumerate(self._tasks):
            log, mark = (shlex.quote(str(self._folder / f"{index}.{kind}")) for kind in ("log", "done"))
            # With the trap, the shell waits while the command ends in its own way, and then leaves no mark.
            script = f"trap 'exit 143' TERM\n{shlex.join(map(str, task.command))} > {log} 2>&1 && touch {mark}\n"
            (self._folder / f"{index}.sh").write_bytes(os.fsencode(script))
        size = _largest_array()
        for first in range(0, len(self._tasks), size):
            last = min(size, len(self._tasks) - first) - 1
            script = f". {shlex.quote(str(self._folder))}/$(({first} + SLURM_ARRAY_TASK_ID)).sh"
            ours = [f"--array=0-{last}", f"--job-name={self._name}", f"--output={os.devnull}", f"--wrap={script}"]
            said = _ask("sbatch", *options, "--parsable", *ours)
            if not (submitted := re.search(r"(?m)^(\d+)(?:;(\S+))?$", said)):
                raise MachineFault(f"sbatch gave no job's number, but {said.strip()!r}. Check the options in --sbatch.")
            self._firsts[submitted[1]], self._cluster = first, submitted[2] or ""

    def endings(self) -> Iterator[TaskEnding]:
        queue: Mapping[int, _Queued] = {}
        ask_at = time.monotonic() + 1
        while self._left:
            time.sleep(_LOOK_SECONDS)
            if time.monotonic() >= ask_at:
                queue, ask_at = self._queue(), time.monotonic() + _ASK_SECONDS
            # After the queue, so that a job which ends in between is not taken for lost. And as a listing, since NFS
            # remembers for up to a minute that a name was not there.
            files = set(os.listdir(self._folder))
            for index in sorted(self._left):
                if (done := f"{index}.done" in files) or (queue and queue[index].state in _OVER):
                    self._left.remove(index)
                    yield TaskEnding(index) if done else self._lost(index, queue[index], files)
            if queue and self._left:
                self._listener.progress(self._summary(queue, files))

    def cancel(self) -> None:
        if self._left:
            try:
                _ask("scancel", *self._ours, cluster=self._cluster)
            except MachineFault as error:
                self._listener.note(f"{error}\nTo end the jobs that are left: scancel --name={self._name}")

    def _queue(self) -> Mapping[int, _Queued]:
        """Of each task that is left. Empty where SLURM does not answer."""
        form = ("--all", "--array", "--states=all", "--noheader", "--format=%F_%K|%T|%N|%r")
        try:
            said = _ask("squeue", *self._ours, *form, cluster=self._cluster)
        except MachineFault as error:
            self._unanswered += 1
            if self._unanswered == _MOST_UNANSWERED:
                raise
            self._listener.progress(f"waiting for SLURM to answer. {error}")
            return {}
        self._unanswered, queue = 0, dict.fromkeys(self._left, _Queued())
        for array, place, state, nodes, reason in re.findall(r"(?m)^(\d+)_(\d+)\|(\w+)\|(.*?)\|(.*)$", said):
            queue[self._firsts[array] + int(place)] = _Queued(state, f"{array}_{place}", nodes, reason)
        return queue

    def _lost(self, index: int, job: _Queued, files: set[str]) -> TaskEnding:
        fault = f"Its SLURM job {_OVER[job.state]}."
        place = " on ".join(filter(None, [f"job {job.id or self._name}", job.nodes]))
        if job.state == "FAILED" and f"{index}.log" not in files:
            fault += " It wrote nothing: TORCHMATRIX_CACHE must be a folder that the nodes share with this machine."
        said = self._output(index, files).splitlines()[-8:] if job.state == "FAILED" else []
        return TaskEnding(index, fault, "\n".join([f"{self._tasks[index].title}: {place} {_OVER[job.state]}.", *said]))

    def _summary(self, queue: Mapping[int, _Queued], files: set[str]) -> str:
        started = [index for index in sorted(self._left) if f"{index}.log" in files]
        reasons = Counter(queue[index].reason for index in self._left if queue[index].state == "PENDING")
        waiting = len(self._left) - len(started)
        parts = [f"{len(started)} running, {waiting} queued"]
        parts[0] += f" ({reasons.most_common(1)[0][0]})" if waiting and reasons else ""
        for index in started[:2]:
            parts += [f"{self._tasks[index].title}: {line}" for line in self._output(index, files).splitlines()[-1:]]
        return "; ".join(parts)

    def _output(self, index: int, files: set[str]) -> str:
        return end_of(self._folder / f"{index}.log", 2000) if f"{index}.log" in files else ""


def _largest_array() -> int:
    settings = _ask("scontrol", "show", "config")
    limits = re.findall(r"(?:^MaxArraySize\s*= |\bmax_array_tasks=)(\d+)", settings, re.MULTILINE | re.IGNORECASE)
    if not (size := min(map(int, limits), default=0)):
        raise MachineFault("This cluster allows no job arrays. Put the command in a job of your own, without --slurm.")
    return size


def _ask(*command: str, cluster: str = "") -> str:
    """A user's own defaults for squeue and scancel are left out, since they would hide jobs or wait for an answer."""
    left_out = re.compile(r"SQUEUE_|SCANCEL_|SBATCH_(WAIT|ERROR)$")
    environ = {name: value for name, value in os.environ.items() if not left_out.match(name)}
    environ.update({"SLURM_CLUSTERS": cluster} if cluster else {})
    done = subprocess.run(command, env=environ, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    if not done.returncode:
        return done.stdout
    said = " ".join((done.stderr or done.stdout).split())[:500].rstrip(".")
    if command[0] == "sbatch" and not re.search("Unable to contact|timed out|temporarily", said):
        raise BadInput(f"SLURM refuses the jobs: {said}. Give the options that your site needs with --sbatch.")
    raise MachineFault(f"{command[0]} failed: {said}. Try again when `sinfo` answers.")


@contextlib.contextmanager
def _interrupted_by_a_hangup() -> Iterator[None]:
    """Jobs that outlive a closed terminal would work for nobody. Under nohup, the signal stays ignored."""
    before = signal.getsignal(signal.SIGHUP)
    signal.signal(signal.SIGHUP, signal.default_int_handler if before == signal.SIG_DFL else before)
    try:
        yield
    finally:
        signal.signal(signal.SIGHUP, before)
