"""For a file that cannot be installed whatever is added: another way to build, or other lines."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection

from packaging.utils import canonicalize_name

from torchmatrix.experiments.additions import name_of
from torchmatrix.experiments.reviving.attempts import Attempt
from torchmatrix.experiments.reviving.plans import InstallPlan, range_of
from torchmatrix.experiments.reviving.steps import INSTALL

# In uv's complaint, the culprit first. It gives no range where all versions are alike.
_NAMED = re.compile(r"`([\w.-]+)[=`]|([\w.-]+)(?:\[[^\]]*\])?[=<>]=?\d|(?:all versions of|you require) ([\w.-]*\w)")
_IMPORTED_BY_BUILDS = {"cython", "numpy", "pybind11"}  # and often not declared


def built_otherwise(failed: Attempt) -> InstallPlan | None:
    """Where a build misses a module, since pip builds in an environment of its own."""
    plan, missing = failed.plan, re.findall(r"No module named '(\w+)", failed.failures.get(INSTALL, ""))
    if "pkg_resources" in missing and not plan.old_build_tools:
        return dataclasses.replace(plan, old_build_tools=True)
    # What requires such a package comes last too, or pip would build that one for it.
    culprit = next((each for each in _culprits(failed) if each not in plan.built_last), None) if missing else None
    tools = {each.lower() for each in missing[-1:]} & _IMPORTED_BY_BUILDS
    if culprit and (tools or missing[-1] in {"torch", "pip", *map(name_of, plan.lines)}):
        return dataclasses.replace(plan, built_last=plan.built_last | {culprit}, builds_need=plan.builds_need | tools)
    if plan.built_last and tools - plan.builds_need:  # it was one of the last builds that failed
        return dataclasses.replace(plan, builds_need=plan.builds_need | tools)
    return None


def loosened(failed: Attempt) -> InstallPlan | None:
    """One line goes from a pin to its series, from there to any release, and then to nothing."""
    plan, culprits = failed.plan, _culprits(failed)
    if is_a_conflict(failed):  # rather than lose a package, free another in the conflict
        culprits = dict(sorted(culprits.items(), key=lambda each: not range_of(each[1])))
    for name, line in culprits.items():
        if pin := re.fullmatch(r"(.*==\d+\.\d+)[\w.]*", line):
            return plan.with_line(name, f"{pin[1]}.*")
        if range_of(line):
            return plan.with_line(name, re.split(r"[<>=!~]", line)[0])
        if INSTALL in failed.untried:
            doubt = f"The mend leaves out {name}, which this machine could not build. Keep it where it builds."
            plan = dataclasses.replace(plan, left_out=[*plan.left_out, doubt])
        return plan.with_line(name, "")
    return None


def without_a_pin(failed: Attempt, earlier: Collection[str]) -> InstallPlan | None:
    """Without the first of the `earlier` pins that the complaint names."""
    pins = {name_of(pin): pin for pin in failed.plan.pins if pin in earlier}
    gone = next((pins[name] for name in _named(failed) if name in pins), None)
    return (
        dataclasses.replace(failed.plan, pins=tuple(pin for pin in failed.plan.pins if pin != gone)) if gone else None
    )


def is_a_conflict(attempt: Attempt) -> bool:
    return "No solution found" in attempt.failures.get(INSTALL, "")


def _culprits(failed: Attempt) -> dict[str, str]:
    """The file's own lines that the complaint names, by their packages. torch's stays, and so does a pinned one's."""
    plan = failed.plan
    own = {name_of(text): text for text in plan.lines if text not in plan.linked.requirements}
    staying = {"torch", *(map(name_of, plan.pins) if is_a_conflict(failed) else ())}
    return {name: own[name] for name in _named(failed) if name in own and name not in staying}


def _named(failed: Attempt) -> list[str]:
    return [canonicalize_name("".join(each)) for each in _NAMED.findall(failed.failures[INSTALL])]
