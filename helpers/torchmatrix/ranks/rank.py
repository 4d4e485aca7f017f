"""Runs one test inside one rank, through pytest's own hooks, and reports to the supervisor."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import faulthandler
import io
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any, Literal, NoReturn

import pytest

from torchmatrix.blame import machine_cause, with_cause
from torchmatrix.ranks import processes, pytest_internals
from torchmatrix.ranks.ending import Ending, Kind, gap_of
from torchmatrix.ranks.job import Job, Launcher
from torchmatrix.ranks.wire import Wire
from torchmatrix.ranks.world import World, gpu_allocations, refresh_after_fork, start_process_group

PLUGIN_NAME = "torchmatrix-rank"
WORLD = pytest.StashKey[World]()
# Unlike SIGUSR1 and SIGUSR2, no job scheduler or library gives this one a meaning.
STACK_SIGNAL = getattr(signal, "SIGRTMAX", getattr(signal, "SIGUSR2", 0))
_LONGEST_MESSAGE, _LONGEST_DETAIL = 2_000, 50_000


class Rank:
    """A pytest plugin that takes over the run of one test, and never returns from it."""

    job: Job
    rank: int
    wire: Wire
    output: int

    def __init__(self) -> None:
        self._failed_subtests: list[pytest.TestReport] = []
        self._allocations = 0  # on the GPUs, before the test's own

    def assign(self, job: Job, rank: int, wire: Wire, output: int) -> None:
        self.job, self.rank, self.wire, self.output = job, rank, wire, output
        self._pid = os.getpid()

    def join(self, config: pytest.Config) -> None:
        """Silences the plugins that report: only the pytest process writes to the terminal, JUnit or xdist."""
        for implementation in config.hook.pytest_runtest_logreport.get_hookimpls():
            if implementation.plugin is not self and not (implementation.hookwrapper or implementation.wrapper):
                implementation.function = lambda *_: None  # type: ignore[misc]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:  # a subtest fails through this hook, without raising
            self._failed_subtests.append(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any], request: Any) -> bool | None:
        try:
            value = pickle.loads(self.job.fixtures[fixturedef.argname])
        except Exception:  # not copied, or not of use here: the fixture runs as usual
            return None
        return pytest_internals.supply_fixture(fixturedef, request, value)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> NoReturn:
        self._settle_in(item.config)
        inherited = len(item.user_properties)
        self._send("started", pid=self._pid)
        ending = self._phase(item, "setup", lambda: self._set_up(item))
        if ending.kind is Kind.PASSED:
            self._send("running")
            ending = self._phase(item, "call", lambda: item.ihook.pytest_runtest_call(item=item))
        properties = item.user_properties[inherited:]
        self._send("ended", ending=dataclasses.asdict(ending), properties=properties, on_cpu=self._kept_to_the_cpu())
        # Staying until told keeps this rank's connections open, so its peers show where they were waiting.
        self.wire.receive()
        ending = self._phase(item, "teardown", lambda: _tear_down(item))
        self._send("torn-down", ending=dataclasses.asdict(ending))
        while self.wire.open:
            self.wire.receive()
        os._exit(0)

    def _settle_in(self, config: pytest.Config) -> None:
        _redirect_output(config, self.output)
        os.chdir(self.job.cwd)
        pytest_internals.use_base_temporary_folder(config, self.job.basetemp)
        config.option.runxfail = True  # an xfail mark is about the whole test, so the pytest process applies it
        config.stash[WORLD] = World(self.rank, self.job.plan.size, self.job.gpus)
        if not self.job.gpus:
            processes.wake_without_preempting()
        atexit._clear()  # what was registered so far belongs to pytest
        dump = os.open(self.job.stack_file(self.rank), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        faulthandler.enable(dump)
        faulthandler.register(STACK_SIGNAL, dump)

    def _set_up(self, item: pytest.Item) -> None:
        if self.job.plan.init:
            start_process_group(self.job, item.config.stash[WORLD])
        self._send("joined")
        self._allocations = gpu_allocations() if self.job.gpus else 0
        item.ihook.pytest_runtest_setup(item=item)

    def _kept_to_the_cpu(self) -> bool:
        if not self.job.gpus:
            return True
        if self.job.plan.launches_itself and processes.has_started_children():  # its own ranks cannot be asked
            return False
        try:
            return gpu_allocations() == self._allocations
        except RuntimeError:  # the test has left CUDA broken
            return False

    def _phase(
        self, item: pytest.Item, when: Literal["setup", "call", "teardown"], run: Callable[[], object]
    ) -> Ending:
        call = pytest.CallInfo.from_call(run, when)
        try:
            report = item.ihook.pytest_runtest_makereport(item=item, call=call)
            if self._failed_subtests and not report.failed:
                report = self._failed_subtests[0]
            self._failed_subtests.clear()
            return _ending(report, call)
        except BaseException:  # an exception so odd that pytest cannot describe it
            name = call.excinfo.typename if call.excinfo else "pytest"
            return Ending(Kind.FAILED, f"{name} (it cannot be printed)", traceback.format_exc())

    def _send(self, event: str, **fields: Any) -> None:
        if os.getpid() != self._pid:  # a child that the test forked has returned from the test as well
            os._exit(0)
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        self.wire.send(event, **fields)


def prepare_forks(session: pytest.Session, parent_plugins: list[object]) -> Callable[[Job, int, Wire, int], NoReturn]:
    """Turns the fork server's copy of pytest into one that runs ranks, and returns the function that runs one."""
    for plugin in parent_plugins:
        session.config.pluginmanager.unregister(plugin)
    plugin = Rank()
    session.config.pluginmanager.register(plugin, PLUGIN_NAME)
    plugin.join(session.config)
    items = {item.nodeid: item for item in session.items}

    def run(job: Job, rank: int, wire: Wire, output: int) -> NoReturn:
        _leave_the_server(job, rank)
        plugin.assign(job, rank, wire, output)
        session.config.hook.pytest_runtest_protocol(item=items[job.nodeid], nextitem=None)
        os._exit(1)

    return run


def collect_in_fork(job: Job, rank: int, wire: Wire, output: int) -> NoReturn:
    """Runs a rank in a fork of a server that holds no copy of pytest."""
    _leave_the_server(job, rank)
    collect_and_run(job, rank, wire, output)


def _leave_the_server(job: Job, rank: int) -> None:
    os.environ.clear()
    os.environ.update({**job.environ, **job.rank_variables(rank)})
    sys.path[:] = job.sys_path
    refresh_after_fork()


def collect_and_run(job: Job, rank: int, wire: Wire, output: int) -> NoReturn:
    """Starts pytest again in this fresh process, with the same options, for one test."""
    if job.plan.launcher is Launcher.MPI:
        os.environ.update(job.rank_variables(rank))
    log = os.open(job.launch_log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.chdir(job.pytest_dir)
    sys.path[:] = job.sys_path
    plugin = _FreshRank()
    plugin.assign(job, rank, wire, output)
    with processes.importing():  # conftests are imported before collection, whose end also ends this
        os._exit(pytest.main(list(job.pytest_args), plugins=[plugin]) or 1)


class _FreshRank(Rank):
    __name__ = PLUGIN_NAME  # the name under which pytest registers it

    def __init__(self) -> None:
        super().__init__()
        self._collected: list[pytest.Item] = []

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Iterator[None]:
        config.args = [str(self.job.file)]
        # Whatever the run's options, this process neither distributes tests nor touches the run's files.
        off = {"numprocesses": 0, "dist": "no", "tx": [], "cacheclear": False, "lf": False, "basetemp": None}
        vars(config.option).update(off)
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection(self) -> Iterator[None]:
        with processes.importing():
            yield

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._collected.append(item)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self.join(session.config)
        # Not session.items: the choice is made, and -k or --lf must not make it again.
        for item in self._collected:
            if item.nodeid == self.job.nodeid:
                session.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
        print(f"{self.job.nodeid} was not collected again. Its id must be the same in every process.", flush=True)
        return True


def _redirect_output(config: pytest.Config, output: int) -> None:
    """Sends all of this rank's output to the supervisor, in place of pytest's capture."""
    for descriptor in (1, 2, *pytest_internals.stop_capturing(config)):
        os.dup2(output, descriptor)
    os.close(output)
    _kept.extend([sys.stdout, sys.stderr])
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(io.FileIO(number, "w", closefd=False), "utf-8", "backslashreplace", write_through=True)
        for number in (1, 2)
    )


_kept: list[object] = []  # streams that would close their descriptors if they were freed


def _tear_down(item: pytest.Item) -> None:
    """What the end of a test and of an interpreter would do, short of freeing objects, where torch can hang."""
    item.ihook.pytest_runtest_teardown(item=item, nextitem=None)
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()


def _ending(report: pytest.TestReport, call: pytest.CallInfo[Any]) -> Ending:
    error = call.excinfo
    if error and error.errisinstance(pytest.xfail.Exception):
        return Ending(Kind.XFAILED, str(error.value), at=call.stop)
    if report.skipped:
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
        return Ending(Kind.SKIPPED, reason.removeprefix("Skipped: "), at=call.stop)
    if report.passed:
        return Ending(Kind.PASSED)
    detail = _shorten(report.longreprtext, _LONGEST_DETAIL)
    if error and isinstance(error.value, SystemExit):
        return Ending(
            Kind.CRASHED, f"called sys.exit({error.value.code!r}) before the test ended", detail, at=call.stop
        )
    crash = getattr(report.longrepr, "reprcrash", None)
    message = crash.message if crash else error.exconly() if error else detail
    bases = " ".join(f"{base.__module__}:{base.__qualname__}" for base in error.type.__mro__) if error else ""
    machine = machine_cause(error.value) if error else ""
    kind = Kind.ERROR if call.when == "setup" or machine else Kind.FAILED
    message = _shorten(with_cause(message, machine), _LONGEST_MESSAGE)
    return Ending(kind, message, detail, bases, call.stop, gap_of(error.value) if error else None)


def _shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}\n[...]\n{text[-limit // 2 :]}"
