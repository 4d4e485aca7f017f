"""torch.distributed.checkpoint: what is saved in one layout comes back, in the same layout or in another."""

import pytest

from torchmatrix import RunIf
from torchmatrix.kit.compare import ROUNDING, assert_close
from torchmatrix.kit.data import batches
from torchmatrix.kit.sharded_model import TwoBlocks
from torchmatrix.kit.torch.adapter import load_distributed, save_distributed, state_dicts
from torchmatrix.kit.torch.training import with_ddp, with_fsdp1, with_fsdp2
from torchmatrix.kit.unsharded import everyones_batches, train_unsharded

pytestmark = [
    pytest.mark.ranks(2),
    pytest.mark.feature("checkpoints"),
    pytest.mark.catches("checkpoint-loses-a-tensor"),
]

LAYOUTS = {"ddp": with_ddp, "fsdp1": with_fsdp1, "fsdp2": with_fsdp2}


def state_of(spread):
    return dict(zip(("model", "optimizer"), state_dicts.get_state_dict(spread.model, spread.optimizer)))


@RunIf(min_torch="2.0")
def test_replicated_weights_come_back(world, tmp_path):
    trained, restored = with_ddp(world), with_ddp(world, seed=1)
    trained.train(batches(world, TwoBlocks.sample))

    save_distributed(trained.model.state_dict(), tmp_path / "checkpoint")
    load_distributed(restored.model.state_dict(), tmp_path / "checkpoint")

    assert_close(restored.weights(), trained.weights(), what="what was saved")


@RunIf(min_torch="2.2")
@pytest.mark.parametrize(
    ("writer", "reader"),
    [
        ("ddp", "ddp"),
        ("fsdp1", "fsdp1"),
        ("fsdp1", "ddp"),
        *(pytest.param(*pair, marks=RunIf(min_torch="2.6")) for pair in [("fsdp2", "fsdp2"), ("fsdp1", "fsdp2")]),
    ],
)
def test_resumed_run_equals_an_unbroken_one(world, tmp_path, request, writer, reader):
    for layout in sorted({writer, reader} - {"ddp"}):
        request.getfixturevalue(f"{layout}_device")
    data = everyones_batches(world, TwoBlocks.sample)
    expected = train_unsharded(world, TwoBlocks, data)

    first = LAYOUTS[writer](world)
    first.train(data[world.rank][:2])
    save_distributed(state_of(first), tmp_path / "checkpoint")
    resumed = LAYOUTS[reader](world, seed=1)
    state = state_of(resumed)
    load_distributed(state, tmp_path / "checkpoint")
    state_dicts.set_state_dict(
        resumed.model, resumed.optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
    )

    assert_close(resumed.train(data[world.rank][2:]).final, expected.final, ROUNDING, "an unbroken run in one process")
