"""A pasted traceback or bug report: its errors, the packages in its frames, and the versions that it shows."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from torchmatrix.base.errors import BadInput
from torchmatrix.catalogue.builds import NAME, UsersGpu
from torchmatrix.matrix.definition import Matrix
from torchmatrix.readers.gpus import gpu_in
from torchmatrix.readers.logs import telling_lines
from torchmatrix.readers.recognise import read_stack
from torchmatrix.readers.stack import Stack

_LONGEST_LINE = 1000
_PREFIX = re.compile(r"^(?:> ?|\[(?:rank|default) ?\d+\]: ?|E {3}|[│|] |\d{4}-\d\d-\d\dT[\d:.]+Z )+")
_FRAME = re.compile(r'File "?([^",]+)"?(?:, line |:)\d+|^(\S+\.py):\d+(?::? in |: \w+$)|^(\S+\.py) in \w+\(')
_INSTALLED = re.compile(r"[/\\](?:site|dist)-packages[/\\](\w+)")
_NOT_YET_AN_ERROR = re.compile(r"(Deprecat\w*|Future)Warning\b")
_BUILD = re.compile(rf"\b(?:py)?torch(?: version)?\W{{1,4}}\d[\w.]*\+({NAME})", re.IGNORECASE)
# A file or a folder of the user's own can hide a package. Python then names that file, or no place at all.
_HIDDEN = re.compile(r"from '(\w+)' \((?:[^)]*[/\\]\1\.py|unknown location)\)|partially initialized module")
_MISSING = {
    "argument": re.compile(r"([\w.]+)\(\) got an unexpected keyword argument '(\w+)'"),
    "name": re.compile(
        r"cannot import name '(?P<name>\w+)' from '(?P<holder>[\w.]+)'"
        r"|module '(?P<module>[\w.]+)' has no attribute '(?P<attribute>\w+)'|No module named '(?P<path>\w+\.[\w.]+)'"
    ),
    "member": re.compile(r"(?:type object '(\w+)'|'(\w+)' object) has no attribute '(\w+)'"),
}


@dataclass(frozen=True)
class Missing:
    name: str  # such as torch._six, Trainer(gpus) or Trainer.tune
    has_its_path: bool
    frames: tuple[str, ...] = ()  # the package of each frame that led to it. Empty for the user's own code


@dataclass(frozen=True)
class PastedError:
    text: str  # in one line, so that a terminal's wrapping does not matter
    frames: tuple[str, ...]  # the package of each, the innermost last. Empty for the user's own code
    versions: Mapping[str, str]
    missing: tuple[Missing, ...]  # the last error's first
    stack: Stack | None  # where it holds a list of packages
    raisers: tuple[str, ...] = ()  # for each traceback, the package that raised its error, or that called torch
    gpu: UsersGpu | None = None
    build: str = ""  # of torch, such as cu121

    def shows(self, package: str) -> bool:
        """Under its own name, or any of which it is a part, as lightning is of pytorch_lightning."""
        word = package.rpartition("-")[2] if package.endswith("lightning") else package.replace("-", "[-_]")
        return bool(re.search(rf"(?<![a-z]){word}(?![a-z])", self.text, re.IGNORECASE))


def read_error(matrix: Matrix, text: str, source: str, packages: Collection[str]) -> PastedError:
    if not text.strip():
        raise BadInput(f"{source} is empty. Give the traceback, or the whole bug report.")
    kept = telling_lines(text)
    lines = [_PREFIX.sub("", line[:_LONGEST_LINE].strip()).strip(" │") for line in kept]
    lines = [re.sub("[\u2018\u2019]", "'", re.sub("[\u201c\u201d]", '"', line)) for line in lines]
    lines = [line for line in lines if not _NOT_YET_AN_ERROR.search(line)]
    joined = " ".join(" ".join(lines).split())
    stack = None
    with contextlib.suppress(BadInput):  # the folder is one in which no include is found
        stack = read_stack(matrix, "\n".join(kept), source, Path("/dev/null"))
    tracebacks = [each for each in re.split(r"Traceback \(most recent call last\)", "\n".join(lines)) if each.strip()]
    frames = [_frames(each) for each in tracebacks]
    missing = [each for own, part in zip(frames, tracebacks) for each in _missing(" ".join(part.split()), own)]
    return PastedError(
        text=joined,
        frames=tuple(package for own in frames for package in own),
        versions={**_mentioned(joined, packages), **(_listed(stack) if stack and stack.resolved else {})},
        missing=tuple(dict.fromkeys(reversed(missing[-50:]))),
        stack=stack,
        raisers=tuple(next((each for each in own[::-1] if each != "torch"), "torch") for own in frames if own),
        gpu=gpu_in("\n".join(kept)),
        build=found[1].lower() if (found := _BUILD.search(joined)) else "",
    )


def last_line(error: str) -> str:
    """Of a traceback or of a build that failed, the exception. Of another complaint of uv's, its words."""
    raised = re.findall(r"^\s*((?:\w+\.)*\w*(?:Error|Exception)\b.*(?:\n[^\s].*)?)", error, re.MULTILINE)
    built = re.search(r"Failed to (?:download and )?build `([^`]+)`", error)
    words = f"{f'{built[1]} cannot be built: ' if built and raised else ''}{raised[-1] if raised else error}"
    return re.sub(r" \(/[^()]*\)", "", " ".join(words.split()))[:400]


def _frames(traceback: str) -> tuple[str, ...]:
    paths = (next(filter(None, found.groups())) for line in traceback.split("\n") if (found := _FRAME.search(line)))
    of_packages = (path for path in paths if not re.search(r"^<frozen|importlib[/\\]__init__", path))
    return tuple(found[1] if (found := _INSTALLED.search(path)) else "" for path in of_packages)


def _listed(stack: Stack) -> dict[str, str]:
    pins = ((each.name, str(each.wanted)) for each in reversed(stack.listing.entries if stack.listing else ()))
    return {**{name: pin[2:] for name, pin in pins if re.fullmatch(r"==[^*,]+", pin)}, **stack.exact}


def _mentioned(text: str, packages: Collection[str]) -> dict[str, str]:
    """A package that is named with two versions, as in "it worked with ...", has none."""
    names = "|".join(name.replace("-", "[-_ ]") for name in sorted([*packages, "pytorch", "python"], key=len)[::-1])
    shape = (
        rf"(?<![\w.-])({names})(?: version)?(?: is| ?==? ?| ?: ?| |-|(?<=python))\W?v?(\d+\.\d+(?:\.\d+)?(?:\.post\d)?)"
    )
    found: dict[str, set[str]] = {}
    for each in re.finditer(shape, text.lower()):
        if not re.search(
            r"(work(s|ed)|fine|(up|down)graded from|removed|deprecated|added)\b[^.]{0,25}$",
            text[max(0, each.start() - 45) : each.start()],
        ):
            with contextlib.suppress(InvalidVersion):
                name = re.sub("[_ ]", "-", each[1])
                found.setdefault("torch" if name == "pytorch" else name, set()).add(str(Version(each[2])))
    return {name: max(own) for name, own in found.items() if all(f"{max(own)}.".startswith(f"{v}.") for v in own)}


def _missing(text: str, frames: tuple[str, ...]) -> Iterator[Missing]:
    found = sorted(((each.start(), kind, each) for kind, shape in _MISSING.items() for each in shape.finditer(text)))
    for start, kind, each in found[-50:]:
        if kind == "name":
            parts = (each["holder"], each["name"], each["module"], each["attribute"], each["path"])
            if not _HIDDEN.search(text, max(0, start - 30), each.end() + 300):
                yield Missing(".".join(filter(None, parts)), True, frames)
        elif kind == "member":
            yield Missing(f"{each[1] or each[2]}.{each[3]}", False, frames)
        else:
            callee = each[1].removesuffix(".__init__")
            # Before Python 3.10 the error does not name the class, and the lines above it do.
            above = re.findall(r"\b([A-Z]\w+)(?:\.from_argparse_args)?\(", text[max(0, start - 1500) : start])
            for name in above[-3:] if callee == "__init__" else [callee]:
                yield Missing(f"{name}({each[2]})", False, frames)
