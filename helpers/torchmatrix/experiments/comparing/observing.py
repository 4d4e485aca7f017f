"""What the runs of the two sides show beside any difference: versions, costs, and what they never reached."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping, Sequence

from torchmatrix.experiments.comparing.recording import ReadySide
from torchmatrix.judge.training.answer import SideSeen
from torchmatrix.matrix.definition import Matrix
from torchmatrix.readers.trace_files import Trace
from torchmatrix.results.traces import AFTER, BEFORE, Step


def imported_by(side: ReadySide, trace: Trace) -> dict[str, str]:
    """Each distribution, with the version that its module gives: a folder on the path may hide the installed one."""
    modules, found = trace.about.modules if trace.about else {}, {"python": side.inventory.versions["python"]}
    for name, tops in side.inventory.modules.items():
        own = name.replace("-", "_")
        if own in modules if own in tops else modules.keys() & {*tops}:
            found[name] = (modules.get(own) if own in tops else "") or side.inventory.versions[name]
    return found


def seen_of(matrix: Matrix, side: ReadySide, trace: Trace, simulated: bool) -> SideSeen:
    """From a run without the recorder."""
    if trace.about is None:
        return SideSeen(side.asked)
    imported, lasts = imported_by(side, trace), [steps[-1] for steps in trace.ranks.values()]
    seconds = [step.seconds for step in trace.ranks[min(trace.ranks)][1:]]  # the first holds the start-up
    simulated = simulated and bool(trace.about.gpu)
    return SideSeen(
        asked=side.asked,
        imported={name: imported[name] for name in ("python", "torch", *matrix.distributions) if name in imported},
        steps=trace.length,
        ranks=len(trace.ranks),
        device="simulated GPU" if simulated else trace.about.gpu or "CPU",
        step_seconds=statistics.median(seconds) if seconds and not simulated else None,
        peak_memory=None if simulated else max(step.memory for step in lasts),
        peak_gpu_memory=None if simulated else max(step.gpu_memory for step in lasts) or None,
    )


def differing(sides: Sequence[ReadySide]) -> dict[str, tuple[str, str]]:
    old, new = (side.inventory.versions for side in sides)
    return {
        name: (old.get(name, ""), new.get(name, "")) for name in sorted({*old, *new}) if old.get(name) != new.get(name)
    }


def versions_in_use(matrix: Matrix, side: ReadySide, trace: Trace) -> Mapping[str, str]:
    """For known issues. Of a library's names, the one that was imported counts."""
    imported = imported_by(side, trace)
    unused = {*matrix.distributions} - {*imported} if trace.about else set()
    return {name: version for name, version in side.inventory.versions.items() if name not in unused}


def not_seen(matrix: Matrix, sides: Sequence[ReadySide], traces: Sequence[Trace], device: str) -> Iterator[str]:
    steps = traces[0].ranks[min(traces[0].ranks)]
    if not any(map(_moves_the_weights, steps)):
        yield "Any learning: no step changed OLD's weights, so the sides could hardly have differed."
    if any(trace.stopped for trace in traces):
        last, more = steps[-1], "--steps goes further."
        yield f"The steps after {len(steps)}, and the end of training. {more}"
        if not last.epochs_ended:
            length = f": one has {last.epoch_length} batches" if last.epoch_length else ""
            yield f"The end of an epoch, with its schedulers, validation and checkpoints{length}."
    used = {name for side, trace in zip(sides, traces) for name in imported_by(side, trace)}
    libraries = {matrix.distributions[name].name for name in used if name in matrix.distributions}
    for name in dict.fromkeys(name for side in sides for name, _ in side.installation.cell.libraries):
        if matrix.distributions[name].name not in libraries and name in differing(sides):
            yield f"{name}: the command had not imported it by its first step, so this says nothing about it."
    if device in ("CPU", "simulated GPU"):
        yield f"A real GPU: the command trained on {'the CPU' if device == 'CPU' else 'simulated ones'}."
    yield "Values that are only logged, validated or saved."


def _moves_the_weights(step: Step) -> bool:
    return len({group.digest for group in step.groups if group.kind in (BEFORE, AFTER)}) > 1
