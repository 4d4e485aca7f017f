"""What goes wrong only on several nodes. Each node works in a folder of its own, as on a disk that is not shared."""

from pathlib import Path

import pytest

from torchmatrix import RunIf
from torchmatrix.kit.compare import assert_same_on_every_rank, from_every_rank, weights_of
from torchmatrix.kit.lightning.adapter import launch_fabric, pl
from torchmatrix.kit.lightning.instruments import StepCounter, counts_in
from torchmatrix.kit.lightning.witness import Witness, fit, numbers

pytestmark = [RunIf(lightning=True), pytest.mark.feature("launch")]
on_two_nodes = pytest.mark.parametrize(
    "per_node", [pytest.param(n, id=f"{n}-on-each", marks=pytest.mark.ranks(2 * n, nodes=2)) for n in (1, 2)]
)


@pytest.fixture(autouse=True)
def _on_its_own_disk(_surroundings, node_path, monkeypatch):
    monkeypatch.chdir(node_path)


@on_two_nodes
@pytest.mark.catches("every-rank-is-the-first-of-its-node", "batches-seen-twice")
@pytest.mark.parametrize("on_each_node", [True, False], ids=["each-node", "once"])
def test_data_is_prepared_before_any_rank_reads_it(world, per_node, on_each_node):
    class Data(pl.LightningDataModule):
        prepared = 0

        def prepare_data(self):
            self.prepared += 1
            Path("rows").write_text("8")

        def setup(self, stage):
            self.found = Path("rows").exists()

        def train_dataloader(self):
            return numbers(8)

    data, module = Data(), Witness()
    data.prepare_data_per_node = on_each_node

    fit(world, module, data)

    has_it = on_each_node or world.node == 0
    assert (data.prepared, data.found) == (int(has_it and world.local_rank == 0), has_it)
    assert sorted(n for own in from_every_rank(module.samples[0]) for n in own) == list(range(8))
    assert_same_on_every_rank(weights_of(module))


@on_two_nodes
@pytest.mark.feature("checkpoints")
@pytest.mark.catches("every-node-writes")
def test_only_the_first_rank_of_all_writes_and_every_rank_knows_the_best(world, per_node, tmp_path):
    class OwnDisk(pl.plugins.TorchCheckpointIO):
        def save_checkpoint(self, *arguments, **options):
            Path(f"saved-by-{world.rank}").touch()
            super().save_checkpoint(*arguments, **options)

    saver, logger = pl.callbacks.ModelCheckpoint("saved", "{step}", monitor="score"), pl.loggers.CSVLogger("logs")
    loaders, module = (numbers(2 * world.size), numbers(world.size)), StepCounter([3.0, 1.0, 2.0])

    trainer = fit(world, module, *loaders, max_epochs=3, callbacks=[saver], logger=logger, plugins=[OwnDisk()])

    trainer.strategy.barrier()
    first = world.node == 0
    assert [file.name for file in Path().glob("saved-by-*")] == ["saved-by-0"] * first
    assert (counts_in("saved"), len(list(Path().rglob("metrics.csv")))) == (({"step=4": 4}, 1) if first else ({}, 0))
    assert (Path(saver.best_model_path).stem, float(saver.best_model_score)) == ("step=4", 1)


@on_two_nodes
@pytest.mark.catches("every-rank-is-the-first-of-its-node")
def test_fabric_knows_its_place(world, per_node):
    fabric = launch_fabric(world)

    assert (fabric.global_rank, fabric.local_rank, fabric.node_rank) == (world.rank, world.local_rank, world.node)
    assert (fabric.world_size, fabric.device) == (world.size, world.device)
    assert fabric.all_gather(float(world.rank)).tolist() == list(range(world.size))
