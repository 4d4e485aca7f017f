"""A run as the terminal shows it: progress, each failure with the command that repeats it, and a table."""

from __future__ import annotations

import contextlib
import textwrap
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from rich import box
from rich.console import Console
from rich.status import Status as Spinner
from rich.table import Table
from rich.text import Text

from torchmatrix.base.listener import Listener
from torchmatrix.results.record import Hardware, Outcome, Result, Scenario, Status
from torchmatrix.results.scrub import without_secrets

NO_ANSWER = "An error of the machine or of torchmatrix left this unanswered. It says nothing about the versions."
_MOST_FAILURES_SHOWN = 12  # of one cell
_SECONDS_BETWEEN_LINES = 15  # of progress, where the output is a log


class Terminal(Listener):
    def __init__(self, on_stderr: bool = False) -> None:
        self.console = Console(stderr=on_stderr, markup=False, highlight=False, emoji=False)
        if not self.console.is_terminal:
            self.console.width = 160
        self._title = ""
        self._said_at = 0.0
        self._spinner: Spinner | None = None

    def line(self, text: str = "", style: str = "") -> None:
        # Text from tests is never a terminal command, and a command to copy is never wrapped.
        plain = "".join(character if character.isprintable() or character == "\n" else " " for character in text)
        self.console.print(without_secrets(plain), style=style or None, soft_wrap=True)

    @contextlib.contextmanager
    def working_on(self, title: str) -> Iterator[None]:
        self._title, self._said_at = title, time.monotonic()
        if not self.console.is_terminal:
            self.line(title)
            yield
            return
        with self.console.status(Text(title)) as self._spinner:
            yield

    def progress(self, message: str) -> None:
        if self._spinner:
            self._spinner.update(Text(f"{self._title}: {message}"))
        elif message.startswith(("installing", "waiting")) or time.monotonic() - self._said_at > _SECONDS_BETWEEN_LINES:
            self.line(f"  {message}")
            self._said_at = time.monotonic()

    def output(self, text: str) -> None:
        self.console.file.write(text)
        self.console.file.flush()

    def note(self, message: str) -> None:
        self.line(message, "yellow")

    def cell_ended(self, title: str, result: Result, note: str = "") -> None:
        lead = f"{title}: " if self.console.is_terminal or title != self._title else "  "
        self.line(f"{lead}{_counts(result)} ({note or f'{result.seconds:.0f} s'})", _style(result))

    def failures(self, result: Result, again: Callable[[str], str], log: str) -> None:
        red = [scenario for scenario in result.scenarios if scenario.outcome.red]
        if result.status is not Status.RAN and not result.known_issue:
            self.line(f"\n{result.status.upper()}  {result.label}, {_where(result)}", "bold red")
            self.line(f"{_indented(result.reason, 12)}\n  again:  {again('')}")
        for scenario in red[:_MOST_FAILURES_SHOWN]:
            kind = " (time only: it says nothing about compatibility)" if _too_slow(scenario) else ""
            self.line(f"\n{scenario.outcome.upper()}  {result.label}, {_where(result)}{kind}", "bold red")
            self.line(f"{scenario.id}\n{_indented(scenario.reason, 6)}\n  again:  {again(scenario.id)}")
        for scenario in red[_MOST_FAILURES_SHOWN:]:
            self.line(f"{scenario.outcome.upper()}  {again(scenario.id)}")
        if red and log:
            self.line(f"  pytest's full output: {log}", "dim")

    def table(self, results: Sequence[Result]) -> None:
        table = Table("cell", "target", "outcomes", "evidence", "time", box=box.SIMPLE_HEAD, pad_edge=False)
        for column in table.columns:
            column.overflow = "fold"
        for result in results:
            evidence = sorted({str(each.evidence) for each in result.scenarios if each.outcome.ran and each.evidence})
            outcomes = Text(_counts(result), _style(result))
            table.add_row(result.label, _where(result), outcomes, ", ".join(evidence), f"{result.seconds:.0f} s")
        self.console.print(table)

    def not_run(self, results: Sequence[Result]) -> None:
        """What the machine lacked, so that a green run is not taken for more than it is."""
        scenarios = (scenario for result in results for scenario in result.scenarios)
        lacking = Counter(scenario.reason for scenario in scenarios if scenario.outcome is Outcome.NEEDS_HARDWARE)
        for reason, count in lacking.most_common(5):
            self.line(f"Not run, {count}: {reason}", "yellow")
        if any(result.ran_on is Hardware.GPU_SIMULATED for result in results):
            self.line("The GPUs were simulated: nothing here ran on a real one.", "yellow")


def _where(result: Result) -> str:
    return f"{result.target}{' (simulated)' if result.ran_on is Hardware.GPU_SIMULATED else ''}"


def _counts(result: Result) -> str:
    if result.status is not Status.RAN:
        return f"{result.status}{f' (known issue {result.known_issue})' if result.known_issue else ''}"
    counts = Counter(scenario.outcome for scenario in result.scenarios)
    said = [f"{counts[outcome]} {outcome}" for outcome in Outcome if counts[outcome]]
    return ", ".join([*said, *(["stopped early"] if result.interrupted else [])]) or "no scenario selected"


def _style(result: Result) -> str:
    clean = (
        result.ran
        and not result.interrupted
        and not any(scenario.against_the_versions for scenario in result.scenarios)
    )
    return "red" if result.red else "green" if clean else "yellow"


def _too_slow(scenario: Scenario) -> bool:
    return scenario.timing and scenario.outcome is Outcome.FAILED


def _indented(text: str, most_lines: int) -> str:
    """A long message may hold a traceback, whose cause is at its end."""
    lines = text.strip().splitlines()
    if len(lines) > most_lines + 1:
        lines[most_lines // 2 : -(most_lines // 2)] = ["..."]
    return textwrap.indent("\n".join(lines), "  ")
