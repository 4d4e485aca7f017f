"""The pins that might remove one error, from the packages that it points to."""

from __future__ import annotations

import datetime
import re
from collections.abc import Collection, Iterator, Mapping

from packaging.utils import canonicalize_name

from torchmatrix.catalogue.register import load_register
from torchmatrix.catalogue.releases import load_catalogue
from torchmatrix.catalogue.settings import load_settings
from torchmatrix.environments.cataloguing import described
from torchmatrix.experiments.additions import name_of
from torchmatrix.experiments.reviving.asking import ask_the_index, releases_in
from torchmatrix.experiments.reviving.attempts import Attempt
from torchmatrix.experiments.reviving.dating import days_of
from torchmatrix.experiments.reviving.steps import missing_module
from torchmatrix.matrix.ranges import series
from torchmatrix.readers.errors import last_line

_MOST_SUSPECTS = 3
_YEARS_BACK = (1, 2, 3, 5)
_KNOWN_AS = {"pkg_resources": "setuptools", "distutils": "setuptools", "np": "numpy", "descriptors": "protobuf"}


def pins_as_then(error: str, current: Attempt, changed: Mapping[str, str]) -> list[str]:
    """`changed` has the pin of each package that was another on the file's day."""
    return [changed[name] for name in _suspects(error, current, changed)]


def days_of_failing_pins(current: Attempt) -> list[str]:
    """A package that a mend took back, and that now fails to load, suited the others of its own day."""
    failing = {current.holders.get(step.top_module) for step in current.failures} & {*map(name_of, current.plan.pins)}
    pins = [f"{name}=={version}" for name, version in current.versions.items() if name in failing]
    return days_of(None, ask_the_index(pins).releases) if pins else []


def pins_within_the_lines(error: str, current: Attempt) -> Iterator[str]:
    """A package that another forgot to require. Then a lower limit, which is often what the file's author had."""
    if missing := missing_module(error):
        name, register = canonicalize_name(missing), load_register()
        package = load_settings().misnamed.get(name, name)
        # Only a name that projects are known to list. Anyone may have taken another on PyPI.
        if package not in current.versions and package in register.packages and register.releases(package):
            yield package
    limits = filter(None, (re.match(r".*>=([\w.]+)", text) for text in current.plan.lines))
    floors = {name_of(each[0]): each[1] for each in limits}
    yield from (f"{name}=={floors[name]}" for name in _suspects(error, current, floors))


def unlisted_packages(current: Attempt) -> list[str]:
    """Those of the catalogue that the source imports. Accelerate, for one, has some names only beside DeepSpeed."""
    names = (load_settings().misnamed.get(name, name) for name in map(canonicalize_name, current.absent))
    return [name for name in names if name in load_catalogue().names and name not in current.plan.replaced]


def pins_of_other_years(error: str, current: Attempt) -> Iterator[str]:
    """A limit that was set by hand may never have suited the others, and code may be older than its file."""
    limited = {name_of(text) for text in current.plan.lines if re.search("==|<|~=", text)}
    suspects = _suspects(error, current, current.versions.keys() - {"torch"})
    for name in (name for name in suspects if name in limited):
        yield from (*_years_from(name, current, 1), f"{name}>{current.versions[name]}")
    # What the source alone misses of a pinned package never ran for its author, and is no reason to go back.
    if suspects and (suspects[0] not in limited or suspects[1:]):
        yield from (pin for years in _YEARS_BACK for pin in _years_from(suspects[0], current, -years))
    # torch moves last, and only forwards: where the source itself imports a part that it lacks.
    if "torch" in limited and re.match(r"(from|import) torch\b(?s:.*)(No module named|cannot import name) '", error):
        major, minor = series(current.versions["torch"])
        yield from (f"torch=={major}.{minor + 1}.*", *_years_from("torch", current, 1))


def _years_from(name: str, current: Attempt, years: int) -> list[str]:
    """Pins the newest release so long after the installed one, or else of the oldest. Only those with a wheel."""
    own, releases = current.versions[name], [described(each) for each in releases_in(name)]
    if not (day := next((each.date for each in releases if each.version == own), "")):
        return []
    last = (datetime.date.fromisoformat(day) + datetime.timedelta(days=365 * years)).isoformat()
    usable = (each for each in releases if each.has_wheel(current.plan.python) and each.serves(current.plan.python))
    final = [each for each in usable if not each.number.is_prerelease and "yanked" not in each.marks]
    found = [each for each in final if each.date <= last][-1:] or final[:1]
    return [f"{name}=={each.version}" for each in found if each.version != own]


def _suspects(error: str, current: Attempt, among: Collection[str]) -> list[str]:
    """The packages that the message names, and then those of its frames, the innermost first."""
    frames = re.findall(r"site-packages/(\w+)", error)[::-1]
    built = [] if current.versions else re.findall(r"`([\w.-]+)(?:==[^`]*)?`", error)
    imported = re.findall(r"^(?:from|import) (\w+)", error)
    words = [*built, *re.findall(r"[\w-]+", last_line(error)), *frames, *imported]
    names = (_KNOWN_AS.get(word.lower()) or current.holders.get(word) or canonicalize_name(word) for word in words)
    return [name for name in dict.fromkeys(names) if name in among][:_MOST_SUSPECTS]
