"""A rank in a fresh interpreter: `python -m torchmatrix.ranks.entry JOB_FOLDER`.

spawn, torchrun and mpirun start this. So does Lightning, when a standalone test has it run its own command again.
"""

from __future__ import annotations

import os
import signal
import sys

from torchmatrix.ranks.job import Job, Launcher
from torchmatrix.ranks.wire import attach


def main() -> None:
    job = Job.load(sys.argv[1])
    rank, size = _place(job)
    wire, output = attach(job, rank, size)
    pid = os.fork()
    if pid == 0 and job.test is None:
        from torchmatrix.ranks.called import run_stored

        run_stored(job, rank, wire, output)
    if pid == 0:
        from torchmatrix.ranks.rank import collect_and_run

        collect_and_run(job, rank, wire, output)
    os.close(output)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    wire.send("exited", status=status)
    # A launcher that saw this exit would kill the other ranks, before their stacks are taken.
    while status or not job.is_awaited(rank):
        signal.pause()


def _place(job: Job) -> tuple[int, int]:
    if job.plan.launches_itself:
        return int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    names = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK") if job.plan.launcher is Launcher.MPI else ("RANK",)
    return next(int(os.environ[name]) for name in names if name in os.environ), job.plan.size


if __name__ == "__main__":
    main()
