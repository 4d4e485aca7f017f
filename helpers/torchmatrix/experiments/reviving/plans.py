"""What is installed to try a file, in which order, and what that leaves out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from packaging.requirements import Requirement

from torchmatrix.base.errors import BadInput, MachineFault, Uninstallable
from torchmatrix.base.wording import first_few
from torchmatrix.catalogue.settings import load_settings
from torchmatrix.environments.resolver import Resolver
from torchmatrix.experiments.additions import FOR_BUILDING, Additions, AdditionsReader, name_of
from torchmatrix.experiments.reviving.asking import ask_the_index
from torchmatrix.experiments.reviving.dating import days_of
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.locks import Lock
from torchmatrix.matrix.ranges import overlaps
from torchmatrix.readers.errors import last_line
from torchmatrix.readers.project_folder import absolute
from torchmatrix.readers.whole_lists import PipInstall, WholeList
from torchmatrix.session.runner import Session

_BUILD_TOOLS = (*FOR_BUILDING, "ninja", "pip")


@dataclass(frozen=True)
class InstallPlan:
    python: str
    stand_ins: Lock  # PyPI's packages, in place of conda's and of an image's
    installs: Sequence[PipInstall]  # as the file has them. Only a Dockerfile has more than one
    linked: Additions  # folders, files and repositories
    left_out: Sequence[str]  # a sentence for each
    refusal: str = ""  # why pip would refuse the file at once
    repairs: Mapping[str, str] = field(default_factory=dict)  # the lines that would change that
    # The rest is what a mend does to the file.
    pins: tuple[str, ...] = ()  # added requirements. Each replaces a line that rules it out
    changed: Mapping[str, str] = field(default_factory=dict)  # what replaces a package's own lines. Empty for nothing
    built_last: frozenset[str] = frozenset()  # the packages that are built afterwards, with the others in sight
    builds_need: frozenset[str] = frozenset()  # what they import, and the file may lack
    old_build_tools: bool = False  # source archives are built with a setuptools that has pkg_resources

    @cached_property
    def lines(self) -> list[str]:
        """All that the file then asks for, without the pins."""
        return [*(text for each in self.installs for text in self._kept(each)), *self.linked.requirements]

    @cached_property
    def replaced(self) -> list[str]:
        """The packages whose own lines leave the file."""
        gone = (text for each in self.installs for text in each.requirements if text not in self.lines)
        return list(dict.fromkeys([*self.changed, *map(name_of, gone)]))

    @property
    def last_lines(self) -> list[str]:
        return [text for text in self.lines if name_of(text) in self.built_last]

    @property
    def torch_build(self) -> str:
        """That a pin names, such as cu128."""
        return next((pin.partition("+")[2] for pin in self.pins if "+" in pin), "")

    @property
    def build_tools(self) -> list[str]:
        """What the packages that are built last need beside them, and the file does not name."""
        named = {*map(name_of, (*self.lines, *self.pins))}
        tools = (*_BUILD_TOOLS, *sorted(self.builds_need))
        return [each for each in tools if self.last_lines and name_of(each) not in named]

    def with_pins(self, pins: Sequence[str]) -> InstallPlan:
        """In place of earlier ones for the same packages."""
        moved = {*map(name_of, pins)}
        return replace(self, pins=(*(pin for pin in self.pins if name_of(pin) not in moved), *pins))

    def with_line(self, name: str, line: str) -> InstallPlan:
        """A module's name gives way to its package's, whatever `line` is."""
        return replace(self, changed={**self.changed, name: load_settings().misnamed.get(name, line)})

    def repaired(self) -> InstallPlan:
        plan = replace(self, refusal="")
        for name, line in self.repairs.items():
            plan = plan.with_line(name, line)
        return plan

    def lock(self, resolver: Resolver, day: str = "") -> Lock:
        """What is there before the builds that come last. On an earlier `day`, every environment had setuptools."""
        pins = (pin.partition("+")[0] for pin in self.pins)  # PyPI's build stands in for any other
        lock, more = self.stand_ins, [*self.linked.requirements, *pins, *self.build_tools]
        for each in self.installs:
            own = [text for text in self._kept(each) if name_of(text) not in self.built_last]
            wanted = [*own, *([*more, *["setuptools"] * bool(day)] if each is self.installs[-1] else ())]
            options = [f"--upgrade-package={name_of(text)}" for text in own if each.options.upgrades]
            options += ["--no-deps"] * each.options.no_deps
            overrides = [text for text in wanted if name_of(text) in each.options.overridden]
            lock = resolver.whole(self.python, wanted, day, lock, options, overrides)
        return lock

    def _kept(self, install: PipInstall) -> list[str]:
        texts = list(install.requirements)
        for name, line in self.changed.items():
            texts = list(filter(None, (line if name_of(text) == name else text for text in texts)))
        return [text for text in texts if not any(_replaces(pin, text) for pin in self.pins)]


def _replaces(pin: str, line: str) -> bool:
    """Where it rules the line out, or names a build, as the line may have."""
    return name_of(pin) == name_of(line) and ("+" in pin or not overlaps(range_of(line), range_of(pin)))


def range_of(requirement: str) -> str:
    return str(Requirement(requirement).specifier)


def plan_for(session: Session, whole: WholeList, python: str, torch: str, old_pip: bool) -> InstallPlan:
    """`torch` is the one that the file is expected to give."""
    linked = Additions(() if any(each.name == "torch" for each in whole.listing.entries) else ("torch",))
    notes = [f"Left out, as not on PyPI: {', '.join(whole.left_out)}."] if whole.left_out else []
    notes += whole.listing.index_doubts()
    reader, folder = AdditionsReader(session, lambda: Cell(python, torch)), whole.listing.folder
    for link in whole.links:
        if link.partition("[")[0].rstrip("/") == ".":  # the project itself, whose source is read instead
            continue
        try:
            linked += reader.of_requirements([absolute(link, folder)], folder, whole.listing.source)
        except (MachineFault, BadInput):
            notes.append(f"Left out, since it could not be fetched or built here: {link}.")
    index = ask_the_index(whole.requirements(python))
    notes += [f"Left out, since the index does not answer for it: {line}." for line in index.unanswered]
    installs = [
        replace(each, requirements=[line for line in each.requirements if line not in index.unanswered])
        for each in whole.installs(python)
    ]
    asked, faults = {line for each in installs for line in each.requirements}, whole.faults(python, old_pip)
    lacking = {line: other for line, other in index.nearest.items() if line in asked}
    absent = first_few([*lacking], joint=", and")
    refusal = f"The index has no {absent}" if lacking else next(iter(faults.values()), "")
    refusal = refusal or next((f"{place} is no requirement" for place in whole.listing.unreadable_to_pip), "")
    repairs = {name_of(line): line for line in sorted(asked) if name_of(line) in faults}
    repairs |= {name_of(line): other for line, other in lacking.items()}
    stand_ins = _stand_ins(session.resolver, whole, python)
    return InstallPlan(python, stand_ins, installs, linked, notes, refusal, repairs)


def _stand_ins(resolver: Resolver, whole: WholeList, python: str) -> Lock:
    """conda solves as of today. An image's packages are as old as its torch, and it has pkg_resources."""
    wanted, day = whole.not_by_pip(python), ""
    if whole.listing.in_the_image:
        wanted, day = [*wanted, "setuptools<81"], next(iter(days_of(None, ask_the_index(wanted).releases)), "")
    try:
        return resolver.whole(python, wanted, day) if wanted else Lock("")
    except Uninstallable as error:
        raise BadInput(
            f"PyPI cannot stand in for conda or the image of {whole.listing.source}. Create that environment, and "
            f"give the output of `pip freeze` in it. {last_line(str(error))}"
        ) from None
