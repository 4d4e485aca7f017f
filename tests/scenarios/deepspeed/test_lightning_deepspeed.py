"""Lightning's DeepSpeed strategy against one process that trains on the whole batch."""

import deepspeed
import pytest
from deepspeed_adapter import config_for, whole_weights

from torchmatrix import RunIf
from torchmatrix.kit.compare import ROUNDING, assert_close
from torchmatrix.kit.emulation import begin_stand_in
from torchmatrix.kit.models import Mlp, loss_of, seeded
from torchmatrix.kit.planting import wrap
from torchmatrix.kit.reference import sgd
from torchmatrix.kit.unsharded import everyones_batches, train_on_whole_batches

pytestmark = [
    RunIf(deepspeed=True, lightning=">=2.1"),
    pytest.mark.ranks(2),
    pytest.mark.feature("zero"),
    pytest.mark.catches("doubled-gradients"),
]


@pytest.fixture
def pl(world, monkeypatch, record_property):
    """The strategy insists on CUDA, so on the CPU its check is set aside."""
    from torchmatrix.kit.lightning.adapter import fabric_package, pl

    if begin_stand_in(world, record_property, "DeepSpeed"):
        for package in (pl, fabric_package):
            monkeypatch.setattr(package.strategies.deepspeed, "CUDAAccelerator", package.accelerators.CPUAccelerator)
            monkeypatch.setattr(package.strategies.deepspeed, "_validate_device_index_selection", lambda devices: None)
        # It also names its GPU by an index, which the CPU lacks.
        wrap(monkeypatch, deepspeed, "initialize", lambda initialize, args, **options: initialize(**options))
    return pl


def fit_with(pl, world, data, stage, strategy=None, factor=1, **options):
    from torchmatrix.kit.lightning.instruments import just
    from torchmatrix.kit.lightning.witness import fit

    class Learner(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = seeded(Mlp)

        def training_step(self, batch, batch_idx):
            return factor * loss_of(self.net, batch)

        def configure_optimizers(self):
            return sgd(self.parameters())

        def on_train_end(self):
            self.final = whole_weights(self.net)

    module = Learner()
    fit(
        world,
        module,
        just(data[world.rank]),
        strategy=pl.strategies.DeepSpeedStrategy(**(strategy or {"config": config_for(stage)})),
        **options,
    )
    return module.final


@pytest.mark.parametrize(("stage", "factor"), [(1, 1), (3, 1), (2, 2)], ids=["1", "3", "2-with-the-loss-multiplied"])
def test_the_trainer_accumulates(pl, world, stage, factor):
    data = everyones_batches(world, Mlp.sample)

    final = fit_with(pl, world, data, stage, factor=factor, accumulate_grad_batches=2)

    assert_close(final, train_on_whole_batches(world, Mlp, data, 2).final, ROUNDING, "one process")


@pytest.mark.feature("checkpoints")
@pytest.mark.parametrize("stage", [2, 3])
def test_the_trainer_resumes(pl, world, stage):
    data = everyones_batches(world, Mlp.sample)
    fit_with(pl, world, data, stage, callbacks=[pl.callbacks.ModelCheckpoint("saved", "first")])

    final = fit_with(pl, world, data, stage, max_epochs=2, ckpt_path="saved/first.ckpt")

    assert_close(final, train_on_whole_batches(world, Mlp, [2 * own for own in data]).final, ROUNDING, "one process")


ARGUMENTS = {
    "stage-1": {"stage": 1, "contiguous_gradients": False, "overlap_comm": False, "reduce_scatter": False},
    "stage-3": {"stage": 3, "allgather_partitions": False, "sub_group_size": 100, "remote_device": "cpu"},
    "no-zero": {"zero_optimization": False, "zero_allow_untested_optimizer": False},
}
SIZES = {"allgather_bucket_size": 1000, "reduce_bucket_size": 1000, "logging_batch_size_per_gpu": 4}


@pytest.mark.catches("clipping-ignored")
@pytest.mark.parametrize("name", ARGUMENTS)
def test_the_trainer_clips_with_a_strategy_that_is_set_up_by_arguments(pl, world, name):
    data = everyones_batches(world, Mlp.sample)

    final = fit_with(pl, world, data, None, {**ARGUMENTS[name], **SIZES}, gradient_clip_val=0.1)

    assert_close(final, train_on_whole_batches(world, Mlp, data, max_norm=0.1).final, ROUNDING, "one process")


@pytest.mark.parametrize("name", [*ARGUMENTS, "config"])
def test_fabric(pl, world, name):
    from torchmatrix.kit.lightning.adapter import fabric_package, launch_fabric

    options = {"config": config_for(2)} if name == "config" else {**ARGUMENTS[name], **SIZES}
    fabric, net = launch_fabric(world, strategy=fabric_package.strategies.DeepSpeedStrategy(**options)), seeded(Mlp)
    data, (model, optimizer) = everyones_batches(world, Mlp.sample), fabric.setup(net, sgd(net.parameters()))

    for batch in data[world.rank]:
        optimizer.zero_grad()
        fabric.backward(loss_of(model, batch))
        optimizer.step()

    assert_close(whole_weights(net), train_on_whole_batches(world, Mlp, data).final, ROUNDING, "one process")
