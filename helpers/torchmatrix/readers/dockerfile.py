"""A Dockerfile's last stage: its image, and what its RUN lines install. Nothing is run."""

from __future__ import annotations

import copy
import dataclasses
import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from packaging.specifiers import SpecifierSet

from torchmatrix.base.errors import BadInput
from torchmatrix.matrix.ranges import overlaps
from torchmatrix.readers.conda import read_spec
from torchmatrix.readers.listing import DOCKERFILE, Entry, InstallStep, Listing
from torchmatrix.readers.requirements import RequirementsReader

_LARGEST, _LONGEST_VALUE = 300_000, 2000
_FIRST = re.compile(r"arg \w+(=.*)?|from (--\S+ )*\S+( as \S+)?", re.IGNORECASE)
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?-([^}]{0,200}))?\})")
_WITH_A_VALUE = {
    *("-i", "--index-url", "--extra-index-url", "--index", "--default-index", "-f", "--find-links", "--trusted-host"),
    *("-t", "--target", "--python", "-p", "--prefix", "--cache-dir", "--no-binary", "--only-binary", "--timeout"),
    *("-n", "--name", "--channel", "--config-settings", "--global-option", "--index-strategy", "--upgrade-strategy"),
}


@dataclass
class _Stage:
    variables: dict[str, str]
    entries: list[Entry] = field(default_factory=list)
    in_the_image: set[str] = field(default_factory=set)
    doubts: list[str] = field(default_factory=list)
    copies: dict[str, str] = field(default_factory=dict)  # a file's name in the image, and its path outside
    without_glibc: str = ""
    replaced: list[Entry] = field(default_factory=list)


def read_dockerfile(listing: Listing, text: str) -> bool:
    """Whether it is one."""
    lines = _instructions(text)
    if not _FIRST.fullmatch(next(_instructions(text), ("", 0))[0]) or not re.search(r"(?im)^[ \t]*from\s", text):
        return False
    if len(text) > _LARGEST:
        raise BadInput(f"{listing.source} is over 300 kB, which no Dockerfile is. Give `pip freeze`'s output.")
    listing.kind = DOCKERFILE
    stage = before_any = _Stage({})
    stages: dict[str, _Stage] = {}
    for line, number in lines:
        word, _, rest = line.partition(" ")
        word, where = word.lower(), f"{listing.source}, line {number}"
        rest = _expanded(rest, (before_any if word == "from" else stage).variables)
        words = [each for each in _words(rest) if word == "run" or not each.startswith("--")]
        if word == "from" and words:
            stage = _begin(listing, words[0].lower(), stages, where)
            stage.variables = {**before_any.variables, **stage.variables}
            stages[words[2].lower() if len(words) > 2 else str(number)] = stage
        elif word in ("arg", "env") and words:
            pairs = [each.split("=", 1) for each in words if "=" in each] if "=" in words[0] else [words[:2]]
            stage.variables.update({pair[0]: pair[1][:_LONGEST_VALUE] for pair in pairs if len(pair) == 2})
        elif word in ("copy", "add") and len(words) > 1:
            stage.copies.update({PurePosixPath(name).name: each for each in words[:-1] for name in (each, words[-1])})
        elif word == "run":
            for command in _commands(words):
                _install(listing, stage, command, where)
    # A last stage that installs no torch takes its packages from an earlier one.
    chosen = next((each for each in reversed(stages.values()) if _names_more_than_python(each)), stage)
    listing.entries += chosen.entries
    listing.in_the_image |= chosen.in_the_image
    listing.doubts += chosen.doubts
    listing.replaced += chosen.replaced
    listing.without_glibc = chosen.without_glibc
    return True


def _names_more_than_python(stage: _Stage) -> bool:
    return any(entry.name != "python" and not entry.minor for entry in stage.entries)


def _instructions(text: str) -> Iterator[tuple[str, int]]:
    parts: list[str] = []
    start, end_of_script = 0, ""
    for number, line in enumerate([*map(str.strip, text.split("\n")), "\0"], 1):
        if not line or line.startswith("#"):
            continue
        start = start if parts else number
        if script := re.match(r"(?i)run .*?<<-?['\"]?(\w+)", line[:500]):
            line, end_of_script = "RUN", script[1]
        elif line in (end_of_script, "\0"):
            line, end_of_script = "", ""
        parts.append(line[:-1] if line.endswith("\\") else f"{line} ;" if end_of_script else line)
        if not line.endswith("\\") and not end_of_script:
            yield " ".join(" ".join(parts).split()), start
            parts = []


def _expanded(text: str, variables: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda found: variables.get(found[1] or found[2]) or found[3] or found[0], text)


def _words(text: str) -> list[str]:
    try:
        if text.startswith('["'):
            return [str(word) for word in json.loads(text)]
        lexer = shlex.shlex(text, posix=True, punctuation_chars=";&|")
        lexer.whitespace_split, lexer.commenters = True, ""
        words = list(lexer)
        return words[: words.index("#")] if "#" in words else words
    except (ValueError, RecursionError):
        return text.split()


def _commands(words: Sequence[str]) -> Iterator[list[str]]:
    command: list[str] = []
    for word in [*words, ";"]:
        if word.strip(";&|"):
            command += _words(word) if command[-1:] in (["-c"], ["-lc"]) and " " in word else [word]
        else:
            yield command
            command = []


def _begin(listing: Listing, image: str, stages: Mapping[str, _Stage], where: str) -> _Stage:
    if base := stages.get(image):
        return _Stage(*map(copy.copy, vars(base).values()))
    own = dataclasses.replace(listing, entries=[])
    name, _, tag = image.partition("@")[0].rpartition("/")[2].partition(":")
    version = re.match(r"\d+\.\d+(\.\d+)?", tag)
    stage = _Stage({}, own.entries, {"pip", "setuptools"}, without_glibc=where if "alpine" in image else "")
    if name == "python" and version:
        own.add_loose("python", version[0], where)
        stage.in_the_image = {"pip", "setuptools"} if overlaps("<3.12", f"=={version[0]}.*") else set()
    elif "pytorch/pytorch" in image and version:
        own.add_loose("torch", version[0], where)
        own.entries.append(Entry("torchvision", SpecifierSet(), where, minor=True))
        build = f"cu{cuda[1]}{cuda[2]}" if (cuda := re.search(r"cuda(\d+)\.(\d)", tag)) else ""
        own.entries[:] = [dataclasses.replace(each, by_conda=True, build=build) for each in own.entries]
        stage.in_the_image |= {"numpy", "packaging", "six", "torchaudio"}
    elif "torch" in image:
        own.add("torch", "", where, from_source=True)
        stage.in_the_image |= {"numpy", "packaging", "six"}
    return stage


def _install(listing: Listing, stage: _Stage, command: Sequence[str], where: str) -> None:
    """A later install replaces a version that it does not admit."""
    verb = next((n for n, word in enumerate(command) if word in ("install", "create", "add")), 0)
    tool = PurePosixPath(command[verb - 1]).name if verb else ""
    by_conda = tool in ("conda", "mamba", "micromamba")
    if not by_conda and not re.fullmatch(r"pip[\d.]*|uv", tool):
        return
    # conda solves for all that the environment holds, as if it had been asked for at once.
    own = dataclasses.replace(listing, entries=[], step=0 if by_conda else len(listing.steps))
    options = InstallStep(upgrades=bool({"-U", "--upgrade"} & {*command}), no_deps="--no-deps" in command)
    step = listing.steps.setdefault(own.step, options)
    reader, words = RequirementsReader(own), iter(command[verb + 1 :])
    for word in words:
        option, _, value = word.partition("=")
        if option in ("-r", "--requirement", "-c", "--constraint") and not by_conda:
            name = value or next(words, "")
            if file := _outside_the_image(listing.folder, stage, name):
                reader.include(file.name, file.parent, where, constraint=option in ("-c", "--constraint"))
            else:
                stage.doubts.append(f"{where} installs from {name[:80]}, which is not beside the Dockerfile.")
        elif option in _WITH_A_VALUE or word == "-c":
            step.take_index(option, address := value or next(words, ""))
            listing.tools_indexes += [address] if "://" in address and not by_conda else []
        elif "$" in word and not word.startswith("-"):
            name = re.split(r"[^\w.-]", word)[0]
            stage.doubts += [f"{where} takes {name} from a variable that has no value."] * listing.matters(name)
            own.add(name, "", where)
        elif by_conda:
            read_spec(own, word, where)
        else:
            reader.read_line(word, where)
    listing.built_in_place |= {each.name for each in own.entries if "--no-build-isolation" in command}
    for entry in own.entries:
        gone = [e for e in stage.entries if e.name == entry.name and not _goes_with(e, entry)]
        stage.entries = [e for e in stage.entries if e not in gone]
        stage.replaced += [e for e in gone if e.name == "torch" and not e.from_source and e.step != entry.step]
        stage.in_the_image -= {entry.name} if step.upgrades else set()
    stage.entries += own.entries


def _goes_with(earlier: Entry, later: Entry) -> bool:
    return not (earlier.from_source and later.wanted) and overlaps(str(earlier.wanted), str(later.wanted))


def _outside_the_image(folder: Path, stage: _Stage, name: str) -> Path | None:
    last = PurePosixPath(name).name
    places = (
        each / path.lstrip("/")
        for path in (stage.copies.get(last, name), name, last)
        for each in (folder, folder / "..")
    )
    return next((place for place in places if len(name) < 200 and place.is_file()), None)
