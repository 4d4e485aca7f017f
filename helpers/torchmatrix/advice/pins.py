"""Where a stack departs from the extra pins that its cell was measured with."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from packaging.requirements import Requirement

from torchmatrix.advice.adviser import Adviser
from torchmatrix.advice.expecting import broken_pins
from torchmatrix.advice.obstacles import Obstacle
from torchmatrix.base.wording import label
from torchmatrix.judge.verdicts import Flaw
from torchmatrix.matrix.definition import Pin
from torchmatrix.matrix.ranges import ABSENT, lies_within, overlaps
from torchmatrix.readers.stack import Stack


@dataclass(frozen=True)
class Departure:
    needed: str  # the pin's requirement
    text: str
    is_outside: bool  # the package is there in a version outside the pin
    is_a_doubt: bool

    def as_an_obstacle(self) -> Obstacle:
        return Obstacle(Flaw(self.text), add=[self.needed])


def departures_from_pins(
    adviser: Adviser, read: Stack, stack: Mapping[str, str], listed: Mapping[str, str], versions: Mapping[str, str]
) -> list[Departure]:
    """`listed` is what the user's file says of each package, and `versions` what is installed, where that is known.

    A departure is a doubt only where no known issue says which versions of that package fail.
    """
    departures = []
    for pin in adviser.matrix.pins_for(stack):
        for needed in map(Requirement, pin.add):
            name, limit = needed.name, str(needed.specifier)
            own = versions.get(name, listed.get(name))
            if own not in (None, ABSENT) and lies_within(own or "", limit):
                continue
            is_outside = own != ABSENT and not overlaps(own or "", limit)
            if name in versions:
                is_a_doubt = listed.get(name, ABSENT) != ABSENT and not _is_recorded(adviser, pin, name)
            else:
                # A pin with no limit is of a package that must be there, and that only an unknown one may bring.
                is_missed = not limit and name not in read.listing.in_the_image
                broke = is_missed or _broke_a_plain_install(adviser, stack, name)
                is_a_doubt = own is not None or (not read.resolved and broke)
            has = {None: f"does not list {name}", ABSENT: f"has no {name}"}.get(own, f"has {label({name: own or ''})}")
            text = f"It was measured with {needed}, and this stack {has}. {pin.why}"
            departures.append(Departure(str(needed), text, is_outside, is_a_doubt))
    return departures


def _is_recorded(adviser: Adviser, pin: Pin, package: str) -> bool:
    subjects = {each for name in pin.when if name != "torch" for each in adviser.matrix.names_of(name)} or {"torch"}
    issues = adviser.archive.issues.every
    return any(package in when and subjects & when.keys() for issue in issues for when in issue.when)


def _broke_a_plain_install(adviser: Adviser, stack: Mapping[str, str], package: str) -> bool:
    cells = adviser.archive.cells(stack)
    return any(cell.finding().problems and package in broken_pins(adviser.matrix, cell.result) for cell in cells)
