"""torchmatrix surface."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import click

from torchmatrix.base.errors import BadInput, did_you_mean
from torchmatrix.cli.terminal import Terminal
from torchmatrix.experiments.measuring import Measurer
from torchmatrix.experiments.request import Request
from torchmatrix.experiments.surface import Traced, trace_surface
from torchmatrix.machine.target import Target
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.matrix.surface import load_surfaces
from torchmatrix.results.files import write_atomically
from torchmatrix.results.own_files import require_free
from torchmatrix.session.setup import Setup

_TARGET = "cpu-8"
_SIGNATURE = "`torchmatrix surface` writes this page."


@click.command("surface")
@click.argument("libraries", nargs=-1)
@click.option("--out", type=click.Path(path_type=Path, file_okay=False), metavar="DIR", help="Write the tables here.")
def command(libraries: tuple[str, ...], out: Path | None) -> None:
    """Show which classes and options of each library a scenario checks."""
    surfaces = {surface.library: surface for surface in load_surfaces()}
    if unknown := next((name for name in libraries if name not in surfaces), None):
        raise BadInput(f"The scenarios of {unknown!r} have no surface.toml. {did_you_mean(unknown, surfaces)}")
    for page in [out / f"{library}.md" for library in libraries or surfaces] if out else ():
        require_free(page, lambda text: _SIGNATURE.encode() in text, "--out")
    terminal = Terminal()
    measurer = Measurer(load_matrix(), Request(Setup(Target.parse(_TARGET))), terminal)
    for library in libraries or surfaces:
        traced = trace_surface(measurer, surfaces[library])
        for item in (item for item in traced.counted if not item.scenario and not item.out_of_reach):
            terminal.line(f"  no scenario: {item.name}")
        terminal.line(_summary(traced))
        if out:
            write_atomically(out / f"{library}.md", "\n".join(_page(traced)) + "\n")


def _summary(traced: Traced) -> str:
    counted, checked = len(traced.counted), len(traced.checked)
    beyond = sum(bool(item.out_of_reach) for item in traced.counted)
    return (
        f"In {traced.cell}, on {_TARGET}, a scenario sets {checked} of the {counted} classes and options that affect "
        f"weights, logged values or checkpoints ({checked / max(1, counted):.0%}). Of the rest, {beyond} are out of "
        f"reach and {counted - checked - beyond} have no scenario. That is {checked / max(1, counted - beyond):.0%} of "
        "those within reach."
    )


def _page(traced: Traced) -> Iterator[str]:
    yield from (f"# The surface of {traced.library}", "", _summary(traced), "")
    yield f"{_SIGNATURE} [Scenarios](../scenarios.md) gives the method."
    yield from ("", "| class or option | scenario, or why there is none |", "|---|---|")
    for item in traced.items:
        why = f"not counted: {item.no_effect}" if item.no_effect else ""
        why = why or (f"out of reach: {item.out_of_reach}" if item.out_of_reach else "**no scenario**")
        said = f"`{item.scenario.partition('/')[2]}`" if item.scenario and not item.no_effect else why
        yield f"| `{item.name.partition('.')[2]}` | {said} |"
