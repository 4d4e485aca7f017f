"""The workarounds that known issues advise, where no other scenario is one. Each must pass in every release."""

import dataclasses
import shutil

import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler, Sampler

from torchmatrix import RunIf
from torchmatrix.kit.compare import assert_close, assert_same_on_every_rank, from_every_rank, weights_of
from torchmatrix.kit.lightning.adapter import launch_fabric, make_trainer, pl
from torchmatrix.kit.lightning.instruments import StepCounter, counts_in
from torchmatrix.kit.lightning.witness import Witness, fit, line, loss_on, numbers, trained_on
from torchmatrix.kit.reference import sgd

pytestmark = [RunIf(lightning=True), pytest.mark.ranks(1), pytest.mark.feature("trainer")]
steps = pytest.mark.catches("dropped-optimizer-step")
ModelCheckpoint = pl.callbacks.ModelCheckpoint


def assert_trained_on(world, module, windows):
    __tracebackhide__ = True
    assert_close(weights_of(module.layer), trained_on(world, windows), what="a plain loop")


@steps
def test_validation_between_windows_and_a_closure_with_gradients(world):
    class Enables(torch.optim.SGD):
        @torch.no_grad()
        def step(self, closure):
            with torch.enable_grad():
                closure()
            super().step()

    class Module(Witness):
        def configure_optimizers(self):
            return Enables(
                self.parameters(), **{key: sgd(self.parameters()).defaults[key] for key in ("lr", "momentum")}
            )

    fit(world, module := Module(), numbers(4), numbers(1), accumulate_grad_batches=2, val_check_interval=2)

    assert_trained_on(world, module, [[0, 1], [2, 3]])


@steps
def test_a_scheduler_stepped_before_an_epoch_is_cut_short(world):
    class CutsShort(StepCounter):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            self.schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)  # the Trainer is not given it
            return optimizer

        def on_train_batch_start(self, batch, batch_idx):
            if batch_idx == 1:
                self.schedule.step()
                return -1
            return None

    fit(world, module := CutsShort(), numbers(4), max_epochs=3)

    assert float(module.count) == 1 + 0.5 + 0.25


@pytest.mark.catches("never-stops-early")
def test_a_mode_set_before_each_batch_and_a_stop_taken_back(world):
    modes = []

    class Frozen(Witness):
        def on_train_batch_start(self, *_):
            self.layer.eval()

        def on_before_backward(self, loss):
            modes.append(self.layer.training)
            self.trainer.should_stop = self.batches == 2

    trainer = fit(world, module := Frozen(), numbers(2), numbers(1), max_epochs=2)
    assert trainer.global_step == 2
    trainer.should_stop = False
    trainer.fit(module, numbers(2), numbers(1))

    assert modes == [False] * 4 and trainer.global_step == 4


@pytest.mark.ranks(2)
@pytest.mark.catches("skipped-validation")
def test_early_stopping_on_a_synchronised_metric_with_weights_loaded_on_each_rank(world):
    class Stalls(Witness):
        def validation_step(self, batch, batch_idx):
            self.log("score", -float(min(self.current_epoch, 1 + world.rank)), sync_dist=True)

    module, other = Stalls(), Stalls()
    trainer = fit(
        world, module, numbers(2), numbers(2), max_epochs=9, callbacks=[pl.callbacks.EarlyStopping("score", patience=2)]
    )
    trainer.save_checkpoint("first.ckpt")
    trainer.strategy.barrier()
    torch.nn.init.constant_(other.layer.weight, world.rank)
    make_trainer(world).validate(other, numbers(2), ckpt_path="first.ckpt", verbose=False)

    assert len(module.samples) == 5
    assert_same_on_every_rank(weights_of(other))


@pytest.mark.ranks(2)
@pytest.mark.feature("ddp")
@pytest.mark.catches("skipped-all-reduce")
def test_fabric_through_forward_with_attributes_set_on_the_module(world):
    class Generator(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.temperature = line(), 1.0

        def generate(self, batch):
            return loss_on(self.layer, batch) * self.temperature

        def forward(self, batch):
            return self.generate(batch)

    fabric, module, plain = launch_fabric(world), Generator(), line().to(world.device)
    wrapped, samples = fabric.setup(module), torch.tensor([1, 5], device=world.device)
    wrapped.module.temperature = 2.0

    fabric.backward(wrapped(samples[world.rank]))
    (loss_on(plain, samples[0]) + loss_on(plain, samples[1])).backward()

    assert module.layer.weight.grad.item() == pytest.approx(plain.weight.grad.item())


class ByEpoch(Sampler):
    def __init__(self):
        self.epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return 2

    def __iter__(self):
        return iter([2 * self.epoch, 2 * self.epoch + 1])


@pytest.mark.ranks(2)
@pytest.mark.feature("data")
@pytest.mark.catches("every-rank-is-rank-0")
def test_a_custom_sampler_told_the_next_epoch_by_hand(world):
    sampler = ByEpoch()

    class Tells(Witness):
        def on_train_epoch_end(self):
            sampler.set_epoch(self.current_epoch + 1)

    fit(world, module := Tells(), numbers(6, sampler=sampler), max_epochs=3)

    assert [sorted(a + b) for a, b in zip(*from_every_rank(list(module.samples.values())))] == [[0, 1], [2, 3], [4, 5]]


@pytest.mark.ranks(2)
@pytest.mark.feature("data", "checkpoints")
@pytest.mark.catches("batches-seen-twice")
def test_a_distributed_sampler_told_the_epoch_as_its_loader_is_built(world):
    def shuffle(epoch):
        sampler = DistributedSampler(range(8), world.size, world.rank)
        sampler.set_epoch(epoch)
        return sampler

    class Builds(Witness):
        def train_dataloader(self):
            return numbers(8, 2, sampler=shuffle(self.current_epoch), num_workers=1 if self.current_epoch else 0)

    fit(world, Builds()).save_checkpoint("first.ckpt")
    torch.distributed.barrier()
    fit(world, resumed := Builds(), max_epochs=2, ckpt_path="first.ckpt")
    loader = launch_fabric(world).setup_dataloaders(DataLoader(range(8), 4, sampler=shuffle(0)))
    loader.sampler.set_epoch(0)

    assert resumed.samples == {1: list(shuffle(1))}
    assert next(iter(loader)).tolist() == list(shuffle(0))


@steps
@pytest.mark.feature("checkpoints")
def test_a_resume_in_double_precision_from_a_copy_with_the_real_optimizer(world):
    class SetsRate(Witness):
        def on_train_epoch_start(self):
            self.optimizers(use_pl_optimizer=False).param_groups[0]["lr"] = 0.1 / (1 + self.current_epoch)

    first, resumed, plain = SetsRate().double(), SetsRate().double(), line().to(world.device, torch.float64)
    loader = DataLoader(torch.arange(2, dtype=torch.float64))
    fit(world, first, loader, precision=64, callbacks=[ModelCheckpoint("saved", "{epoch}")])
    shutil.copy("saved/epoch=0.ckpt", "copy.ckpt")

    saver = ModelCheckpoint("other", "{epoch}")
    fit(world, resumed, loader, precision=64, max_epochs=2, callbacks=[saver], ckpt_path="copy.ckpt")

    optimizer = sgd(plain.parameters())
    for rate, batch in zip([0.1, 0.1, 0.05, 0.05], [*loader, *loader]):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        loss_on(plain, batch.to(world.device)).backward()
        optimizer.step()
    assert_close(weights_of(resumed.layer), weights_of(plain), what="a plain loop")


@pytest.mark.feature("checkpoints")
@steps
def test_fabric_with_states_saved_and_loaded_by_hand(world):
    def started():
        model = line()
        optimizer = sgd(model.parameters())
        return model, *fabric.setup(model, optimizer), torch.optim.lr_scheduler.StepLR(optimizer, 9)

    def step(wrapped, optimizer, scheduler, sample):
        optimizer.zero_grad()
        fabric.backward(loss_on(wrapped, torch.tensor([sample], device=world.device)))
        optimizer.step()
        scheduler.step()

    fabric = launch_fabric(world)
    model, wrapped, optimizer, scheduler = started()
    step(wrapped, optimizer, scheduler, 1)
    torch.save([each.state_dict() for each in (model, optimizer.optimizer, scheduler)], "first.pt")

    model, wrapped, optimizer, scheduler = started()
    for part, state in zip((model, optimizer.optimizer, scheduler), torch.load("first.pt", weights_only=False)):
        part.load_state_dict(state)
    step(wrapped, optimizer, scheduler, 2)

    assert scheduler.last_epoch == 2
    assert_close(weights_of(model), trained_on(world, [[1], [2]]), what="a plain loop")


@dataclasses.dataclass
class Tokenizer:
    words: int


class Configured(Witness):
    def __init__(self, setting):
        super().__init__()
        self.save_hyperparameters()


@steps
@RunIf(min_torch="2.4")
@pytest.mark.feature("checkpoints")
def test_a_class_that_is_allowed_may_be_a_hyperparameter(world):
    fit(world, Configured(Tokenizer(9)), numbers(2)).save_checkpoint("first.ckpt")
    torch.serialization.add_safe_globals([Tokenizer])

    fit(world, resumed := Configured(Tokenizer(9)), numbers(2), max_epochs=2, ckpt_path="first.ckpt")

    assert_trained_on(world, resumed, 2 * [[0], [1]])


@pytest.mark.feature("checkpoints")
@pytest.mark.catches("checkpoint-holds-other-weights")
def test_a_second_callback_keeps_the_last_step(world):
    savers = [ModelCheckpoint("best", "{step}", monitor="score"), ModelCheckpoint("last", "{step}")]

    fit(world, StepCounter([3.0, 1.0, 4.0]), numbers(1), numbers(1), max_epochs=3, callbacks=savers)

    assert (counts_in("best"), counts_in("last")) == ({"step=2": 2}, {"step=3": 3})
