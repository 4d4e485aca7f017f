import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchmatrix.judge.observations import Noted, broken_rules, differences, repeats_in

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)
NOTES = st.lists(st.tuples(st.sampled_from(["weights", "logged", "saved", "hook on_start"]), VALUES), max_size=5)


def run(*notes, rank=0, error=""):
    return Noted("".join(f"noise[{rank}] {name}: {json.dumps(value)}\n" for name, value in notes), error)


def names(old, new):
    return [each.name for each in differences(old, new)]


@given(NOTES)
def test_a_run_does_not_differ_from_itself(notes):
    assert names(run(*notes), run(*notes)) == []


@given(NOTES, NOTES)
def test_whether_two_runs_differ_does_not_depend_on_their_order(one, other):
    assert bool(names(run(*one), run(*other))) == bool(names(run(*other), run(*one)))


@pytest.mark.parametrize(
    ("new", "found"),
    [
        ([1.0, 1e-3 + 1e-7], []),
        ([1.0, 2e-3], ["weights"]),
        ([1.0, float("nan")], ["weights"]),
        ([1.0, float("inf")], ["weights"]),
        ([1.0], ["weights"]),
    ],
)
def test_numbers_are_compared_on_the_scale_of_their_tensor(new, found):
    assert names(run(("weights", [1.0, 1e-3])), run(("weights", new))) == found


def test_what_alters_the_training_comes_first_and_in_the_order_of_the_run():
    old = run(("logged", 1), ("rate", 0.1), ("weights", 1.0))

    assert names(old, run(("logged", 2), ("rate", 0.2), ("weights", 2.0))) == ["rate", "weights", "logged"]


def test_a_key_in_a_saved_file_has_one_name_in_every_file():
    def saved(file, **content):
        return run(("saved", {file: {"library_version": file, **content}}))

    for file in ("last.ckpt", "logs/version_0/epoch=1-step=8.ckpt"):
        (found,) = differences(saved(file), saved(file, loops={"done": 1}))
        assert (found.name, found.tells_its_cause) == ("saved: *.ckpt.loops", True)


def test_an_error_on_one_side_stands_alone_and_on_both_is_no_answer():
    failed = run(error="ValueError: batch 3 is empty")

    assert names(run(("weights", 1.0)), failed) == ["error: ValueError: batch N is empty"]
    assert names(run(("weights", 1.0), error="KeyError: 1"), failed) == []


def test_hooks_that_swap_places_differ():
    first, second = ("hook on_a", 0), ("hook on_b", 0)

    assert names(run(first, second), run(second, first)) == ["hook order: on_a"]


def test_other_draws_repeat_alike_and_a_repeated_epoch_does_not():
    def epochs(*orders):
        return repeats_in(run(*(("samples", order) for order in orders)), "samples")

    up, down, mixed = list(range(8)), list(range(8))[::-1], [3, 0, 6, 1, 7, 2, 5, 4]
    assert epochs(up, down) == epochs(mixed, up)
    assert epochs(up, down) != epochs(mixed, mixed)
    assert epochs(up, down) != epochs(up, [*mixed[:-1], 3])


@pytest.mark.parametrize(("mean", "broken"), [(1.5, 0), (2.0, 0), (2.1, 1), (0.9, 1), (None, 0)])
def test_a_mean_lies_between_its_parts(mean, broken):
    assert len(broken_rules(run(("part of x", 1.0), ("part of x", 2.0), ("mean of x", mean)))) == broken
