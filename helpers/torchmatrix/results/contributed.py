"""A contributed result: what a run on someone's own GPUs may tell the public, and the one way to write it."""

from __future__ import annotations

import dataclasses
import hashlib
import re
from collections.abc import Mapping

from torchmatrix.results.files import FORMAT, as_text, name_of, to_json
from torchmatrix.results.record import CONTRIBUTED, SHARED, SIMULATED, RankFailure, Result, Scenario
from torchmatrix.results.scrub import for_the_public, in_all_text

_HARDWARE = ("system", "cpu", "vector", "cores", "gpus", "driver")
_OWN_BUILD = re.compile(r"\+(?!(cpu|cu\d+|rocm[\d.]+)$).*")  # the label of a private build may name its maker


def as_contribution(result: Result) -> Result:
    """Only the fields that are named here are kept, so there is no traceback, and nothing that a scenario recorded.

    It is the same on every machine, and changes nothing when it is applied again. That is how a file is checked.
    """
    hardware = [part for part in (SHARED, SIMULATED) if part in result.variant]
    kept = Result(
        versions=_without_own_builds(result.versions),
        target=result.target,
        status=result.status,
        scenarios=tuple(_outcome_of(each) for each in result.scenarios if each.module.endswith(".py")),
        date=result.date,
        seconds=result.seconds,
        suite=result.suite,
        hardware={key: result.hardware[key] for key in _HARDWARE if key in result.hardware},
        packages=_without_own_builds(result.packages),
        selection=result.selection,
        variant="_".join(["here", *hardware, CONTRIBUTED]),
        modules=result.modules,
        probes=result.probes,
        interrupted=result.interrupted,
    )
    cleaned: Result = in_all_text(kept, for_the_public)
    return cleaned


def contribution_text(contribution: Result) -> str:
    return as_text({"format": FORMAT, **to_json(contribution)})


def contribution_name(contribution: Result) -> str:
    """With a digest, so that two people's files of one cell never meet."""
    digest = hashlib.sha256(contribution_text(contribution).encode()).hexdigest()[:8]
    return f"{name_of(contribution).removesuffix('.json')}.{digest}.json"


def _outcome_of(scenario: Scenario) -> Scenario:
    """The messages stay, since known issues are told by them."""
    failures = tuple(RankFailure(each.rank, each.message) for each in scenario.failures)
    return dataclasses.replace(scenario, measurements={}, failures=failures)


def _without_own_builds(versions: Mapping[str, str]) -> dict[str, str]:
    return {name: _OWN_BUILD.sub("+own", version) for name, version in versions.items()}
