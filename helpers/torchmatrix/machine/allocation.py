"""The SLURM allocation of several nodes in which this process runs, if it runs in one."""

from __future__ import annotations

import dataclasses
import functools
import json
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_HANDED_DOWN = "TORCHMATRIX_ALLOCATION"  # to a cell, which gets none of SLURM's variables: libraries would obey them


@dataclass(frozen=True)
class Allocation:
    job: str
    hosts: Sequence[str]
    settings: Mapping[str, str]  # the variables by which srun finds the cluster

    @property
    def variables(self) -> dict[str, str]:
        """With these, another process finds it too."""
        return {_HANDED_DOWN: json.dumps(dataclasses.asdict(self))}


@functools.cache
def find_allocation() -> Allocation | None:
    if handed := os.environ.get(_HANDED_DOWN):
        return Allocation(**json.loads(handed))
    job, nodes = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURM_JOB_NODELIST", "")
    if not (job and {*nodes} & {",", "["} and shutil.which("scontrol") and shutil.which("srun")):
        return None
    hosts = subprocess.run(["scontrol", "show", "hostnames", nodes], capture_output=True, text=True).stdout.split()
    settings = {name: value for name, value in os.environ.items() if name.startswith("SLURM_CONF")}
    return Allocation(job, hosts, settings) if len(hosts) > 1 else None
