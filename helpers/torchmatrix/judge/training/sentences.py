"""An answer of `compare` in words, for the terminal and the page alike."""

from __future__ import annotations

from collections.abc import Iterator

from torchmatrix.base.wording import count, label
from torchmatrix.judge.training.answer import Culprit, Likeness, SideSeen, TrainingAnswer
from torchmatrix.judge.training.kinds import Difference, What
from torchmatrix.judge.training.suspects import Suspect
from torchmatrix.matrix.known_issues import Harm

_MOST_SUSPECTS, _MOST_NAMES = 3, 4
_SAME_UP_TO_THERE = {
    What.DATA: "The weights were the same up to there.",
    What.MODE: "Weights and data were the same up to there.",
    What.RANDOM_STATE: "Weights, data and mode were the same up to there.",
    What.GRADIENTS: "Weights, data, mode and random state were the same up to there.",
    What.LEARNING_RATE: "Weights and gradients were the same up to there.",
    What.UPDATE: "Weights, gradients and learning rate were the same up to there.",
    What.BUFFERS: "Gradients and updates were the same up to there.",
    What.OUTPUTS: "The training was the same up to there.",
    What.SAVED: "The training was the same up to there.",
}


def headline(answer: TrainingAnswer) -> str:
    word, steps = answer.verdict.upper().replace("-", " "), count(answer.steps, "step")
    if answer.first:
        return f"{word} {_when(answer.first)}: {described(answer.first)}"
    scope = f"in the first {steps} ({answer.cut_short})" if answer.cut_short else f"in all {steps}"
    if answer.verdict is Likeness.SAME:
        what = f"weights, outputs and saved tensors agree bitwise {scope}"
        return f"{word}: {what if answer.steps else 'with no optimizer step, the outputs agree bitwise'}"
    if answer.verdict is Likeness.ROUNDING:
        return f"{word}: nothing differs by more than rounding does, {scope if answer.steps else 'in the outputs'}"
    return f"{word}: {answer.reason}"


def _when(difference: Difference) -> str:
    if not difference.what.is_between_steps:
        return f"from step {difference.step}"
    return f"after step {difference.step}" if difference.step else "before any step"


def explanation(answer: TrainingAnswer) -> Iterator[str]:
    if first := answer.first:
        detail = (
            first.detail if first.what is What.MODE else first.detail[:1].upper() + first.detail[1:]
        )  # a name leads
        measured = first.step and (first.tensor or first.what is What.LEARNING_RATE)
        same = _SAME_UP_TO_THERE.get(first.what) if measured else None
        yield " ".join(filter(None, [detail and f"{detail}.", same]))
    if answer.verdict is Likeness.ROUNDING:
        yield from _rounding(answer)
    for name, side in (("OLD", answer.old), ("NEW", answer.new)):
        if side.failure:
            yield f"{name}: {side.failure}{f' Its output is in {side.log}' if side.log else ''}"
            yield from side.explained if not answer.suspects else ()
    for number, suspect in enumerate(answer.suspects[:_MOST_SUSPECTS]):
        yield from _suspicion(suspect, likeliest=number == 0)
    yield from answer.clues
    packages_differ = (
        any(name not in answer.not_imported for name in answer.also_differs)
        or answer.old.imported != answer.new.imported
    )
    if (
        answer.first
        and packages_differ
        and answer.followed
        and not (answer.suspects or answer.bisect or answer.past_the_draws)
    ):
        yield "No known issue fits. --bisect finds the package and the release."
    if answer.past_the_draws:
        yield answer.past_the_draws
    for each in answer.later:
        yield f"Also {_when(each)}: {described(each)}{f' ({each.detail})' if each.detail else ''}."
    if answer.bisect:
        yield from _culprit(answer.bisect)


def described(difference: Difference) -> str:
    what, rank = difference.what, f"(rank {difference.rank})"
    amount = f", by {_percent(difference.size)}" if difference.size is not None else ""
    if what in (What.DATA, What.MODE, What.RANDOM_STATE):
        return f"the {what.replace('-', ' ')} {rank}{amount.replace(', by', ', which moves the gradients by')}"
    if what is What.SAVED:
        return f"the saved tensor {difference.tensor}".strip() + amount
    return f"the {what.replace('-', ' ')}{f' of {difference.tensor}' if difference.tensor else ''} {rank}{amount}"


def about_side(side: SideSeen) -> list[str]:
    """What it is, what it imported, and what it cost."""
    if not side.imported:
        return [side.asked]
    place = (
        f"{'stopped after ' * side.stopped}{count(side.steps, 'step')} on {count(side.ranks, 'rank')} ({side.device})"
    )
    time = f"{side.step_seconds * 1000:,.1f} ms a step" if side.step_seconds is not None else ""
    memory = f"peak memory {side.peak_memory / 1e6:,.0f} MB" if side.peak_memory else ""
    on_gpu = f"{side.peak_gpu_memory / 1e6:,.0f} MB on the GPU" if side.peak_gpu_memory else ""
    return [side.asked, f"imported {label(side.imported)}", ", ".join(filter(None, [place, time, memory, on_gpu]))]


def other_packages(answer: TrainingAnswer) -> str:
    used = {name: both for name, both in answer.also_differs.items() if name not in answer.not_imported}
    said = [f"{name} {old} -> {new}" for name, (old, new) in used.items() if old and new]
    groups = {
        "that only OLD has": [name for name, (_, new) in used.items() if not new],
        "that only NEW has": [name for name, (old, _) in used.items() if not old],
        "that Python did not import": answer.not_imported,
    }
    for which, names in groups.items():
        shown = ", ".join([*names[:_MOST_NAMES], *(["..."] if names[_MOST_NAMES:] else [])])
        said += [f"{count(len(names), 'package')} {which} ({shown})"] if names else []
    return f"Also differs: {'; '.join(said)}." if said else "No other package differs."


def _rounding(answer: TrainingAnswer) -> Iterator[str]:
    sized = [(gap.size, gap.tolerance) for gap in answer.gaps if gap.size is not None]
    if sized and (largest := max(sized))[0]:
        beyond = ", and shaking OLD's own weights gives as much there" if largest[0] > largest[1] else ""
        gap = f"{largest[0]:.1e}, for a tolerance of {largest[1]:.1e}"
        lead = "With NEW kept on OLD's weights" if answer.followed else "With each side left to itself"
        yield f"{lead}, the gradients' largest gap is {gap}{beyond * answer.followed}."
    last = [side.losses[-1] for side in (answer.old, answer.new) if side.losses]
    if (
        len(last) == 2
        and len(answer.old.losses) == len(answer.new.losses)
        and last[0]
        and last[1]
        and abs(last[0] - last[1]) > 0.01 * abs(last[0])
    ):
        cause = "the model magnifies rounding" if answer.followed else "compare them live, to be sure that is rounding"
        yield f"Left alone, the sides end at losses of {last[0]:.4g} and {last[1]:.4g}: {cause}."


def _suspicion(suspect: Suspect, likeliest: bool) -> Iterator[str]:
    issue, other = suspect.issue, "NEW" if suspect.side == "OLD" else "OLD"
    yield f"{'Likely cause' if likeliest else 'Or'}: {issue.title.rstrip('.')} ({issue.id}, in {suspect.side})."
    if likeliest:
        judgement = (
            "That was changed on purpose." if issue.harm is Harm.CHANGED else f"If so, {other} is the right one."
        )
        settings = " and ".join(f"{name}={value}" for name, value in suspect.settings.items())
        yield " ".join(filter(None, [judgement, settings and f"Your run has {settings}.", issue.workaround]))


def _culprit(culprit: Culprit) -> Iterator[str]:
    if culprit.package:
        yield f"Bisected: it begins with {culprit.package} {culprit.first_bad}. {culprit.last_good} does not show it."
    yield from culprit.notes


def _percent(size: float) -> str:
    return f"{size:.0%}" if size >= 0.1 else f"{size * 100:.2g}%"
