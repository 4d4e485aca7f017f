"""Makes run_ranks, in a test, obey the plugin's options and give the test its evidence."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import pytest

from torchmatrix.machine.hardware import Gpu
from torchmatrix.plugin import verdicts
from torchmatrix.plugin.debugging import terminal_of
from torchmatrix.plugin.machine import Machine
from torchmatrix.ranks.calling import Caller
from torchmatrix.ranks.job import Plan
from torchmatrix.ranks.supervisor import Observed
from torchmatrix.results.record import Evidence, Outcome


class CallingTest(Caller):
    def __init__(self, item: pytest.Item, machine: Machine) -> None:
        self._item, self._machine, config = item, machine, item.config
        self.timeout, self.terminal = config.option.tm_timeout, terminal_of(config)
        self.started_in, self.live_output = config.invocation_params.dir, config.getoption("capture", "no") == "no"

    def gpus_for(self, plan: Plan) -> contextlib.AbstractContextManager[Sequence[Gpu]]:  # type: ignore[override]
        count = self._machine.gpus_for(plan.size, 0)
        if unmet := self._machine.lacks(plan.size, count):
            pytest.skip(f"{Outcome.NEEDS_HARDWARE}: needs {'; '.join(unmet)}")
        return self._machine.lease(count)

    def saw(self, seen: Observed, plan: Plan, gpus: int) -> None:
        """Of several calls, one that used GPUs speaks for the test."""
        if (evidence := self._machine.evidence(seen, plan, gpus)) is not Evidence.CPU:
            self._item.stash[verdicts.EVIDENCE] = evidence
