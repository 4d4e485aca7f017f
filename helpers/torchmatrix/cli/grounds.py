"""Prints what an answer rests on: its problems, its caveats and its evidence."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import click

from torchmatrix.advice.adviser import Basis
from torchmatrix.advice.evidence import Grounds, Measurement
from torchmatrix.cli.printing import say
from torchmatrix.judge.verdicts import FEATURES, Applies, Problem, State
from torchmatrix.results.record import SIMULATED, Hardware, Status
from torchmatrix.wording import label

feature_option = click.option(
    "--feature", "features", multiple=True, metavar="NAME", help=f"Let only these decide: {', '.join(FEATURES)}."
)
strict_option = click.option("--strict", is_flag=True, help="Let each known issue decide, unless it is intended.")
source_option = click.option(
    "--source",
    "sources",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="PATH",
    help="Your code, which is read and not run: say which known issues reach it.",
)
verbose_option = click.option("-v", "--verbose", is_flag=True, help="Give every caveat's cause and workaround.")

_CAVEATS_IN_FULL = 3
_BASES = {Basis.EXACT: "measured exactly", Basis.NEIGHBOUR: "only a neighbour measured", Basis.UNTESTED: "untested"}


def measured_words(measured: Measurement) -> str:
    outcomes = ", ".join(f"{number} {outcome}" for outcome, number in measured.outcomes.items())
    variant = measured.variant or (SIMULATED if measured.hardware is Hardware.GPU_SIMULATED else "")
    setting = [measured.python and f"Python {measured.python}", measured.target, variant]
    setting += ["your own result"] if measured.source == "own" else []
    evidence = f"; evidence: {', '.join(measured.evidence)}" if measured.evidence else ""
    ending = outcomes or "no scenario" if measured.status is Status.RAN else measured.status
    return f"on {measured.date[:10] or 'an unknown date'} ({', '.join(filter(None, setting))}): {ending}{evidence}"


def say_evidence(grounds: Grounds) -> None:
    if grounds.evidence:
        say()
        say("Evidence")
    for part in grounds.evidence:
        other = f", {label(part.measured.stack)}," if part.measured and part.basis is Basis.NEIGHBOUR else ""
        details = f"{other} {measured_words(part.measured)}" if part.measured else ""
        say(f"{label(part.asked)}: {_BASES[part.basis]}{details}", 2, "- ")
        for state in State:
            if names := [name for name, found in part.features.items() if found is state]:
                say(f"{state}: {', '.join(names)}", 4)
    if grounds.from_pairs:
        say("The libraries were not measured all together: this answer joins torch's pair with each of them.", 2)
    kinds = {kind for part in grounds.evidence if part.measured for kind in part.measured.evidence}
    if kinds and not any(kind.on_a_real_gpu for kind in kinds):
        say("None of this ran on a GPU.", 2)


def say_problems(title: str, problems: Sequence[Problem], in_full: int | None = None) -> None:
    """The first `in_full` of them come with their cause and workaround."""
    if problems:
        say()
        say(title)
    for number, problem in enumerate(problems):
        tags = [*([problem.harm.label] if problem.scenarios or not problem.decides else []), *problem.features]
        say(problem.title + (f" [{', '.join(tags)}]" if tags else ""), 2, "- ")
        if problem.where:
            say(f"At {', '.join(problem.where)}", 4)
        if in_full is None or number < in_full:
            if problem.cause:
                say(f"Why: {problem.cause} {problem.link}", 4)
            if problem.workaround:
                say(f"Workaround: {problem.workaround}", 4)


def caveats_in_scope(grounds: Grounds, features: Sequence[str]) -> list[Problem]:
    """Those of the named features, and those whose feature is not known."""
    return [each for each in grounds.caveats if not (features and each.features) or {*features} & {*each.features}]


def say_caveats(grounds: Grounds, features: Sequence[str], verbose: bool) -> None:
    shown = grounds.caveats if verbose else caveats_in_scope(grounds, features)
    if any(each.applies for each in shown):
        _say_by_reach(shown, verbose)
        return
    say_problems("Caveats, the most harmful first", shown, None if verbose else _CAVEATS_IN_FULL)
    if not verbose and len(grounds.caveats) > min(len(shown), _CAVEATS_IN_FULL):
        say()
        say(f"-v gives the cause and the workaround of all {len(grounds.caveats)} caveats.")


def _say_by_reach(caveats: Sequence[Problem], verbose: bool) -> None:
    groups = {applies: [each for each in caveats if each.applies is applies] for applies in Applies}
    say_problems("Caveats that reach your code, the most harmful first", groups[Applies.YES])
    if not groups[Applies.YES]:
        say()
        say("No caveat is seen to reach your code.")
    title = "Caveats that may reach it, by settings that are not in sight"
    say_problems(title, groups[Applies.MAYBE], None if verbose else 0)
    if verbose:
        say_problems("Caveats that do not reach it", groups[Applies.NO])
    else:
        say()
        say(f"{len(groups[Applies.NO])} more do not reach it. -v gives the cause and the workaround of all.")
