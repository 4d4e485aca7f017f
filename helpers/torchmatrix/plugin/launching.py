"""The hooks that gate each test, and hand those with ranks to the fork server."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from torchmatrix.errors import BadInput
from torchmatrix.hardware import Gpu, visibility_variables
from torchmatrix.plugin import planning, verdicts
from torchmatrix.plugin.machine import Machine
from torchmatrix.plugin.runif import asked
from torchmatrix.ranks import fixtures, pytest_internals
from torchmatrix.ranks.diagnosis import Diagnosis, diagnose
from torchmatrix.ranks.job import Job, Launcher, Plan
from torchmatrix.ranks.leases import lease_gpus, lease_port
from torchmatrix.ranks.rank import prepare_forks
from torchmatrix.ranks.server import ForkServer, ServerLost
from torchmatrix.ranks.supervisor import Observed, Supervisor
from torchmatrix.results.record import Evidence, Outcome

# The first optimizer imports torch._dynamo, which would cost every rank a second or more.
_TORCH_PRELOAD = ("torch", "torch.distributed", "torch._dynamo", "numpy.random")
_SET_BY_LAUNCHERS = (
    "RANK",
    "LOCAL_RANK",
    "GROUP_RANK",
    "NODE_RANK",
    "WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
    "TORCHELASTIC_RUN_ID",
)


class Launching:
    def __init__(self, config: pytest.Config, machine: Machine, parent_plugins: list[object]) -> None:
        self._config = config
        self._machine = machine
        self._parent_plugins = parent_plugins  # none of which belongs in a rank
        self._server: ForkServer | None = None
        self._torch_preload: Sequence[str] = ()
        self._why_slow = ""  # set once ranks can no longer be forked from a copy of this process
        self._left_to_ranks: set[str] = set()

    @pytest.hookimpl(tryfirst=True)
    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if asked(item, "slow"):
            item.add_marker("slow")

    @pytest.hookimpl(tryfirst=True)  # before xdist hears that this worker is ready
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        plans = []
        for item in session.items:
            with contextlib.suppress(BadInput):  # reported when the test's turn comes
                plan = planning.plan_for(item)
                plans += [plan] if plan and not planning.reason_to_skip(item, plan, self._machine) else []
        if plans and not self._config.option.collectonly:
            forked = [plan for plan in plans if plan.launcher is Launcher.FORK]
            with_torch = any(plan.init or "torch" in sys.modules for plan in forked)
            self._torch_preload = _TORCH_PRELOAD if with_torch else ()
            preload = [*self._torch_preload, *(self._config.getini("tm_preload") if forked else ())]
            self._server = ForkServer(lambda: prepare_forks(session, self._parent_plugins), preload)

    def pytest_unconfigure(self) -> None:
        if self._server:
            self._server.close()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._left_to_ranks = set()
        try:
            plan = planning.plan_for(item)
        except BadInput as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        if self._machine.vanished:
            raise pytest.fail.Exception(self._machine.vanished, pytrace=False)
        if reason := planning.reason_to_skip(item, plan, self._machine):
            raise pytest_internals.skip_at_the_test(reason)
        if plan and isinstance(item, pytest.Function):
            if lack := pytest_internals.missing_from_pytest(item):
                raise pytest.fail.Exception(lack, pytrace=False)
            self._left_to_ranks = fixtures.left_to_ranks(item)
            item.runtest = functools.partial(self._run, item, plan)  # type: ignore[method-assign]

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any], request: Any) -> bool | None:
        if fixturedef.argname in self._left_to_ranks and fixturedef.scope == "function":
            return pytest_internals.supply_fixture(fixturedef, request, None)
        return None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        verdicts.annotate((yield).get_result(), item, call)

    def _run(self, item: pytest.Function, plan: Plan) -> None:
        __tracebackhide__ = True
        count = planning.gpus_for(item, plan, self._machine)
        try:
            with self._lease(count) as gpus, lease_port() as port:
                seen = self._launch(item, plan, gpus, port)
        except (ServerLost, OSError) as error:
            verdicts.conclude(item, Diagnosis(Outcome.ERROR, f"cannot run the ranks: {error}"), None, [])
        else:
            properties = [pair for rank in sorted(seen.ranks) for pair in seen.ranks[rank].properties]
            verdicts.conclude(item, diagnose(seen, plan.timeout), self._evidence(seen, plan, count), properties)

    def _lease(self, count: int) -> contextlib.AbstractContextManager[Sequence[Gpu]]:
        gpus = self._machine.inventory.together(count) if count else ()
        # Each process has simulated GPUs of its own, so there is nobody to wait for.
        return contextlib.nullcontext(gpus[:count]) if self._machine.simulated else lease_gpus(gpus, count)

    def _evidence(self, seen: Observed, plan: Plan, gpus: int) -> Evidence:
        """By what the ranks used: a test that is given GPUs, and keeps to the CPU, shows nothing about them."""
        if not gpus or all(state.kept_to_the_cpu for state in seen.ranks.values()):
            return Evidence.CPU
        if self._machine.simulated:
            return Evidence.GPU_SIMULATED
        return Evidence.GPU if gpus >= plan.size else Evidence.GPU_SHARED

    def _launch(self, item: pytest.Function, plan: Plan, gpus: Sequence[Gpu], port: int) -> Observed:
        server = self._live_server(bool(gpus))
        if self._why_slow and plan.launcher is Launcher.FORK:
            with warnings.catch_warnings():
                warnings.simplefilter("default")
                item.warn(pytest.PytestWarning(f"{self._why_slow}, so each rank imports its test again, which is slow"))
            plan = plan if server.can_fork(bool(gpus)) else dataclasses.replace(plan, launcher=Launcher.SPAWN)
        invocation = self._config.invocation_params
        job = Job(
            folder=Path(tempfile.mkdtemp(prefix="", dir=server.folder)),
            plan=plan,
            nodeid=item.nodeid,
            file=item.path,
            gpus=len(gpus),
            port=port,
            environ=_environment(gpus, port),
            cwd=Path.cwd(),
            basetemp=pytest_internals.base_temporary_folder(self._config),
            fixtures=fixtures.copies_for_ranks(item),
            pytest_args=(*invocation.args, *(["--no-cov"] if self._config.pluginmanager.has_plugin("_cov") else [])),
            pytest_dir=invocation.dir,
            sys_path=tuple(map(str, sys.path)),
        )
        try:
            return Supervisor(job, server, live_output=self._config.getoption("capture", "no") == "no").run()
        finally:
            shutil.rmtree(job.folder, ignore_errors=True)

    def _live_server(self, for_gpus: bool) -> ForkServer:
        """The copy of this process while that will do, and after it a server in a fresh interpreter."""
        server, alive = self._server, bool(self._server and self._server.is_alive())
        if server and alive and (server.can_fork(for_gpus) or self._why_slow):
            return server
        self._why_slow = "CUDA was started during collection" if alive else "the fork server was lost"
        if server:
            server.close()
        self._server = ForkServer(None, self._torch_preload)
        self._server.can_fork(for_gpus)  # waits until it is ready
        return self._server


def _environment(gpus: Sequence[Gpu], port: int) -> dict[str, str]:
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    defaults = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": loopback, "TP_SOCKET_IFNAME": loopback}
    return {
        **defaults,
        **{name: value for name, value in os.environ.items() if name not in _SET_BY_LAUNCHERS},
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        **visibility_variables(gpus),
    }
