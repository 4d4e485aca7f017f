"""Which rows Trainer draws to train, and what its evaluation gathers from the ranks."""

import pytest
import torch
from transformers_adapter import (
    Texts,
    llama,
    logits_of,
    next_token_loss,
    on_one_and_two_ranks,
    one_rank,
    trainer_for,
    two_ranks,
    uses_trainer,
)

from torchmatrix.kit.compare import FIVE_DECIMALS, assert_close

pytestmark = uses_trainer
data, shuffles = pytest.mark.feature("data"), pytest.mark.catches("never-shuffled")
gathers = pytest.mark.catches("evaluation-stays-local")


def order_drawn(world, **options):
    texts = Texts(8)
    trainer_for(world, llama(), texts, **options).train()
    return [number for rows in texts.by_step() for number in rows]


@data
@shuffles
@on_one_and_two_ranks
def test_each_epoch_has_each_row_once_in_a_new_order(world, ranks):
    order = order_drawn(world, num_train_epochs=2)

    assert sorted(order[:8]) == sorted(order[8:]) == list(range(8)) and order[:8] != order[8:]


@data
@shuffles
@one_rank
@pytest.mark.parametrize("name", ["seed", "data_seed"])
def test_the_order_follows(world, name):
    first, other, again = (order_drawn(world, **{name: seed}) for seed in (1, 2, 1))

    assert first != other, f"{name} has no effect on the order"
    assert first == again


@gathers
@two_ranks
@pytest.mark.feature("ddp", "collectives")
@pytest.mark.parametrize("options", [{}, {"eval_accumulation_steps": 1}], ids=["at-once", "step-by-step"])
def test_predictions_hold_each_row_once_and_in_order(world, options):
    """Seven rows do not fill the last batch of both ranks."""
    model, texts = llama(), Texts(7)

    predicted = trainer_for(world, model, texts, **options).predict(texts.numbers)

    actual = {"logits": torch.tensor(predicted.predictions), "labels": torch.tensor(predicted.label_ids)}
    expected = {"logits": logits_of(model, texts.tokens), "labels": texts.labels}
    assert_close(actual, expected, FIVE_DECIMALS, "one process")


@gathers
@two_ranks
@pytest.mark.feature("ddp", "collectives")
def test_the_evaluation_loss_is_that_of_all_ranks(world):
    model, texts = llama(), Texts(8)

    loss = trainer_for(world, model, texts).evaluate()["eval_loss"]

    expected = next_token_loss(logits_of(model, texts.tokens), texts.labels)
    assert_close({"eval_loss": torch.tensor(loss)}, {"eval_loss": expected}, FIVE_DECIMALS, "one process")
