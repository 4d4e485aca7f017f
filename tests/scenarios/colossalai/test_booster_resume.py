"""Booster's checkpoints: a run that is saved, loaded into a new model and continued, against an unbroken one."""

import dataclasses
import functools

import pytest
import torch

from torchmatrix import RunIf
from torchmatrix.kit.colossalai.adapter import loss_scale
from torchmatrix.kit.colossalai.models import Frozen, Repeated, Unused
from torchmatrix.kit.colossalai.recipe import ZeroRecipe, assert_same_run, train
from torchmatrix.kit.colossalai.sides import Plugin, with_booster
from torchmatrix.kit.compare import EXACT, Training, assert_close, assert_trained
from torchmatrix.kit.reference import adam

pytestmark = [
    RunIf(colossalai=True),
    pytest.mark.ranks(2),
    pytest.mark.feature("checkpoints"),
    pytest.mark.usefixtures("stand_in"),
]

scheduled = functools.partial(ZeroRecipe, optimizer=adam, steps=4, schedule=True)
layouts = pytest.mark.parametrize("sharded", [False, True], ids=["whole", "sharded"])


def resumed_and_unbroken(world, recipe, plugin, folder, sharded=False, keep_scale=False, **options):
    """The last two steps of each."""
    *before, second_last, last = recipe.data(world)
    unbroken = with_booster(world, recipe, plugin, **options)
    start = train(unbroken, before)
    assert_trained(Training(start.initial, start.final))
    unbroken.save(folder, sharded)
    if keep_scale:
        recipe = dataclasses.replace(recipe, loss_scale=loss_scale(unbroken.optimizer))
    resumed = with_booster(world, recipe, plugin, seed=1, **options)
    resumed.load(folder)
    return train(resumed, [second_last, last]), train(unbroken, [second_last, last])


@layouts
@pytest.mark.parametrize("plugin", Plugin, ids=lambda plugin: plugin.value)
@pytest.mark.catches("checkpoint-loses-a-tensor", "optimizer-not-restored", "scheduler-not-restored")
def test_resumes_exactly(world, tmp_path, plugin, sharded):
    resumed, unbroken = resumed_and_unbroken(world, scheduled(Repeated), plugin, tmp_path, sharded)

    assert_same_run(resumed, unbroken, EXACT, "the unbroken run")


@layouts
@pytest.mark.parametrize(
    "recipe", [scheduled(first_group=2), scheduled(Frozen), scheduled(Unused)], ids=["groups", "frozen", "unused"]
)
@pytest.mark.catches("optimizer-not-restored")
def test_zero_resumes_exactly_with(world, tmp_path, recipe, sharded):
    resumed, unbroken = resumed_and_unbroken(world, recipe, Plugin.ZERO_2, tmp_path, sharded)

    assert_same_run(resumed, unbroken, EXACT, "the unbroken run")


@pytest.mark.feature("precision")
@pytest.mark.parametrize("exactly", [False, True], ids=["to_rounding", "exactly"])
@pytest.mark.catches("optimizer-not-restored")
def test_zero_resumes_in_fp16(world, tmp_path, exactly):
    recipe = ZeroRecipe(dtype=torch.float16, steps=4)

    resumed, unbroken = resumed_and_unbroken(world, recipe, Plugin.ZERO_1, tmp_path)

    assert_close(resumed.final, unbroken.final, EXACT if exactly else recipe.tolerance, "the unbroken run")


@pytest.mark.feature("precision")
@pytest.mark.catches("optimizer-not-restored")
def test_zero_resumes_with_its_loss_scale(world, tmp_path):
    assert_resumes_after_overflows(world, tmp_path, keep_scale=False)


@pytest.mark.feature("precision")
@pytest.mark.catches("optimizer-not-restored")
def test_zero_resumes_with_a_loss_scale_kept_by_hand(world, tmp_path):
    assert_resumes_after_overflows(world, tmp_path, keep_scale=True)


def assert_resumes_after_overflows(world, folder, keep_scale):
    # As with the plugin's default of 2**32, the first steps overflow, until the scale has come down.
    recipe = ZeroRecipe(dtype=torch.float16, steps=8, loss_scale=2.0**20)

    resumed, unbroken = resumed_and_unbroken(world, recipe, Plugin.ZERO_1, folder, keep_scale=keep_scale, hysteresis=1)

    assert_trained(Training(unbroken.initial, unbroken.final))
    assert_close(resumed.final, unbroken.final, recipe.tolerance, "the unbroken run")


@pytest.mark.parametrize("plugin", [Plugin.DDP, Plugin.ZERO_2], ids=lambda plugin: plugin.value)
@pytest.mark.catches("checkpoint-loses-a-tensor")
def test_a_saved_model_loads_in_plain_torch(world, tmp_path, plugin):
    recipe = ZeroRecipe()
    boosted, plain = with_booster(world, recipe, plugin), recipe.build(seed=1)
    trained = train(boosted, recipe.data(world))

    boosted.save(tmp_path)
    plain.load_state_dict(torch.load(tmp_path / "model", map_location="cpu"))

    assert_close(plain.state_dict(), trained.final, what="the model that was saved")
