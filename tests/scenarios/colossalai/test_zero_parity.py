"""ColossalAI's ZeRO optimizer: its stages against each other, and against torch's DDP."""

import dataclasses
import functools

import pytest
import torch

from torchmatrix import RunIf
from torchmatrix.kit.colossalai.adapter import bytes_behind, stored_gradients
from torchmatrix.kit.colossalai.models import Checkpointing, Nested, Repeated, ResNet18
from torchmatrix.kit.colossalai.recipe import ZeroRecipe, assert_same_run, train
from torchmatrix.kit.colossalai.reference import with_torch_ddp
from torchmatrix.kit.colossalai.sides import with_zero
from torchmatrix.kit.compare import EXACT, assert_same_on_every_rank, from_every_rank
from torchmatrix.kit.reference import adam, sgd

pytestmark = [
    RunIf(colossalai=True),
    pytest.mark.ranks(2),
    pytest.mark.feature("zero"),
    pytest.mark.usefixtures("stand_in"),
]

models = pytest.mark.parametrize("model", [Repeated, ResNet18, Nested], ids=lambda model: model.__name__.lower())
overlaps = pytest.mark.parametrize("overlap", [False, True], ids=["serial", "overlap"])
checkpointings = pytest.mark.parametrize(
    "checkpointing",
    [
        pytest.param(Checkpointing.OFF, id="plain"),
        pytest.param(Checkpointing.REENTRANT, id="reentrant", marks=pytest.mark.feature("activation-checkpointing")),
    ],
)
halves = pytest.mark.parametrize(
    "dtype", [pytest.param(torch.float16, id="fp16"), pytest.param(torch.bfloat16, id="bf16")]
)

# fp16 against fp32, as a fraction of the fp32 norm. fp16 keeps 11 bits, so each layer adds up to 5e-4.
# Measured: up to 0.16% in the small models, and 0.28% in the ResNet's outputs.
FP16_ERROR = 0.005
# Rounding tips some of the ResNet's ReLUs, which switches whole paths of its backward pass, and batch norm over few
# values magnifies that. Plain torch differs as much. A doubled or a lost gradient gives 1.
FP16_RESNET_BACKWARD_ERROR = 0.4
# Half, and room for padding, or for the releases that deal out whole parameters.
ONE_RANKS_SHARE = 0.55
# The ResNet takes several buckets. The small models fit in one, as a repeated layer does at the default size.
BUCKETS = {"reduce_bucket_size": 10_000}


@checkpointings
@overlaps
@models
@pytest.mark.catches("stage-2-off-by-a-little")
def test_stage_2_equals_stage_1(world, model, overlap, checkpointing):
    recipe = ZeroRecipe(model, adam, steps=2, checkpointing=checkpointing)

    first, second = (train(with_zero(world, recipe, stage, overlap, **BUCKETS), recipe.data(world)) for stage in (1, 2))

    assert_same_run(second, first, EXACT, "stage 1")


@checkpointings
@overlaps
@models
@pytest.mark.catches("skipped-all-reduce", "doubled-gradients", "stale-shard")
def test_matches_ddp(world, model, overlap, checkpointing):
    for optimizer in (sgd, adam):
        recipe = ZeroRecipe(model, optimizer, steps=2, checkpointing=checkpointing)
        zero = with_zero(world, recipe, 1, overlap, **BUCKETS)

        expected = train(with_torch_ddp(world, recipe), recipe.data(world))
        actual = train(zero, recipe.data(world))

        assert_same_run(actual, expected, recipe.tolerance, f"DDP with {optimizer.__name__}")
        assert_recomputes(zero.module, recipe)


@pytest.mark.feature("activation-checkpointing")
@pytest.mark.catches("skipped-all-reduce")
def test_a_repeated_layer_under_non_reentrant_checkpointing_matches_ddp(world):
    recipe = ZeroRecipe(Repeated, checkpointing=Checkpointing.NON_REENTRANT)
    zero = with_zero(world, recipe, stage=2, overlap=True, **BUCKETS)

    expected = train(with_torch_ddp(world, recipe), recipe.data(world))
    actual = train(zero, recipe.data(world))

    assert_same_run(actual, expected, recipe.tolerance, "DDP")
    assert_recomputes(zero.module, recipe)
    assert_same_on_every_rank(actual.final)


@halves
@models
@pytest.mark.feature("precision")
@pytest.mark.catches("doubled-gradients", "stage-2-off-by-a-little")
def test_half_precision_matches_ddp_in_the_same_dtype(world, model, dtype):
    for optimizer in (sgd, adam):
        recipe = ZeroRecipe(model, optimizer, dtype, steps=2)

        expected = train(with_torch_ddp(world, recipe), recipe.data(world))
        first, second = (train(with_zero(world, recipe, stage, overlap=True), recipe.data(world)) for stage in (1, 2))

        assert {output.dtype for output in first.outputs.values()} == {dtype}
        assert_same_run(first, expected, recipe.tolerance, f"DDP with {optimizer.__name__}")
        assert_same_run(second, first, EXACT, "stage 1")


@models
@pytest.mark.feature("precision")
@pytest.mark.catches("doubled-gradients", "dropped-optimizer-step")
def test_fp16_is_close_to_fp32_ddp(world, model, record_property):
    # One step: later ones start from other weights, and would measure the model's sensitivity.
    # A long one, or the change in the weights would be lost in their own rounding.
    recipe = ZeroRecipe(model, functools.partial(torch.optim.SGD, lr=1.0), torch.float16, steps=1)

    actual = train(with_zero(world, recipe, stage=2), recipe.data(world))
    expected = train(with_torch_ddp(world, dataclasses.replace(recipe, dtype=torch.float32)), recipe.data(world))

    errors = {
        "outputs": relative_error(flat(actual.outputs), flat(expected.outputs)),
        "gradients": relative_error(flat(actual.gradients), flat(expected.gradients)),
        "weights": relative_error(*(flat(run.final) - flat(run.initial) for run in (actual, expected))),
    }
    record_property("relative_error", errors)
    for name, error in errors.items():
        allowed = FP16_RESNET_BACKWARD_ERROR if model is ResNet18 and name != "outputs" else FP16_ERROR
        assert error <= allowed, f"the {name} differ from fp32 DDP by {error:.1%}"


@pytest.mark.parametrize("stage", [1, 2], ids="stage{}".format)
@pytest.mark.catches("unpartitioned-state")
def test_optimizer_state_is_partitioned(world, stage):
    recipe = ZeroRecipe(ResNet18, adam, steps=1)
    zero = with_zero(world, recipe, stage)

    train(zero, recipe.data(world))

    assert_partitioned([state["exp_avg"] for state in zero.optimizer.optim.state.values()], zero.module)


@overlaps
@pytest.mark.catches("unpartitioned-gradients")
def test_stage_2_partitions_the_gradients(world, overlap):
    recipe = ZeroRecipe(ResNet18, steps=1)
    zero = with_zero(world, recipe, 2, overlap)

    zero.forward_and_backward(*recipe.data(world))

    on_the_model = [weight.grad for weight in zero.module.parameters() if weight.grad is not None]
    assert_partitioned(on_the_model + stored_gradients(zero.optimizer), zero.module)


def assert_recomputes(module, recipe):
    passes = 1 if recipe.checkpointing is Checkpointing.OFF else 2
    assert module.block_runs == passes * recipe.steps * len(module.blocks)


def assert_partitioned(tensors, module):
    whole = sum(weight.numel() * weight.element_size() for weight in module.parameters())
    shares = from_every_rank(bytes_behind(tensors) / whole)
    assert max(shares) <= ONE_RANKS_SHARE, f"a rank holds {max(shares):.0%} of the whole"
    assert sum(shares) >= 0.999, f"the ranks together hold only {sum(shares):.0%} of the whole"


def flat(tensors):
    return torch.cat([tensors[name].double().flatten() for name in sorted(tensors)])


def relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())
