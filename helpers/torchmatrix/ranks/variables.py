"""The environment that ranks start from."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence

from torchmatrix.machine.hardware import Gpu, visibility_variables

LEASED = "TORCHMATRIX_LEASED_GPUS"  # how many a rank's test holds, which ranks that it starts itself then use
_OF_TORCHRUN = re.compile(r"((LOCAL_|GROUP_|NODE_|ROLE_)?(RANK|WORLD_SIZE)|ROLE_NAME|TORCHELASTIC_\w+)$")
_OF_A_JOB = re.compile(r"SLURMD?_|SRUN_|LSB_|JSM_|PMIX?_|PRTE_|MV2_COMM_|MPI_LOCAL|MPIRUN_|OMPI_(?!ALLOW_|MCA_)")
_AT_THE_START = dict(os.environ)


def outside_any_job() -> dict[str, str]:
    """This process's variables, less those by which a library would take a rank for a task of the job around it.

    A scheduler's variable that a test has set itself stays.
    """
    under_mpirun = "OMPI_COMM_WORLD_SIZE" in _AT_THE_START  # which hands its own settings down as OMPI_MCA_*

    def is_the_jobs(name: str, value: str) -> bool:
        named = _OF_A_JOB.match(name) or (under_mpirun and name.startswith("OMPI_MCA_"))
        return bool(_OF_TORCHRUN.match(name) or (named and _AT_THE_START.get(name) == value))

    return {name: value for name, value in os.environ.items() if not is_the_jobs(name, value)}


def for_ranks(gpus: Sequence[Gpu], port: int) -> dict[str, str]:
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    defaults = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": loopback, "TP_SOCKET_IFNAME": loopback}
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    return {**defaults, **outside_any_job(), **meeting, **visibility_variables(gpus), LEASED: str(len(gpus))}
