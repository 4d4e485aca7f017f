"""Which known issues reach a user's source, and which of its names the versions lack."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from torchmatrix.advice.obstacles import Obstacle, Way
from torchmatrix.base.wording import first_few
from torchmatrix.catalogue.names import NameHistory, NameIndex, load_names
from torchmatrix.catalogue.settings import CatalogueSettings, load_settings
from torchmatrix.judge.verdicts import Applies, Flaw
from torchmatrix.matrix.known_issues import KnownIssue
from torchmatrix.matrix.ranges import ABSENT, admits
from torchmatrix.matrix.triggers import ArgumentTest, Sign, Trigger
from torchmatrix.readers.source.facts import Call, Facts, Value
from torchmatrix.readers.source.python import read_python

Seen = tuple[Applies, Sequence[str]]  # with the places that show it
_MOST_PLACES = 10
_TEST_FILE = re.compile(r"(^|/)tests/(\w+/)*(test_\w*|conftest)\.py$")
_HOOK = re.compile(r"on_\w+|\w+_(epoch|step)_end")  # a method that only the library would call


class SourceJudge:
    def __init__(self, facts: Facts, issues: Mapping[str, KnownIssue], names: NameIndex) -> None:
        self.facts, self._issues, self._names = facts, issues, names
        self._seen_issues: dict[str, Seen] = {}
        self._by_last_name: dict[tuple[str, str], list[Any]] = defaultdict(list)
        used = [mention for mention in facts.mentions if not mention.only_imported]
        kinds: Mapping[str, Sequence[Any]] = {
            "mention": used,
            "import": [mention for mention in facts.mentions if not mention.guarded],
            "call": facts.calls,
            "definition": facts.definitions,
            "assignment": facts.assignments,
        }
        for kind, found in kinds.items():
            for each in found:
                self._by_last_name[kind, each.name.rpartition(".")[2]].append(each)

    @property
    def notes(self) -> list[str]:
        unread = first_few(self.facts.unread, joint=", and")
        return [f"Of the source, these were not read: {unread}."] if unread else []

    def marked(self, flaw: Flaw) -> Flaw:
        """A fault of the import reaches any code. Of another with no trigger, the source cannot tell."""
        if flaw.known_issue not in self._seen_issues:
            issue = self._issues.get(flaw.known_issue)
            untold = Applies.YES if not flaw.scenarios and (not issue or issue.is_hazard) else Applies.MAYBE
            if not issue or not issue.trigger:
                return dataclasses.replace(flaw, applies=untold)
            self._seen_issues[issue.id] = self.shows(issue.trigger)
        applies, places = self._seen_issues[flaw.known_issue]
        return dataclasses.replace(flaw, applies=applies, where=tuple(places))

    def shows(self, trigger: Trigger) -> Seen:
        """It is sure only where one program holds all its parts: one script, with the files that are no scripts."""
        applies, places = self._outside(set(), trigger)
        if applies is not Applies.YES:
            return applies, places
        files = {*map(_file_of, self._places(trigger))}
        tests = set(filter(self._is_a_test, files))
        scripts = {file for file in files & self.facts.scripts if self._importers(file) <= self.facts.scripts}
        for script in sorted(scripts - tests) or [""]:
            # A module of classes often ends in a demonstration, and is part of the script that imports it.
            parts = {file for file in scripts & self._with_classes if script in self._importers(file)}
            apart = (scripts - parts - {script}) | tests
            if (own := self._outside(apart, trigger))[0] is Applies.YES:
                return own
        return Applies.MAYBE, places

    def _outside(self, files: set[str], trigger: Trigger) -> Seen:
        parts = [_best(self._seen(sign, files) for sign in part) for part in trigger]
        applies = max((each for each, _ in parts), key=list(Applies).index)
        # The first place of each part comes first, so that a few of them show the whole trigger.
        places = dict.fromkeys(filter(None, itertools.chain(*itertools.zip_longest(*(own for _, own in parts)))))
        return applies, [] if applies is Applies.NO else list(places)[:_MOST_PLACES]

    def _places(self, trigger: Trigger) -> list[str]:
        return [each.place for part in trigger for sign in part for each in self._named(sign)]

    def _is_a_test(self, file: str) -> bool:
        return self.facts.files > 1 and bool(_TEST_FILE.search(file))

    def _importers(self, file: str) -> set[str]:
        """The files that import this one, and the configs that name it."""
        path = Path(file)
        alone, in_its_package = f".{path.stem}.", f".{path.parent.name}.{path.stem}."
        named_by = {by for name, by in self._imports if name.startswith(alone) or in_its_package in name}
        return {by for by in named_by if not self._is_a_test(by)}

    @cached_property
    def _imports(self) -> set[tuple[str, str]]:
        naming = (each for each in self.facts.mentions if each.only_imported or ".py:" not in each.place)
        return {(f".{each.name}.", _file_of(each.place)) for each in naming}

    @cached_property
    def _with_classes(self) -> set[str]:
        return {_file_of(each.place) for each in self.facts.definitions if each.bases}

    def obstacles(self, versions: Mapping[str, str], names_of: Callable[[str], Sequence[str]]) -> list[Obstacle]:
        """Each name or argument that the source uses, and these versions lack. A library goes by several names."""
        places: dict[tuple[str, str, str], dict[str, None]] = defaultdict(dict)
        used: dict[str, list[NameHistory]] = defaultdict(list)
        packages = {}
        for history, place in self._used:
            root = history.name.partition(".")[0]
            names = (root.replace("_", "-"), *names_of(history.package))
            package = next((name for name in names if versions.get(name, ABSENT) != ABSENT), "")
            if package and not self.facts.hides(root, place):
                used[package].append(history)
                if history.lacks(versions[package]):
                    places[loss := loss_of(history, package, versions[package])][place] = None
                    packages[loss] = package
        return [
            Obstacle(
                Flaw(*loss, applies=Applies.YES, where=tuple(own)[:_MOST_PLACES]),
                {packages[loss]: _has_all(used[packages[loss]])},
            )
            for loss, own in places.items()
        ] + [*self._of_names_never_seen(versions), *self._of_pkg_resources(versions.get("setuptools", ""))]

    def _of_names_never_seen(self, versions: Mapping[str, str]) -> Iterator[Obstacle]:
        for history, place in self._never_seen:
            version = versions.get(history.package, ABSENT)
            if version != ABSENT and history.was_read(version) and history.lacks(version):
                flaw = Flaw(
                    f"No release of {history.package} has {history.name}",
                    "The code was written for a patched copy, or the name is mistaken.",
                    "Install that copy, or correct the import.",
                    applies=Applies.YES,
                    where=(place,),
                )
                yield Obstacle(flaw)

    @cached_property
    def _never_seen(self) -> list[tuple[NameHistory, str]]:
        """Imports of a name that no release has. A folder or file of the package's name may be a patched copy."""
        imports = (e for e in self.facts.sure_imports() if e.name.partition(".")[0] not in self.facts.path_parts)
        return [(history, each.place) for each in imports if (history := self._names.never_seen(each.name))]

    def _of_pkg_resources(self, setuptools: str) -> list[Obstacle]:
        """Every environment had it once, so no file lists it. Copies of CLIP's source import its `packaging`."""
        for name, gone, limit in (("pkg_resources.packaging", 70, "<70"), ("pkg_resources", 82, "<81")):
            places = [each.place for each in self.facts.sure_imports() if f"{each.name}.".startswith(f"{name}.")]
            if places and setuptools and (setuptools == ABSENT or admits(f">={gone}", setuptools)):
                flaw = Flaw(
                    f"The source imports {name}, which setuptools {gone} removed",
                    "A new environment has a later setuptools, or none.",
                    f"Install 'setuptools{limit}'.",
                    applies=Applies.YES,
                    where=tuple(places[:_MOST_PLACES]),
                )
                return [Obstacle(flaw, add=[f"setuptools{limit}"])]
        return []

    @cached_property
    def _used(self) -> list[tuple[NameHistory, str]]:
        return list(self._uses())

    def _uses(self) -> Iterator[tuple[NameHistory, str]]:
        for mention in (each for each in self.facts.mentions if not each.guarded and each.name[0] != "?"):
            yield from ((history, mention.place) for history in self._names.along(mention.name.replace("()", "")))
        for call in (each for each in self.facts.calls if not each.guarded):
            name = call.name.replace("()", "")
            # A config's `trainer` is Lightning's only where LightningCLI reads it.
            name = "lightning.Trainer" if name == "Trainer" and self._by_last_name["mention", "LightningCLI"] else name
            histories = (self._names.history(f"{name}({argument})") for argument in call.arguments)
            yield from ((history, call.place) for history in histories if history)
        for method in self.facts.definitions:
            if _HOOK.fullmatch(method.name) and not self._by_last_name["mention", method.name]:
                histories = (self._names.history(f"{base}.{method.name}") for base in self._ancestors(method.bases))
                for history in (each for each in histories if each and each.removed_in()):
                    yield history.as_a_hook(), method.place

    def _ancestors(self, bases: Sequence[str]) -> list[str]:
        found = list(bases)
        for base in found:  # grows
            found += [each for each in self.facts.bases.get(base.rpartition(".")[2], ()) if each not in found]
        return found

    def _named(self, sign: Sign) -> list[Any]:
        package, _, last = sign.name.rpartition(".")
        named = self.facts.calls if last == "*" else self._by_last_name[sign.kind, last]
        if sign.kind == "import":  # many projects have their own copy of such a class
            return [e for e in named if e.name.startswith(f"{package}.") and not self.facts.hides(package, e.place)]
        return [each for each in named if not package or self._is_from(package, each.name)]

    def _seen(self, sign: Sign, left_out: set[str]) -> Seen:
        found = (each for each in self._named(sign) if _file_of(each.place) not in left_out)
        applies, places = _best((_holds(sign, each), [each.place]) for each in found)
        if sign.negated:
            applies, places = list(Applies)[-1 - list(Applies).index(applies)], []
        unseen = sign.kind == "unseen" or (sign.only_maybe and applies is Applies.YES)
        return Applies.MAYBE if unseen else applies, places

    def _is_from(self, package: str, name: str) -> bool:
        """A name with no dot comes from a config, which does not say."""
        return "." not in name or package in name.partition(".")[0]


def judge_source(paths: Sequence[Path], issues: Iterable[KnownIssue]) -> SourceJudge:
    from torchmatrix.readers.source.folder import read_source  # PyYAML is slow to import

    return SourceJudge(read_source(paths), {issue.id: issue for issue in issues}, load_names(load_settings()))


def judge_script(text: str) -> SourceJudge:
    """For the triggers in one script of our own."""
    facts = Facts(files=1)
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):  # a stored one may have been edited
        read_python(text, "program.py", facts)
    return SourceJudge(facts, {}, NameIndex({}, CatalogueSettings()))


def _file_of(place: str) -> str:
    return place.rpartition(":")[0]


def _best(seen: Iterable[Seen]) -> Seen:
    every = list(seen)
    best = min((applies for applies, _ in every), key=list(Applies).index, default=Applies.NO)
    return best, [place for applies, places in every if applies is best and best is not Applies.NO for place in places]


def _holds(sign: Sign, found: Any) -> Applies:
    if sign.within and sign.within != found.within:
        return Applies.NO
    if sign.kind == "call":
        return max((_passes(test, found) for test in sign.tests), key=list(Applies).index, default=Applies.YES)
    if sign.kind == "assignment":
        return _of(found.value.literal == sign.value if found.value.is_literal else None)
    return _of(sign.value is None or found.parameters == sign.value)


def _passes(test: ArgumentTest, call: Call) -> Applies:
    value = call.arguments.get(test.argument)
    if value is None or (value.is_literal and value.literal is None):
        left_open = call.open and value is None
        return Applies.MAYBE if left_open else _of(test.test in ("absent", "!~"))
    if not (value.is_literal or value.is_built):
        return Applies.MAYBE
    if test.test == "%":
        return _is_no_multiple(value, call.arguments.get(str(test.operand), Value()))
    return _of(_compares(test, value))


def _compares(test: ArgumentTest, value: Value) -> bool | None:
    operand: Any = test.operand
    if "~" in test.test:
        return bool(operand.search(value.text)) is (test.test == "~")
    if test.test in ("given", "absent"):
        return test.test == "given" and bool(value.is_built or value.literal)
    if test.test == ">":
        number = len(value.literal) if isinstance(value.literal, (list, tuple)) else value.literal
        return bool(number > operand) if isinstance(number, (int, float)) and number >= 0 else None  # -1 is "all"
    same = value.is_literal and type(value.literal) is type(operand) and value.literal == operand
    return same is (test.test == "==")


def _is_no_multiple(value: Value, unit: Value) -> Applies:
    """A fraction is of an epoch, whose length the source does not show."""
    whole = isinstance(value.literal, int) and isinstance(unit.literal, int) and unit.literal
    return _of(bool(value.literal % unit.literal) if whole else None)  # type: ignore[operator]


def _of(holds: bool | None) -> Applies:
    return Applies.MAYBE if holds is None else Applies.YES if holds else Applies.NO


def _has_all(histories: Sequence[NameHistory]) -> Way:
    distinct = {each.marks: each for each in histories}.values()
    return lambda release: all(each.may_have(release.version) for each in distinct)


def loss_of(history: NameHistory, package: str, version: str) -> tuple[str, str, str]:
    """A title, a cause and a workaround. The version may be unknown."""
    has = f", and this stack has {version}" if version else ""
    if removed := history.removed_in(version):
        cause = f"{package} had it before {removed}{has}."
        return (
            f"{history.shown} was removed in {package} {removed}",
            cause,
            f"Stop using it, or install '{package}<{removed}'.",
        )
    added = history.added_after(version)
    cause = f"{package} has it from {added}{has}."
    return f"{history.shown} needs {package} {added}", cause, f"Stop using it, or install '{package}>={added}'."
