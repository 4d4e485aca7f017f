"""torchmatrix portability: each cell writes a checkpoint, and then each resumes from all of them."""

from __future__ import annotations

import dataclasses
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

import click

from torchmatrix import paths
from torchmatrix.errors import BadInput, Exit
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.definition import Matrix, load_matrix
from torchmatrix.matrix.selectors import select_cells
from torchmatrix.report.terminal import Terminal
from torchmatrix.results.checkpoint_store import CheckpointStore, Written
from torchmatrix.results.files import write_result
from torchmatrix.results.record import Outcome, Result
from torchmatrix.session import suite
from torchmatrix.session.measuring import Measurer
from torchmatrix.session.options import results_option
from torchmatrix.session.request import Request
from torchmatrix.session.run import exit_status, require_writable
from torchmatrix.target import Target

DEFAULT_CELLS = (
    ("torch=1.13.1",),
    ("torch=1.13.1", "lightning=1.9.5"),
    ("torch=2.1.2",),
    ("torch=2.1.2", "lightning=2.1.4"),
    ("torch=2.5.1",),
    ("torch=2.5.1", "lightning=2.4.0"),
    ("torch=2.13.0",),
    ("torch=2.13.0", "lightning=2.6.6"),
)
# pytest collects a module of this name only when it is asked for, so no other run depends on the store.
_MODULE = "{0}/exchange_{0}_checkpoints.py"
_STYLES = {"different": "red", "refused": "yellow"}


@click.command()
@click.argument("selectors", nargs=-1)
@click.option("--target", default="cpu-1", show_default=True)
@results_option("Result files go in DIR/portability.")
def portability(selectors: tuple[str, ...], target: str, results: Path) -> None:
    """Write a checkpoint in each selected cell, and resume from it in all the others.

    \b
    torchmatrix portability torch=2.1,2.13 lightning=2.1,2.6

    Exits 1 if a cell cannot resume its own checkpoint. How it fares with another's is a measurement.
    """
    matrix, terminal = load_matrix(), Terminal()
    kinds = _choose(matrix, selectors)
    request = Request(Target.parse(target), results=results / "portability")
    cache = Measurer(matrix, request).cache
    require_writable(request.results)

    def run(cell: Cell, test: str, store: CheckpointStore) -> Result:
        asked = dataclasses.replace(request, scenarios=(f"{_MODULE.format(kinds[cell])}::test_{test}",))
        title = f"{test} in {cell}"
        with terminal.working_on(title), mock.patch.dict(os.environ, store.environment):
            result = Measurer(matrix, asked, terminal.progress).measure(cell)
        terminal.cell_ended(title, result)
        return result

    with tempfile.TemporaryDirectory(dir=cache.folder("checkpoints")) as folder:
        store = CheckpointStore(Path(folder))
        ended = {cell: run(cell, "write", store) for cell in kinds}
        written = {cell: each for cell in kinds if (each := _written(kinds[cell], ended[cell]))}
        store = store.sealed(list(written.values()))
        # Backwards, because the environments that were used last are the likeliest to be still in the cache.
        for cell in reversed(kinds):
            if cell in written:
                ended[cell] = run(cell, "resume", store)
            write_result(ended[cell], request.results)
    for result in ended.values():
        terminal.failures(result, lambda scenario: " ".join(["torchmatrix portability", *selectors]), "")
        _print_verdicts(terminal, result)
    terminal.line(f"\nResult files are in {request.results}")
    status = exit_status(list(ended.values()))
    if status is Exit.NOTHING_RAN:
        terminal.line("Nothing ran, so nothing is shown to work. Check the target and the selectors.", "bold yellow")
    raise SystemExit(status)


def _choose(matrix: Matrix, selectors: Sequence[str]) -> dict[Cell, str]:
    """Each cell that has a kind of checkpoint, with that kind."""
    cells = [cell for each in ([selectors] if selectors else DEFAULT_CELLS) for cell in select_cells(matrix, each)]
    kinds = {
        cell: folders[0]
        for cell in cells
        if len(folders := suite.folders_for(matrix, cell, here=False)) == 1
        if (paths.scenarios() / _MODULE.format(folders[0])).exists()
    }
    if not kinds:
        raise BadInput("No selected cell writes a checkpoint. Select torch alone, or torch with only Lightning.")
    return kinds


def _written(kind: str, result: Result) -> Written | None:
    passed = [scenario for scenario in result.scenarios if scenario.outcome is Outcome.PASSED]
    return Written(kind, result.stack, passed[0].measurements["sha256"]) if passed else None


def _print_verdicts(terminal: Terminal, result: Result) -> None:
    entries = [entry for scenario in result.scenarios for entry in scenario.measurements.get("portability", ())]
    if entries:
        terminal.line(f"\n{result.label} resumes a checkpoint from", "bold")
    for entry in entries:
        writer = ", ".join(f"{name} {version}" for name, version in entry["writer"].items())
        gap = f"{entry['difference']:.1e}" if entry["difference"] else ""
        line = f"  {writer:36} {entry['verdict']:9} {gap} {entry['reason']}"
        terminal.line(line.rstrip(), _STYLES.get(entry["verdict"], "green"))
