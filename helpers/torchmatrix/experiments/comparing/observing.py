"""What the runs of the two sides show beside any difference: versions, costs, and what they never reached."""

from __future__ import annotations

import datetime
import math
import shlex
import statistics
from collections.abc import Iterator, Mapping, Sequence

from torchmatrix.environments.layers import CellContents
from torchmatrix.experiments.comparing.recording import Seeds
from torchmatrix.judge.training import pairing
from torchmatrix.judge.training.answer import SideSeen
from torchmatrix.matrix.definition import Matrix
from torchmatrix.readers.record_files import TrainingRecord
from torchmatrix.results.traces import UPDATE, Trace


def record_of(
    trace: Trace, inventory: CellContents, command: Sequence[str], seeds: Seeds, simulated: bool
) -> TrainingRecord:
    modules, imported = trace.about.modules if trace.about else {}, {"python": inventory.versions["python"]}
    for name, tops in inventory.modules.items():
        own = name.replace("-", "_")
        if own in modules if own in tops else modules.keys() & {*tops}:
            # As its module gives it: a folder on the path may hide the installed one.
            imported[name] = (modules.get(own) if own in tops else "") or inventory.versions[name]
    gpu = trace.about.gpu if trace.about else ""
    return TrainingRecord(
        trace=trace,
        versions=dict(inventory.versions),
        imported=imported,
        device="simulated GPU" if simulated and gpu else gpu or "CPU",
        command=shlex.join(command),
        date=datetime.datetime.now(datetime.timezone.utc).date().isoformat(),
        seed=seeds.seed,
        hash_seed=seeds.hash_seed,
    )


def seen_of(matrix: Matrix, asked: str, record: TrainingRecord) -> SideSeen:
    trace, imported, is_real = record.trace, record.imported, record.device != "simulated GPU"
    if trace.about is None:
        return SideSeen(asked)
    lasts = [steps[-1] for steps in trace.ranks.values() if steps and is_real]
    seconds = [step.seconds for step in next(iter(trace.ranks.values()), [])[1:]]  # the first holds the start-up
    return SideSeen(
        asked=asked,
        imported={name: imported[name] for name in ("python", "torch", *matrix.distributions) if name in imported},
        steps=trace.length,
        stopped=bool(trace.stopped),
        ranks=len(trace.ranks or trace.outputs),
        device=record.device,
        step_seconds=statistics.median(seconds) if seconds and is_real else None,
        peak_memory=max((step.memory for step in lasts), default=None),
        peak_gpu_memory=max((step.gpu_memory for step in lasts), default=0) or None,
        losses=tuple(pairing.mean_loss(trace.ranks, index) for index in range(trace.length)),
    )


def differing(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    return {
        name: (old.get(name, ""), new.get(name, "")) for name in sorted({*old, *new}) if old.get(name) != new.get(name)
    }


def versions_in_use(matrix: Matrix, record: TrainingRecord) -> Mapping[str, str]:
    """For known issues. Of a library's names, the one that was imported counts."""
    unused = {*matrix.distributions} - {*record.imported} if record.trace.about else set()
    return {name: version for name, version in record.versions.items() if name not in unused}


def not_seen(matrix: Matrix, old: TrainingRecord, new: TrainingRecord, asked_for: Sequence[str]) -> Iterator[str]:
    """`asked_for` are the libraries that the sides name."""
    steps = next(iter(old.trace.ranks.values()), [])
    if steps and not any(math.hypot(*step.sketches.get(UPDATE, ())) for step in steps):
        yield "Any learning: no step changed OLD's weights, so the sides could hardly have differed."
    if old.trace.stopped and steps:
        last, more = steps[-1], "--steps goes further."
        yield f"The steps after {len(steps)}, and the end of training with what it saves. {more}"
        if not last.epochs_ended:
            length = f": one has {last.epoch_length} batches" if last.epoch_length else ""
            yield f"The end of an epoch, with its schedulers, validation and checkpoints{length}."
    yield from dict.fromkeys([*old.trace.unseen, *new.trace.unseen])
    used = {matrix.distributions[name].name for name in {*old.imported, *new.imported} if name in matrix.distributions}
    for name in dict.fromkeys(asked_for):
        if matrix.distributions[name].name not in used and name in differing(old.versions, new.versions):
            yield f"{name}: the command had not imported it by its first step, so this says nothing about it."
    if {old.device, new.device} <= {"CPU", "simulated GPU"}:
        yield f"A real GPU: the command ran on {'the CPU' if old.device == 'CPU' else 'simulated ones'}."
    yield "Values that are only printed or logged."
