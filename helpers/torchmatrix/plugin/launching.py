"""The hooks that gate each test, and hand those with ranks to the fork server."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gc
import shutil
import sys
import warnings
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any

import pytest

from torchmatrix.base.errors import BadInput
from torchmatrix.machine.hardware import Gpu
from torchmatrix.plugin import examples, planning, verdicts
from torchmatrix.plugin.calling import CallingTest
from torchmatrix.plugin.debugging import HAD_RANKS, PostMortems, terminal_of
from torchmatrix.plugin.machine import Machine
from torchmatrix.plugin.runif import asked
from torchmatrix.ranks import calling, covering, fixtures, hosts, processes, pytest_internals, variables, warned
from torchmatrix.ranks.diagnosis import Diagnosis, diagnose
from torchmatrix.ranks.job import Job, Launcher, Plan, PytestOrders
from torchmatrix.ranks.leases import lease_port
from torchmatrix.ranks.rank import prepare_forks
from torchmatrix.ranks.server import TORCH_PRELOAD, ForkServer, ServerLost
from torchmatrix.ranks.supervisor import Answer, Observed, Supervisor
from torchmatrix.results.record import Outcome

_ATTRIBUTES = pytest.StashKey[Mapping[tuple[str, str], object]]()  # of a test's class and instance, as ranks find them
_WARNED = pytest.StashKey[set[warned.Warned]]()


class Launching:
    def __init__(self, config: pytest.Config, machine: Machine, parent_plugins: list[object]) -> None:
        self._config = config
        self._machine = machine
        self._parent_plugins = parent_plugins  # none of which belongs in a rank
        self._server: ForkServer | None = None
        self._torch_preload: Sequence[str] = ()
        self._why_slow = ""  # set once ranks can no longer be forked from a copy of this process
        self._left_to_ranks: set[str] = set()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self) -> Iterator[None]:
        with processes.importing():
            yield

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
                if plan and isinstance(item, pytest.Function) and item.cls:
                    item.stash[_ATTRIBUTES] = fixtures.attributes_of(item)
        if plans and not self._config.option.collectonly:
            hosts.share_temporary_folders(plans)
            forked = [plan for plan in plans if plan.launcher is Launcher.FORK]
            with_torch = any(plan.init or "torch" in sys.modules for plan in forked)
            self._torch_preload = TORCH_PRELOAD if with_torch else ()
            # What the server imports runs in no rank, so coverage would miss it.
            own = self._config.getini("tm_preload") if forked and not covering.coverage_options() else ()
            preload = [*self._torch_preload, *own]
            self._server = ForkServer(lambda: prepare_forks(session, self._parent_plugins), preload)
        else:
            gc.unfreeze()  # a suite with no ranks runs as it would without this plugin

    def pytest_sessionstart(self) -> None:
        if original := self._config.pluginmanager.get_plugin("pdbinvoke"):
            self._config.pluginmanager.unregister(original)
            self._config.pluginmanager.register(PostMortems(original))

    def pytest_unconfigure(self) -> None:
        del calling.callers[1:]
        if self._server:
            self._server.close()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._left_to_ranks = set()
        calling.callers[1:] = [CallingTest(item, self._machine)]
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
            item.stash[HAD_RANKS] = True
            run = functools.partial(self._run, item, plan)
            if examples.is_hypothesis_test(item):
                examples.suit_settings(item)
                run = functools.partial(examples.run_examples, item, run)
            item.runtest = run  # type: ignore[method-assign]

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any], request: Any) -> bool | None:
        if fixturedef.argname in self._left_to_ranks and fixturedef.scope == "function":
            return pytest_internals.supply_fixture(fixturedef, request, None)
        return None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        verdicts.annotate((yield).get_result(), item, call)

    def _run(
        self, item: pytest.Function, plan: Plan, example: str = "", answer: Answer | None = None, debug: bool = True
    ) -> None:
        __tracebackhide__ = True
        count = planning.gpus_for(item, plan, self._machine)
        try:
            with self._machine.lease(0 if hosts.allocation_for(plan) else count) as gpus, lease_port() as port:
                seen = self._launch(item, plan, gpus, port, self._orders(item, example, debug), answer)
        except (ServerLost, OSError) as error:
            verdicts.conclude(item, Diagnosis(Outcome.ERROR, f"cannot run the ranks: {error}"), None, [])
        else:
            if seen.quit:
                pytest.exit("Quitting debugger")
            _pass_on_warnings(item, seen)
            properties = [pair for rank in sorted(seen.ranks) for pair in seen.ranks[rank].properties]
            verdicts.conclude(item, diagnose(seen, plan.timeout), self._machine.evidence(seen, plan, count), properties)

    def _orders(self, item: pytest.Function, example: str, debug: bool) -> PytestOrders:
        config = self._config
        return PytestOrders(
            item.nodeid,
            item.path,
            item.location,
            pytest_internals.base_temporary_folder(config),
            (*config.invocation_params.args, *(["--no-cov"] if config.pluginmanager.has_plugin("_cov") else [])),
            *fixtures.orders_of(item, item.stash.get(_ATTRIBUTES, {})),
            example,
            post_mortem=debug and config.getoption("usepdb", False) and not item.get_closest_marker("xfail"),
        )

    def _launch(
        self, item: pytest.Item, plan: Plan, gpus: Sequence[Gpu], port: int, test: PytestOrders, answer: Answer | None
    ) -> Observed:
        server, config = self._live_server(bool(gpus)), self._config
        if self._why_slow and plan.launcher is Launcher.FORK:
            with warnings.catch_warnings():
                warnings.simplefilter("default")
                item.warn(pytest.PytestWarning(f"{self._why_slow}, so each rank imports its test again, which is slow"))
            plan = plan if server.can_fork(bool(gpus)) else dataclasses.replace(plan, launcher=Launcher.SPAWN)
        coverage = {} if item.get_closest_marker("no_cover") else covering.coverage_options()
        if coverage and config.getoption("cov_context", None) == "test":
            coverage["context"] = f"{item.nodeid}|run"
        job = Job.in_folder_of(server.folder, plan, len(gpus), port, variables.for_ranks(gpus, port))
        job = dataclasses.replace(job, started_in=config.invocation_params.dir, test=test, coverage=coverage)
        live_output = config.getoption("capture", "no") == "no"
        try:
            if allocation := hosts.allocation_for(plan):
                job = dataclasses.replace(job, gpus=planning.gpus_for(item, plan, self._machine))
                return hosts.run_on_hosts(job, allocation, live_output, answer)
            return Supervisor(job, server, live_output, terminal_of(config), answer).run()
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


def _pass_on_warnings(item: pytest.Item, seen: Observed) -> None:
    """They have passed pytest's filters in the ranks."""
    told = item.stash.setdefault(_WARNED, set())
    for warning in warned.as_warnings(each for each in seen.warned if each not in told):
        arguments = {"warning_message": warning, "nodeid": item.nodeid, "when": "runtest", "location": None}
        item.ihook.pytest_warning_recorded.call_historic(kwargs=arguments)
    told.update(seen.warned)
