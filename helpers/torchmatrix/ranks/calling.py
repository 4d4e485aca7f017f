"""run_ranks: calls a function in new ranks, and returns what each gives back."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from torchmatrix.inject.gpus import simulated_count
from torchmatrix.machine.hardware import Gpu, find_gpus, simulated_gpus, visible_gpus
from torchmatrix.machine.installed import torch_is_cpu_only
from torchmatrix.ranks import called, covering, processes, variables, warned
from torchmatrix.ranks.debugging import Terminal
from torchmatrix.ranks.diagnosis import Diagnosis, as_exception, diagnose
from torchmatrix.ranks.ending import EndingKind
from torchmatrix.ranks.job import DEFAULT_TIMEOUT, Job, Launcher, Plan, misuse_of
from torchmatrix.ranks.leases import lease_gpus, lease_port
from torchmatrix.ranks.server import TORCH_PRELOAD, ForkServer
from torchmatrix.ranks.supervisor import Observed, Supervisor

_Value = TypeVar("_Value")


class Caller:
    """What ranks take from whoever calls. While a test runs, the plugin puts one in place that obeys its options."""

    timeout: float = DEFAULT_TIMEOUT
    terminal: Terminal | None = contextlib.nullcontext
    started_in = Path.cwd()
    live_output = True

    @contextlib.contextmanager
    def gpus_for(self, plan: Plan) -> Iterator[Sequence[Gpu]]:
        gpus = _visible_gpus()
        if variables.LEASED in os.environ:  # this is itself a rank, whose test holds them
            yield gpus[: plan.size]
        elif len(gpus) < plan.size or torch_is_cpu_only():
            yield ()
        else:
            with contextlib.nullcontext(gpus[: plan.size]) if simulated_count() else lease_gpus(gpus, plan.size) as own:
                yield own

    def saw(self, seen: Observed, plan: Plan, gpus: int) -> None:
        """Called once the ranks have ended."""


callers = [Caller()]  # the last is in force


def run_ranks(
    function: Callable[..., _Value],
    n: int,
    *arguments: Any,
    timeout: float | None = None,
    init: bool = True,
    nodes: int = 1,
) -> list[_Value]:
    """Calls `function(world, *arguments)` in n new processes, and returns their values by rank.

    The default process group is ready unless `init` is false. Tensors come back on the CPU. If a rank fails, hangs or
    crashes, this raises RanksFailed, which is also an instance of that rank's exception class.
    """
    __tracebackhide__ = True
    if misuse := misuse_of(n, timeout, nodes) or ("" if callable(function) else "a function first"):
        raise TypeError(f"run_ranks() takes {misuse}.")
    caller = callers[-1]
    plan = Plan(n, Launcher.FORK, timeout or caller.timeout, init, nodes=nodes)
    with caller.gpus_for(plan) as gpus, lease_port() as port:
        if init or "torch" in sys.modules:
            _import_once(TORCH_PRELOAD)
        if processes.cannot_be_forked(for_gpus=bool(gpus)):
            plan = dataclasses.replace(plan, launcher=Launcher.SPAWN)
        server = ForkServer(lambda: called.forked(function, arguments), ())
        try:
            job = Job.in_folder_of(server.folder, plan, len(gpus), port, variables.for_ranks(gpus, port))
            job = dataclasses.replace(job, started_in=caller.started_in, coverage=covering.coverage_options())
            if plan.launcher is Launcher.SPAWN:
                called.store_call(job, function, arguments)
            server.can_fork(bool(gpus))  # waits until it is ready
            seen = Supervisor(job, server, caller.live_output, caller.terminal).run()
            caller.saw(seen, plan, len(gpus))
            _conclude(seen, plan)
            return [called.load_value(job, rank) for rank in range(n)]
        finally:
            server.close()


def _conclude(seen: Observed, plan: Plan) -> None:
    __tracebackhide__ = True
    if seen.quit:
        raise SystemExit("Quitting debugger")
    if isinstance(verdict := diagnose(seen, plan.timeout), Diagnosis):
        raise as_exception(verdict, with_detail=True)
    if verdict.declined:
        getattr(sys.modules["pytest"], "skip" if verdict.kind is EndingKind.SKIPPED else "xfail")(verdict.message)
    for each in warned.as_warnings(seen.warned):
        warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)


def _import_once(modules: Sequence[str]) -> None:
    """Here, so that no rank of any call has to."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for module in modules:
            with contextlib.suppress(Exception):  # a function that needs it will fail with the real error
                importlib.import_module(module)


def _visible_gpus() -> Sequence[Gpu]:
    if not simulated_count():
        return find_gpus().together(2)
    gpus, setting = simulated_gpus(simulated_count()).gpus, os.environ.get("CUDA_VISIBLE_DEVICES")
    return gpus if setting is None else visible_gpus(gpus, setting)
