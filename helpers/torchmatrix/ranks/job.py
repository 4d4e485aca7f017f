"""What the ranks of one test are asked to do."""

from __future__ import annotations

import enum
import pickle
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

DEFAULT_TIMEOUT = 120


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
    nodes: int = 1  # that the ranks are told they run on

    @property
    def per_node(self) -> int:
        return self.size // self.nodes

    @property
    def processes(self) -> int:
        return 1 if self.launches_itself else self.size


def misuse_of(size: object, timeout: object, nodes: object) -> str:
    """What a plan takes, where these values are not that."""
    if type(size) is not int or size < 1:
        return "the number of ranks, 1 or more"
    if timeout is not None and not (isinstance(timeout, (int, float)) and timeout > 0):
        return f"a number of seconds above 0 as its timeout, not {timeout!r}"
    if type(nodes) is not int or nodes < 1 or size % nodes:
        return f"a number of nodes that divides its {size} ranks evenly, not {nodes!r}"
    return ""


@dataclass(frozen=True)
class PytestOrders:
    """What a rank needs to run a test as the pytest process would."""

    nodeid: str
    file: Path
    location: tuple[str, int | None, str]  # as pytest reports it, and would otherwise work out in each rank
    basetemp: Path
    arguments: tuple[str, ...]  # pytest's own, for a fresh process to collect the test with
    fixtures: Mapping[str, bytes]  # pickled values of the fixtures that ran in the pytest process
    attributes: Mapping[tuple[str, str], bytes]  # what those set on the test's "cls" or "instance", by name
    example: str = ""  # that hypothesis has drawn
    post_mortem: bool = False


@dataclass(frozen=True)
class Job:
    folder: Path  # private to this test: the socket, the file store, the stack dumps
    plan: Plan
    gpus: int  # how many the ranks see; 0 on CPU
    port: int
    environ: Mapping[str, str]
    cwd: Path
    started_in: Path  # the folder in which the run began
    sys_path: tuple[str, ...]
    test: PytestOrders | None = None  # None for run_ranks
    coverage: Mapping[str, Any] = field(default_factory=dict)  # coverage.py's options, if it runs
    store: str = ""  # where ranks on several hosts meet, as a URL

    @staticmethod
    def in_folder_of(server: Path, plan: Plan, gpus: int, port: int, environ: Mapping[str, str]) -> Job:
        folder = Path(tempfile.mkdtemp(prefix="", dir=server))
        return Job(folder, plan, gpus, port, environ, Path.cwd(), Path.cwd(), tuple(map(str, sys.path)))

    @property
    def socket(self) -> str:
        return str(self.folder / "socket")

    @property
    def launch_log(self) -> Path:
        return self.folder / "launch.log"

    def stack_file(self, rank: int) -> Path:
        return self.folder / f"stack-{rank}"

    def coverage_file(self, rank: int) -> Path:
        return self.folder / f"coverage-{rank}"

    def is_awaited(self, rank: int) -> bool:
        """The first rank started this one, and its teardown may wait for it to exit."""
        return self.plan.launches_itself and rank > 0

    def rank_variables(self, rank: int) -> dict[str, str]:
        """The variables that torchrun would set, by which libraries see that their ranks are already started."""
        if self.plan.launches_itself:
            return {}
        node, local = divmod(rank, self.plan.per_node)
        places = {"RANK": rank, "LOCAL_RANK": local, "GROUP_RANK": node}
        sizes = {"WORLD_SIZE": self.plan.size, "LOCAL_WORLD_SIZE": self.plan.per_node}
        return {**{name: str(each) for name, each in {**places, **sizes}.items()}, **self.node_variables(node)}

    def node_variables(self, node: int) -> dict[str, str]:
        """Libraries take GPU number LOCAL_RANK, so each node sees only its own."""
        if self.plan.nodes == 1:
            return {}
        gpus, each = self.environ["CUDA_VISIBLE_DEVICES"].split(","), self.plan.per_node
        own = gpus[node * each : (node + 1) * each] if self.gpus >= self.plan.size else gpus
        return {"NODE_RANK": str(node), "GROUP_WORLD_SIZE": str(self.plan.nodes), "CUDA_VISIBLE_DEVICES": ",".join(own)}

    def save(self) -> None:
        (self.folder / "job").write_bytes(pickle.dumps(self))

    @staticmethod
    def load(folder: str) -> Job:
        job: Job = pickle.loads(Path(folder, "job").read_bytes())
        return job
