"""What a run is asked to do."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.base import paths
from torchmatrix.base.errors import BadInput
from torchmatrix.session.setup import Setup

# pytest's options after which a bare word is a selector. After any other, it is taken as the option's value.
_FLAGS = re.compile(
    r"-[xqvsl]+|-r\w+|--(exitfirst|quiet|verbose|co|collect-only|showlocals|full-trace|lf|ff|tm-slow|disable-warnings"
    r"|no-header|setup-show|strict-markers)"
)
_ALWAYS_WITH_VALUE = ("-k", "-m", "-o", "-p", "-W", "-n", "--deselect", "--ignore")
_WITH_A_PATH = ("--junitxml", "--junit-xml", "--basetemp", "--log-file")
_SHOWS_OUTPUT = re.compile(r"-[xq]*[sv][xqsv]*|--(verbose|co|collect-only|capture=no|durations.*|setup-show)")
_NEEDS_THE_CACHE = re.compile(r"--(lf|last-failed|ff|failed-first|nf|new-first|sw|stepwise)")
_STOPS_AT_THE_FIRST = re.compile(r"-[qvsl]*x[xqvsl]*|--exitfirst")


@dataclass(frozen=True)
class Request:
    """What a run of scenarios is asked to do."""

    setup: Setup
    selectors: tuple[str, ...] = ()
    scenarios: tuple[str, ...] = ()  # folders, modules or ids; empty for all that the cell's libraries have
    pytest_args: tuple[str, ...] = ()
    results: Path = paths.DEFAULT_RESULTS
    resume: bool = False
    shard: tuple[int, int] | None = None
    patches: bool = False

    def __post_init__(self) -> None:
        if option := next(filter(_NEEDS_THE_CACHE.fullmatch, self.pytest_args), None):
            raise BadInput(
                f"{option} needs pytest's cache, which cells do not keep. Use the command after `again:` in a "
                "failure, or --resume."
            )

    @property
    def selection(self) -> tuple[str, ...]:
        return *self.scenarios, *self.pytest_args

    @property
    def shows_output(self) -> bool:
        return any(map(_SHOWS_OUTPUT.fullmatch, self.pytest_args))

    @property
    def plants(self) -> bool:
        return any(word.startswith("--plant") for word in self.pytest_args)

    @property
    def most_reds(self) -> int:
        """After how many red outcomes a cell stops, by -x or --maxfail. 0 for never."""
        limits = re.findall(r"--maxfail[= ](\d+)", " ".join(self.pytest_args))
        return int(limits[-1]) if limits else int(any(map(_STOPS_AT_THE_FIRST.fullmatch, self.pytest_args)))

    @property
    def arguments_for_pytest(self) -> tuple[str, ...]:
        """The last --maxfail wins, and so takes the counting from pytest."""
        return (*self.pytest_args, "--maxfail=0") if self.most_reds else self.pytest_args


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
