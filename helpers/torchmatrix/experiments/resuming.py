"""--resume: runs again only what an earlier result does not settle."""

from __future__ import annotations

import dataclasses

from torchmatrix.base.errors import BadInput, MachineFault
from torchmatrix.experiments.keeping import kept_results
from torchmatrix.experiments.measuring import Measurer, Stopped
from torchmatrix.machine import hardware
from torchmatrix.matrix.cell import Cell
from torchmatrix.results.files import file_name
from torchmatrix.results.record import Outcome, Result, Status
from torchmatrix.results.scrub import scrub
from torchmatrix.session.digests import suite_digest


def resume(measurer: Measurer, cell: Cell) -> tuple[Result, str]:
    """The cell's result, and a note on what was taken over. The note starts with "unchanged" if all was."""
    request, earlier = measurer.request_for(cell), _earlier_result(measurer, cell)
    if earlier is None:
        return measurer.measure(cell), ""
    digests = measurer.digests(cell, request)
    if _settles_all(earlier, digests):
        return earlier, f"unchanged since {earlier.date[:10]}"
    if not (settled := _settled_modules(earlier, digests)):
        return measurer.measure(cell), ""
    # Scenarios that were named by their ids stay so.
    again = [id_ for id_ in request.scenarios if "::" in id_ and id_.partition("::")[0] not in settled]
    again += sorted(digests.keys() - settled.keys() - {id_.partition("::")[0] for id_ in again})
    try:
        fresh = measurer.measure(cell, dataclasses.replace(request, scenarios=tuple(again))) if again else earlier
    except Stopped as stopped:
        raise Stopped(_joined(measurer, earlier, settled, stopped.result, digests)) from None
    note = f"{len(digests) - len(settled)} of {len(digests)} modules run again"
    return _joined(measurer, earlier, settled, fresh, digests), note


def unchanged_result(measurer: Measurer, cell: Cell) -> Result | None:
    """The earlier result, if it leaves nothing to run."""
    earlier = _earlier_result(measurer, cell)
    return earlier if earlier and _settles_all(earlier, measurer.digests(cell, measurer.request_for(cell))) else None


def _earlier_result(measurer: Measurer, cell: Cell) -> Result | None:
    """Of the same lock, selection and GPUs. A machine that submits jobs cannot tell which GPUs they would get."""
    request, session = measurer.request_for(cell), measurer.session
    kept = kept_results(request.results, file_name(cell.versions, str(request.setup.target), request.setup.variant))
    try:
        lock = session.lock_for(cell) if kept else None
    except (BadInput, MachineFault):
        return None
    now = hardware.describe(session.gpus)
    for earlier in kept:
        same_gpus = session.slurm or all(earlier.hardware.get(key) == now[key] for key in ("gpus", "driver"))
        same = same_gpus and lock and (earlier.lock, earlier.selection) == (lock.digest, scrub(request.selection))
        # A file without digests of modules is from before blame needed proof.
        if same and earlier.says_something and earlier.modules:
            return measurer.judge.apply(earlier)
    return None


def _settles_all(earlier: Result, digests: dict[str, str]) -> bool:
    whole = _settled_modules(earlier, digests) == digests == earlier.modules and not earlier.interrupted
    return earlier.status.unusable or whole


def _settled_modules(earlier: Result, digests: dict[str, str]) -> dict[str, str]:
    """Those whose code is unchanged, and in which nothing went unmeasured for a cause that may have passed."""
    passing = [Outcome.ERROR, *([Outcome.NEEDS_HARDWARE] if earlier.ran_on.is_a_real_gpu else [])]
    unsettled = {scenario.module for scenario in earlier.scenarios if scenario.outcome in passing}
    return {name: each for name, each in digests.items() if earlier.modules.get(name) == each and name not in unsettled}


def _joined(
    measurer: Measurer, earlier: Result, settled: dict[str, str], fresh: Result, digests: dict[str, str]
) -> Result:
    if fresh.status is not Status.RAN:
        return dataclasses.replace(fresh, selection=earlier.selection)
    scenarios = [each for each in earlier.scenarios if each.module in settled]
    scenarios += [each for each in fresh.scenarios if each.module in digests and each.module not in settled]
    joined = dataclasses.replace(
        fresh,
        scenarios=tuple(sorted(scenarios, key=lambda scenario: scenario.id)),
        selection=earlier.selection,
        suite=suite_digest(digests),
        modules={name: digests[name] for name in digests if name in settled or name in fresh.modules},
        interrupted=fresh.interrupted and fresh is not earlier,
    )
    return measurer.judge.apply(joined)
