"""Runs inside a cell, for test_compare.py."""

import math

import pytest
import torch

from torchmatrix.kit.colossalai.recipe import ZeroRecipe
from torchmatrix.kit.colossalai.reference import require_dtype
from torchmatrix.kit.compare import Training, assert_close, assert_same_on_every_rank, assert_same_training
from torchmatrix.ranks.world import World
from torchmatrix.results.record import Gap


def tensors(**values):
    return {name: torch.tensor(value, dtype=torch.float64) for name, value in values.items()}


def gap_of(*arguments, compare=assert_close, match=None, **options):
    with pytest.raises(AssertionError, match=match) as raised:
        compare(*arguments, **options)
    return getattr(raised.value, "gap", None)


def test_the_tolerance_itself_is_allowed_and_nothing_above_it():
    assert assert_close(tensors(a=[0.5]), tensors(a=[0.0]), 0.5) == 0.5
    assert gap_of(tensors(a=[math.nextafter(0.5, 1)]), tensors(a=[0.0]), 0.5).allowed == 0.5
    assert gap_of(tensors(a=[5e-324]), tensors(a=[0.0]), step=3) == Gap("a", 5e-324, 0, 3)


@pytest.mark.parametrize(("actual", "expected"), [(math.nan, 0), (0, math.nan), (math.nan, math.nan), (math.inf, 0)])
def test_no_tolerance_admits_what_is_not_finite(actual, expected):
    assert gap_of(tensors(a=[0, actual]), tensors(a=[0, expected]), 1e300).size is None


def test_a_worse_gap_does_not_hide_behind_the_first():
    assert gap_of(tensors(a=1, b=9), tensors(a=0, b=0), match="^a differs") == Gap("b", 9)
    assert gap_of(tensors(a=1, b=math.nan), tensors(a=0, b=0)) == Gap("b", None)
    assert gap_of(tensors(a=math.nan), tensors(a=0, b=0), match=r"missing \['b'\]") == Gap("a", None)


def test_shapes_are_not_broadcast():
    assert gap_of(tensors(a=[1]), tensors(a=[1, 1]), match=r"shape \(1,\), and \(2,\)") is None


def test_there_must_be_something_to_compare():
    assert gap_of({}, {}, match="nothing") is None


def test_a_relative_gap_is_a_fraction_of_the_largest_value():
    assert assert_close(tensors(a=[1, 101]), tensors(a=[0, 100]), 0.01, relative=True) == 0.01
    assert gap_of(tensors(a=[2e-9]), tensors(a=[1e-9]), 0.01, relative=True).size == pytest.approx(1)


def test_half_precision_is_not_rounded_before_it_is_compared():
    assert gap_of({"a": torch.ones(1).half()}, tensors(a=[1 + 1e-6])).size == pytest.approx(1e-6)


def test_two_runs_that_never_trained_do_not_agree():
    idle = Training(tensors(a=0), tensors(a=1e-7))

    assert gap_of(idle, idle, 1e-6, compare=assert_same_training, match="no weight moved") is None


@pytest.mark.ranks(2)
def test_ranks_that_differ_from_rank_0(world):
    if world.rank == 0:
        assert_same_on_every_rank(tensors(a=[0]))
    else:
        assert gap_of(tensors(a=[2]), compare=assert_same_on_every_rank, match="rank 0").size == 2


@pytest.mark.ranks(1)
def test_a_failure_that_is_recorded(world):
    assert_same_training(*(Training(tensors(a=0), tensors(a=1), [1, loss, 3]) for loss in (0.5, 0.25)))


def test_a_gpu_without_bf16_cannot_show_a_colossalai_recipe_in_bf16(monkeypatch):
    world, recipe = World(0, 2, gpus=2), ZeroRecipe(dtype=torch.bfloat16)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (8, 0))
    require_dtype(world, recipe)

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    with pytest.raises(pytest.skip.Exception, match="needs-hardware: needs native bf16"):
        require_dtype(world, recipe)
