"""Blame needs proof: an unexplained red counts against versions only if the environment and machine are sound."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from torchmatrix.base import paths
from torchmatrix.base.wording import first_line
from torchmatrix.results.record import Outcome, Result, Scenario, Status
from torchmatrix.session.runner import Session
from torchmatrix.session.scenarios import ScenarioJob

_REACHES_THE_CONTROL = ("--tm-timeout", "--tm-launcher")  # the pytest options that change how ranks run


def doubt_about(result: Result, session: Session, python: Path, job: ScenarioJob) -> str:
    """Why this judged result's unexplained reds may not be the versions'. Empty if they are, or if it has none."""
    broken_import = result.status is Status.BROKEN_IMPORT and not result.known_issue
    blames = broken_import or any(map(_is_unexplained, result.scenarios))
    # Damage can also look like a fault of ours, and would stay for every later run.
    if (blames or result.met_errors) and (damage := damage_in(session, python)):
        return damage
    # With the same imports, so that it takes as much memory. Where those fail, with torch alone.
    imports = {"torch": job.imports["torch"]} if broken_import else job.imports
    return failure_of_the_control(session, python, dataclasses.replace(job, imports=imports)) if blames else ""


def damage_in(session: Session, python: Path) -> str:
    if not python.is_relative_to(session.cache.folder("environments")):  # the user's own, which is theirs to change
        return ""
    session.listener.progress("checking the environment's files")
    damaged = session.environments.discard_if_damaged(python)
    return f"The environment was damaged ({damaged}), and will be built again. Run the same command." if damaged else ""


def failure_of_the_control(session: Session, python: Path, like: ScenarioJob) -> str:
    session.listener.progress("running the control")
    words = like.arguments
    settings = [
        w
        for before, w in zip(("", *words), words)
        if w.startswith(_REACHES_THE_CONTROL) or before in _REACHES_THE_CONTROL
    ]
    job = ScenarioJob(
        root=paths.PACKAGE / "plugin",
        paths=("control.py",),
        log=like.log.with_suffix(".control.log"),
        arguments=(*settings, "--import-mode=importlib"),
        imports=like.imports,
        one_process=True,
        layers=like.users_code.layers if like.users_code and like.users_code.own_environment else (),
    )
    control = session.run_scenarios(python, job)
    failures = [scenario.reason for scenario in control.scenarios if scenario.outcome is not Outcome.PASSED]
    if control.status is Status.RAN and control.scenarios and not failures:
        return ""
    said = first_line(control.reason or next(iter(failures), "it did not run"))
    return f"A control on plain torch fails too, so this says nothing about the versions: {said}"


def with_doubt(result: Result, doubt: str) -> Result:
    """What was blamed on the versions becomes an error."""
    if result.status is not Status.RAN:
        return dataclasses.replace(result, status=Status.ERROR, reason=f"{doubt}\n{result.reason}", known_issue="")

    def as_error(scenario: Scenario) -> Scenario:
        reason = f"{doubt}\n{scenario.reason}"
        return dataclasses.replace(scenario, outcome=Outcome.ERROR, observed=Outcome.ERROR, reason=reason, remark="")

    doubted = (
        as_error(each) if _is_unexplained(each) or each.outcome is Outcome.ERROR else each for each in result.scenarios
    )
    return dataclasses.replace(result, scenarios=tuple(doubted))


def _is_unexplained(scenario: Scenario) -> bool:
    return scenario.outcome.went_wrong and scenario.against_the_versions
