"""What a reader finds in a file, before it is settled into one stack."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from packaging.markers import InvalidMarker, Marker
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from torchmatrix.base.errors import BadInput, did_you_mean
from torchmatrix.base.wording import first_few
from torchmatrix.catalogue import builds

NAME = r"[a-z0-9][a-z0-9._-]*"
FROZEN, LOCK, PROJECT, REPORT = "a frozen list", "a lock", "a project file", "an environment report"  # some kinds
DOCKERFILE, INSTALL_LOG = "a Dockerfile", "an installer's output"
REQUIREMENTS, CONDA_ENVIRONMENT = "a requirements file", "a conda environment"
OF_PYTORCHS_INDEX = ("torch", "pytorch-triton", "triton", "nvidia-", "xformers")  # how their names begin
_BESIDE_TORCH = ("numpy", "pillow", "setuptools")  # that index has copies of what its own packages require
LONGEST_MARKER = 20_000
LOOSE_LIMIT = "since 24.1, pip takes .* and a part such as +cu118 only after == or !="


@dataclass(frozen=True)
class Entry:
    name: str
    wanted: SpecifierSet
    where: str
    marker: Marker | None = None
    from_source: bool = False  # from a repository or a folder, so it is no release
    constraint: bool = False  # limits the package, and does not ask for it
    extras: str = ""  # such as "[extra]"
    minor: bool = False  # of a package that takes part in an install, and that no measurement depends on
    by_conda: bool = False
    build: str = ""  # the local part of its version, such as cu118
    step: int = 0  # of a Dockerfile's installs, which happen one after another
    fault: str = ""  # for which pip refuses its line. Its range is then what was meant, or else empty

    def is_refused(self, by_an_old_pip: bool) -> bool:
        return bool(self.fault) and not (by_an_old_pip and LOOSE_LIMIT in self.fault)


@dataclass
class InstallStep:
    """The options of one `pip install`."""

    build: str = ""  # of the index of PyTorch's own that it names
    only_that_index: bool = False  # so PyPI's newer releases do not win
    upgrades: bool = False
    no_deps: bool = False
    overridden: frozenset[str] = frozenset()  # the packages whose lines hold, whatever others require of them
    has_another_index: bool = False  # than PyTorch's
    of_previews: bool = False  # PyTorch's index is one of nightlies or release candidates

    def take_index(self, option: str, address: str) -> None:
        if found := re.search(rf"download\.pytorch\.org/whl/(\w+/)?({builds.NAME})\b", address.lower()):
            self.build, self.of_previews = found[2], bool(found[1])
            self.only_that_index |= option in ("-i", "--index-url", "--default-index")
        else:
            self.has_another_index |= option in ("--extra-index-url", "--index")
        self.only_that_index &= not self.has_another_index


@dataclass
class Listing:
    """Readers add to it. It keeps only the packages that matter, so a fault in another's line is no obstacle."""

    names: Collection[str]
    source: str
    folder: Path  # what includes are relative to
    extras: Collection[str] = ()
    kind: str = ""
    resolved: bool = False  # it shows what is or will be installed, not what is asked for
    entries: list[Entry] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # places that include a URL
    everything: bool = False  # it is to be installed, so every package matters
    on_trial: bool = False  # by --install, so a fault is only noted, unless it is in a line for one of `names`
    takes_extras: bool = False  # though it is no project file
    of_conda: Collection[str] | None = None  # the only ones of conda's packages that are kept. None for all
    links: list[str] = field(default_factory=list)  # requirements that name a folder, a file or a repository
    archive_lines: set[str] = field(default_factory=set)  # where a wheel's or an archive's name gave the version
    indexes: list[str] = field(default_factory=list)  # and folders of wheels, that a requirements file names
    tools_indexes: list[str] = field(default_factory=list)  # that a project's tables or a command name
    minor_names: Collection[str] = ()  # their entries are kept too, and a fault in one is only noted
    seen: set[str] = field(default_factory=set)  # the name of every package
    doubts: list[str] = field(default_factory=list)  # why the entries may not be the stack
    in_the_image: set[str] = field(default_factory=set)  # packages that are there, in some version, before any install
    limited: set[str] = field(default_factory=set)  # the name of every package that is kept from its newest release
    steps: dict[int, InstallStep] = field(default_factory=lambda: {0: InstallStep()})
    step: int = 0  # that is being read
    replaced: list[Entry] = field(default_factory=list)  # the torch of an earlier step, where a later one pins another
    without_glibc: str = ""  # the place that chooses such a system
    garbled: list[str] = field(default_factory=list)  # the places of lines that are no requirement
    built_in_place: set[str] = field(default_factory=set)  # the packages whose builds may see what is installed

    @property
    def is_kept_for_pip(self) -> bool:
        """By its name. The same lines under another may tell of what is installed already, or be pasted with prose."""
        return self.kind in (REQUIREMENTS, FROZEN) and "requirements" in Path(self.source).name.lower()

    @property
    def unreadable_to_pip(self) -> list[str]:
        return self.garbled if self.is_kept_for_pip else []

    @property
    def names_another_index(self) -> bool:
        """Than PyPI, and PyTorch's own."""
        usual = re.compile(r"[/.](pytorch|pypi|pypi\.python)\.org\b")
        return not all(map(usual.search, (*self.indexes, *self.tools_indexes)))

    def index_doubts(self) -> Iterator[str]:
        """Where PyTorch's index is the only one, and what it holds is not known."""
        for each in (each for each in self.entries if each.name == "torch" and "==" not in str(each.wanted)):
            step = self.steps[each.step]
            if step.only_that_index and (step.of_previews or not builds.is_known(step.build)):
                yield f"{each.where} takes the newest torch of an index whose releases are not known. Pin torch."
        alone = self.steps[0].only_that_index and len({*self.indexes}) == 1 and self.kind in (REQUIREMENTS, FROZEN)
        others = sorted(name for name in self.seen if not name.startswith((*OF_PYTORCHS_INDEX, *_BESIDE_TORCH)))
        if alone and others:
            yield (
                f"With that --index-url, pip looks for {first_few(others)} only on PyTorch's index, which has few of "
                "PyPI's packages. Write --extra-index-url, and pin torch's build."
            )

    @property
    def main_entries(self) -> list[Entry]:
        return [entry for entry in self.entries if not entry.minor]

    def asked_extras(self, known: Collection[str]) -> list[str]:
        """Each must be among the file's own extras and groups."""
        asked = [str(canonicalize_name(name)) for name in self.extras]
        if unknown := [name for name in asked if name not in known]:
            raise BadInput(f"{self.source} has no extra or group {unknown[0]}. {did_you_mean(unknown[0], known)}")
        return asked

    def matters(self, name: str) -> bool:
        return self.everything or canonicalize_name(name) in self.names

    def add(
        self,
        name: str,
        specifier: str,
        where: str,
        marker: str = "",
        from_source: bool = False,
        constraint: bool = False,
        extras: str = "",
        by_conda: bool = False,
        fault: str = "",
    ) -> None:
        key, minor = canonicalize_name(name), not self.matters(name)
        self.seen.update(() if constraint or not key else (key,))
        self.limited.update((key,) if re.search("==|<|~=", specifier) else ())
        if minor and key not in self.minor_names:
            return
        try:
            wanted, condition = _parsed(name, specifier, marker, where)
        except BadInput as error:
            if not minor and (key in self.names or not self.on_trial):
                raise
            wanted, condition, fault = SpecifierSet(), None, str(error)
        build = found[1] if (found := re.search(r"\+([a-z]+[\d.]*\d|\w+)", specifier.lower())) else ""
        self.entries.append(
            Entry(
                key, wanted, where, condition, from_source, constraint, extras, minor, by_conda, build, self.step, fault
            )
        )

    def add_exact(self, name: str, version: str, where: str, marker: str = "", from_source: bool = False) -> None:
        self.add(name, f"=={version}", where, marker, from_source)

    def add_loose(self, name: str, version: str, where: str, by_conda: bool = False) -> None:
        """As conda and people write versions: 2.1.2 is a release, and 2.1 is any 2.1.x."""
        version = re.sub(r"(\.?\*|\.x)$", "", version)
        short = re.fullmatch(r"v?\d+(\.\d+)?", version)
        self.add(name, f"=={version}.*" if short else f"=={version}" if version else "", where, by_conda=by_conda)


def _parsed(name: str, specifier: str, marker: str, where: str) -> tuple[SpecifierSet, Marker | None]:
    try:
        if len(marker) > LONGEST_MARKER:
            raise InvalidMarker
        condition = Marker(marker.lower()) if marker.strip() else None
        return SpecifierSet(",".join(map(_clause, specifier.lower().split(",")))), condition
    except (InvalidMarker, RecursionError):
        raise BadInput(f"{where}: the marker after {name} is not valid. Correct it.") from None
    except (InvalidSpecifier, InvalidVersion, ValueError):
        shown = specifier.strip().partition("://")[0][:40]
        raise BadInput(f"{where}: {shown!r} is not a version of {name}. Write it as {name}==1.2.3.") from None


def _clause(text: str) -> str:
    """Without a local part such as +cu121, and without the `.*` that old files put after `>=`."""
    clause = re.fullmatch(r"(===?|[<>!~]=|[<>])\s*([^\s+]+)(\+[\w.-]+)?", text.strip())
    if clause is None:
        return text.strip()
    operator, version = clause[1][:2], clause[2].removesuffix(".*")
    star = ".*" if clause[2].endswith(".*") and operator in ("==", "!=") else ""
    return f"{operator}{Version(version).public}{star}"
