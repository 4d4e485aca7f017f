"""Changes to a script: each fault is found, and no harmless one is taken for a fault. changes.py has them."""

import shutil
from pathlib import Path

import pytest

from own_code import answer_of, torchmatrix

# The setup, the change, and what differs first. A change that starts with "2:" runs on two ranks.
FAULTS = [
    ("bf16", "own-ascent", "update"),
    ("-", "frozen-average", "saved"),
    ("dropout", "evaluates-in-train-mode", "outputs"),
    ("-", "2:summed", "gradients"),
    ("bf16", "sgd", "update"),
    ("bf16+fine-tuning", "no-decay", "update"),
    ("bf16", "lost-state", "update"),
    ("autocast", "smoothing", "gradients"),
    ("autocast", "faint-smoothing", "gradients"),
    ("-", "beta", "update"),
    ("gelu", "tanh-gelu", "gradients"),
    ("-", "eps", "gradients"),
    ("-", "late-clipping", "gradients"),
    ("-", "lost-gradient", "gradients"),
    ("no-evaluation", "zeroed", "saved"),
    ("-", "empty", "saved"),
    ("-", "unsaved", "saved"),
    ("-", "truncated", "saved"),
    ("-", "other-scale", "outputs"),
    ("-", "half-evaluated", "outputs"),
    ("no-training+unsaved", "eps", "outputs"),
    ("-", "one-step-less", "update"),
    ("-", "bf16", "initial-weights"),
    ("-", "autocast", "gradients"),
    ("-", "dropout", "gradients"),
    ("scaler", "overflow", "data"),
    ("-", "reassociated+frozen-average", "saved"),
    ("-", "reassociated+late-clipping", "gradients"),
    ("-", "renamed+smoothing", "gradients"),
    ("-", "2:same-share", "data"),
    ("batch-norm", "2:", "gradients"),
    ("dropout", "2:", "random-state"),
    ("-", "2:fsdp+summed", "gradients"),
]
HARMLESS = [
    ("batch-norm", "renamed"),
    ("bf16", "accumulated"),
    ("-", "2:"),
    ("set", "reassociated"),
    ("-", "renamed"),
    ("batch-norm", "reassociated"),
    ("bf16", "reassociated"),
    ("bf16", "foreach"),
    ("autocast", "reassociated"),
    ("autocast", "accumulated"),
    ("autocast", "own-loss"),
    ("-", "accumulated"),
    ("only-the-model", "two-optimizers"),
    ("only-the-model", "in-backward"),
    ("-", "scaler"),
    ("-", "smaller-batches"),
    ("-", "other-file"),
    ("set", "-"),
    ("dropout", "reassociated"),
    ("no-training", "reassociated"),
    ("autocast", "2:"),
    ("unsaved", "2:fsdp"),
    ("-", "renamed+foreach+accumulated"),
]
NEWER_TORCH = "torch=2.13.0"  # for FSDP2, and the gradient scaler on a CPU


def cases(rows, usual):
    """The first few run every time. All run weekly, and also through saved records."""
    return [
        pytest.param(*row, saved, marks=() if place < usual and not saved else pytest.mark.weekly)
        for saved in (False, True)
        for place, row in enumerate(rows)
    ]


@pytest.fixture
def change(activated, tmp_path):
    shutil.copy(Path(__file__).with_name("changes.py"), tmp_path)

    def run(setup, change, saved=False):
        launcher = "torchrun --standalone --nproc_per_node=2" if change.startswith("2:") else "python"
        old, new = f"python changes.py {setup}", f"{launcher} changes.py {setup} {change.removeprefix('2:')}"
        sides = [NEWER_TORCH] * 2 if "fsdp" in new or "scaler" in new else []
        arguments = [*sides, "--new-command", new, "--", *old.split()]
        if saved:
            for file, command in (("old.json", old), ("new.json", new)):
                torchmatrix(tmp_path, "compare", *sides, "--save", file, "--", *command.split())
            arguments = ["old.json", "new.json"]
        done = torchmatrix(tmp_path, "compare", "--json", *arguments)
        runs = sum(line.startswith(("OLD,", "NEW,")) for line in done.stderr.splitlines())
        return done.returncode, answer_of(done), runs

    return run


@pytest.mark.parametrize(("setup", "fault", "what", "saved"), cases(FAULTS, usual=4))
def test_a_fault_is_found(change, setup, fault, what, saved):
    status, answer, _ = change(setup, fault, saved)

    assert (status, answer["verdict"]) == (1, "different"), answer["summary"]
    assert answer["first"]["what"] == what, answer["summary"]


@pytest.mark.parametrize(("setup", "harmless", "saved"), cases(HARMLESS, usual=3))
def test_a_harmless_change_is_no_fault(change, setup, harmless, saved):
    status, answer, _ = change(setup, harmless, saved)

    assert (status, answer["first"]) == (0, None), answer["summary"]


def test_a_set_of_labels_is_the_same_in_two_runs(change):
    _, answer, runs = change("set", "-")

    assert (answer["verdict"], runs) == ("same", 2)


def test_a_keyword_is_named_with_both_values_in_four_runs(change):
    _, answer, runs = change("keyword", "other-keyword")

    summary = " ".join(answer["summary"])
    assert runs <= 4 and "divisor is 1 in OLD, and 1.25 in NEW" in summary, summary
    assert "Loss: " in summary and "Gradient norm: " in summary


def test_the_first_module_that_differs_is_named_with_its_class(change):
    _, answer, _ = change("-", "eps")

    assert answer["first"]["module"] == "norm" and "norm (LayerNorm)" in " ".join(answer["summary"])
