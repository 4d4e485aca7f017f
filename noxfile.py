"""The sessions. Each calls the torchmatrix command, and passes on whatever follows `--`."""

from __future__ import annotations

import hashlib
import os
import sys
from pathlib import Path

import nox

ROOT = Path(__file__).parent
# The GPU check needs only the standard library, so it can refuse before anything is installed.
sys.path.insert(0, str(ROOT / "helpers"))

from torchmatrix.base.errors import MissingHardware  # noqa: E402
from torchmatrix.machine.target import TARGETS, Target  # noqa: E402

nox.options.sessions = ["tests"]
nox.options.reuse_existing_virtualenvs = True
nox.options.error_on_missing_interpreters = True  # nox counts a skipped session as a success


def install(session: nox.Session, requirement: str = ".") -> None:
    """Installs the project, unless this session's environment already has it as setup.cfg describes it."""
    stamp = Path(session.virtualenv.location, "installed")
    wanted = hashlib.sha256((ROOT / "setup.cfg").read_bytes() + bytes(ROOT)).hexdigest()
    if not stamp.exists() or stamp.read_text() != wanted:
        session.install("--editable", requirement)
        stamp.write_text(wanted)


def torchmatrix(session: nox.Session, *arguments: str) -> None:
    if "--here" in session.posargs:  # the environment that nox was started in
        path = os.pathsep.join(filter(None, [str(ROOT / "helpers"), os.environ.get("PYTHONPATH")]))
        command = ["python", "-m", "torchmatrix", *arguments, *session.posargs]
        session.run(*command, env={"PYTHONPATH": path}, external=True, include_outer_env=True)
        return
    install(session)
    session.run("torchmatrix", *arguments, *session.posargs)


def declare(target: Target) -> None:
    def run(session: nox.Session) -> None:
        try:
            if "--slurm" not in session.posargs:  # a login node needs none
                target.require_gpus("--share-gpus" in session.posargs, "--simulate-gpus" in session.posargs)
        except MissingHardware as error:
            session.error(str(error).rstrip("."))  # nox adds its own full stop
        torchmatrix(session, "run", str(target))

    hardware = "GPUs" if target.device == "gpu" else "ranks on CPU"
    run.__doc__ = f"Run the selected cells with up to {target.size} {hardware}."
    nox.session(name=str(target), venv_backend="none" if "--here" in sys.argv else None)(run)


for name in TARGETS:
    declare(Target.parse(name))


@nox.session
def faults(session: nox.Session) -> None:
    """Plant faults in the libraries, and print which scenario catches which."""
    torchmatrix(session, "faults")


@nox.session
def replay(session: nox.Session) -> None:
    """Run the scenarios on both sides of real upstream regressions."""
    torchmatrix(session, "replay")


@nox.session
def slurm(session: nox.Session) -> None:
    """Start a real SLURM with two nodes, test --slurm and ranks on several hosts, and stop it. It needs root."""
    install(session, ".[dev]")
    session.run("pytest", "tests/harness/cluster", *session.posargs)


@nox.session
def tests(session: nox.Session) -> None:
    """Lint, types, the harness's tests, and one real cell, also on simulated GPUs.

    Arguments choose harness tests, and skip the rest.
    """
    install(session, ".[dev]")
    # Chromium and actionlint, where they are missing. They go where nox looks for programs.
    session.run("bash", ".ci/install-tools", session.virtualenv.location, external=True)
    if session.posargs:
        session.run("pytest", *session.posargs)
        return
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports")
    session.run("actionlint", external=True)
    session.run("zizmor", "--offline", ".github", "action.yml")
    session.run("torchmatrix", "lock", "--check")
    session.run("torchmatrix", "run", "cpu-2", "torch=2.1.2", "lightning=2.1.4")
    simulated = ("gpu-2", "torch=2.1.2", "lightning=2.1.4", "--simulate-gpus", "-k", "test_devices or test_ddp_parity")
    session.run("torchmatrix", "run", *simulated)
    session.run("pytest", "-m", "not weekly", "--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile")
