"""Runs one test inside one rank, through pytest's own hooks, and reports to the supervisor."""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any, Literal, NoReturn

import pytest

from torchmatrix.ranks import examples, fixtures, processes, pytest_internals
from torchmatrix.ranks.debugging import RankDebugger
from torchmatrix.ranks.ending import Ending, EndingKind, ending_with
from torchmatrix.ranks.job import Job, Launcher, PytestOrders
from torchmatrix.ranks.presence import Presence, end_as_an_interpreter, leave_the_server
from torchmatrix.ranks.wire import Wire
from torchmatrix.ranks.world import World

PLUGIN_NAME = "torchmatrix-rank"
WORLD = pytest.StashKey[World]()
_DONE_HERE_INSTEAD = ("_cov", "_cov_contexts", "pdbtrace")  # the plugins of --cov and --trace


class Rank:
    """A pytest plugin that takes over the run of one test, and never returns from it."""

    presence: Presence
    test: PytestOrders

    def __init__(self) -> None:
        self._failed_subtests: list[pytest.TestReport] = []

    def assign(self, job: Job, rank: int, wire: Wire, output: int) -> None:
        assert job.test
        self.presence, self.test = Presence(job, rank, wire, output), job.test

    def join(self, config: pytest.Config) -> None:
        """Silences the plugins that report: only the pytest process writes to the terminal, JUnit or xdist."""
        for name in filter(config.pluginmanager.has_plugin, _DONE_HERE_INSTEAD):
            config.pluginmanager.unregister(name=name)
        for implementation in config.hook.pytest_runtest_logreport.get_hookimpls():
            if implementation.plugin is not self and not (implementation.hookwrapper or implementation.wrapper):
                implementation.function = lambda *_: None  # type: ignore[misc]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:  # a subtest fails through this hook, without raising
            self._failed_subtests.append(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any], request: Any) -> bool | None:
        try:
            value = pickle.loads(self.test.fixtures[fixturedef.argname])
        except Exception:  # not copied, or not of use here: the fixture runs as usual
            return None
        return pytest_internals.supply_fixture(fixturedef, request, value)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Function) -> NoReturn:
        config, presence = item.config, self.presence
        pytest_internals.use_base_temporary_folder(config, self.test.basetemp)
        config.option.runxfail = True  # an xfail mark is about the whole test, so the pytest process applies it
        item.location = self.test.location
        config.stash[WORLD] = presence.world
        presence.settle_in(pytest_internals.stop_capturing(config), config.pluginmanager.has_plugin("warnings"))
        inherited = len(item.user_properties)
        ending = self._phase(item, "setup", lambda: self._set_up(item))
        if ending.kind is EndingKind.PASSED:
            presence.send("running")
            ending = self._phase(item, "call", lambda: item.ihook.pytest_runtest_call(item=item))
        tear_down = functools.partial(self._phase, item, "teardown", lambda: _tear_down(item))
        presence.end(ending, item.user_properties[inherited:], tear_down)

    def _set_up(self, item: pytest.Function) -> None:
        self.presence.join()
        fixtures.set_attributes(item, self.test.attributes)
        item.ihook.pytest_runtest_setup(item=item)
        if self.test.example:
            item.obj = examples.with_example(item, self.test.example, self.presence.wire)
        if item.config.getoption("trace", False):
            item.obj = functools.partial(self._debugger().runcall, item.obj)

    def _phase(
        self, item: pytest.Item, when: Literal["setup", "call", "teardown"], run: Callable[[], object]
    ) -> Ending:
        call = pytest.CallInfo.from_call(run, when)
        try:
            report = item.ihook.pytest_runtest_makereport(item=item, call=call)
            if self._failed_subtests and not report.failed:
                report = self._failed_subtests[0]
            self._failed_subtests.clear()
            ending = _ending(report, call)
        except BaseException:  # an exception so odd that pytest cannot describe it
            name = call.excinfo.typename if call.excinfo else "pytest"
            return Ending(EndingKind.FAILED, f"{name} (it cannot be printed)", traceback.format_exc())
        if self.test.post_mortem and call.excinfo and ending.bad and not ending.lost_peer:
            self._debugger().post_mortem(call.excinfo.tb, ending.detail)
        return ending

    def _debugger(self) -> RankDebugger:
        return RankDebugger(self.presence.world.rank, self.presence.wire)


def prepare_forks(session: pytest.Session, parent_plugins: list[object]) -> Callable[[Job, int, Wire, int], NoReturn]:
    """Turns the fork server's copy of pytest into one that runs ranks, and returns the function that runs one."""
    for plugin in parent_plugins:
        session.config.pluginmanager.unregister(plugin)
    plugin = Rank()
    session.config.pluginmanager.register(plugin, PLUGIN_NAME)
    plugin.join(session.config)
    items = {item.nodeid: item for item in session.items}

    def run(job: Job, rank: int, wire: Wire, output: int) -> NoReturn:
        leave_the_server(job, rank)
        plugin.assign(job, rank, wire, output)
        session.config.hook.pytest_runtest_protocol(item=items[plugin.test.nodeid], nextitem=None)
        os._exit(1)

    return run


def collect_in_fork(job: Job, rank: int, wire: Wire, output: int) -> NoReturn:
    """Runs a rank in a fork of a server that holds no copy of pytest."""
    leave_the_server(job, rank)
    collect_and_run(job, rank, wire, output)


def collect_and_run(job: Job, rank: int, wire: Wire, output: int) -> NoReturn:
    """Starts pytest again in this fresh process, with the same options, for one test."""
    if job.plan.launcher is Launcher.MPI:
        os.environ.update(job.rank_variables(rank))
    log = os.open(job.launch_log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.chdir(job.started_in)
    sys.path[:] = job.sys_path
    plugin = _FreshRank()
    plugin.assign(job, rank, wire, output)
    os._exit(pytest.main(list(plugin.test.arguments), plugins=[plugin]) or 1)


class _FreshRank(Rank):
    __name__ = PLUGIN_NAME  # the name under which pytest registers it

    def __init__(self) -> None:
        super().__init__()
        self._collected: list[pytest.Item] = []
        self._until_collected = contextlib.ExitStack()
        self._until_collected.enter_context(processes.importing())

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Iterator[None]:
        config.args = [str(self.test.file)]
        # Whatever the run's options, this process neither distributes tests nor touches the run's files.
        off = {"numprocesses": 0, "dist": "no", "tx": [], "cacheclear": False, "lf": False, "basetemp": None}
        vars(config.option).update(off)
        yield

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._collected.append(item)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self._until_collected.close()
        self.join(session.config)
        # Not session.items: the choice is made, and -k or --lf must not make it again.
        for item in self._collected:
            if item.nodeid == self.test.nodeid:
                session.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
        print(f"{self.test.nodeid} was not collected again. Its id must be the same in every process.", flush=True)
        return True


def _tear_down(item: pytest.Item) -> None:
    item.ihook.pytest_runtest_teardown(item=item, nextitem=None)
    end_as_an_interpreter()


def _ending(report: pytest.TestReport, call: pytest.CallInfo[Any]) -> Ending:
    error = call.excinfo
    if error and error.errisinstance(pytest.xfail.Exception):
        return Ending(EndingKind.XFAILED, str(error.value), at=call.stop)
    if report.skipped:
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
        return Ending(EndingKind.SKIPPED, reason.removeprefix("Skipped: "), at=call.stop)
    if report.passed:
        return Ending(EndingKind.PASSED)
    crash = getattr(report.longrepr, "reprcrash", None)
    message = crash.message if crash else error.exconly() if error else report.longreprtext
    return ending_with(error.value if error else None, message, report.longreprtext, call.when, call.stop)
