"""What a sweep found, for the terminal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from torchmatrix.advice.changes import Change, moves_between
from torchmatrix.base.wording import count
from torchmatrix.cli.printing import say, say_line
from torchmatrix.results.changes import Coverage, SetAside, Sweep

_MOST_SHOWN = 12
_SET_ASIDE = {
    SetAside.ROUNDING: "as rounding",
    SetAside.DRAWS: "as other random draws",
    SetAside.UNSTEADY: "since a second run gave something else",
}


def say_changes(title: str, changes: Sequence[Change], verbose: bool, with_steps: bool = False) -> None:
    """With `verbose`, every one, and its script."""
    say()
    say(title)
    for change in changes if verbose else changes[:_MOST_SHOWN]:
        side = f", which {change.wrong_side} has" if change.old else ""
        known = f"Known issue: {change.known_issue}{side}." if change.known_issue else "No known issue explains it."
        step = f"[{moves_between(change.old, change.new)}] " if with_steps else ""
        say(f"{step}{change.what.rstrip('.')}. {known}", 2, "- ")
        for line in ["", *change.script.splitlines(), ""] if verbose else ():
            say_line(line, 6)
    if changes and not verbose:
        more = f"the other {len(changes) - _MOST_SHOWN}, and " if len(changes) > _MOST_SHOWN else ""
        say(f"--verbose gives {more}the script of each.", 2)


def say_what_ran(sweep: Sweep, verbose: bool) -> None:
    say()
    say(f"{count(sweep.runs, 'run')} on the CPU took {sweep.seconds:.0f} s, from the seed {sweep.seed}.")
    old, new = sweep.beside[0], sweep.beside[-1]
    if unequal := [f"{name} {old[name]} and {new[name]}" for name in old if new.get(name, old[name]) != old[name]]:
        say(f"These could not be held equal: {', '.join(unequal)}.")
    for each in sweep.coverage:
        say(_coverage(each, verbose), 2, "- ")
    aside = Counter(SetAside(each.set_aside) for each in sweep.found if each.set_aside)
    if aside:
        say(f"Differences set aside: {', '.join(f'{number} {_SET_ASIDE[why]}' for why, number in aside.items())}.")


def _coverage(coverage: Coverage, verbose: bool) -> str:
    def some(title: str, options: Sequence[str]) -> str:
        return f" {title}: {', '.join(options) if verbose else count(len(options), 'option')}." if options else ""

    left = f" {coverage.not_shrunk} more differ, and were not shrunk: raise --tries." if coverage.not_shrunk else ""
    return (
        f"{coverage.family}: {count(coverage.programs, 'program')} gave an answer, and {coverage.no_answer} were "
        f"refused. They hold {coverage.pairs_met} of {count(coverage.pairs, 'pair')} of options.{left}"
        f"{some('With no values to try', coverage.lacking_values)}{some('With no effect seen', coverage.no_effect)}"
    )
