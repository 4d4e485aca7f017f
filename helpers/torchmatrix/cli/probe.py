"""torchmatrix probe."""

from __future__ import annotations

import click

from torchmatrix.base.errors import Exit
from torchmatrix.catalogue.boundaries import ImportBoundary
from torchmatrix.catalogue.hazards import load_hazards
from torchmatrix.catalogue.probes import load_probes, mispredicted
from torchmatrix.catalogue.releases import load_catalogue
from torchmatrix.cli import options
from torchmatrix.cli.printing import Notes, say, say_line, say_list
from torchmatrix.experiments.boundaries import find_boundaries
from torchmatrix.experiments.probing import probe_releases
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.matrix.known_issues import load_known_issues
from torchmatrix.session.runner import Session


@click.command("probe")
@click.argument("packages", nargs=-1)
def command(packages: tuple[str, ...]) -> None:
    """Import and use each release that the catalogue has not probed, on an old and a new torch.

    First it finds the releases that import a name which another package lacks, and confirms each by importing it.

    Exit status: 0, the recorded hazards predict every probe; 1, they do not.
    """
    matrix = load_matrix()
    session = Session(matrix, options.setup_for_commands(False), Notes())
    find_boundaries(session, packages, _say_boundary)
    probe_releases(session, packages, lambda name, probe: say_line(probe.summary(name), 0))
    wrong = list(mispredicted(matrix, load_probes(), load_hazards(load_known_issues(matrix)), load_catalogue().names))
    say_list("hazards.toml does not predict these. Trace each, and record it there", wrong)
    if not wrong:
        say("The recorded hazards predict every probe.")
    raise SystemExit(Exit.RED if wrong else Exit.OK)


def _say_boundary(package: str, found: ImportBoundary) -> None:
    outcome = f"lacks {found.name}" if found.name else f"unconfirmed: {found.error or 'it imports'}"
    say_line(f"{package} {found.version} with {found.provider} {found.providers_version}: {outcome}", 0)
