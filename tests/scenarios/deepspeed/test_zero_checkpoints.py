"""A run that is saved, built anew and loaded must go on as one that never stopped."""

import pytest
from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint
from deepspeed_adapter import STAGES, engine_for, train, whole_weights

from torchmatrix import RunIf
from torchmatrix.kit.compare import ROUNDING, assert_close
from torchmatrix.kit.models import Mlp
from torchmatrix.kit.unsharded import everyones_batches, train_on_whole_batches

pytestmark = [RunIf(deepspeed=True), pytest.mark.ranks(2), pytest.mark.feature("checkpoints")]

WARM_UP = {"type": "WarmupLR", "params": {"warmup_min_lr": 0.01, "warmup_max_lr": 0.1, "warmup_num_steps": 4}}


@pytest.fixture
def data(world):
    return everyones_batches(world, Mlp.sample)


@pytest.mark.catches("optimizer-never-loaded")
@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("options", [{}, {"scheduler": WARM_UP}], ids=["constant-rate", "warm-up"])
def test_a_resumed_run_equals_an_unbroken_one(world, data, stage, options):
    unbroken, resumed = (engine_for(world, stage, seed=seed, **options) for seed in (0, 1))
    train(unbroken, data[world.rank][:2])
    unbroken.save_checkpoint("saved", client_state={"epoch": 7})
    train(unbroken, data[world.rank][2:])

    _, own = resumed.load_checkpoint("saved")
    train(resumed, data[world.rank][2:])

    assert_close(whole_weights(resumed.module), whole_weights(unbroken.module), what="the unbroken run")
    assert (own["epoch"], resumed.global_steps) == (7, 4)


@pytest.mark.catches("doubled-gradients")
@pytest.mark.parametrize("stage", STAGES[1:])
def test_the_shards_join_into_a_plain_state_dict(world, data, stage):
    engine = engine_for(world, stage)
    train(engine, data[world.rank])

    engine.save_checkpoint("saved")

    joined = get_fp32_state_dict_from_zero_checkpoint("saved")
    assert_close(joined, train_on_whole_batches(world, Mlp, data).final, ROUNDING, "one process")
