"""What a run is asked to do."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchmatrix import paths
from torchmatrix.errors import BadInput
from torchmatrix.target import Target

# pytest's options after which a bare word is a selector. After any other, it is taken as the option's value.
_FLAGS = re.compile(
    r"-[xqvsl]+|-r\w+|--(exitfirst|quiet|verbose|co|collect-only|showlocals|full-trace|lf|ff|tm-slow|disable-warnings"
    r"|no-header|setup-show|strict-markers)"
)
_ALWAYS_WITH_VALUE = ("-k", "-m", "-o", "-p", "-W", "-n", "--deselect", "--ignore")
_WITH_A_PATH = ("--junitxml", "--junit-xml", "--basetemp", "--log-file")


@dataclass(frozen=True)
class Request:
    target: Target
    selectors: tuple[str, ...] = ()
    scenarios: tuple[str, ...] = ()  # folders, modules or ids; empty for all that the cell's libraries have
    pytest_args: tuple[str, ...] = ()
    results: Path = paths.DEFAULT_RESULTS
    here: bool = False
    share_gpus: bool = False
    simulate_gpus: bool = False
    resume: bool = False
    shard: tuple[int, int] | None = None
    torch_build: str = ""
    extra_pins: bool = True
    disk_budget: str | None = None

    @property
    def selection(self) -> tuple[str, ...]:
        return *self.scenarios, *self.pytest_args

    @property
    def variant(self) -> str:
        build = self.torch_build if self.torch_build.replace(".", "").isalnum() else "own-torch"
        parts = {
            "here": self.here,
            "shared-gpus": self.share_gpus,
            "simulated-gpus": self.simulate_gpus,
            "no-extra-pins": not self.extra_pins,
            build: self.torch_build,
        }
        return "_".join(name for name, holds in parts.items() if holds)


def split_arguments(words: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]:
    """Sorts a command line's other words into selectors, scenarios and pytest's arguments."""
    selectors, scenarios, pytest_args = [], [], []
    option = ""  # the word before, if it may still take a value
    for word in words:
        name, _, value = word.partition("=")
        compares = re.match(r"[A-Za-z][\w-]*\s*[=<>!~]", word)
        if option in _ALWAYS_WITH_VALUE or (option and not word.startswith("-") and not compares):
            pytest_args.append(str(Path(word).resolve()) if option in _WITH_A_PATH else word)  # pytest runs elsewhere
            option = ""
            continue
        option = word if re.fullmatch(r"-\w|--[\w-]+", word) and not _FLAGS.fullmatch(word) else ""
        if word.startswith("-"):
            pytest_args.append(f"{name}={Path(value).resolve()}" if value and name in _WITH_A_PATH else word)
        elif not compares and ("/" in word or ".py" in word):
            scenarios.append(_scenario(word))
        else:
            selectors.append(word)
    if option in _ALWAYS_WITH_VALUE:
        raise BadInput(f"{option} needs a value.")
    return tuple(selectors), tuple(scenarios), tuple(pytest_args)


def parse_shard(text: str) -> tuple[int, int]:
    shard = re.fullmatch(r"(\d+)/(\d+)", text)
    if not shard or not 1 <= int(shard[1]) <= int(shard[2]):
        raise BadInput(f"{text!r} is not a shard. Write I/N with I from 1 to N, as in --shard 2/4.")
    return int(shard[1]), int(shard[2])


def _scenario(word: str) -> str:
    """A scenario's id, from the id itself or from a path to its file."""
    root = paths.scenarios()
    file, separator, test = word.partition("::")
    for path in ((root / file).resolve(), Path(file).resolve()):
        if path.exists() and root in path.parents:
            return f"{path.relative_to(root)}{separator}{test}"
    raise BadInput(f"There is no scenario file {file}. Name one as results do, such as lightning/test_ddp_parity.py.")
