"""Checkpoint portability: each cell writes a checkpoint, and then each resumes from all of them."""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Sequence
from pathlib import Path

from torchmatrix.base import paths
from torchmatrix.base.errors import BadInput
from torchmatrix.experiments.keeping import keep, require_writable
from torchmatrix.experiments.measuring import Measurer
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.selectors import default_cells, select_cells
from torchmatrix.results.checkpoint_store import CheckpointStore, Written
from torchmatrix.results.record import Outcome, Result
from torchmatrix.session import suite

# pytest collects a module of this name only when it is asked for, so no other run depends on the store.
_MODULE = "{0}/exchange_{0}_checkpoints.py"


def checkpoint_kinds(matrix: Matrix, selectors: Sequence[str]) -> dict[Cell, str]:
    """Each selected cell that has a kind of checkpoint, with that kind."""
    kinds = {
        cell: folders[0]
        for cell in (select_cells(matrix, selectors) if selectors else default_cells(matrix, "portability"))
        if len(folders := suite.folders_for(matrix, cell, here=False)) == 1
        if (paths.scenarios() / _MODULE.format(folders[0])).exists()
    }
    if not kinds:
        raise BadInput(
            "No selected cell writes a checkpoint. Select torch alone, or torch with one library that has a module "
            f"{_MODULE.format('LIBRARY')}."
        )
    return kinds


def exchange_checkpoints(measurer: Measurer, kinds: dict[Cell, str]) -> list[Result]:
    request, listener = measurer.request, measurer.session.listener
    require_writable(request.results)

    def run(cell: Cell, test: str, store: CheckpointStore) -> Result:
        asked = dataclasses.replace(request, scenarios=(f"{_MODULE.format(kinds[cell])}::test_{test}",))
        with listener.working_on(title := f"{test} in {cell}"):
            result = measurer.measure(cell, asked, variables=store.environment)
        listener.cell_ended(title, result)
        return result

    with tempfile.TemporaryDirectory(dir=measurer.session.cache.folder("checkpoints")) as folder:
        store = CheckpointStore(Path(folder))
        ended = {cell: run(cell, "write", store) for cell in kinds}
        written = {cell: each for cell in kinds if (each := _written(kinds[cell], ended[cell]))}
        store = store.sealed(list(written.values()))
        # Backwards, because the environments that were used last are the likeliest to be still in the cache.
        for cell in reversed(kinds):
            if cell in written:
                ended[cell] = run(cell, "resume", store)
            keep(ended[cell], request.results)
    return list(ended.values())


def _written(kind: str, result: Result) -> Written | None:
    passed = [scenario for scenario in result.scenarios if scenario.outcome is Outcome.PASSED]
    return Written(kind, result.stack, passed[0].measurements["sha256"]) if passed else None
