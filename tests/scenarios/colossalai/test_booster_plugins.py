"""Booster's DDP, ZeRO and Gemini plugins against plain torch."""

import functools

import pytest
import torch

from torchmatrix import RunIf
from torchmatrix.kit.colossalai.adapter import Booster, gemini, plugins
from torchmatrix.kit.colossalai.models import Nested, Unused
from torchmatrix.kit.colossalai.recipe import ZeroRecipe, assert_same_run, train
from torchmatrix.kit.colossalai.reference import with_torch_ddp
from torchmatrix.kit.colossalai.sides import Plugin, with_booster
from torchmatrix.kit.colossalai.stand_in import redirect_amp
from torchmatrix.kit.compare import Training, assert_close, assert_same_training, assert_trained, weights_of
from torchmatrix.kit.models import loss_of
from torchmatrix.kit.reference import sgd, wrap_in_ddp

pytestmark = [RunIf(colossalai=True), pytest.mark.ranks(2), pytest.mark.usefixtures("stand_in")]

ddp, zero, precision = (pytest.mark.feature(name) for name in ("ddp", "zero", "precision"))
clipped = functools.partial(ZeroRecipe, max_norm=0.25, schedule=True, first_group=2)


@pytest.mark.parametrize(
    ("plugin", "recipe"),
    [
        pytest.param(Plugin.DDP, ZeroRecipe(Unused), id="ddp-unused", marks=ddp),
        pytest.param(Plugin.DDP, clipped(), id="ddp-clipping", marks=[ddp, pytest.mark.catches("clipping-ignored")]),
        pytest.param(Plugin.DDP, ZeroRecipe(accumulate=2, no_sync=True), id="ddp-no_sync", marks=ddp),
        pytest.param(Plugin.ZERO_1, ZeroRecipe(accumulate=2, no_sync=True), id="zero1-no_sync", marks=zero),
        pytest.param(Plugin.ZERO_2, clipped(), id="zero2-clipping", marks=zero),
        pytest.param(Plugin.ZERO_1, clipped(dtype=torch.float16), id="zero1-fp16", marks=[zero, precision]),
        pytest.param(Plugin.ZERO_2, clipped(dtype=torch.bfloat16), id="zero2-bf16", marks=[zero, precision]),
    ],
)
@pytest.mark.catches("doubled-gradients")
def test_matches_ddp(world, plugin, recipe):
    actual = train(with_booster(world, recipe, plugin), recipe.data(world))
    expected = train(with_torch_ddp(world, recipe), recipe.data(world))

    assert {output.dtype for output in actual.outputs.values()} == {recipe.dtype}
    assert_same_run(actual, expected, recipe.tolerance, "DDP")


@zero
@pytest.mark.catches("stale-shard")
def test_overlapping_the_all_gather_matches_ddp(world):
    recipe = ZeroRecipe()

    actual = train(with_booster(world, recipe, Plugin.ZERO_1, overlap_allgather=True), recipe.data(world))
    expected = train(with_torch_ddp(world, recipe), recipe.data(world))

    # The last step's weights may still be on their way. Each forward pass has waited for those before it.
    assert_close(actual.outputs, expected.outputs, recipe.tolerance, "DDP")
    assert_close(actual.gradients, expected.gradients, recipe.tolerance, "DDP")


@ddp
@precision
@pytest.mark.catches("autocast-off", "clipping-ignored")
def test_mixed_precision_with_clipping_matches_torch_amp(world, monkeypatch):
    redirect_amp(world, monkeypatch)
    recipe = ZeroRecipe(max_norm=0.25)
    ours, theirs = recipe.build(), recipe.build()
    initial = weights_of(ours)

    reference, plain, scaler = wrap_in_ddp(world, theirs), sgd(theirs.parameters()), torch.cuda.amp.GradScaler()
    for batch in recipe.data(world):
        plain.zero_grad()
        with torch.autocast(world.device.type, torch.float16):
            loss = loss_of(reference, batch)
        scaler.scale(loss).backward()
        scaler.unscale_(plain)
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), recipe.max_norm)
        scaler.step(plain)
        scaler.update()

    booster = Booster(mixed_precision="fp16", plugin=plugins.TorchDDPPlugin())
    model, optimizer, *_ = booster.boost(ours, sgd(ours.parameters()))
    for batch in recipe.data(world):
        optimizer.zero_grad()
        booster.backward(loss_of(model, batch), optimizer)
        optimizer.clip_grad_by_norm(recipe.max_norm)
        optimizer.step()

    assert model(batch[0]).dtype is torch.float16
    assert_same_training(Training(initial, weights_of(ours)), Training(initial, weights_of(theirs)), what="torch's AMP")


@RunIf(min_cuda_gpus=2)
@zero
@pytest.mark.ranks(2, timeout=900)  # the first use compiles Adam's kernels
@pytest.mark.parametrize("offload", [False, True], ids=["on_the_gpu", "offloaded"])
@pytest.mark.catches("doubled-gradients")
def test_gemini_matches_ddp(world, offload):
    # Gemini takes only Adam. With so large an epsilon its steps follow the scale of the gradients, as SGD's do.
    settings = {"lr": 0.05, "eps": 0.5}
    recipe = ZeroRecipe(Nested, functools.partial(torch.optim.Adam, **settings), torch.float16)
    model, optimizer = gemini(world, recipe.build, offload, recipe.loss_scale, **settings)

    for batch in recipe.data(world):
        optimizer.zero_grad()
        optimizer.backward(loss_of(model, batch))
        optimizer.step()

    expected = train(with_torch_ddp(world, recipe), recipe.data(world))
    assert_trained(Training(expected.initial, expected.final), recipe.tolerance)
    assert_close(model.state_dict(only_rank_0=False), expected.final, recipe.tolerance, "DDP")
