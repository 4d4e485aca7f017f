"""Lightning's DeepSpeed strategy against one process that trains on the whole batch."""

import pytest
from deepspeed_adapter import STAGES, config_for, whole_weights

from torchmatrix import RunIf
from torchmatrix.kit.compare import ROUNDING, assert_close
from torchmatrix.kit.emulation import begin_stand_in
from torchmatrix.kit.models import Mlp, loss_of, seeded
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
    from torchmatrix.kit.lightning.adapter import pl

    if begin_stand_in(world, record_property, "DeepSpeed"):
        monkeypatch.setattr(pl.strategies.deepspeed, "CUDAAccelerator", pl.accelerators.CPUAccelerator)
        monkeypatch.setattr(pl.strategies.deepspeed, "_validate_device_index_selection", lambda devices: None)
    return pl


def fit_with(pl, world, data, stage, **options):
    from torchmatrix.kit.lightning.instruments import just
    from torchmatrix.kit.lightning.probe import fit

    class Learner(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = seeded(Mlp)

        def training_step(self, batch, batch_idx):
            return loss_of(self.net, batch)

        def configure_optimizers(self):
            return sgd(self.parameters())

        def on_train_end(self):
            self.final = whole_weights(self.net)

    module = Learner()
    fit(
        world,
        module,
        just(data[world.rank]),
        strategy=pl.strategies.DeepSpeedStrategy(config=config_for(stage)),
        **options,
    )
    return module.final


@pytest.mark.parametrize("stage", STAGES[1:])
def test_the_trainer_accumulates(pl, world, stage):
    data = everyones_batches(world, Mlp.sample)

    final = fit_with(pl, world, data, stage, accumulate_grad_batches=2)

    assert_close(final, train_on_whole_batches(world, Mlp, data, 2).final, ROUNDING, "one process")


@pytest.mark.feature("checkpoints")
@pytest.mark.parametrize("stage", [2, 3])
def test_the_trainer_resumes(pl, world, stage):
    data = everyones_batches(world, Mlp.sample)
    fit_with(pl, world, data, stage, callbacks=[pl.callbacks.ModelCheckpoint("saved", "first")])

    final = fit_with(pl, world, data, stage, max_epochs=2, ckpt_path="saved/first.ckpt")

    assert_close(final, train_on_whole_batches(world, Mlp, [2 * own for own in data]).final, ROUNDING, "one process")
