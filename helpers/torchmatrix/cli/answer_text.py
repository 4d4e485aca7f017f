"""Prints an answer: on one screen, or with -v all of it."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import click

from torchmatrix.advice.answer import Answer, Ground, Measurement, Support
from torchmatrix.base.wording import count, label
from torchmatrix.catalogue.reach import load_reach
from torchmatrix.cli.printing import WIDTH, command_lines, wrapped
from torchmatrix.judge.verdicts import Applies, Basis, Flaw, Verdict
from torchmatrix.results.record import CONTRIBUTED, Evidence, Status

SCREEN = 25  # lines
_MOST_CAVEATS = 4  # under one heading, without -v
_MOST_NAMED = 4  # of the packages that are not judged
_ALWAYS_SHOWN = ("numpy", "setuptools", "torchvision", "torchaudio", "transformers")
_GROUNDS = {
    Ground.SERIES: "from the same series",
    Ground.TORCHES: "from the same library on other torches",
    Ground.PROBES: "from one-step trials alone",
}
Lines = list[str]


@dataclass
class Section:
    heading: str
    entries: Sequence[Lines]
    noun: str = ""  # by which the entries that do not fit are counted. Without one, all are shown
    most: int = SCREEN
    shown: int = 0

    def lines(self) -> Lines:
        entries = [line for entry in self.entries[: self.shown] for line in entry]
        return ["", *wrapped(self.heading), *entries] if entries and self.heading else entries


def print_answer(
    answer: Answer, asked: Mapping[str, str], features: Sequence[str], verbose: bool, more: Sequence[Section] = ()
) -> None:
    """`asked` names the stack where no exact versions were judged. `more` stands in the place of a mend."""
    scope = f" for {', '.join(features)}" if features else ""
    basis = "" if answer.verdict is Verdict.UNKNOWN else f" ({answer.basis})"
    listed = len(answer.judged) + len(answer.not_judged)
    covered = f" (covers {len(answer.judged)} of {listed} listed packages)" if answer.not_judged else ""
    headline = wrapped(f"{answer.verdict.name}{scope}{basis}: {label(answer.assessed or asked)}{covered}")
    title = "What is broken" if answer.verdict is Verdict.BROKEN else "What may be broken"
    sections = [
        Section("", [headline, *(_brief(line, verbose) for line in _coverage(answer, verbose))]),
        Section(title, [_flaw(each, verbose, True) for each in answer.problems], "problem"),
        Section("Why it is unknown", [_brief(each, verbose, "  - ", 3) for each in answer.doubts], "doubt"),
        *(more or [_mend(answer)]),
        *_caveats(answer, verbose),
        Section("Notes", [_brief(each, verbose, "  - ") for each in answer.notes], "note", most=2),
        Section("", [["", *(line for each in _evidence(answer, verbose) for line in _brief(each, verbose))]]),
    ]
    left_out = _fit(sections, verbose)
    ending = wrapped(f"-v adds {left_out}.")[:1] if left_out else []
    click.echo("\n".join([*(line for section in sections for line in section.lines()), *ending]).rstrip())


def _fit(sections: Sequence[Section], verbose: bool) -> str:
    """Chooses how many entries each section shows, the earlier sections first. Says what is left out."""
    for section in sections:
        section.shown = 0 if section.noun and not verbose else len(section.entries)
    urgent = [section for section in sections if section.noun in ("problem", "doubt")]
    turns = [*urgent, *urgent, *urgent, *(section for _ in range(SCREEN) for section in sections if section.noun)]
    for section in (each for each in turns if each.shown < min(each.most, len(each.entries))):
        section.shown += 1
        if sum(len(each.lines()) for each in sections) >= SCREEN:
            section.shown -= 1
    left: dict[str, int] = {}
    for section in (each for each in sections if each.shown < len(each.entries)):
        left[section.noun] = left.get(section.noun, 0) + len(section.entries) - section.shown
    counts = [count(number, f"more {noun}") for noun, number in left.items()]
    causes = any(section.entries for section in sections if section.noun in ("problem", "caveat")) and not verbose
    return ", ".join(counts) + (f"{', and ' if counts else ''}the cause of each" if causes else "")


def _brief(text: str, verbose: bool, lead: str = "", lines: int = 2) -> Lines:
    every = wrapped(text, lead, break_words=not verbose)  # a link must stay whole
    if verbose or len(every) <= lines:
        return every
    return [*every[: lines - 1], textwrap.wrap(every[lines - 1], WIDTH - 4)[0] + " ..."]


def _coverage(answer: Answer, verbose: bool) -> Iterator[str]:
    """What the answer is about, and what it leaves out."""
    install = answer.install
    if answer.source and install and answer.assessed and not answer.doubts:
        names = (name for name in install.versions if verbose or name in _ALWAYS_SHOWN)
        picks = label({name: install.versions[name] for name in names if name not in (answer.assessed or ())})
        others = f", with {picks}" if picks else ""
        yield f"That is what {answer.source} installs today on Python {install.python}{others}."
    elif answer.source:
        yield f"Read from {answer.source}."
    if install and verbose:
        yield f"The catalogue is of {install.catalogue_date}. It assumes {', '.join(install.assumptions)}."
    if answer.gpu and not answer.problems:
        yield f"torch's build, {answer.build}, is made for {answer.gpu}. That is read from the build, and not measured."
    more = [f"and {rest} more"] if (rest := len(answer.not_judged) - _MOST_NAMED) > 0 and not verbose else []
    if left_out := ", ".join([*answer.platforms, *answer.not_judged[: _MOST_NAMED if more else None], *more]):
        yield f"Not judged: {left_out}.{' The results are for Linux on x86-64.' if answer.platforms else ''}"


def _flaw(flaw: Flaw, verbose: bool, with_workaround: bool) -> Lines:
    strikes = f" Strikes {flaw.strikes}." if flaw.strikes and (verbose or not with_workaround) else ""
    harm = f"{flaw.harm.label.capitalize()}: " if flaw.strikes or flaw.scenarios else ""
    lines = _brief(f"{harm}{flaw.title}.{strikes}", verbose, "  - ")
    if flaw.where:
        lines += _brief(f"At {', '.join(flaw.where)}", verbose, "    ", 1)
    if flaw.cause and (verbose or not flaw.workaround):
        lines += _brief(f"Why: {flaw.cause} {flaw.link}", verbose, "    ")
    if flaw.workaround and (verbose or with_workaround):
        lines += _brief(f"Workaround: {flaw.workaround}", verbose, "    ")
    if verbose and flaw.strikes:
        met = "A run of these versions met it" if flaw.basis is Basis.MEASURED else "It is expected from its range"
        reach = f" Its trigger is in {flaw.reach} of {load_reach().projects} public projects."
        lines += wrapped(f"{met}.{reach if flaw.known_issue in load_reach().found else ''}", "    ")
    return lines


def _mend(answer: Answer) -> Section:
    if not (mend := answer.mend):
        hopeless = answer.verdict is Verdict.BROKEN and answer.source
        looking = "" if answer.installed else " For a file, --install looks further."
        return Section("", [["", f"No change of versions is known to mend it.{looking}"]] if hopeless else [])
    lead = "The smallest mend" if answer.problems else "The nearest stack that works"
    leaves = f", which leaves {count(len(mend.leaves), 'problem')} to a workaround" if mend.leaves else ""
    changes = f": {', '.join(mend.changes)}" if mend.holds else ""
    changes += f". First remove from the file: {'; '.join(mend.removes)}" if mend.removes else ""
    return Section(f"{lead} ({mend.basis}){leaves}{changes}", [command_lines(mend.command)])


def _caveats(answer: Answer, verbose: bool) -> list[Section]:
    def heading(flaw: Flaw) -> int:
        if flaw.applies in (Applies.YES, Applies.NO):
            return 0 if flaw.applies is Applies.YES else 4
        return 1 if flaw.by_default else 2 if flaw.applies else 3

    headings = (
        "Caveats in your code",
        "Caveats that need no unusual setting",
        "Caveats that may reach your code, by settings that it does not show",
        "Caveats for particular settings, the most harmful and common first",
        "Caveats that do not reach your code",
    )
    return [
        Section(
            text,
            [_flaw(each, verbose, number == 0) for each in answer.caveats if heading(each) == number],
            "caveat",
            most=0 if number == 4 or (answer.problems and number > 1) else _MOST_CAVEATS,
        )
        for number, text in enumerate(headings)
    ]


def _evidence(answer: Answer, verbose: bool) -> Iterator[str]:
    runs = [run for part in answer.evidence for run in part.measured]
    no_gpu = " None of it ran on a GPU." if runs and not any(run.hardware.is_a_real_gpu for run in runs) else ""
    parts = [part for part in answer.evidence if part.ground is not Ground.NOTHING]
    if tried := answer.installed:
        steps = f"The trial made {count(tried.imports, 'import')}{', and torch took a step' if tried.trained else ''}"
        did = f"installed {count(tried.packages, 'package')}" if tried.packages else "could not install it"
        yield f"Evidence: uv {did} on Python {tried.python}.{f' {steps}.' if tried.packages else ''}"
        if not verbose:
            return
    if verbose:
        yield from (f"Evidence for {label(part.asked)}: {_support(part, True)}." for part in parts)
        yield no_gpu
    elif len(parts) > 1:
        yield f"Evidence: {len(parts)} parts of this stack were judged one by one, and not together.{no_gpu}"
    elif parts and (answer.basis is Basis.MEASURED or not answer.problems):
        yield f"Evidence: {_support(parts[0], False)}."
    elif answer.problems:
        ran = [part for part in parts if part.ground is Ground.MEASURED and part.indicates is Verdict.WORKS]
        locked = f"Installed from their lock, {label(ran[0].asked)} did work" if ran else "Just this stack has not run"
        yield f"Evidence: recorded faults, and what the packages declare. {locked}."
    if answer.verdict is Verdict.UNKNOWN and answer.source and not tried:
        yield "To try this very file, add --install. To run the scenarios on it, add --run."


def _support(part: Support, verbose: bool) -> str:
    if part.ground is Ground.MEASURED:
        return "; ".join(run_in_words(run, verbose) for run in part.measured[: None if verbose else 1])
    runs = [f"{label(run.stack)}{f' ({run_in_words(run, True)})' if verbose else ''}" for run in part.measured]
    hardware = " and ".join(dict.fromkeys(run.hardware.label for run in part.measured)) or "CPU"
    return f"{_GROUNDS[part.ground]}, on {hardware}: {'; '.join([*runs, *map(label, part.probed)])}"


def run_in_words(run: Measurement, verbose: bool) -> str:
    """Such as "386 of 431 scenarios passed on CPU, 2026-12-27"."""
    passed = run.outcomes.get("passed", 0)
    skipped = {name: run.outcomes.get(name, 0) for name in ("unsupported", "needs-hardware", "error")}
    outcome = f"{passed} of {sum(run.outcomes.values()) - sum(skipped.values())} scenarios passed"
    facts = [run.date[:10] or "at an unknown date", *(["your own result"] if run.source == "own" else [])]
    facts += [CONTRIBUTED] if CONTRIBUTED in run.variant.split("_") else []
    facts += ["with stand-ins for CUDA"] if Evidence.CPU_STAND_IN in run.evidence else []
    if verbose:
        facts += [f"Python {run.python}" if run.python else "", run.target, run.variant]
        facts += [f"{number} {name}" for name, number in skipped.items() if number]
    said = outcome if run.status is Status.RAN else run.status.label
    return f"{said} on {run.hardware.label} ({', '.join(filter(None, facts))})"
