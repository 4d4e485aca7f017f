"""A mend, and for a matrix with no catalogue the smallest change to a stack that was measured to work."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from packaging.requirements import Requirement

from torchmatrix.advice.adviser import Adviser, Assessment
from torchmatrix.advice.choices import nearest_working, pip_command, working
from torchmatrix.advice.evidence import Grounds, grounds_of
from torchmatrix.advice.expecting import Expectation
from torchmatrix.matrix.known_issues import OTHER_PACKAGES
from torchmatrix.matrix.ranges import admits, is_exact, lies_within
from torchmatrix.readers.stack import Stack


@dataclass(frozen=True)
class Mend:
    changes: tuple[str, ...]
    command: str
    stack: Mapping[str, str]
    measured: Grounds | None  # None where no result shows that the stack works then
    expectations: tuple[Expectation, ...] = ()  # why it is expected to


def mend(
    adviser: Adviser, stack: Stack, wanted: Mapping[str, str], present: Assessment | None, broken: bool
) -> Mend | None:
    """None if no change is known to help. Where no stack is measured to work, the extra pins may still be offered."""
    clean, own = adviser.without_packages(), {name: stack.exact[name] for name in wanted if name in stack.exact}
    keepable = own == wanted and not any(adviser.is_compromised(*pin) for pin in own.items())
    # Changing only other packages is smaller than moving to the neighbour that was measured.
    may_stay = keepable and broken and _changes(adviser, stack, own)
    goal = next(working(clean, [own], declared=not stack.resolved), None) if may_stay else None
    goal = goal or nearest_working(clean, wanted)
    versions = goal.stack if goal else own if may_stay and present else None
    changes = _changes(adviser, stack, versions) if versions else []
    if not versions or not changes:
        return None
    pins = [f"{name}=={version}" for name, version in versions.items()]
    moves_the_stack = any(change in pins for change in changes)
    # With the whole stack named, pip cannot move torch to suit a library.
    command = pip_command(list(dict.fromkeys([*(pins if moves_the_stack else []), *changes])))
    return Mend(tuple(changes), command, versions, grounds_of(clean, goal) if goal else None)


def _changes(adviser: Adviser, stack: Stack, versions: Mapping[str, str]) -> list[str]:
    found, changes = stack.found, []
    for name, version in versions.items():
        moved = not (is_exact(found.get(name, "")) and admits(found[name], version))
        for each in adviser.names_of(name):
            unsafe = each in stack.exact and adviser.is_compromised(each, found[each])
            if unsafe or (moved and (each == name or (each in found and found[each] != version))):
                changes.append(f"{each}=={version}")
    kept = all(name in stack.exact and admits(found[name], version) for name, version in versions.items())
    for pin in map(Requirement, adviser.matrix.extra_pins(versions)):
        if pin.name in found:
            needed = not lies_within(found[pin.name], str(pin.specifier))
        else:  # an installed environment keeps what its listing left out, until something else is installed
            needed = not (stack.resolved and kept) or (stack.complete and pin.name in OTHER_PACKAGES)
        changes += [str(pin)] if needed else []
    return changes
