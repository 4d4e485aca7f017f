"""What the catalogue adds to `check`'s answer: the install, what stands in its way, and a mend."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from torchmatrix.advice.adviser import Adviser
from torchmatrix.advice.applying import SourceJudge
from torchmatrix.advice.choices import pip_command
from torchmatrix.advice.evidence import grounds_of
from torchmatrix.advice.installing import OLD_PIP
from torchmatrix.advice.mending import Mend
from torchmatrix.advice.obstacles import Obstacle
from torchmatrix.advice.outlook import Forecaster, Outlook
from torchmatrix.advice.searching import smallest_mend
from torchmatrix.catalogue.files import has_catalogue
from torchmatrix.catalogue.hazards import ABSENT
from torchmatrix.catalogue.releases import load_catalogue
from torchmatrix.catalogue.settings import load_settings
from torchmatrix.judge.verdicts import Problem, Verdict
from torchmatrix.matrix.ranges import as_specifier, is_exact
from torchmatrix.readers.stack import Stack
from torchmatrix.results.record import Result
from torchmatrix.wording import count


@dataclass(frozen=True)
class FreshInstall:
    python: str
    catalogue_date: str
    versions: Mapping[str, str]  # of the catalogue's packages; empty where pip would install nothing
    assumptions: tuple[str, ...]


@dataclass(frozen=True)
class Forecast:
    not_judged: tuple[str, ...]
    problems: tuple[Problem, ...] = ()
    certain: bool = False  # one of them follows from the stack's own versions, whatever an installer picks
    spoils: bool = False  # one of them leaves no room for the verdict `works`
    doubts: tuple[str, ...] = ()
    expected: Verdict | None = None  # these are None where the catalogue does not cover the stack
    outlook: Outlook | None = None
    install: FreshInstall | None = None
    forecaster: Forecaster | None = None

    def mend(self) -> Mend | None:
        """None where only a doubt about the file stands in the way."""
        if not self.forecaster or not self.outlook or self.outlook.expected is Verdict.WORKS:
            return None
        if not (found := smallest_mend(self.forecaster, self.outlook)):
            return None
        changes, goal = found
        texts = tuple(f"{name}{as_specifier(wanted)}" for name, wanted in changes.items())
        # With the whole stack named, pip cannot move torch to suit another package.
        moves = any(is_exact(wanted) for wanted in changes.values())
        pins = [f"{name}=={version}" for name, version in goal.stack.items()] if moves else []
        adviser = self.forecaster.adviser.without_packages()
        assessment = adviser.assess(goal.stack)
        measured = grounds_of(adviser, assessment) if assessment.verdict(neighbours=True) is Verdict.WORKS else None
        command = pip_command(list(dict.fromkeys([*pins, *texts])))
        return Mend(texts, command, goal.stack, measured, tuple(goal.expectations))


def forecast_of(adviser: Adviser, stack: Stack, source: SourceJudge | None, just_run: Result | None) -> Forecast:
    entries = stack.listing.entries if stack.listing else []
    not_judged = tuple(sorted({each.name for each in entries if not each.constraint} & {*load_settings().not_judged}))
    catalogue = load_catalogue()
    subjects = {"torch", *adviser.matrix.distributions} & {"torch", *stack.found}
    if just_run or not stack.listing or not has_catalogue() or not subjects <= {*catalogue.names}:
        versions = {**stack.exact, **(just_run.stack if just_run else {})}
        lacking = source.obstacles(versions, adviser.names_of) if source else []
        return Forecast(not_judged, tuple(each.problem for each in lacking), bool(lacking))
    forecaster = Forecaster(adviser, stack, catalogue, source)
    outlook = forecaster.outlook({})
    problems = [each.problem for each in outlook.obstacles]
    problems += [problem for each in outlook.expectations for problem in each.problems]
    expected = Verdict.UNKNOWN if stack.doubts and not outlook.obstacles else outlook.expected
    return Forecast(
        not_judged,
        tuple(problems),
        certain=not stack.doubts and any(_is_certain(each, forecaster, outlook) for each in outlook.obstacles),
        spoils=len(problems) > len(outlook.only_if_empty),
        doubts=tuple(outlook.doubts),
        expected=expected,
        outlook=outlook,
        install=_fresh_install(forecaster, outlook) if forecaster.installer.fresh else None,
        forecaster=forecaster,
    )


def _is_certain(obstacle: Obstacle, forecaster: Forecaster, outlook: Outlook) -> bool:
    installer = forecaster.installer
    listed = installer.listed(outlook.install.resolution.python)
    known = {name for name, wanted in listed.items() if is_exact(wanted)}
    known |= {name for name, version in outlook.install.versions.items() if version == ABSENT and installer.whole}
    return {*obstacle.rests_on} <= known | ({"python"} if len(installer.pythons) == 1 else set())


def _fresh_install(forecaster: Forecaster, outlook: Outlook) -> FreshInstall:
    resolution = outlook.install.resolution
    versions = dict(sorted(resolution.versions.items()))
    return FreshInstall(
        resolution.python, forecaster.catalogue.date, versions, tuple(_assumptions(forecaster, outlook))
    )


def _assumptions(forecaster: Forecaster, outlook: Outlook) -> Iterator[str]:
    installer, python = forecaster.installer, outlook.install.resolution.python
    listing = installer.stack.listing
    assert listing is not None
    yield "a pip from before 24.1" if installer.old_pip or python in OLD_PIP else "a current pip"
    kept = ", ".join(sorted(listing.in_the_image - {"pip"}))
    yield f"the image's own {kept}" if kept else "an empty environment"
    yield f"Python {python}{'' if len(installer.pythons) == 1 else ' (--python names another)'}"
    yield "Linux on x86-64"
    if any(each.by_conda and each.name != "python" for each in listing.entries) and not kept:
        yield "conda packages that declare what PyPI's do"
    if installer.strangers and not installer.stack.resolved:
        yield f"no limits from {count(len(installer.strangers), 'listed package')} outside the catalogue"
