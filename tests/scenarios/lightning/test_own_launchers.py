"""Each way to start ranks. A launch is slow, so each checks ranks, seed, data, training and what comes back."""

import functools
import os
import runpy
import sys
from pathlib import Path

import pytest
import torch

from torchmatrix import RunIf
from torchmatrix.kit.compare import assert_close, weights_of
from torchmatrix.kit.lightning import fabric_script
from torchmatrix.kit.lightning.adapter import fabric_package, pl, placement, run_in_fabric
from torchmatrix.kit.lightning.launched import EXPECTED_WEIGHTS, RECIPE, CheckEachRank, train_and_check
from torchmatrix.kit.lightning.recipes import PLATEAU_SCORES, History, make_net
from torchmatrix.kit.lightning.trainer_run import Learner, fit
from torchmatrix.kit.versions import needs_hardware

pytestmark = [RunIf(lightning=True), pytest.mark.feature("launch"), pytest.mark.catches("dropped-optimizer-step")]

own = pytest.mark.ranks(2, launcher="own", timeout=300)
each_launcher = pytest.mark.parametrize(
    "strategy",
    [
        pytest.param("ddp", id="subprocess", marks=[own, RunIf(standalone=True)]),
        pytest.param("ddp_spawn", id="spawn", marks=own),
        pytest.param("ddp_fork", id="fork", marks=own),
        pytest.param("ddp_notebook", id="notebook", marks=own),
    ],
)


@each_launcher
def test_trainer(world, strategy):
    check_trainer(world, strategy)


@each_launcher
def test_fabric(world, strategy):
    check_fabric(world, strategy)


@pytest.mark.ranks(2, launcher="torchrun", init=False, timeout=300)
def test_torchrun(world):
    require_a_gpu_for_each_rank(world)
    check_trainer(world, "ddp")
    check_fabric(world, "ddp")


@own
@RunIf(lightning=">=1.9")
def test_fabric_run(world, monkeypatch):
    """The script asks for nothing. Its ranks, its strategy and its precision come from the command line."""
    accelerator = placement(world)["accelerator"]
    options = [f"--accelerator={accelerator}", "--devices=2", "--strategy=ddp", "--precision=64"]
    script = [fabric_script.__file__, str(world.gpus)]
    monkeypatch.setattr(sys, "argv", ["fabric", *options, f"--main-port={os.environ['MASTER_PORT']}", *script])

    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_module(f"{fabric_package.__name__}.cli", run_name="__main__")

    assert Path(EXPECTED_WEIGHTS).exists(), "the script did not reach its end"


def slurm_variables(world):
    tasks = {"NTASKS": world.size, "NTASKS_PER_NODE": world.size, "PROCID": world.rank, "LOCALID": world.rank}
    job = {"JOB_NAME": "train", "JOB_ID": 1, "NODEID": 0, "NODELIST": "127.0.0.1"}
    return {f"SLURM_{name}": str(value) for name, value in {**tasks, **job}.items()}


@pytest.mark.ranks(2, init=False)
@pytest.mark.parametrize("library", ["trainer", "fabric"])
def test_as_slurm_tasks(world, monkeypatch, library):
    """There is no srun here: the ranks get its variables, and none of torchrun's."""
    require_a_gpu_for_each_rank(world)
    for name in ("RANK", "LOCAL_RANK", "GROUP_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"):
        monkeypatch.delenv(name)
    for name, value in slurm_variables(world).items():
        monkeypatch.setenv(name, value)

    {"trainer": check_trainer, "fabric": check_fabric}[library](world, "ddp")


def require_a_gpu_for_each_rank(world):
    if 0 < world.gpus < world.size:
        needs_hardware("needs a GPU for each rank (Lightning takes one for each of the launcher's tasks)")


def check_trainer(world, strategy):
    module = Learner(RECIPE, make_net(world, RECIPE), History())
    saver = pl.callbacks.ModelCheckpoint("checkpoints")
    pl.seed_everything(7)

    trainer = fit(world, module, strategy=strategy, callbacks=[CheckEachRank(world), saver], enable_checkpointing=True)

    assert trainer.callback_metrics["score"] == PLATEAU_SCORES[-1]
    if world.rank == 0:
        expected = torch.load(EXPECTED_WEIGHTS)
        assert_close(weights_of(module.net), expected, what="what rank 0 trained")
        saved = torch.load(saver.best_model_path, map_location="cpu")["state_dict"]
        assert_close({name.removeprefix("net."): value for name, value in saved.items()}, expected)
    seeds = [Path(f"seed-{rank}").read_text() for rank in range(world.size)]
    assert seeds == ["7"] * world.size, "the seed did not reach every rank"


def check_fabric(world, strategy):
    net = make_net(world, RECIPE)

    returned = run_in_fabric(functools.partial(train_and_check, world), net, strategy=strategy, **placement(world))

    assert returned == world.size
