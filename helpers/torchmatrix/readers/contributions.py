"""Reads a stranger's result file, which is taken only if `run --contribute` on a real GPU could have written just it.

That shows the file to be well formed and free of private text. Nothing can show that it is true.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path

from torchmatrix.base import paths
from torchmatrix.base.errors import BadInput
from torchmatrix.machine.hardware import SIMULATED
from torchmatrix.machine.target import TARGETS
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.known_issues import OTHER_PACKAGES
from torchmatrix.readers.result_files import read_result
from torchmatrix.results.contributed import as_contribution, contribution_text
from torchmatrix.results.merging import is_from_the_future
from torchmatrix.results.quirks import QUIRKS
from torchmatrix.results.record import Evidence, Result, Status
from torchmatrix.results.scrub import for_the_public

MOST_BYTES, MOST_SCENARIOS = 1_000_000, 300
_NAME = re.compile(r"(?a)[\w ()@.,+-]{0,100}")  # of a CPU, a GPU, a feature, an exception or a digest
_VERSION = re.compile(r"(?a)\d{1,9}(\.\d{1,9}){1,3}((a|b|rc)\d{1,9})?(\.(post|dev)\d{1,14}){0,2}(\+[\w.]{1,20})?")
_DATE = re.compile(r"(?a)20\d\d-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])T\d\d:\d\d:\d\dZ")
_TEST = re.compile(r"(::[ -~]{1,200})?")


def contributed_modules() -> tuple[str, ...]:
    """Those that `run --contribute` runs."""
    listing = paths.scenarios() / "contributed.txt"
    if not listing.is_file():
        raise BadInput(f"There is no {listing}, which lists the scenarios to contribute. Unset TORCHMATRIX_SCENARIOS.")
    return tuple(line for line in listing.read_text(encoding="utf-8").splitlines() if line[:1] not in "#")


def read_contribution(path: Path, matrix: Matrix) -> Result:
    if path.is_symlink() or not path.is_file() or path.stat().st_size > MOST_BYTES:
        raise BadInput(f"{path} is not a plain file of at most {MOST_BYTES:,} bytes, as a contributed result is.")
    result, raw = read_result(path), path.read_bytes()
    text = raw.decode(json.detect_encoding(raw), "replace").replace("\r\n", "\n")
    objection = objection_to(result, matrix)
    if not objection and text.strip() != contribution_text(as_contribution(result)).strip():
        objection = "it has been edited or reformatted, or holds more than a contributed result may"
    if objection:
        raise BadInput(
            f"{path} cannot be published: {objection}. Send the file that `torchmatrix run gpu-2 --contribute` "
            "writes, from the newest torchmatrix, as it is."
        )
    return result


def objection_to(result: Result, matrix: Matrix) -> str:
    """Why it cannot be published as contributed. Empty if it can. No text of the file's is repeated."""
    return next((objection for objection, holds in _objections(result, matrix) if holds), "")


def _objections(result: Result, matrix: Matrix) -> Iterator[tuple[str, object]]:
    """Each is only looked at if none before it holds."""
    gpus, evidence = result.hardware.get("gpus", []), {each.evidence for each in result.scenarios if each.outcome.ran}
    yield "it was not written by --contribute", not result.is_contributed
    yield (
        "no scenario ran on a real GPU",
        not result.ran_on.is_a_real_gpu or SIMULATED in gpus or not evidence & {Evidence.GPU, Evidence.GPU_SHARED},
    )
    yield "it does not name its GPUs and their driver", not (gpus and all(gpus) and _is_a_driver(result))
    yield (
        "its target or its status is not a finished run's",
        result.target not in TARGETS or result.status != Status.RAN,
    )
    yield "its date is not a past one", not _DATE.fullmatch(result.date) or is_from_the_future(result)
    yield (
        "it names a package that the matrix does not record, or no Python",
        result.stack.keys() - {"torch", *matrix.distributions}
        or result.packages.keys() - {*OTHER_PACKAGES}
        or not result.python,
    )
    versions = [*result.versions.values(), *result.packages.values()]
    yield "one of its versions is none", not all(map(_VERSION.fullmatch, versions))
    yield "it ran a compromised release", any(matrix.is_compromised(*pin) for pin in result.stack.items())
    yield f"it has more than {MOST_SCENARIOS} scenarios", len(result.scenarios) > MOST_SCENARIOS
    modules = {*result.selection, *result.modules, *(each.module for each in result.scenarios)}
    yield "it ran other scenarios than --contribute does", not result.selection or modules - {*contributed_modules()}
    tests = [each.id.removeprefix(each.module) for each in result.scenarios]
    yield (
        "a name in it is too long, or holds a path, an address or an odd character",
        result.probes.keys() - QUIRKS.keys()
        or not all(_TEST.fullmatch(test) and for_the_public(test) == test for test in tests)
        or not all(_NAME.fullmatch(name) and for_the_public(name) == name for name in _names(result)),
    )


def _is_a_driver(result: Result) -> bool:
    return bool(re.fullmatch(r"(?a)\d{3,4}(\.\d{1,3}){1,2}", str(result.hardware.get("driver"))))


def _names(result: Result) -> Iterator[str]:
    """The text that is stored as it came."""
    yield from (result.suite, *result.modules.values(), *result.hardware["gpus"])
    yield from (str(value) for key, value in result.hardware.items() if key != "gpus")
    for scenario in result.scenarios:
        yield from (*scenario.features, scenario.known_issue, scenario.exception)
