"""Picks the releases that pip would, from the catalogue alone."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import resolvelib
from packaging.specifiers import SpecifierSet

from torchmatrix.catalogue.releases import Catalogue, Metadata

_MOST_ROUNDS = 3000


@dataclass(frozen=True)
class Order:
    """What an installer is asked for. Each range is a specifier, or empty for any release."""

    wanted: Mapping[str, str]  # in the file's order
    extras: Mapping[str, frozenset[str]] = field(default_factory=dict)
    constraints: Mapping[str, str] = field(default_factory=dict)  # they limit a package, and do not ask for it
    together: Collection[str] = ()  # these are installed side by side already, whatever they declare of each other
    left_alone: Collection[str] = ()  # nothing is known of these, so no requirement on them is followed
    not_by_pip: Collection[str] = ()  # their metadata may be such as pip refuses
    installed: Mapping[str, str] = field(default_factory=dict)  # pip keeps these versions wherever they fit


class Need(NamedTuple):
    name: str
    wanted: SpecifierSet
    extra: str = ""


class _Pick(NamedTuple):
    name: str
    release: Metadata
    extra: str = ""


@dataclass(frozen=True)
class Demand:
    name: str
    wanted: str
    by: str = ""  # the package that asks for it; empty for the file
    by_version: str = ""


@dataclass(frozen=True)
class Resolution:
    python: str
    picks: Mapping[str, Metadata] = field(default_factory=dict)
    conflict: tuple[Demand, ...] = ()  # which cannot all be met
    gave_up: bool = False

    @property
    def versions(self) -> dict[str, str]:
        return {name: release.version for name, release in self.picks.items()}

    @property
    def to_compile(self) -> list[str]:
        return [name for name, release in self.picks.items() if release.must_be_compiled(self.python)]


def resolve(catalogue: Catalogue, order: Order, python: str) -> Resolution:
    needs = [
        Need(name, SpecifierSet(wanted), extra)
        for name, wanted in order.wanted.items()
        for extra in ("", *sorted(order.extras.get(name, ())))
    ]
    resolver: Any = resolvelib.Resolver(_Provider(catalogue, order, python), resolvelib.BaseReporter())
    try:
        picks = resolver.resolve(needs, max_rounds=_MOST_ROUNDS).mapping.values()
    except resolvelib.ResolutionImpossible as error:
        demands = (
            Demand(need.name, str(need.wanted), *((parent.name, parent.release.version) if parent else ()))
            for need, parent in error.causes
        )
        return Resolution(python, conflict=tuple(dict.fromkeys(demands)))
    except resolvelib.ResolutionTooDeep:
        return Resolution(python, gave_up=True)
    return Resolution(python, {pick.name: pick.release for pick in picks})


class _Provider(resolvelib.AbstractProvider[Need, _Pick, tuple[str, str]]):
    """As in pip, a package with an extra is a package of its own, which needs the same release without it."""

    def __init__(self, catalogue: Catalogue, order: Order, python: str) -> None:
        self._catalogue, self._order, self._python = catalogue, order, python
        self._places = {name: place for place, name in enumerate(order.wanted)}
        self._usable: dict[str, list[Metadata]] = {}
        self._fitting: dict[tuple[str, SpecifierSet], set[str]] = {}

    def identify(self, requirement_or_candidate: Need | _Pick) -> tuple[str, str]:
        return requirement_or_candidate.name, requirement_or_candidate.extra

    def narrow_requirement_selection(
        self, identifiers: Iterable[Any], resolutions: Any, candidates: Any, information: Any, backtrack_causes: Any
    ) -> Iterable[tuple[str, str]]:
        every = list(identifiers)
        causes = {self.identify(each) for cause in backtrack_causes for each in cause if each is not None}
        return [each for each in every if each in causes] or every

    def get_preference(
        self, identifier: Any, resolutions: Any, candidates: Any, information: Any, backtrack_causes: Any
    ) -> Any:
        """pip's order: https://pip.pypa.io/en/stable/topics/more-dependency-resolution/"""
        clauses = [clause for each in information[identifier] for clause in each.requirement.wanted]
        capped = any(
            each.operator in ("<", "<=", "~=") or (each.operator == "==" and "*" in each.version) for each in clauses
        )
        return not _pins(clauses), not capped, self._places.get(identifier[0], math.inf), not clauses, identifier

    def find_matches(
        self, identifier: tuple[str, str], requirements: Mapping[Any, Iterator[Need]], incompatibilities: Any
    ) -> list[_Pick]:
        name, extra = identifier
        ranges = [need.wanted for key in {identifier, (name, "")} if key in requirements for need in requirements[key]]
        ranges.append(SpecifierSet(self._order.constraints.get(name, "")))
        allowed = set.intersection(*(self._admitted(name, wanted) for wanted in ranges))
        allowed -= {pick.release.version for pick in incompatibilities[identifier]}
        found = [each for each in self._releases(name) if each.version in allowed]
        if not _pins([clause for wanted in ranges for clause in wanted]):
            found = [each for each in found if "yanked" not in each.marks]
        if not any(wanted.prereleases for wanted in ranges):
            found = [each for each in found if not each.number.is_prerelease]
        if name in self._order.installed:
            found.sort(key=lambda each: each.version != self._order.installed[name])
        return [_Pick(name, release, extra) for release in found]

    def is_satisfied_by(self, requirement: Need, candidate: _Pick) -> bool:
        return candidate.release.version in self._admitted(candidate.name, requirement.wanted)

    def get_dependencies(self, candidate: _Pick) -> list[Need]:
        order, own = self._order, [Need(candidate.name, SpecifierSet(f"=={candidate.release.version}"))]
        return (own if candidate.extra else []) + [
            Need(name, wanted, extra)
            for name, wanted, extras in candidate.release.needs(self._python, candidate.extra)
            if name not in order.left_alone and not (candidate.name in order.together and name in order.together)
            for extra in ("", *sorted(extras))
        ]

    def _releases(self, name: str) -> Sequence[Metadata]:
        """Those that can be installed, the newest first."""
        if name not in self._usable:
            self._usable[name] = [
                each
                for each in reversed(self._catalogue.releases(name))
                if (name in self._order.not_by_pip or "refused" not in each.marks) and each.serves(self._python)
            ]
        return self._usable[name]

    def _admitted(self, name: str, wanted: SpecifierSet) -> set[str]:
        if (name, wanted) not in self._fitting:
            fits = (each for each in self._releases(name) if wanted.contains(each.number, prereleases=True))
            self._fitting[name, wanted] = {each.version for each in fits}
        return self._fitting[name, wanted]


def _pins(clauses: Sequence[Any]) -> bool:
    return any(clause.operator in ("==", "===") and "*" not in clause.version for clause in clauses)
