"""A fault of each kind, planted at a known step and rank, is found there."""

import shutil
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def _script(tmp_path):
    shutil.copy(Path(__file__).with_name("planted.py"), tmp_path)


OTHER_KINDS = ["initial-weights", "mode", "random-state", "learning-rate", "update", "buffers"]


@pytest.mark.parametrize(
    "what", ["data", "gradients", *(pytest.param(kind, marks=pytest.mark.weekly) for kind in OTHER_KINDS)]
)
def test_a_planted_fault_is_found_where_it_is(compare, what):
    status, answer = compare("--", "python", "planted.py", what)

    assert (status, answer["verdict"]) == (1, "different")
    first = answer["first"]
    assert (first["step"], first["rank"], first["what"]) == (1 if what == "initial-weights" else 3, 1, what)


def test_nan_on_one_side_is_never_rounding(compare, tmp_path):
    status, answer = compare("--out=page", "--", "python", "planted.py", "nan")

    assert (status, answer["first"]["step"], answer["first"]["what"]) == (1, 3, "gradients")
    assert "NaN" in answer["first"]["detail"]
    assert "DIFFERENT from step 3" in (tmp_path / "page/index.html").read_text()


def test_the_last_bits_are_rounding(compare):
    status, answer = compare("--", "python", "planted.py", "rounding")

    assert (status, answer["verdict"], answer["first"]) == (0, "rounding", None)


def test_a_fault_beyond_the_steps_is_said_to_be_unseen(compare):
    status, answer = compare("--steps=2", "--", "python", "planted.py", "gradients")

    assert (status, answer["verdict"], answer["steps"]) == (0, "same", 2)
    assert "The steps after 2" in answer["not_seen"][0]
