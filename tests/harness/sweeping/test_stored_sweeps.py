"""What `diff` makes of stored sweeps, with the shipped known issues."""

import pytest

from torchmatrix.results.changes import FOLDER, Coverage, Found, Sweep

OWN = ("--no-published", "--results", "own")
ENDS_EPOCH = """
import pytorch_lightning as pl, torch
class Net(pl.LightningModule):
    def on_train_batch_start(self, batch, index): return -1
    def configure_optimizers(self): return torch.optim.lr_scheduler.StepLR(None, 1)
"""
RATE = Found("lightning/trainer", "rate", "0.1", "0.08", ("scheduler=by-epoch",), script=ENDS_EPOCH)


def side(version):
    return f"torch=2.13.0 lightning={version}"


@pytest.fixture
def store(ask):
    def write(old, new, *found, not_shrunk=0):
        sides = [{"torch": "2.13.0", "pytorch-lightning": version} for version in (old, new)]
        coverage = Coverage("lightning/trainer", 9, 1, not_shrunk, 3, 3)
        sweep = Sweep(*sides, ({}, {}), "2027-01-01", 0, 20, 1.0, (coverage,), found)
        return ask.root / ask.write(f"own/{FOLDER}/{sweep.file_name}", sweep.as_text())

    return write


def test_a_mend_is_no_break_and_the_way_back_is_one(ask, store):
    store("2.5.6", "2.6.0", RATE)

    up, down = (ask.json("diff", *map(side, two), *OWN) for two in (("2.5.6", "2.6.0"), ("2.6.0", "2.5.6")))

    (change,) = up.changes
    assert (up.status, change["known_issue"], change["wrong_side"]) == (0, "short-epoch-skips-scheduler", "OLD")
    assert change["what"].endswith("with scheduler=by-epoch, a change in the learning rate: 0.1 in OLD, 0.08 in NEW")
    assert change["script"] == ENDS_EPOCH
    assert (down.status, down.changes[0]["wrong_side"]) == (1, "NEW")
    assert "0.08 in OLD, 0.1 in NEW" in down.changes[0]["what"]


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        ("2.5.5", "2.5.6", RATE),  # both have the issue
        ("2.5.6", "2.6.0", Found("lightning/trainer", "rate", "1", "2", script="import torch")),  # no trigger
        ("2.5.6", "2.6.0", Found("lightning/trainer", "files", "1", "2", script=ENDS_EPOCH)),  # it shows otherwise
    ],
)
def test_a_known_issue_explains_only_its_own_change(ask, store, old, new, found):
    store(old, new, found)

    answer = ask.json("diff", side(old), side(new), *OWN)

    assert (answer.status, answer.changes[0]["known_issue"]) == (1, None)


def test_the_steps_between_two_releases_add_up_and_those_not_swept_are_named(ask, store):
    for old, new in (("2.4.0", "2.5.0"), ("2.5.0.post0", "2.5.1"), ("2.5.6", "2.6.0"), ("2.6.0", "2.6.1")):
        store(old, new, RATE)

    answer = ask.json("diff", side("2.4.0"), side("2.6.0"), *OWN)

    assert sorted(each["new"]["pytorch-lightning"] for each in answer.changes) == ["2.5.0", "2.5.1", "2.6.0"]
    assert answer.not_swept == ["lightning 2.5.1 to 2.5.6"]


def test_no_change_is_good_only_if_all_was_compared(ask, store):
    store("2.5.0", "2.5.1", Found("lightning/trainer", "weights", set_aside="rounding"))
    store("2.5.1", "2.5.2", not_shrunk=1)

    statuses = [ask.run("diff", side("2.5.0"), side(new), *OWN).status for new in ("2.5.1", "2.5.2", "2.5.3")]

    assert statuses == [0, 3, 3]


@pytest.mark.parametrize(
    "saved", [lambda text: text.replace("\n", "\r\n").encode(), lambda text: text.encode("utf-16"), str.encode]
)
def test_a_file_that_was_saved_again_reads_the_same(ask, store, saved):
    file = store("2.5.6", "2.6.0", RATE)
    file.write_bytes(saved(file.read_text() + "\n"))

    assert ask.json("diff", side("2.5.6"), side("2.6.0"), *OWN).changes[0]["script"] == ENDS_EPOCH


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: text[:-30],
        lambda text: text.replace('"format":1', '"format":2'),
        lambda text: text.replace('"2.5.6"', '"five"'),
        lambda text: "[" * 100_000,
    ],
)
def test_a_damaged_file_is_named(ask, store, damage):
    file = store("2.5.6", "2.6.0", RATE)
    file.write_text(damage(file.read_text()))

    done = ask.run("diff", side("2.5.6"), side("2.6.0"), *OWN)

    assert done.status == 2 and f"{file.name} is not a sweep" in done.text


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("--tries=5", side("2.5.6"), side("2.6.0")), "Add that"),
        (("--run", "", side("2.6.0")), "A side is empty"),
        (("--run", "torch='2", side("2.6.0")), "is not a side"),
        (("--run", "torch=2.13 peft=0.17", side("2.6.0")), "exact version"),
        (("--run", side("2.6.0"), "gone/lib-1.0-py3-none-any.whl"), "There is no"),
        (("--run", side("2.6.1"), side("2.6.2")), "compromised"),
    ],
)
def test_bad_input_is_refused_before_anything_is_installed(ask, arguments, said):
    done = ask.run("diff", *arguments)

    assert done.status == 2 and said in done.text, done.text


def test_of_many_weights_the_first_that_differs_is_shown(ask, store):
    store("2.5.0", "2.5.1", Found("lightning/trainer", "weights", "[[0.5, -1e-05], [2.0]]", "[[0.5, 0.25], [3.0]]"))

    (change,) = ask.json("diff", side("2.5.0"), side("2.5.1"), *OWN).changes

    assert change["what"].endswith("the weights: [... -1e-05 ...] in OLD, [... 0.25 ...] in NEW")
