"""The Trainer's FSDP strategy against unsharded training in one process."""

from pathlib import Path

import pytest
import torch
from torch.distributed import fsdp

from torchmatrix import RunIf
from torchmatrix.kit.compare import ROUNDING, assert_close, from_every_rank
from torchmatrix.kit.lightning.adapter import pl
from torchmatrix.kit.lightning.fsdp import Kind, Precision, checkpoint_options
from torchmatrix.kit.lightning.instruments import just, read_checkpoint
from torchmatrix.kit.lightning.witness import fit
from torchmatrix.kit.models import loss_of, seeded
from torchmatrix.kit.reference import sgd
from torchmatrix.kit.sharded_model import Block, TwoBlocks, gather_weights, layers_of
from torchmatrix.kit.torch.adapter import require_bf16
from torchmatrix.kit.unsharded import everyones_batches, train_on_whole_batches

pytestmark = [
    RunIf(lightning=">=2.1", min_torch="2.0"),
    pytest.mark.ranks(2),
    pytest.mark.feature("fsdp"),
    pytest.mark.catches("doubled-gradients"),
]


class Sharded(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = seeded(TwoBlocks)
        self.layers = layers_of(self.net)

    def training_step(self, batch, batch_idx):
        self.log("loss", loss := loss_of(self.net, batch), on_step=False, on_epoch=True, sync_dist=True)
        return loss

    def configure_optimizers(self):
        return sgd(self.trainer.model.parameters())

    def on_train_end(self):
        self.held = sum(each.numel() for each in self.trainer.model.parameters())
        self.final = gather_weights(self.trainer.model, self.layers)


@pytest.fixture
def data(world):
    return everyones_batches(world, TwoBlocks.sample, size=16)


def train(world, data, strategy=None, **options):
    module, strategy = Sharded(), pl.strategies.FSDPStrategy(auto_wrap_policy={Block}, **(strategy or {}))
    return module, fit(world, module, just(data[world.rank]), strategy=strategy, accelerator="cuda", **options)


@pytest.mark.parametrize(
    ("strategy", "accumulate", "runs"),
    [
        pytest.param({}, 1, 4, id="default"),
        pytest.param({"sharding_strategy": "SHARD_GRAD_OP"}, 2, 4, id="accumulated"),
        pytest.param({"activation_checkpointing_policy": {Block}, "cpu_offload": False}, 1, 8, id="recomputed"),
    ],
)
def test_trainer_weights(world, data, strategy, accumulate, runs):
    module, _ = train(world, data, strategy, accumulate_grad_batches=accumulate)

    assert_close(
        module.final, train_on_whole_batches(world, TwoBlocks, data, accumulate).final, ROUNDING, "one process"
    )
    assert module.layers["0"].runs == runs
    assert module.held < 0.6 * sum(each.numel() for each in TwoBlocks().parameters())


@pytest.mark.feature("precision")
@pytest.mark.parametrize("way", ["precision", "policy"])
def test_trainer_in_bf16(world, data, way):
    require_bf16(world)
    policy = {"mixed_precision": fsdp.MixedPrecision(torch.bfloat16, torch.bfloat16, torch.bfloat16)}

    module, _ = train(world, data, policy if way == "policy" else {}, precision="bf16-mixed")

    assert module.layers["0"].dtypes["output"] == torch.bfloat16
    assert_close(
        module.final, train_on_whole_batches(world, TwoBlocks, data).final, Precision.BF16.tolerance, "one process"
    )


def test_trainer_clips_by_value_and_logs_the_mean_of_all_ranks(world, data):
    model, losses = seeded(TwoBlocks).to(world.device), []
    optimizer = sgd(model.parameters())
    for batches in zip(*data):
        optimizer.zero_grad()
        losses.append(sum(loss_of(model, batch) for batch in batches) / len(batches))
        losses[-1].backward()
        torch.nn.utils.clip_grad_value_(model.parameters(), 0.02)
        optimizer.step()

    module, trainer = train(world, data, gradient_clip_val=0.02, gradient_clip_algorithm="value")

    actual = {**module.final, "loss": trainer.callback_metrics["loss"]}
    assert_close(actual, {**model.state_dict(), "loss": torch.stack(losses).mean()}, ROUNDING, "one process")


@pytest.mark.feature("checkpoints")
@pytest.mark.parametrize("form", Kind, ids=lambda kind: kind.value)
def test_trainer_resumes(world, data, form):
    strategy = checkpoint_options(world, form)
    train(world, data, strategy, callbacks=[pl.callbacks.ModelCheckpoint("saved", "first")])
    torch.distributed.barrier()

    module, _ = train(world, data, strategy, max_epochs=2, ckpt_path="saved/first.ckpt")

    assert_close(
        module.final, train_on_whole_batches(world, TwoBlocks, [2 * own for own in data]).final, ROUNDING, "one process"
    )
    if form is Kind.FULL:
        saved = {
            name.removeprefix("net."): each for name, each in read_checkpoint("saved/first.ckpt")["state_dict"].items()
        }
        assert_close(saved, train_on_whole_batches(world, TwoBlocks, data).final, ROUNDING, "one process")


@pytest.mark.ranks(2, nodes=2)
@pytest.mark.feature("checkpoints", "launch")
def test_trainer_shards_on_two_nodes_resume_once_they_are_brought_together(world, data, node_path, monkeypatch):
    """With no shared disk each node keeps its own shard, and only the first has the index of them all."""
    monkeypatch.chdir(node_path)
    strategy = checkpoint_options(world, Kind.SHARDED)
    train(world, data, strategy)[1].save_checkpoint("first.ckpt")

    files = from_every_rank(sorted(file.name for file in Path("first.ckpt").iterdir()))
    assert files == [[".metadata", "__0_0.distcp", "meta.pt"], ["__1_0.distcp"]]
    for name in files[1 - world.node]:
        Path("first.ckpt", name).write_bytes(Path(f"../node-{1 - world.node}/first.ckpt", name).read_bytes())
    torch.distributed.barrier()
    module, _ = train(world, data, strategy, max_epochs=2, ckpt_path="first.ckpt")

    assert_close(
        module.final, train_on_whole_batches(world, TwoBlocks, [2 * own for own in data]).final, ROUNDING, "one process"
    )
