"""Names the version fault behind a pasted error, and its mend. Where none fits, it names none."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from torchmatrix.advice.adviser import Adviser
from torchmatrix.advice.applying import loss_of
from torchmatrix.advice.builds import OF_THE_GPU
from torchmatrix.advice.causes import Cause, gpu_causes
from torchmatrix.advice.check import check
from torchmatrix.advice.installing import pip_command
from torchmatrix.advice.obstacles import built_for
from torchmatrix.advice.outlook import Forecaster
from torchmatrix.catalogue.hazards import load_hazards
from torchmatrix.catalogue.names import MISSING, NameHistory, load_names
from torchmatrix.catalogue.releases import load_catalogue, version_of
from torchmatrix.catalogue.settings import load_settings
from torchmatrix.matrix.known_issues import KnownIssue
from torchmatrix.matrix.ranges import ABSENT, Condition, meets
from torchmatrix.readers.errors import Missing, PastedError
from torchmatrix.readers.listing import INSTALL_LOG

# How well a cause fits. Versions in the text that bear it out add one.
_GENERAL, _NAMED, _PARTICULAR = 0, 2, 4
_IMPORTED_AS = {
    "scikit-learn": "sklearn",
    "scikit-image": "skimage",
    "opencv-python": "cv2",
    "hydra-core": "hydra",
    "tensorboardx": "tensorboardX",
}
_DAMAGED = re.compile(r"Unsupported operand \d+|invalid load key|failed finding central directory|Ran out of input")


@dataclass(frozen=True)
class Explained:
    causes: tuple[Cause, ...]  # the likeliest first
    shown: Mapping[str, str]  # the versions that the text shows


def explain(adviser: Adviser, error: PastedError) -> Explained:
    explainer = _Explainer(adviser, error)
    found = [*explainer.hazards(), *explainer.known_issues(), *explainer.names(), *explainer.failed_install()]
    if any(cause.known_issue in OF_THE_GPU for _, cause in found):
        found += [(_PARTICULAR if each.confirmed else _NAMED, each) for each in gpu_causes(error, adviser.question.gpu)]
    if _DAMAGED.search(error.text):  # switching weights_only off would not help, and would run whatever the file holds
        found = [each for each in found if "weights_only" not in each[1].mend + each[1].cause]
    ranked = [cause for _, cause in sorted(found, key=lambda each: -each[0] - each[1].confirmed)]
    causes = (
        next(cause for cause in ranked if cause.title == title) for title in {each.title: None for each in ranked}
    )
    return Explained(tuple(causes)[:5], error.versions)


class _Explainer:
    def __init__(self, adviser: Adviser, error: PastedError) -> None:
        self._adviser, self._error, self._judge = adviser, error, adviser.archive.judge
        # A library's version holds under each of its names. Of two, the frames say which was imported.
        own = sorted(error.versions.items(), key=lambda pin: pin[0].replace("-", "_") in error.frames)
        self._versions = {other: version for name, version in own for other in adviser.matrix.names_of(name)}

    def hazards(self) -> Iterator[tuple[int, Cause]]:
        for hazard in (
            each for each in load_hazards(self._judge.by_id.values()) if each.error.search(self._error.text)
        ):
            if _needs_versions(hazard):
                continue
            possible = self._possible(hazard.when)
            if hazard.when and not (possible and (not hazard.common_error or self._in_sight(possible))):
                continue
            yield _PARTICULAR if hazard.when or hazard.companion else _GENERAL, self._of_hazard(hazard, possible)

    def known_issues(self) -> Iterator[tuple[int, Cause]]:
        for issue in (
            each
            for each in self._adviser.archive.issues.every
            if _needs_versions(each) and each.error.search(self._error.text)
        ):
            possible = self._possible(issue.when)
            confirmed = self._is_confirmed(possible)
            libraries = [[name for name in each if name in self._adviser.matrix.distributions] for each in possible]
            if not any(all(map(self._error.shows, names)) for names in libraries):
                continue
            if not issue.common_error or (confirmed and self._was_raised_in(libraries[0])):
                yield _NAMED if issue.common_error else _PARTICULAR, _of_issue(issue, possible, confirmed)

    def names(self) -> Iterator[tuple[int, Cause]]:
        index = load_names(load_settings()) if self._error.missing else None
        for missing in self._error.missing if index else ():
            assert index is not None
            histories = index.along(missing.name) if missing.has_its_path else index.ending_with(missing.name)
            fitting = (each for each in histories if missing.has_its_path or self._may_be_from(each, missing))
            likeliest = sorted(fitting, key=lambda each: not self._error.shows(each.package))
            if cause := next(filter(None, (self._of_name(each, missing) for each in likeliest)), None):
                yield _NAMED, cause

    def failed_install(self) -> Iterator[tuple[int, Cause]]:
        stack = self._error.stack
        if stack and stack.listing.kind == INSTALL_LOG and stack.doubts:
            answer = check(Forecaster(self._adviser, stack))
            if answer.problems and answer.install and not answer.install.versions:
                problem, mend = answer.problems[0], answer.mend
                words = f"Ask for {', '.join(mend.changes)}." if mend else problem.workaround
                command = mend.command if mend else ""
                yield _PARTICULAR, Cause("install", problem.title, problem.cause, [stack.found], words, command, True)

    def _of_hazard(self, hazard: KnownIssue, possible: Sequence[Condition]) -> Cause:
        confirmed, mend, add = self._is_confirmed(possible), hazard.workaround, hazard.add
        if hazard.companion and "torch" in self._versions:
            torch = version_of(self._versions["torch"]).base_version
            fitting = built_for(load_catalogue(), hazard.companion, torch)
            if fitting and fitting != self._versions.get(hazard.companion):
                possible = [{"torch": f"=={torch}", hazard.companion: f"!={fitting}"}]
                confirmed, add = (
                    hazard.companion in self._versions,
                    (f"torch=={torch}", f"{hazard.companion}=={fitting}"),
                )
                mend = f"Install {add[1]}, which is built for torch {torch}."
        kind, command = "companion" if hazard.companion else "hazard", pip_command(add) if add else ""
        return Cause(kind, hazard.title, hazard.cause, possible, mend, command, confirmed, hazard.link, hazard.id)

    def _of_name(self, history: NameHistory, missing: Missing) -> Cause | None:
        root = history.name.partition(".")[0].replace("_", "-")
        package = root if root in self._adviser.matrix.names_of(history.package) else history.package
        version = self._versions.get(package, "")
        if version and history.has(version):
            return None
        removed, added = history.removed_in(version), history.added_after(version)
        if not removed and not added:
            return None
        title, cause, _ = loss_of(history, package, version)
        # A wrapper of the package's own, or of torch's, may stand between the caller and the error.
        own = self._modules_of([package]) | {"torch"}
        caller = next((each for each in reversed(missing.frames) if each not in own), "").replace("_", "-")
        faulty, wanted = (f">={removed}", f"<{removed}") if removed else (f"<{added}", f">={added}")
        if removed and added and not version and history.marks[0] == MISSING:  # it came and went
            faulty, wanted = f"<{added}|>={removed}", f">={added},<{removed}"
            cause = f"{package} had it from {added}, so your release may also be older than that."
            title = f"{history.shown} exists only from {package} {added}, and before {removed}" if caller else title
        mend = f"Stop using it, or install '{package}{wanted}'."
        if caller:
            cause += f" It is {caller} that uses it, and not your code."
            mend = f"Install '{package}{wanted}', or a release of {caller} that is made for your {package}."
        return Cause("name", title, cause, [{package: faulty}], mend, pip_command([package + wanted]), bool(version))

    def _may_be_from(self, history: NameHistory, missing: Missing) -> bool:
        """The user's own code has functions of the same names, and classes too where its frames show them."""
        owner = re.split(r"[.(]", missing.name)[0]
        if re.search(rf"\bclass {owner}\b", self._error.text) or re.search(r"\b(forward|__call__)\(", missing.name):
            return False
        return (
            owner[0].isupper()
            or history.name.partition("(")[0] in self._error.text
            or self._was_raised_in([history.package])
        )

    def _possible(self, conditions: Sequence[Condition]) -> list[Condition]:
        """Those that no version in the text rules out."""
        versions = self._versions
        return [each for each in conditions if all(meets(versions[n], w) for n, w in each.items() if n in versions)]

    def _is_confirmed(self, possible: Sequence[Condition]) -> bool:
        """A report seldom lists setuptools, so a package that may be absent need not be shown."""
        return any(
            all(name in self._versions or meets(ABSENT, wanted) or not wanted for name, wanted in each.items())
            for each in possible
        )

    def _in_sight(self, possible: Sequence[Condition]) -> bool:
        """A condition's first package is the one that fails."""
        names = [next(iter(each)) for each in possible]
        return self._was_raised_in(names) if any(self._error.frames) else any(map(self._error.shows, names))

    def _was_raised_in(self, packages: Sequence[str]) -> bool:
        """In their own code, or in torch's when they called it. A lazy import may raise that error again."""
        modules = self._modules_of(packages)
        return not modules.isdisjoint([*self._error.raisers, *self._error.frames[-1:]])

    def _modules_of(self, packages: Sequence[str]) -> set[str]:
        modules = {other.replace("-", "_") for name in packages for other in self._adviser.matrix.names_of(name)}
        modules |= {_IMPORTED_AS[name] for name in packages if name in _IMPORTED_AS}
        return modules | ({"lightning_fabric", "lightning_lite"} if "lightning" in modules else set())


def _needs_versions(issue: KnownIssue) -> bool:
    """An import's error speaks by its frames. One from deep inside a training needs more to bear it out."""
    in_a_training = not issue.is_hazard or (issue.common_error and issue.scenarios is not None)
    return in_a_training and not issue.stops_one_import


def _of_issue(issue: KnownIssue, possible: Sequence[Condition], confirmed: bool) -> Cause:
    return Cause(
        "known-issue", issue.title, issue.cause, possible, issue.workaround, "", confirmed, issue.link, issue.id
    )
