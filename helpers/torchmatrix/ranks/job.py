"""What the ranks of one test are asked to do."""

from __future__ import annotations

import enum
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path


class Launcher(str, enum.Enum):
    FORK = "fork"
    SPAWN = "spawn"
    TORCHRUN = "torchrun"
    MPI = "mpi"


@dataclass(frozen=True)
class Plan:
    """What a test's marks ask for."""

    size: int
    launcher: Launcher
    timeout: float
    init: bool  # set up the default process group
    launches_itself: bool = False  # start one process, and leave the other ranks to the test
    share_gpus: bool = False  # with fewer GPUs than ranks, spread the ranks over those that there are

    @property
    def processes(self) -> int:
        return 1 if self.launches_itself else self.size


@dataclass(frozen=True)
class Job:
    folder: Path  # private to this test: the socket, the file store, the stack dumps
    plan: Plan
    nodeid: str
    file: Path
    gpus: int  # how many the ranks see; 0 on CPU
    port: int
    environ: Mapping[str, str]
    cwd: Path
    basetemp: Path
    fixtures: Mapping[str, bytes]  # pickled values of the fixtures that ran in the pytest process
    # What a fresh process needs to collect the test as the pytest process did.
    pytest_args: tuple[str, ...]
    pytest_dir: Path
    sys_path: tuple[str, ...]

    @property
    def socket(self) -> str:
        return str(self.folder / "socket")

    @property
    def launch_log(self) -> Path:
        return self.folder / "launch.log"

    def stack_file(self, rank: int) -> Path:
        return self.folder / f"stack-{rank}"

    def rank_variables(self, rank: int) -> dict[str, str]:
        """The variables that torchrun would set, by which libraries see that their ranks are already started."""
        if self.plan.launches_itself:
            return {}
        size = str(self.plan.size)
        return {
            "RANK": str(rank),
            "LOCAL_RANK": str(rank),
            "GROUP_RANK": "0",
            "WORLD_SIZE": size,
            "LOCAL_WORLD_SIZE": size,
        }

    def save(self) -> None:
        (self.folder / "job").write_bytes(pickle.dumps(self))

    @staticmethod
    def load(folder: str) -> Job:
        job: Job = pickle.loads(Path(folder, "job").read_bytes())
        return job
