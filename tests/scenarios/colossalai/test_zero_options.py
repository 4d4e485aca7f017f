"""What a training script adds to the ZeRO optimizer, alone and in every pair, against plain torch."""

import pytest
import torch

from torchmatrix import RunIf
from torchmatrix.kit.colossalai.models import Frozen, Unused
from torchmatrix.kit.colossalai.recipe import ZeroRecipe, assert_same_run, train
from torchmatrix.kit.colossalai.reference import with_torch_ddp
from torchmatrix.kit.colossalai.sides import with_zero
from torchmatrix.kit.compare import assert_close, gradients_of
from torchmatrix.kit.models import loss_of
from torchmatrix.kit.pairwise import covering_rows

pytestmark = [
    RunIf(colossalai=True),
    pytest.mark.ranks(2),
    pytest.mark.feature("zero"),
    pytest.mark.usefixtures("stand_in"),
]

OPTIONS = {
    "accumulation": {"accumulate": 2},
    "no_sync": {"accumulate": 2, "no_sync": True},
    "clipping": {"max_norm": 0.25},
    "scheduler": {"schedule": True},
    "groups": {"first_group": 2},
    "group_of_one": {"first_group": 1},
    "frozen": {"model": Frozen},
    "unused": {"model": Unused},
    "fp16": {"dtype": torch.float16},
    "bf16": {"dtype": torch.bfloat16},
}
FAULTS = {"clipping": "clipping-ignored", "scheduler": "hyperparameters-frozen", "groups": "hyperparameters-frozen"}
CASES = [
    *("accumulation", "no_sync", "clipping", "scheduler", "groups", "group_of_one", "frozen", "unused"),
    *("accumulation+clipping", "accumulation+groups", "accumulation+fp16", "no_sync+clipping", "no_sync+unused"),
    *("no_sync+fp16", "clipping+groups", "clipping+unused", "clipping+fp16", "clipping+bf16"),
    *("scheduler+groups", "groups+frozen", "groups+unused", "unused+fp16"),
]
AXES = [
    ("one batch", "accumulation", "no_sync"),
    ("unclipped", "clipping"),
    ("constant rate", "scheduler"),
    ("one group", "groups"),
    ("all trained", "frozen", "unused"),
    ("fp32", "fp16", "bf16"),
]
CASES += [
    "+".join(name for name in row if name in OPTIONS)
    for row in covering_rows(AXES, beyond=[names.split("+") for names in CASES])
]


def case(names):
    options = {key: value for name in names.split("+") for key, value in OPTIONS[name].items()}
    faults = [FAULTS[name] for name in names.split("+") if name in FAULTS] or ["skipped-all-reduce"]
    marks = [pytest.mark.catches(*faults), *([pytest.mark.feature("precision")] if "dtype" in options else [])]
    return pytest.param(ZeroRecipe(**options), id=names, marks=marks)


@pytest.mark.parametrize("recipe", [case(names) for names in CASES])
def test_matches_ddp(world, recipe):
    expected = train(with_torch_ddp(world, recipe), recipe.data(world))

    # Gradients are reduced after backward in the first, and from hooks in the second. Stage 2 has no no_sync.
    for stage, overlap in ((1, False), (1 if recipe.no_sync else 2, True)):
        actual = train(with_zero(world, recipe, stage, overlap), recipe.data(world))

        assert_same_run(actual, expected, recipe.tolerance, f"DDP (stage {stage}, {overlap=})")


@pytest.mark.parametrize(
    "setting",
    [
        pytest.param({"cpu_offload": True}, id="cpu_offload"),
        pytest.param({"master_weights": False}, id="no_master_weights"),
        pytest.param({"reduce_bucket_size": 32}, id="bucket_smaller_than_a_shard"),
    ],
)
@pytest.mark.catches("stale-shard")
def test_a_setting_leaves_the_result_alone(world, setting):
    recipe = ZeroRecipe()

    expected = train(with_torch_ddp(world, recipe), recipe.data(world))
    actual = train(with_zero(world, recipe, stage=2, **setting), recipe.data(world))

    assert_same_run(actual, expected, recipe.tolerance, "DDP")


@pytest.mark.catches("no-sync-ignored")
def test_no_sync_keeps_the_gradients_local(world):
    recipe = ZeroRecipe(steps=1)
    (batch,) = recipe.data(world)
    zero, alone = with_zero(world, recipe, stage=1, overlap=True), recipe.build().to(world.device)

    loss_of(alone, batch).backward()
    with zero.no_sync():
        zero.forward_and_backward(batch)

    assert_close(gradients_of(zero.module), gradients_of(alone), what="this rank alone")


@pytest.mark.catches("zero-grad-ignored")
def test_zero_grad_discards_a_backward_pass(world):
    recipe = ZeroRecipe()
    unwanted, *data = recipe.data(world)
    zero = with_zero(world, recipe, stage=1)

    zero.forward_and_backward(unwanted)
    zero.optimizer.zero_grad()

    assert_same_run(train(zero, data), train(with_torch_ddp(world, recipe), data), recipe.tolerance, "DDP")


@pytest.mark.catches("dropped-optimizer-step")
def test_the_model_may_clear_the_gradients(world):
    recipe = ZeroRecipe()
    zero = with_zero(world, recipe, stage=1)

    for batch in recipe.data(world):
        zero.model.zero_grad()
        zero.forward_and_backward(batch)
        zero.optimizer.step()

    expected = train(with_torch_ddp(world, recipe), recipe.data(world))
    assert_close(zero.weights(), expected.final, recipe.tolerance, "DDP")


@pytest.mark.feature("precision")
@pytest.mark.catches("overflow-ignored")
def test_an_overflow_on_one_rank_skips_the_step_on_all(world):
    recipe = ZeroRecipe(dtype=torch.float16)
    first, (inputs, labels), last = recipe.data(world)
    overflowing = (inputs * 1e9 if world.rank == 1 else inputs, labels)

    expected = train(with_torch_ddp(world, recipe), [first, last])
    actual = train(with_zero(world, recipe, stage=2), [first, overflowing, last])

    assert_close(actual.final, expected.final, recipe.tolerance, "DDP without that batch")


@pytest.mark.feature("precision")
@pytest.mark.catches("doubled-gradients")
def test_a_growing_loss_scale_leaves_the_result_alone(world):
    recipe = ZeroRecipe(dtype=torch.float16, steps=2)

    expected = train(with_torch_ddp(world, recipe), recipe.data(world))
    actual = train(with_zero(world, recipe, stage=1, growth_interval=1), recipe.data(world))

    assert_same_run(actual, expected, recipe.tolerance, "DDP")


@pytest.mark.feature("precision")
@pytest.mark.catches("doubled-gradients")
def test_a_capped_loss_scale_leaves_the_result_alone(world):
    recipe = ZeroRecipe(dtype=torch.float16, steps=2)
    zero = with_zero(world, recipe, stage=1, growth_interval=1, max_scale=recipe.loss_scale)

    expected = train(with_torch_ddp(world, recipe), recipe.data(world))

    assert_same_run(train(zero, recipe.data(world)), expected, recipe.tolerance, "DDP")
