"""torchmatrix merge."""

from __future__ import annotations

from pathlib import Path

import click

from torchmatrix.base import paths
from torchmatrix.base.errors import BadInput
from torchmatrix.cli.printing import say_line
from torchmatrix.experiments.publishing import admit, publish
from torchmatrix.experiments.shortening import shorten
from torchmatrix.judge.judge import Judge
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.readers.result_files import require_results


@click.command("merge")
@click.argument("sources", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--into",
    type=click.Path(path_type=Path, file_okay=False),
    metavar="DIR",
    help="The folder to change.  [default: the checkout's results/]",
)
@click.option("--brief", is_flag=True, help="Then pack the folder's results, without known issues' tracebacks.")
@click.option("--contributed", is_flag=True, help="Check strangers' files strictly, and put them in contributed/.")
@click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
def command(sources: tuple[Path, ...], into: Path | None, brief: bool, contributed: bool, dry_run: bool) -> None:
    """Bring the result files in SOURCES into the published results.

    A whole run replaces the earlier runs of its cell and target that had another lock or suite. Repeats that disagree
    are all kept, and show as flaky. An error never replaces a measurement.
    """
    if into is None and not paths.IN_CHECKOUT:
        raise BadInput("Outside a checkout there is no results/ to change. Name a folder with --into.")
    folder = into or paths.PUBLISHED_RESULTS
    require_results(sources)
    change = admit(sources, folder, load_matrix(), dry_run) if contributed else publish(sources, folder, dry_run)
    added, removed = set(change.added), set(change.removed)
    groups = {"added": added - removed, "replaced": added & removed, "removed": removed - added}
    lines = [f"{word:9}{path.relative_to(folder)}" for word, group in groups.items() for path in sorted(group)]
    lines += [f"left out {path}: it ran with a planted fault or a changed limit" for path in change.refused]
    lines += [
        f"warning  {path} is dated in the future, so it replaces nothing, and nothing replaces it. Remove it."
        for path in change.from_the_future
    ]
    lines += [f"flaky    {each}" for each in change.flaky]
    for line in lines:
        say_line(line, indent=0)
    counts = ", ".join(f"{len(group)} {word}" for word, group in groups.items())
    click.echo(f"{folder}: {counts}, {change.passed_over} with nothing new{' (dry run)' if dry_run else ''}")
    if brief and not dry_run and folder.exists():
        saved = shorten(folder, Judge(load_matrix()))
        click.echo(f"Packed, and without the tracebacks of known issues, it is {saved / 1e6:.1f} MB smaller.")
