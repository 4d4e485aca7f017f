"""--tm-simulate-gpus: gives pytest and its ranks simulated GPUs, and skips the tests that need real ones."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import traceback
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from torchmatrix.base import paths
from torchmatrix.base.errors import TorchmatrixError
from torchmatrix.inject import gpus
from torchmatrix.inject.gpus import limits
from torchmatrix.inject.gpus.building import native_part
from torchmatrix.machine.installed import require_served_torch
from torchmatrix.plugin import verdicts
from torchmatrix.ranks.diagnosis import RanksFailed
from torchmatrix.ranks.pytest_internals import skip_at_the_test
from torchmatrix.ranks.world import gpu_allocations
from torchmatrix.results.record import Evidence, Outcome

_COUNT = 8  # each test takes only those that it needs


def simulate_gpus(options: Any) -> None:
    """Does nothing in a process that has them already, such as a worker or a rank."""
    if not getattr(options, "tm_simulate_gpus", False) or gpus.simulated_count():
        return
    if options.tm_device == "cpu":
        raise pytest.UsageError("--tm-simulate-gpus and --tm-device=cpu contradict each other. Leave out one.")
    if "torch" in sys.modules:
        raise pytest.UsageError(
            "--tm-simulate-gpus must come before torch is imported, and a plugin or the caller has imported it. "
            "Switch that plugin off with -p no:NAME."
        )
    try:
        require_served_torch()
        environ = gpus.with_simulated_gpus(
            os.environ, options.tm_max_ranks or _COUNT, native_part(paths.cache() / paths.CACHE_DATA)
        )
    except (TorchmatrixError, OSError) as error:
        raise pytest.UsageError(str(error)) from None
    os.environ.clear()
    os.environ.update(environ)
    gpus.start()


class Simulation:
    """Watches each test for what only a real GPU can do."""

    def __init__(self) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="tm-"))
        self._notes = self._folder / "limits"

    def pytest_unconfigure(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.write_line("The GPUs were simulated: nothing here ran on a real one.", yellow=True)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_setup(self) -> Generator[None, Any, None]:
        self._notes.unlink(missing_ok=True)
        os.environ[limits.NOTES] = str(self._notes)
        self._skip_at_a_limit((yield))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, None]:
        before = gpu_allocations()
        outcome = yield
        if gpu_allocations() > before:  # a test without ranks
            item.stash[verdicts.EVIDENCE] = Evidence.GPU_SIMULATED
        self._skip_at_a_limit(outcome)

    def _skip_at_a_limit(self, outcome: Any) -> None:
        """Also where the test passed: what it was meant to run did not."""
        error = outcome.excinfo[1] if outcome.excinfo else None
        if isinstance(error, RanksFailed):
            said = f"{error.diagnosis.summary}\n{error.diagnosis.text}"
        else:
            said = "".join(traceback.format_exception(*outcome.excinfo)) if isinstance(error, Exception) else ""
        if what := limits.limit_met(self._notes, said):
            reason = f"{Outcome.NEEDS_HARDWARE}: needs a real GPU (simulated ones cannot run {what})"
            outcome.force_exception(skip_at_the_test(reason))
