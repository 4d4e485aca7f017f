"""torchmatrix report."""

from __future__ import annotations

from pathlib import Path

import click

from torchmatrix.base import paths
from torchmatrix.base.errors import BadInput
from torchmatrix.judge.judge import Judge
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.readers.result_files import read_results, require_results
from torchmatrix.readers.sweep_files import read_sweeps
from torchmatrix.report.findings import coverage
from torchmatrix.report.grids import Report, build_report
from torchmatrix.report.markdown import with_findings
from torchmatrix.report.pictures import grid_picture
from torchmatrix.report.site import printable, write_site
from torchmatrix.results.files import write_atomically
from torchmatrix.results.own_files import require_free

_PATH = click.Path(path_type=Path)
_FOLDER = click.Path(path_type=Path, file_okay=False)
_README, _PICTURE = Path("README.md"), Path("docs/grid.svg")


@click.command("report")
@click.argument("results", nargs=-1, type=_PATH)
@click.option("--out", type=_FOLDER, metavar="DIR", help="Write the site, Markdown, JUnit XML and badges here.")
@click.option("--readme", is_flag=True, help="Rewrite docs/grid.svg, and the findings in README.md.")
def command(results: tuple[Path, ...], out: Path | None, readme: bool) -> None:
    """Show RESULTS, which are result files or folders of them. By default, the published results."""
    if out is None and not readme:
        raise BadInput("Say where the report goes, as in `torchmatrix report --out site`.")
    places = results or (paths.PUBLISHED_RESULTS,)
    require_results(places)
    built = build_report(read_results(places), Judge(load_matrix()), read_sweeps(places))
    if readme:
        _rewrite_readme(built)
        click.echo(f"Rewrote {_PICTURE} and the findings in {_README}")
    if out is not None:
        write_site(built, out)
        click.echo(f"{coverage(built)}\nOpen {out / 'index.html'}")


def _rewrite_readme(built: Report) -> None:
    try:
        old = _README.read_bytes().decode()
    except (FileNotFoundError, UnicodeError):
        raise BadInput(f"There is no {_README} in UTF-8 here. Run --readme in the repository's root.") from None
    new = with_findings(old, built, _PICTURE.as_posix())
    picture = printable(grid_picture(built))
    require_free(_PICTURE, lambda svg: b"against each version of torch" in svg, "the folder")
    write_atomically(_PICTURE, picture)
    write_atomically(_README.resolve(), new)
