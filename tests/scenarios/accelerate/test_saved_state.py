"""A run that is saved, built anew and loaded must go on as one that never stopped."""

import random
from pathlib import Path

import pytest
import torch
from accelerate.utils import ProjectConfiguration, set_seed
from accelerate_adapter import accelerator_for, prepared, train_an_epoch

from torchmatrix import RunIf
from torchmatrix.kit.compare import assert_close, weights_of
from torchmatrix.kit.models import Mlp
from torchmatrix.kit.reference import adam, sgd
from torchmatrix.kit.unsharded import everyones_batches

pytestmark = [
    RunIf(accelerate=True),
    pytest.mark.ranks(2),
    pytest.mark.feature("checkpoints"),
    pytest.mark.catches("state-never-loaded"),
]


class Dropping(Mlp):
    def __init__(self):
        super().__init__()
        self.insert(2, torch.nn.Dropout(0.5))


def started(world, make_model=Mlp, make_optimizer=sgd, **options):
    accelerator = accelerator_for(world, **options)
    net, model, optimizer, loader = prepared(
        accelerator, everyones_batches(world, Mlp.sample), make_model, make_optimizer
    )
    scheduler = accelerator.prepare(torch.optim.lr_scheduler.StepLR(optimizer.optimizer, 3, 0.8))
    set_seed(0, device_specific=True)

    def train(batches=loader):
        train_an_epoch(accelerator, model, optimizer, batches, scheduler=scheduler)

    return accelerator, net, loader, train


@pytest.mark.parametrize(
    ("settings", "safe"),
    [
        pytest.param({}, True, id="momentum"),
        pytest.param({"make_optimizer": adam}, False, id="adam-pickled"),
        pytest.param({"make_model": Dropping}, True, id="dropout"),
        pytest.param({"gradient_accumulation_steps": 2}, True, id="accumulated"),
    ],
)
def test_a_run_resumes_after_an_epoch(world, settings, safe):
    accelerator, unbroken, _, train = started(world, **settings)
    train()
    accelerator.save_state("saved", safe_serialization=safe)
    accelerator.wait_for_everyone()
    train()

    accelerator, resumed, _, train = started(world, **settings)
    accelerator.load_state("saved")
    train()

    assert_close(weights_of(resumed), weights_of(unbroken), what="the unbroken run")


def test_a_run_resumes_after_any_step(world):
    accelerator, unbroken, loader, train = started(world)
    for step, batch in enumerate(loader, 1):
        train([batch])
        accelerator.save_state(f"saved-{step}")
    accelerator.wait_for_everyone()

    for step in range(1, len(loader)):
        accelerator, resumed, loader, train = started(world)
        accelerator.load_state(f"saved-{step}")
        train(accelerator.skip_first_batches(loader, step))

        assert_close(weights_of(resumed), weights_of(unbroken), what=f"not stopping at step {step}")


def test_each_rank_gets_its_own_random_state_back(world):
    accelerator = accelerator_for(world)
    set_seed(0, device_specific=True)
    accelerator.save_state("saved")
    accelerator.wait_for_everyone()
    expected = random.random(), torch.rand(1).item()

    accelerator.load_state("saved")

    assert (random.random(), torch.rand(1).item()) == expected, "the random state was not restored"


class Count:
    value = 0

    def state_dict(self):
        return {"value": self.value}

    def load_state_dict(self, state):
        self.value = state["value"]


def test_only_the_newest_are_kept_and_the_last_is_loaded(world):
    project, count = ProjectConfiguration("project", automatic_checkpoint_naming=True, total_limit=2), Count()
    accelerator = accelerator_for(world, project_config=project)
    accelerator.register_for_checkpointing(count)
    for count.value in range(11):  # the eleventh sorts before the tenth, as text
        accelerator.save_state()
        accelerator.wait_for_everyone()
    count.value = 0

    accelerator.load_state()

    assert {each.name for each in Path("project/checkpoints").iterdir()} == {"checkpoint_9", "checkpoint_10"}
    assert count.value == 10
