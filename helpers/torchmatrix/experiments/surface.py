"""Finds, for each class and option of a library, a scenario that sets it and compares the run with a reference."""

from __future__ import annotations

import dataclasses
import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.base.errors import MachineFault
from torchmatrix.experiments.measuring import Measurer
from torchmatrix.matrix.selectors import select_cells
from torchmatrix.matrix.surface import Surface, reason_for
from torchmatrix.results.record import Outcome, Scenario


@dataclass(frozen=True)
class Item:
    name: str  # such as lightning.pytorch.Trainer, or lightning.pytorch.Trainer(max_steps)
    scenario: str
    no_effect: str  # why it does not count
    out_of_reach: str  # why no scenario can check it. It still counts


@dataclass(frozen=True)
class Traced:
    library: str
    cell: str
    items: tuple[Item, ...]

    @property
    def counted(self) -> list[Item]:
        return [item for item in self.items if not item.no_effect]

    @property
    def checked(self) -> list[Item]:
        return [item for item in self.counted if item.scenario]


def trace_surface(measurer: Measurer, surface: Surface) -> Traced:
    cell = select_cells(measurer.matrix, surface.cell.split())[0]
    with tempfile.TemporaryDirectory() as folder, measurer.session.listener.working_on(str(cell)):
        Path(folder, "parts.json").write_text(json.dumps(surface.parts), encoding="utf-8")
        arguments = ("-p", "torchmatrix.kit.surface", f"--surface={folder}", "-m", "not timing")
        result = measurer.measure(cell, dataclasses.replace(measurer.request, pytest_args=arguments))
        listing = Path(folder, "options.json")
        if not result.ran or not listing.exists():
            raise MachineFault(f"No scenario ran in {cell}. See {measurer.log_of(cell)}. {result.reason}".strip())
        parts = json.loads(listing.read_text(encoding="utf-8"))
    names = [name for part, options in parts.items() for name in (part, *(f"{part}({each})" for each in options))]
    return Traced(surface.library, str(cell), items_of(surface, names, result.scenarios))


def items_of(surface: Surface, names: Sequence[str], scenarios: Sequence[Scenario]) -> tuple[Item, ...]:
    users: dict[str, list[Scenario]] = defaultdict(list)
    for scenario in (each for each in scenarios if each.outcome in (Outcome.PASSED, Outcome.KNOWN_ISSUE)):
        for name in scenario.measurements.get("surface", ()):
            users[name].append(scenario)
    return tuple(_item(surface, name, users[name]) for name in names)


def _item(surface: Surface, name: str, users: Sequence[Scenario]) -> Item:
    out_of_reach = reason_for(name, surface.out_of_reach)
    scenario = "" if out_of_reach else _most_telling(name, users)
    return Item(name, scenario, reason_for(name, surface.no_effect), out_of_reach)


def _most_telling(name: str, scenarios: Sequence[Scenario]) -> str:
    """One whose id speaks of the option, or else the one that sets the fewest others."""
    words = {word.lower()[:5] for word in re.findall(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}", name.rpartition(".")[2])}

    def fit(scenario: Scenario) -> tuple[int, bool, int, str]:
        spoken = sum(word in scenario.id.lower() for word in words)
        return -spoken, not scenario.agreed, len(scenario.measurements["surface"]), scenario.id

    return min(scenarios, key=fit).id if scenarios else ""
