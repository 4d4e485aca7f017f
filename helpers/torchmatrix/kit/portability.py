"""A fixed run that stops after one epoch, in one cell, and is resumed in another."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
import torch

from torchmatrix.kit.compare import Tensors, Training, assert_same_training, difference
from torchmatrix.kit.fingerprint import RUNS, parameters_of
from torchmatrix.ranks.world import World
from torchmatrix.results.checkpoint_store import CheckpointStore
from torchmatrix.results.drift import DRIFT_LIMIT, Agreement

RUN_NAME = "mlp-adamw"
RUN = RUNS[RUN_NAME]
REFUSED = "refused"
MARKS = [pytest.mark.ranks(1, timeout=900), pytest.mark.feature("checkpoints")]


@dataclass(frozen=True)
class CheckpointStyle:
    """One library's way to do it."""

    write: Callable[[World, Path], None]  # trains the first epoch, and saves
    finish: Callable[[World, Path | None], Tensors]  # trains to the end, from a checkpoint or from the start

    def assert_resumes_its_own(self, world: World, path: Path) -> Tensors:
        """Returns the weights of the unbroken run."""
        __tracebackhide__ = True
        initial = parameters_of(RUN.model())
        unbroken = Training(initial, self.finish(world, None))
        assert_same_training(unbroken, RUN.by_hand(), DRIFT_LIMIT, "the same steps written out in float64")
        self.write(world, path)
        assert_same_training(Training(initial, self.finish(world, path)), unbroken, what="the unbroken run")
        return unbroken.final

    def resume_each(
        self, world: World, written: Sequence[tuple[Mapping[str, str], Path]], unbroken: Tensors
    ) -> list[dict[str, Any]]:
        """The measurement "portability". Another cell's file is no fault of this one, so nothing is asserted."""
        return [{"writer": dict(writer), **self._resume(world, path, unbroken)} for writer, path in written]

    def _resume(self, world: World, path: Path, unbroken: Tensors) -> dict[str, Any]:
        try:
            final = self.finish(world, path)
        except Exception as error:
            reason = " ".join(f"{type(error).__name__}: {error}".split())[:300]
            return {"verdict": REFUSED, "difference": None, "reason": reason}
        if not all(torch.isfinite(tensor).all() for tensor in final.values()):
            return {"verdict": Agreement.DIFFERENT.value, "difference": None, "reason": "the weights are not finite"}
        gap, name = max((difference(final[name], tensor), name) for name, tensor in unbroken.items())
        agreement = Agreement.BITWISE if gap == 0 else Agreement.ROUNDING if gap <= DRIFT_LIMIT else Agreement.DIFFERENT
        reason = f"{name} differs from the unbroken run" if agreement is Agreement.DIFFERENT else ""
        return {"verdict": agreement.value, "difference": float(f"{gap:.3g}"), "reason": reason}


def both_passes(kind: str, checkpointing: CheckpointStyle) -> tuple[Any, Callable[..., None], Callable[..., None]]:
    """For a module of scenarios: the fixture `written`, and the tests `test_write` and `test_resume`."""

    @pytest.fixture
    def written(tmp_path: Path) -> Any:
        return CheckpointStore.from_environment().copy_out(kind, tmp_path)

    def test_write(world: World, tmp_path: Path, record_property: Callable[[str, object], None]) -> None:
        store = CheckpointStore.from_environment()
        checkpointing.assert_resumes_its_own(world, tmp_path / "own.ckpt")
        record_property("sha256", store.put((tmp_path / "own.ckpt").read_bytes()))

    def test_resume(world: World, written: Any, tmp_path: Path, record_property: Callable[[str, object], None]) -> None:
        unbroken = checkpointing.assert_resumes_its_own(world, tmp_path / "own.ckpt")
        record_property("portability", checkpointing.resume_each(world, written, unbroken))

    return written, test_write, test_resume
