"""The pytest plugin: RunIf, the ranks mark, and the recording of outcomes. PYTEST_DONT_REWRITE"""

from __future__ import annotations

import argparse
import os
from pathlib import Path

import pytest

from torchmatrix.plugin.alone import TimingAlone
from torchmatrix.plugin.launching import Launching
from torchmatrix.plugin.machine import Machine
from torchmatrix.plugin.recording import OutcomeRecorder
from torchmatrix.plugin.simulation import Simulation, simulate_gpus
from torchmatrix.ranks import rank
from torchmatrix.ranks.job import DEFAULT_TIMEOUT, Launcher
from torchmatrix.ranks.world import World

_MARKS = (
    "ranks(n, timeout=120, init=True, launcher='fork', share_gpus=False, nodes=1): run the test in n new processes",
    "runif(**conditions): run the test only where the conditions hold; write it as torchmatrix.RunIf(...)",
    "timing: compares speed, so under xdist it runs alone; it never counts towards compatibility",
    "feature(*names): the features that a scenario gives evidence for, such as ddp or checkpoints",
    "slow: opt-in, by --tm-slow or -m slow; RunIf(slow=True) adds it",
)


def _seconds(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError(f"it takes a number of seconds above 0, not {text}")
    return float(text)


def pytest_addoption(parser: pytest.Parser) -> None:
    # The prefix keeps these apart from the --slow or --device of the repository that uses the plugin.
    add = parser.getgroup("torchmatrix").addoption
    add("--tm-device", choices=("auto", "cpu", "gpu"), default="auto", help="where ranks run; auto: GPUs, if enough")
    add("--tm-max-ranks", type=int, metavar="N", help="skip tests that need more ranks or GPUs than this")
    add("--tm-share-gpus", action="store_true", help="put a test's ranks on one GPU, over gloo")
    add("--tm-simulate-gpus", action="store_true", help="run on simulated GPUs, which find a wrong device without one")
    add("--tm-launcher", choices=[launcher.value for launcher in Launcher], default="fork", help="the default launcher")
    add(
        "--tm-timeout",
        type=_seconds,
        default=DEFAULT_TIMEOUT,
        metavar="SECONDS",
        help="for tests whose mark gives none",
    )
    add("--tm-slow", action="store_true", help="also run the tests marked RunIf(slow=True)")
    add("--tm-record", metavar="FILE", help="append each outcome to FILE, as a line of JSON")
    add("--tm-project", action="store_true", help="record as a project's tests: xfail is allowed, and set-up can fail")
    add("--tm-answers", metavar="FILE", help="after each red outcome, wait for a line in FILE: go or stop")
    add("--tm-unusable-gpus", metavar="REASON", help="treat the machine as having no GPU, for this reason")
    add("--tm-required-gpus", type=int, default=0, metavar="N", help="with fewer GPUs, tests are errors and not skips")
    parser.addini("tm_preload", "modules that the fork server imports, once for all ranks", type="args")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    simulate_gpus(early_config.known_args_namespace)  # before a conftest imports torch


def pytest_configure(config: pytest.Config) -> None:
    for mark in _MARKS:
        config.addinivalue_line("markers", mark)
    if config.pluginmanager.has_plugin(rank.PLUGIN_NAME):
        return
    simulate_gpus(config.option)  # where a conftest has loaded this plugin
    machine = Machine(config)
    if machine.simulated or os.path.exists("/dev/nvidiactl"):
        # Keeps a module-level torch.cuda.is_available() from starting CUDA in the process that will fork.
        os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    plugins: list[object] = [Simulation()] if machine.simulated else []
    if hasattr(config, "workerinput"):
        plugins.append(TimingAlone())
    elif config.option.tm_record:
        plugins.append(OutcomeRecorder(config))
    plugins.append(Launching(config, machine, plugins))
    for plugin in plugins:
        config.pluginmanager.register(plugin)


@pytest.fixture
def world(request: pytest.FixtureRequest) -> World:
    """This rank's `rank`, `size`, `device`, `node` and `local_rank`."""
    if rank.WORLD not in request.config.stash:
        pytest.fail("The world fixture needs @pytest.mark.ranks(n) on the test.", pytrace=False)
    return request.config.stash[rank.WORLD]


@pytest.fixture
def node_path(world: World, tmp_path: Path) -> Path:
    """A folder that only the ranks of this node share, as they would a machine's own disk."""
    (folder := tmp_path / f"node-{world.node}").mkdir(exist_ok=True)
    return folder
