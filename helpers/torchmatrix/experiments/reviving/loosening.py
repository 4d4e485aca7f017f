"""For a file that cannot be installed whatever is added: loosens or removes the lines that are in the way."""

from __future__ import annotations

import dataclasses
import re

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchmatrix.experiments.additions import name_of
from torchmatrix.experiments.reviving.attempts import INSTALL, Attempter

_MOST_ATTEMPTS = 40  # most end in the resolver, within seconds
_NAMED = re.compile(r"`([\w.-]+)[=`]|([\w.-]+)(?:\[[^\]]*\])?[=<>]=?\d")  # in uv's complaint, the culprit first


def loosened(attempter: Attempter) -> Attempter:
    """For the file with other lines, until it installs or none of its own is in the way. torch's line stays."""
    attempter = attempter.following(attempter.plan.repaired()) if attempter.plan.refusal else attempter
    for _ in range(_MOST_ATTEMPTS):
        if not (error := attempter.attempt().failures.get(INSTALL)):
            return attempter
        if "No module named 'pkg_resources'" in error and not attempter.plan.old_build_tools:
            attempter = attempter.following(dataclasses.replace(attempter.plan, old_build_tools=True))
            continue
        listed = {name_of(text): text for text in attempter.plan.requirements if name_of(text) != "torch"}
        named = (canonicalize_name("".join(each)) for each in _NAMED.findall(error))
        if not (culprit := next((name for name in named if name in listed), None)):
            break
        attempter = attempter.following(attempter.plan.with_line(culprit, _looser(listed[culprit])))
    return attempter


def _looser(line: str) -> str:
    """From a pin to its series, from there to any release, and then to nothing."""
    if pin := re.fullmatch(r"(.*==\d+\.\d+)[\w.]*", line):
        return f"{pin[1]}.*"
    return re.split(r"[<>=!~]", line)[0] if Requirement(line).specifier else ""
