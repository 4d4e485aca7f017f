"""torch.compile must leave the training as it was. These backends trace it all, and generate no code."""

import pytest
import torch

from torchmatrix import RunIf
from torchmatrix.kit.compare import ROUNDING, Training, assert_same_training, weights_of
from torchmatrix.kit.data import batches
from torchmatrix.kit.models import Mlp, seeded
from torchmatrix.kit.reference import sgd, train_step, train_with_torch_ddp, wrap_in_ddp


@RunIf(dynamo=True)
@pytest.mark.ranks(2)
@pytest.mark.feature("ddp")
@pytest.mark.catches("compiled-model-is-a-copy")
def test_a_compiled_model_trains_the_same(world):
    data, model = batches(world, Mlp.sample), seeded(Mlp).to(world.device)
    initial, compiled = weights_of(model), wrap_in_ddp(world, torch.compile(model, backend="aot_eager"))
    optimizer = sgd(compiled.parameters())

    losses = [float(train_step(compiled, optimizer, batch)) for batch in data]

    assert_same_training(Training(initial, weights_of(model), losses), train_with_torch_ddp(world, Mlp, data), ROUNDING)
