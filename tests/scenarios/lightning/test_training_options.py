"""The Trainer and Fabric against plain torch, bit for bit: with each option alone, and with every pair of options."""

import pytest
import torch

from torchmatrix import RunIf
from torchmatrix.kit.lightning.fabric_run import train_with_fabric
from torchmatrix.kit.lightning.plain_run import train_with_torch
from torchmatrix.kit.lightning.recipes import Recipe, assert_same_history, each_alone, every_pair
from torchmatrix.kit.lightning.trainer_run import Learner, train_with_trainer

pytestmark = RunIf(lightning=True)

# torch's own DDP refuses these: a static graph has no room for no_sync, or for parameters that take turns.
IMPOSSIBLE = [("static-graph", "accumulate"), ("static-graph", "two-optimizers")]
# These go wrong in most releases. Each runs by itself, so that it does not hide the other pairs of a long recipe.
TROUBLED = [
    ("static-graph", "manual"),
    ("lr-on-plateau", "resume"),
    ("fp64", "resume"),
    ("manual", "val-mid-epoch"),
    ("two-optimizers", "val-mid-epoch"),
]
# Accumulating by hand is another feature than asking the Trainer to, so these are pairs too.
ACCUMULATION = [("accumulate", "val-mid-epoch"), ("manual", "accumulate", "val-mid-epoch")]
# fp16 needs a GPU up to torch 2.2, so a long recipe with it would take its other pairs out of those cells.
FP16 = [
    ("fp16",),
    ("fp16", "accumulate", "clip-norm", "lr-by-step", "val-mid-epoch", "unused"),
    ("fp16", "adam", "clip-value", "frozen", "bucket-view", "resume"),
    ("fp16", "two-optimizers", "lr-by-epoch"),
]
NOT_IN_FABRIC = ["one-device", "manual", "limited"]
# Fabric leaves the epochs to its user, so these need no recipe alone.
BY_EPOCH = ["val-epoch-end", "lr-by-epoch", "lr-on-plateau"]

TRAINER = [
    *each_alone(["fp16"]),
    *every_pair(["fp16"], apart=IMPOSSIBLE + TROUBLED),
    *(Recipe.of(*options) for options in TROUBLED + ACCUMULATION + FP16),
]
FABRIC = [
    *each_alone(["fp16", *NOT_IN_FABRIC, *BY_EPOCH]),
    *every_pair(["fp16", *NOT_IN_FABRIC, *BY_EPOCH], apart=IMPOSSIBLE),
    *(Recipe.of(*options) for options in FP16),
]
TRAINER += every_pair(apart=IMPOSSIBLE + TROUBLED, beyond=TRAINER)
TRAINER.append(Recipe.of("manual", "lr-on-plateau", "resume"))  # stepped by hand, before the checkpoint is written
TRAINER.append(Recipe.of("manual", "clip-norm", "fp16"))  # clipped by hand, while the gradients are scaled
FABRIC += every_pair(["fp16", *NOT_IN_FABRIC], apart=IMPOSSIBLE, beyond=FABRIC)
FABRIC += every_pair(NOT_IN_FABRIC, apart=IMPOSSIBLE, beyond=FABRIC)

FEATURES = {"precision": ("bf16", "fp16", "fp64"), "checkpoints": ("resume",)}
FAULTS = {"resume": "forgotten-optimizer-state", "bf16": "autocast-off", "fp16": "autocast-off"}
TRAINER_FAULTS = {
    **FAULTS,
    "clip-norm": "ignored-clipping",
    "clip-value": "ignored-clipping",
    "val-mid-epoch": "validation-in-train-mode",
    "val-epoch-end": "validation-in-train-mode",
}


def cases(recipes, faults, *features):
    for recipe in dict.fromkeys(recipes):
        shown = [*features, *(name for name, options in FEATURES.items() if recipe.has(*options))]
        marks = [
            pytest.mark.ranks(1 if recipe.has("one-device") else 2),
            pytest.mark.feature(*shown, *([] if recipe.has("one-device") else ["ddp"])),
            pytest.mark.catches(recipe.pick("dropped-optimizer-step", faults)),
        ]
        yield pytest.param(recipe, id=str(recipe), marks=marks)


@pytest.mark.parametrize("recipe", list(cases(TRAINER, TRAINER_FAULTS, "trainer")))
def test_trainer(world, recipe):
    expected = train_with_torch(world, recipe)
    actual = train_with_trainer(world, recipe)

    assert_same_history(world, recipe, actual, expected)


@pytest.mark.parametrize("recipe", list(cases(FABRIC, FAULTS)))
def test_fabric(world, recipe):
    expected = train_with_torch(world, recipe)
    actual = train_with_fabric(world, recipe)

    assert_same_history(world, recipe, actual, expected)


class KeepsGradients(Learner):
    def on_validation_model_zero_grad(self):
        pass


class BackwardOutsideAutocast(Learner):
    def manual_backward(self, loss):
        with torch.autocast(self.device.type, enabled=False):
            super().manual_backward(loss)


class ClipsBeforeTheStep(Learner):
    def clip_gradients(self, optimizer, **clipping):
        self.clipping = clipping

    def on_before_optimizer_step(self, optimizer, *_):
        super().clip_gradients(optimizer, **self.clipping)


@pytest.mark.ranks(2)
@pytest.mark.feature("trainer", "ddp")
@pytest.mark.catches("dropped-optimizer-step")
@pytest.mark.parametrize(
    ("learner", "options"),
    [
        pytest.param(KeepsGradients, ("accumulate", "val-mid-epoch"), id="validation", marks=RunIf(lightning=">=2.1")),
        pytest.param(BackwardOutsideAutocast, ("bf16",), id="autocast"),
        pytest.param(ClipsBeforeTheStep, ("clip-norm", "fp16"), id="clipping"),
    ],
)
def test_manual_optimisation_with_a_workaround(world, learner, options):
    recipe = Recipe.of("manual", *options)

    expected = train_with_torch(world, recipe)
    actual = train_with_trainer(world, recipe, learner)

    assert_same_history(world, recipe, actual, expected)
