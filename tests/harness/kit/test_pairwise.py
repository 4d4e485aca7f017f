import itertools
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchmatrix.kit.pairwise import covering_rows


def axes_of(*sizes):
    return [[f"{axis}.{option}" for option in range(size)] for axis, size in enumerate(sizes)]


def pairs_across(axes):
    return [pair for first, second in itertools.combinations(axes, 2) for pair in itertools.product(first, second)]


@given(st.lists(st.integers(1, 4), min_size=2, max_size=6), st.data())
def test_every_allowed_pair_meets_and_no_other(sizes, data):
    axes = axes_of(*sizes)
    apart = [pair for pair in pairs_across([axis[1:] for axis in axes]) if data.draw(st.integers(0, 4)) == 4]

    rows = covering_rows(axes, apart)

    assert all(len(row) == len(axes) and all(option in axis for option, axis in zip(row, axes)) for row in rows)
    assert {pair for row in rows for pair in itertools.combinations(row, 2)} == set(pairs_across(axes)) - set(apart)


@given(st.lists(st.integers(1, 4), min_size=2, max_size=6), st.data())
def test_rows_that_run_anyway_are_completed(sizes, data):
    axes = axes_of(*sizes)
    given_rows = data.draw(st.lists(st.tuples(*map(st.sampled_from, axes)), max_size=4))
    without_defaults = [[option for option in row if not option.endswith(".0")] for row in given_rows]

    added = covering_rows(axes, beyond=without_defaults)

    assert {pair for row in given_rows + added for pair in itertools.combinations(row, 2)} == set(pairs_across(axes))
    assert covering_rows(axes, beyond=without_defaults + added) == []


def test_rows_are_far_fewer_than_pairs():
    assert len(covering_rows(axes_of(*[3] * 10))) <= 20  # for 405 pairs, and 59,049 combinations


def test_rows_do_not_depend_on_the_hash_seed():
    axes = axes_of(4, 3, 3, 2, 4, 2)
    code = f"from torchmatrix.kit.pairwise import covering_rows; print(covering_rows({axes}, [('0.1', '1.2')]))"

    printed = {
        subprocess.check_output([sys.executable, "-B", "-c", code], env={"PYTHONHASHSEED": seed}, text=True).strip()
        for seed in "123"
    }

    assert printed == {str(covering_rows(axes, [("0.1", "1.2")]))}


@pytest.mark.parametrize(
    ("axes", "apart", "message"),
    [
        ([["a", "b"], ["c", "b"]], [], "name of its own"),
        ([["a", "b"], ["c", "d"]], [("a", "d")], "other than defaults"),
        ([["a", "b"], ["c", "d"]], [("b", "typo")], "typo"),
    ],
)
def test_a_mistake_in_the_options_is_refused(axes, apart, message):
    with pytest.raises(ValueError, match=message):
        covering_rows(axes, apart)
