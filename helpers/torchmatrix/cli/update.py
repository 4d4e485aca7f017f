"""torchmatrix update."""

from __future__ import annotations

import re
from pathlib import Path

import click

from torchmatrix.base.wording import count
from torchmatrix.catalogue.files import own_folder
from torchmatrix.catalogue.names import load_names
from torchmatrix.catalogue.register import load_register
from torchmatrix.catalogue.releases import load_catalogue
from torchmatrix.catalogue.settings import load_settings
from torchmatrix.environments.cache import Cache
from torchmatrix.environments.cataloguing import refresh_releases
from torchmatrix.environments.naming import refresh_names
from torchmatrix.environments.registering import refresh_register
from torchmatrix.environments.update import accept, propose
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.definition import Matrix, load_matrix
from torchmatrix.matrix.locks import Lock
from torchmatrix.matrix.selectors import selectors_for
from torchmatrix.results.files import write_atomically
from torchmatrix.results.own_files import require_free


@click.command("update")
@click.option("--write", is_flag=True, help="Add the releases to matrix.toml, and lock their cells.")
@click.option(
    "--wait",
    type=click.IntRange(0, 3650),
    default=3,
    show_default=True,
    metavar="DAYS",
    help="How long a release must have been out. Compromised ones are usually withdrawn sooner.",
)
@click.option(
    "--cells",
    type=click.Path(path_type=Path, dir_okay=False),
    metavar="FILE",
    help="Also write each new cell's selectors to FILE, on a line of their own.",
)
@click.option("--catalogue", is_flag=True, help="Only refresh the catalogue, which --write does as well.")
def command(write: bool, wait: int, cells: Path | None, catalogue: bool) -> None:
    """Find releases that the matrix lacks, and propose their cells. Nothing is removed."""
    if cells is not None:
        require_free(cells, re.compile(rb"(torch=\d\S*( [\w-]+=\d\S*)*\n)*").fullmatch, "--cells")
    matrix = load_matrix()
    if catalogue or (write and own_folder().is_dir()):
        _refresh_catalogue(matrix)
    if catalogue:
        return
    proposal = propose(matrix, wait)
    for news in proposal.news:
        for version, why in news.skipped:
            click.echo(f"skipped  {news.name} {version}: {why}")
        for version in news.added:
            click.echo(f"new      {news.name} {version}")
    if write and proposal.cells:
        accept(matrix, proposal, _say_locked)
    else:
        click.echo("".join(f"  {cell}\n" for cell in proposal.cells), nl=False)
    if cells is not None:
        lines = (" ".join(selectors_for(proposal.grown, cell.versions)) for cell in proposal.cells)
        write_atomically(cells, "".join(f"{line}\n" for line in lines))
    outcome = "added and locked." if write else "proposed. `torchmatrix update --write` adds and locks them."
    click.echo(f"{count(len(proposal.cells), 'new cell')} {outcome}" if proposal.cells else "The matrix is up to date.")


def _refresh_catalogue(matrix: Matrix) -> None:
    def say(news: str) -> None:
        click.echo(f"catalogue  {news}")

    settings = load_settings()
    refresh_releases(matrix, settings, load_catalogue(), say)
    refresh_register(load_register().packages, settings.tried_builds, Cache.from_settings())
    refresh_names(matrix, settings, load_names(settings), say)
    click.echo(f"The catalogue in {own_folder()} is up to date. `torchmatrix probe` tries its new releases.")


def _say_locked(cell: Cell, lock: Lock) -> None:
    click.echo(f"  {cell!s:42} {'uninstallable' if lock.uninstallable else f'{len(lock.hashes)} pins'}")
