"""torchmatrix test."""

from __future__ import annotations

import contextlib
import functools
import shlex
from pathlib import Path

import click

from torchmatrix.base.errors import BadInput, Exit
from torchmatrix.cli import options
from torchmatrix.cli.terminal import NO_ANSWER, Terminal
from torchmatrix.experiments import project_tests
from torchmatrix.experiments.additions import AdditionsReader
from torchmatrix.experiments.installations import own_environment_in
from torchmatrix.experiments.keeping import require_writable
from torchmatrix.experiments.run import servable
from torchmatrix.judge.verdicts import exit_status
from torchmatrix.machine.target import Target
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.matrix.selectors import newest_version, selectors_for
from torchmatrix.readers.project_folder import read_project_folder
from torchmatrix.session.runner import Session
from torchmatrix.session.setup import Setup
from torchmatrix.session.slurm import Slurm


@click.command("test", cls=options.WithCommand)
@click.argument("selectors", nargs=-1, metavar="[SELECTORS|VENV] [-- PYTEST ARGUMENTS]")
@options.additions_options
@click.option("--target", help="Where tests with ranks run.  [default: cpu-8, or gpu-2 with --simulate-gpus]")
@options.simulate_option
@options.results_option("Where result files go.")
@options.slurm_options
def command(
    selectors: tuple[str, ...],
    words: tuple[str, ...],
    project: Path | None,
    also: tuple[str, ...],
    target: str | None,
    simulate_gpus: bool,
    results: Path,
    slurm: Slurm | None,
) -> None:
    """Install your project in each cell, and run its own pytest suite there.

    With no selectors, in the oldest and the newest cell that its declared ranges admit. A virtual environment
    is used as it is, and never changed.

    \b
    torchmatrix test
    torchmatrix test torch=2.1,2.5 -- -k ddp

    Exit status: 0, all passed; 1, a red outcome; 2, bad input; 3, nothing ran, or the machine failed.
    """
    folder, matrix, terminal = read_project_folder(project or Path()), load_matrix(), Terminal()
    if not folder.is_package and not any(
        next(folder.path.glob(each), None) for each in ("test*", "*/test*", "*_test.py")
    ):
        raise BadInput(
            f"{folder.path} has no pyproject.toml, setup.py or tests. Run this in your project, or give --project."
        )
    usual = folder.settings.target or "cpu-8"
    chosen = Target.parse(target or ("gpu-2" if simulate_gpus and usual.startswith("cpu") else usual))
    lines = [selectors] if selectors else [line.split() for line in folder.settings.cells]
    own = own_environment_in(matrix, selectors)
    cells = (
        [own.cell]
        if own
        else list(dict.fromkeys(cell for line in lines for cell in project_tests.selected_cells(matrix, line)))
    )
    session = Session(matrix, Setup(chosen, simulate_gpus=simulate_gpus), terminal, slurm)
    require_writable(results)
    with terminal.working_on(f"Reading {folder.declared.name}"):
        newest = matrix.cell({"torch": newest_version(matrix, "torch")[1]})
        additions = AdditionsReader(session, lambda: cells[0] if cells else newest).read(folder, also, for_tests=True)
        tests = project_tests.ProjectTests(session, folder, additions, words)
        cells = servable(session, cells or project_tests.cells_at_the_ends(session, additions, tests.project))
    with contextlib.closing(tests.run_in_each(cells, own, results)) as running:
        ended = dict(sorted(running, key=lambda pair: cells.index(pair[0])))
    settings = [*(f"--project={each}" for each in filter(None, [project])), *(f"--with={each}" for each in also)]
    settings += [*([f"--target={target}"] if target else []), *(["--simulate-gpus"] if simulate_gpus else [])]
    settings += slurm.as_typed if slurm else []
    for cell, result in ended.items():
        place = selectors if own else selectors_for(matrix, dict(result.versions))
        terminal.failures(result, functools.partial(_again, [*place, *settings]), str(tests.log_of(cell)))
    terminal.table(list(ended.values()))
    terminal.not_run(list(ended.values()))
    for line in project_tests.untrue_ranges(list(ended.values())):
        terminal.line(line, "bold")
    terminal.line(
        f"Result files are in {results}. `torchmatrix report {shlex.quote(str(results))} --out site` shows them."
    )
    if (status := exit_status(list(ended.values()))) is Exit.NOTHING_RAN:
        nothing = "No test ran, so nothing is shown to work. Check pytest's arguments and the skips."
        terminal.line(NO_ANSWER if any(each.met_errors for each in ended.values()) else nothing, "bold yellow")
    raise SystemExit(status)


def _again(words: list[str], test: str) -> str:
    test = test.partition("[")[0] if "<" in test else test  # its parameters were cleaned
    return shlex.join(["torchmatrix", "test", *words, *(["--", test] if test else [])])
