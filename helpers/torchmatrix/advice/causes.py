"""The cause of an error, and those causes that lie between torch's build and the GPU."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torchmatrix.advice.builds import build_for, build_named, nearest_that_run, unsuited
from torchmatrix.advice.installing import pip_command
from torchmatrix.catalogue.builds import UsersGpu
from torchmatrix.catalogue.releases import load_catalogue
from torchmatrix.matrix.ranges import Condition
from torchmatrix.readers.errors import PastedError


@dataclass(frozen=True)
class Cause:
    kind: str  # "hazard", "companion", "known-issue", "name", "gpu" or "install"
    title: str
    cause: str
    versions: Sequence[Condition]  # those that have the fault: any one of these sets of ranges
    mend: str
    command: str = ""
    confirmed: bool = False  # the versions in the text are among them
    link: str = ""
    known_issue: str = ""


def gpu_causes(error: PastedError, named: UsersGpu | None) -> Iterator[Cause]:
    """For an error of the GPU. None where torch's build suits it: the error is then another package's."""
    if not (gpu := named.over(error.gpu) if named else error.gpu):
        return
    catalogue, torch = load_catalogue(), error.versions.get("torch", "")
    if not (build := build_named(catalogue, torch, error.build) if torch else None):
        fitting = {
            each.version: own
            for each in catalogue.releases("torch")
            if (own := build_for(catalogue, each.version, gpu))
        }
        if fitting and (gpu.capability or gpu.driver):
            (first, *_, last), cause = [*fitting, *fitting], "It is built for other GPUs, or for a newer driver."
            mend = f"torch {first} to {last} have a build that does, such as {last}+{fitting[last].name}."
            yield Cause("gpu", f"This build of torch does not run on {gpu}", cause, [], mend)
    elif flaw := unsuited(torch, build, gpu):
        mend, command = flaw.workaround, ""
        for version, own in nearest_that_run(catalogue, torch, gpu)[:1]:
            index = own.name if version == torch else own.index  # only a local part replaces another build
            mend = f"{mend} torch {version}+{own.name} runs on it.".strip()
            command = pip_command([f"torch=={version}{index and f'+{index}'}"], index)
        yield Cause("gpu", flaw.title, flaw.cause, [{"torch": f"=={torch}"}], mend, command, True, "", flaw.known_issue)
