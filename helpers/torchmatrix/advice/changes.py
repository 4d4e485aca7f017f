"""Puts what sweeps found into words, and says whether a known issue explains it."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from packaging.version import Version

from torchmatrix.advice.applying import judge_script
from torchmatrix.advice.issues import Issues
from torchmatrix.base.wording import label
from torchmatrix.judge.observations import ERROR, NO_ERROR, TRAINING
from torchmatrix.judge.verdicts import Applies
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.known_issues import OTHER_PACKAGES, Harm, KnownIssue
from torchmatrix.matrix.ranges import ABSENT
from torchmatrix.results.changes import Found, Sweep

OLD, NEW = "OLD", "NEW"
_IN_WORDS = {
    "samples": "the samples that are trained on",
    "draws": "the random numbers",
    "mode": "the mode, train or eval",
    "rate": "the learning rate",
    "weights": "the weights",
    "loss": "the loss",
    "final weights": "the final weights",
    "counters": "the epoch and step counters",
    "evaluated": "what is evaluated",
    "files": "the files that are written",
    "saved": "what a saved file holds",
    "logged": "the logged value",
    "returned": "the returned value",
}
# What a known issue's `shows-as` may make differ first, in a program.
_SHOWS_AS = {
    "data": ("samples", "draws"),
    "random-state": ("samples", "draws"),
    "mode": ("mode",),
    "learning-rate": ("rate",),
    "saved": ("saved", "files", "unreadable file"),
    "outputs": ("loss", "evaluated"),
}
_OF_THE_WEIGHTS = ("weights", "final weights", "loss")


@dataclass(frozen=True)
class Change:
    """The fields are the keys of each of the `changes` of `diff --json`."""

    what: str
    script: str
    known_issue: str | None
    wrong_side: str | None  # OLD or NEW, where a known issue, a rule or an error shows which
    alters_training: bool
    old: Mapping[str, str]  # the two releases that were run
    new: Mapping[str, str]
    choices: tuple[str, ...]


def changes_in(matrix: Matrix, issues: Issues, sweep: Sweep) -> list[Change]:
    """The worst first. For a sweep of one release, each is a rule that it breaks."""
    absent = dict.fromkeys(OTHER_PACKAGES, ABSENT)
    stacks = [sweep.old, sweep.new] if sweep.old else [sweep.new]
    having = [issues.affecting({**absent, **beside, **stack}) for beside, stack in zip(sweep.beside, stacks)]
    sides = {issue: side for side, own in zip((NEW, OLD), having[::-1]) for issue in own if issue.device != "gpu"}
    sides = {issue: side for issue, side in sides.items() if not sweep.old or not all(issue in own for own in having)}
    changes = []
    for found in (each for each in sweep.found if not each.set_aside):
        issue = _explaining(found, sides)
        changes.append(
            Change(
                what=in_words(found),
                script=found.script,
                known_issue=issue.id if issue else None,
                wrong_side=sides[issue] if issue else _at_fault(found),
                alters_training=_subject(found) in TRAINING,
                old=sweep.old,
                new=sweep.new,
                choices=found.choices,
            )
        )
    return worst_first(changes)


def worst_first(changes: Iterable[Change]) -> list[Change]:
    return sorted(changes, key=lambda each: (each.wrong_side != NEW, not each.alters_training, len(each.choices)))


def in_words(found: Found) -> str:
    program = f"In {found.family} with {', '.join(found.choices) or 'no option set'}"
    subject, _, key = found.name.partition(": ")
    where = f" ({found.where})" if found.where else ""
    old, new = _first_apart(found.old, found.new)
    if found.rule:
        seen = found.new if found.old == found.rule else f"they are {new}, and not {old}"
        return f"{program}, it does not hold that {found.rule}: {seen}"
    if subject == ERROR:
        side, other, text = (NEW, OLD, found.new) if found.old == NO_ERROR else (OLD, NEW, found.old)
        return f"{program}, {side} fails where {other} runs: {text.rstrip('. ')}"
    first, _, rest = subject.partition(" ")
    thing = _IN_WORDS.get(subject) or " ".join([_IN_WORDS.get(first, f"the {first}"), rest]).strip()
    also = [each for each in found.also if each != subject and not each.startswith("hook")][:4]
    rules = {OLD: found.old_breaks, NEW: found.new_breaks}
    values = f"{old} in OLD, {new} in NEW{where}"
    return ". ".join(
        [
            f"{program}, a change in {thing}{f', at {key}' if key else ''}: {values}",
            *([f"Also in: {', '.join(also)}"] if also else []),
            *(f"{side} breaks the rule that {rule}" for side, rule in rules.items() if rule),
        ]
    )


def sweeps_between(
    matrix: Matrix, sweeps: Sequence[Sweep], old: Mapping[str, str], new: Mapping[str, str]
) -> tuple[list[Sweep], list[str]]:
    """The sweep of just these stacks, or else those of each step between them. Then the steps that none covers."""
    first, last = _by_library(matrix, old), _by_library(matrix, new)
    pairs = [way for each in sweeps if each.old for way in (each, _reversed(each))]
    sides = [(each, _by_library(matrix, each.old), _by_library(matrix, each.new)) for each in pairs]
    if exact := [each for each, before, after in sides if (before, after) == (first, last)]:
        return exact[:1], []
    chain: list[Sweep] = []
    gaps = []
    for name in (name for name in first if last.get(name, first[name]) != first[name]):
        at, goal = first[name], last[name]
        steps = [
            (before[name], after[name], each)
            for each, before, after in sides
            if _moved(before, after) == {name} and (name != "torch" or before.keys() <= first.keys())
        ]
        for start, end, sweep in sorted(steps, key=lambda step: step[:2], reverse=goal < at):
            if at <= start < end <= goal or at >= start > end >= goal:
                gaps += [f"{name} {at} to {start}"] if start != at else []
                chain, at = [*chain, sweep], end
        gaps += [f"{name} {at} to {goal}"] if at != goal else []
    return chain, gaps


def step_of(old: Mapping[str, str], new: Mapping[str, str]) -> str:
    """Such as "lightning 2.5.6 to 2.6.0, with torch 2.13.0"."""
    held = label({name: version for name, version in new.items() if old.get(name, version) == version})
    return ", with ".join(filter(None, [moves_between(old, new), held]))


def moves_between(old: Mapping[str, str], new: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {was} to {new.get(name, 'none')}" for name, was in old.items() if new.get(name) != was)


def _first_apart(old: str, new: str) -> tuple[str, str]:
    """Of two lists of tensors, just the first numbers that differ."""
    numbers = (re.findall(r"-?\d[\d.e-]*(?=[],])", each) if each.startswith("[[") else [] for each in (old, new))
    return next(
        ((f"[... {one} ...]", f"[... {other} ...]") for one, other in zip(*numbers) if one != other), (old, new)
    )


def _at_fault(found: Found) -> str | None:
    if _subject(found) == ERROR:
        return NEW if found.old == NO_ERROR else OLD
    return NEW if found.rule or found.new_breaks else OLD if found.old_breaks else None


def _explaining(found: Found, sides: Mapping[KnownIssue, str]) -> KnownIssue | None:
    """It must be on one side alone, show in this way, and have its trigger in the script. The most exact one wins."""
    fitting = [issue for issue, side in sides.items() if _could_show(issue, found, side)]
    source = judge_script(found.script) if fitting else None
    reaching = [issue for issue in fitting if source and source.shows(issue.trigger)[0] is not Applies.NO]
    if _subject(found) == ERROR:  # its own error tells more than its trigger
        reaching = reaching or [issue for issue in fitting if not issue.common_error]
    return max(reaching, key=_exactness, default=None)


def _exactness(issue: KnownIssue) -> int:
    """How many parts of its trigger a script can show."""
    return sum(part[0].kind != "unseen" for part in issue.trigger)


def _could_show(issue: KnownIssue, found: Found, side: str) -> bool:
    subject = _subject(found)
    if subject == ERROR:
        return bool(issue.error.search(found.old if side == OLD else found.new))
    if not issue.trigger or (issue.harm is Harm.STOPS and not issue.noted_as):
        return False
    if _exactness(issue) < 2 and not (issue.noted_as or issue.by_default) and issue.trigger[-1][0].kind == "unseen":
        return False  # its trigger fits almost any script of its library
    shown = [each for kind in issue.shows_as for each in _SHOWS_AS.get(kind, _OF_THE_WEIGHTS)]
    if found.rule and subject in TRAINING:  # only the final weights are compared, and any such fault reaches them
        return any(each in TRAINING for each in shown or issue.noted_as)
    return subject in (issue.noted_as or shown)


def _subject(found: Found) -> str:
    return found.name.partition(":")[0]


def _by_library(matrix: Matrix, stack: Mapping[str, str]) -> dict[str, Version]:
    """A post-release is the same code."""
    names = (matrix.library_of(name) for name in stack)
    return {name: Version(Version(version).base_version) for name, version in zip(names, stack.values())}


def _moved(before: Mapping[str, Version], after: Mapping[str, Version]) -> set[str]:
    return {name for name, _ in before.items() ^ after.items()}


def _reversed(sweep: Sweep) -> Sweep:
    def turned() -> Iterator[Found]:
        for each in sweep.found:
            yield dataclasses.replace(
                each, old=each.new, new=each.old, old_breaks=each.new_breaks, new_breaks=each.old_breaks
            )

    return dataclasses.replace(sweep, old=sweep.new, new=sweep.old, beside=sweep.beside[::-1], found=tuple(turned()))
