"""Reads a test's marks: whether it can run here, and how its ranks are to be started."""

from __future__ import annotations

import sys
from typing import Any

import pytest

from torchmatrix.base.errors import BadInput, did_you_mean
from torchmatrix.plugin.machine import Machine
from torchmatrix.plugin.runif import asked, unmet_by_accelerators, unmet_by_software
from torchmatrix.ranks.job import Launcher, Plan, misuse_of
from torchmatrix.ranks.launchers import find_mpi
from torchmatrix.results.record import Outcome

UNTESTED = "untested"
_OWN = "own"  # in place of a launcher: the test starts its ranks itself


def plan_for(item: pytest.Item) -> Plan | None:
    """None for a test that runs in the pytest process."""
    mark, option = item.get_closest_marker("ranks"), item.config.option
    standalone, mpi = asked(item, "standalone"), asked(item, "mpi")
    if mark is None:
        if mpi:
            return Plan(1, Launcher.MPI, option.tm_timeout, init=False)
        # A test that needs GPUs gets a process of its own too: a lease cannot move a process that has started CUDA.
        if standalone or _gpus_asked(item):
            launcher = Launcher.SPAWN if standalone else Launcher.FORK
            return Plan(max(1, _gpus_asked(item)), launcher, option.tm_timeout, init=False, launches_itself=True)
        return None
    size, timeout, init, name, share_gpus, nodes = _read_mark(mark)
    if mpi and name not in (None, "mpi"):
        raise BadInput(f"RunIf(mpi=True) runs a test under MPI, so it cannot have launcher={name!r}.")
    launcher = Launcher("mpi" if mpi else "fork" if name == _OWN else name or option.tm_launcher)
    if standalone and launcher is Launcher.FORK:
        launcher = Launcher.SPAWN
    return Plan(size, launcher, timeout or option.tm_timeout, init and name != _OWN, name == _OWN, share_gpus, nodes)


def gpus_for(item: pytest.Item, plan: Plan, machine: Machine) -> int:
    if item.get_closest_marker("ranks") is None and not _gpus_asked(item):
        return 0
    gpus = machine.gpus_for(plan.size, _gpus_asked(item), plan.share_gpus)
    # A library's own launcher gives each rank a GPU of its own, so such a test cannot share one.
    return max(gpus, plan.size) if gpus and plan.launches_itself else gpus


def reason_to_skip(item: pytest.Item, plan: Plan | None, machine: Machine) -> str:
    """Every unmet condition, after the word for the outcome. Empty if the test can run."""
    software = [unmet for mark in item.iter_markers("runif") for unmet in unmet_by_software(mark.kwargs)]
    hardware = machine.lacks_bf16() if asked(item, "bf16_cuda") else []
    hardware += [unmet for mark in item.iter_markers("runif") for unmet in unmet_by_accelerators(mark.kwargs)]
    if plan:
        software += ["a system that can fork (found Windows)"] if sys.platform == "win32" else []
        gpus = gpus_for(item, plan, machine)
        hardware = machine.lacks(gpus if gpus and plan.share_gpus else plan.size, gpus) + hardware
        if plan.launcher is Launcher.MPI and find_mpi().problem:
            hardware.append(f"MPI ({find_mpi().problem})")
    if machine.simulated and item.get_closest_marker("timing"):
        hardware.append("a real GPU (simulated ones say nothing about speed)")
    option = item.config.option
    opted_in = option.tm_slow or "slow" in option.markexpr.replace("not slow", "")
    opt_in = ["--tm-slow or -m slow (it is slow)"] if asked(item, "slow") and not opted_in else []
    unmet = list(dict.fromkeys([*software, *hardware, *opt_in]))
    # Other hardware would not help where the versions lack the feature, so that word comes first.
    word = Outcome.UNSUPPORTED if software else Outcome.NEEDS_HARDWARE if hardware else UNTESTED
    return f"{word}: needs {'; '.join(unmet)}" if unmet else ""


def _gpus_asked(item: pytest.Item) -> int:
    return max(asked(item, "min_cuda_gpus"), asked(item, "bf16_cuda"))


def _read_mark(mark: pytest.Mark) -> tuple[int, float | None, bool, str | None, bool, int]:
    given: dict[str, Any] = {"timeout": None, "init": True, "launcher": None, "share_gpus": False, "nodes": 1}
    sizes = [*mark.args, *([mark.kwargs["n"]] if "n" in mark.kwargs else [])]
    for name in mark.kwargs.keys() - {"n", *given}:
        raise BadInput(f"ranks() has no keyword {name!r}. {did_you_mean(name, given)}")
    timeout, init, launcher, share_gpus, nodes = (mark.kwargs.get(name, default) for name, default in given.items())
    if misuse := misuse_of(sizes[0] if len(sizes) == 1 else None, timeout, nodes):
        raise BadInput(f"ranks() takes {misuse}. Write it as ranks(4, timeout=60, nodes=2).")
    names = [*(each.value for each in Launcher), _OWN]
    if launcher is not None and launcher not in names:
        raise BadInput(f"ranks() has no launcher {launcher!r}. {did_you_mean(str(launcher), names)}")
    if launcher == _OWN and nodes > 1:
        raise BadInput("A test that starts its own ranks has one process, so it cannot have nodes. Leave one out.")
    return sizes[0], timeout, bool(init), launcher, bool(share_gpus), nodes
