"""Prints `check`'s answer."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from torchmatrix.advice.adviser import Basis
from torchmatrix.advice.check import Admitted, Checked
from torchmatrix.advice.expecting import Expectation, Ground
from torchmatrix.advice.forecast import FreshInstall
from torchmatrix.advice.mending import Mend
from torchmatrix.cli import grounds
from torchmatrix.cli.printing import say, say_line, say_list
from torchmatrix.judge.verdicts import Applies, Verdict
from torchmatrix.matrix.ranges import is_exact
from torchmatrix.wording import count, label

_GROUNDS = {
    Ground.MEASURED: "from what pip would pick",
    Ground.SERIES: "from other releases of the same series",
    Ground.TORCHES: "from the cells around it",
    Ground.PROBES: "from one-process probes alone",
}
_TO = {Verdict.WORKS: "to work", Verdict.BROKEN: "to break"}
_ALWAYS_SHOWN = ("numpy", "setuptools", "torchmetrics", "torchvision", "torchaudio", "transformers")


def print_answer(answer: Checked, wanted: Mapping[str, str], verbose: bool) -> None:
    verdict, expected = answer.verdict, answer.expected
    say(f"{_headline(answer)}: {label(wanted)}")
    others = {name: each for name, each in answer.found.items() if name not in wanted}
    say(f"Read from {answer.source}{', with ' if others else ''}{label(others)}.")
    if answer.install:
        _print_install(answer.install, [*(answer.assessed or ()), *_ALWAYS_SHOWN], verbose)
    if verdict is not answer.with_neighbours:
        say(f"Only a neighbour was measured, and its verdict is {answer.with_neighbours}. --neighbours accepts that.")
    _print_not_judged(answer)
    titles = {Verdict.BROKEN: "What is expected to break", Verdict.UNKNOWN: "What may be broken"}
    grounds.say_problems("What is broken" if verdict is Verdict.BROKEN else titles.get(expected, ""), answer.problems)
    if answer.mend:
        _print_mend(answer.mend, expected, "torchvision" in answer.found)
    elif expected is Verdict.BROKEN:
        say()
        say("No change of versions is known to mend it.")
    if answer.install and not answer.install.versions and expected is Verdict.BROKEN and not verbose:
        say_list("Notes", answer.notes)  # the rest is of a stack that pip never installs
        return
    if answer.admits:
        _print_admitted(answer.admits, wanted)
        if answer.assessed:
            which = "that install" if answer.install else "the newest of them"
            say(f"The rest of this answer is for {which}: {label(answer.assessed)}.", 2)
    say_list("What is not certain", answer.doubts)
    say_list("Warnings", answer.warnings)
    grounds.say_caveats(answer, answer.features, verbose)
    say_list("What the expectation rests on", _expectation_lines(answer.expectations))
    grounds.say_evidence(answer)
    say_list("Notes", answer.notes)
    if verdict is Verdict.UNKNOWN:
        say()
        say("To measure this very stack, add --run.")


def _headline(answer: Checked) -> str:
    scope = f" for {', '.join(answer.features)}" if answer.features else ""
    caveats = grounds.caveats_in_scope(answer, answer.features) if answer.expected is Verdict.WORKS else []
    qualified = f", with {count(len(caveats), 'caveat')}" if caveats else ""
    if any(each.applies for each in caveats):
        qualified += f" ({sum(each.applies is Applies.YES for each in caveats)} in your code)"
    if answer.verdict is answer.expected:
        return f"{answer.verdict.name}{scope}{qualified}"
    own = [each.ground for each in answer.expectations if each.expected is answer.expected]
    ground = _GROUNDS[max(own, key=list(Ground).index)] if own else ""
    if not ground:
        ground = (
            "from what pip would do"
            if answer.install
            else "from recorded faults"
            if answer.expectations
            else "from a neighbour"
        )
    return f"EXPECTED {_TO[answer.expected]}{scope}, {ground}{qualified}"


def _print_install(install: FreshInstall, shown: Sequence[str], verbose: bool) -> None:
    names = dict.fromkeys([*shown, *(install.versions if verbose else ())])
    picks = label({name: install.versions[name] for name in names if name in install.versions})
    outcome = f"gives {picks}" if picks else "gives nothing"
    say(f"By the catalogue of {install.catalogue_date}, a fresh install {outcome}.")
    say(f"That assumes {', '.join(install.assumptions[:-1])} and {install.assumptions[-1]}.")


def _print_not_judged(answer: Checked) -> None:
    if answer.not_judged:
        say(f"Not judged: {', '.join(answer.not_judged)}.")
    if answer.platforms:
        say(
            f"Not judged: {', '.join(answer.platforms)}. The results are for Linux on x86-64, with a CPU or CUDA build."
        )


def _expectation_lines(expectations: Sequence[Expectation]) -> list[str]:
    def line(each: Expectation) -> str:
        if each.ground is Ground.NOTHING:
            return f"{label(each.asked)}: nothing near it was measured or probed."
        outcome = f"expected {_TO[each.expected]}" if each.expected in _TO else "no agreement"
        return f"{label(each.asked)}: {outcome}, {_GROUNDS[each.ground]}: {'; '.join(each.sources)}."

    return [line(each) for each in expectations if each.ground is not Ground.MEASURED]


def _print_admitted(admitted: Admitted, wanted: Mapping[str, str]) -> None:
    ranged = [name for name in wanted if not is_exact(wanted[name])]
    lists = (f"{name}{wanted[name]}: {', '.join(admitted.versions[name]) or 'none'}" for name in ranged)
    say_list("The ranges admit these releases of the matrix, and others that were not measured", lists)
    for heading in ("works", "broken", "not measured"):
        groups: dict[str, list[str]] = {}
        for pair in admitted.pairs:
            measured = pair.basis is Basis.EXACT and pair.indicates is not Verdict.UNKNOWN
            if heading == (pair.indicates.value if measured else "not measured"):
                asked = dict(pair.asked)
                torch = asked.pop("torch")
                groups.setdefault(f"{label(asked)} with torch" if asked else "torch", []).append(torch)
        if heading == "not measured" and len(groups) > 2:
            say(count(sum(map(len, groups.values())), "pair"), 4, f"{heading}: ")
            continue
        for group, torches in groups.items():
            say(f"{group} {_runs(torches, admitted.versions['torch'])}", 4, f"{heading}: ")


def _runs(chosen: Sequence[str], every: Sequence[str]) -> str:
    """Versions that follow one another become "first to last"."""
    runs = (list(run) for inside, run in itertools.groupby(every, chosen.__contains__) if inside)
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 2 else ", ".join(run) for run in runs)


def _print_mend(mend: Mend, expected: Verdict, has_torchvision: bool) -> None:
    supported = mend.measured or mend.expectations
    shown = "shown" if mend.measured else "expected"
    lead = (
        "The smallest change that mends it"
        if expected is Verdict.BROKEN
        else f"The nearest stack that is {shown} to work"
    )
    say()
    say(f"{lead if supported else 'A change that it needs in any case'}: {', '.join(mend.changes)}")
    say_line(mend.command)
    if has_torchvision and not mend.expectations and any(change.startswith("torch==") for change in mend.changes):
        say("torchvision must move with torch.", 2)
    if not supported:
        say("No result shows that the stack works then. Check it again with --run.", 2)
    for line in () if mend.measured else _expectation_lines(mend.expectations):
        say(f"Not measured. {line}", 2)
    for part in mend.measured.evidence if mend.measured else ():
        if part.measured:
            neighbour = "Its neighbour " if part.basis is Basis.NEIGHBOUR else ""
            say(f"{neighbour}{label(part.measured.stack)} was measured {grounds.measured_words(part.measured)}", 2)
