"""Trainer's steps and logs, against one process that trains on the same rows, a whole step's at a time."""

import math

import pytest
import torch
import transformers
from transformers_adapter import (
    IGNORED,
    RATE,
    Texts,
    llama,
    next_token_loss,
    on_one_and_two_ranks,
    one_rank,
    plain_loop,
    trainer_for,
    two_ranks,
    uses_trainer,
)

from torchmatrix.kit.compare import ROUNDING, assert_close, assert_trained, weights_of
from torchmatrix.kit.versions import has, unsupported

pytestmark = uses_trainer
doubles, ddp = pytest.mark.catches("doubled-gradients"), pytest.mark.feature("ddp")
FOUR_DECIMALS = 1e-4  # Trainer rounds the loss that it logs to these


def assert_trains_as_a_plain_loop(world, texts, accumulate=1, reference=None, around=lambda model: model, **options):
    """`reference` holds the options of the plain loop."""
    model = llama()
    trainer_for(world, around(model), texts, gradient_accumulation_steps=accumulate, **options).train()
    steps = texts.by_step(accumulate)
    expected = plain_loop(world, llama(), texts, steps, **(reference or {}))

    assert sorted(number for rows in steps for number in rows) == texts.numbers, "not every row was drawn once"
    assert_trained(expected, ROUNDING)
    assert_close(weights_of(model), expected.final, ROUNDING, "the plain loop")


def uneven(number):
    return 1 + number % 7


@doubles
@on_one_and_two_ranks
@pytest.mark.parametrize("accumulate", [1, 2], ids=["plain", "accumulated"])
def test_weights(world, ranks, accumulate):
    assert_trains_as_a_plain_loop(world, Texts(16), accumulate)


@doubles
@ddp
@two_ranks
@pytest.mark.feature("activation-checkpointing")
def test_gradient_checkpointing(world):
    options = {"gradient_checkpointing": True, "gradient_checkpointing_kwargs": {"use_reentrant": False}}

    assert_trains_as_a_plain_loop(world, Texts(16), **options)


@doubles
@one_rank
@pytest.mark.parametrize("accumulate", [1, 2], ids=["plain", "accumulated"])
def test_each_token_of_a_step_weighs_the_same(world, accumulate):
    assert_trains_as_a_plain_loop(world, Texts(16, uneven), accumulate)


@doubles
@ddp
@two_ranks
@pytest.mark.parametrize("asked", [False, True], ids=["default", "asked-for"])
def test_the_tokens_of_all_ranks_weigh_the_same(world, asked):
    if asked and has("transformers", "<4.46.2"):
        unsupported("average_tokens_across_devices came with Transformers 4.46.2")
    options = {"average_tokens_across_devices": True} if asked else {}

    assert_trains_as_a_plain_loop(world, Texts(16, uneven), **options)


@doubles
@one_rank
def test_labels_that_are_a_copy_of_the_inputs(world):
    """Nothing predicts a row's first token, so its label must not count."""
    assert_trains_as_a_plain_loop(world, Texts(16, lambda number: 0))


@doubles
@one_rank
def test_the_last_window_may_be_short(world):
    model, texts = llama(), Texts(12)

    steps = trainer_for(world, model, texts, gradient_accumulation_steps=4).train().global_step

    assert steps == 2, "the batches after the last whole window were not trained on"
    expected = plain_loop(world, llama(), texts, texts.by_step(4))
    assert_close(weights_of(model), expected.final, ROUNDING, "the plain loop")


class MeanOfTheBatch(transformers.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, **others):
        return next_token_loss(model(input_ids=inputs["input_ids"]).logits, inputs["labels"])


class WithNoCount(MeanOfTheBatch):
    def compute_loss(self, model, inputs, return_outputs=False):
        return super().compute_loss(model, inputs)


class ShareOfTheStep(transformers.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        total = next_token_loss(model(input_ids=inputs["input_ids"]).logits, inputs["labels"], "sum")
        return total / (num_items_in_batch or (inputs["labels"] != IGNORED).sum())


@doubles
@one_rank
@pytest.mark.parametrize("kind", [MeanOfTheBatch, WithNoCount, ShareOfTheStep], ids=["mean", "no-count", "share"])
def test_a_loss_of_ones_own_accumulates(world, kind):
    assert_trains_as_a_plain_loop(world, Texts(16), 2, kind=kind)


class TakesNoCount(torch.nn.Module):
    """As most classifiers are: its forward pass gives the mean loss, and takes no further keywords."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, labels):
        return {"loss": next_token_loss(self.model(input_ids=input_ids).logits, labels)}


@doubles
@one_rank
def test_a_model_that_takes_no_count_accumulates(world):
    assert_trains_as_a_plain_loop(world, Texts(16), 2, around=TakesNoCount)


@pytest.mark.catches("clipping-ignored")
@on_one_and_two_ranks
def test_clipping(world, ranks):
    assert_trains_as_a_plain_loop(world, Texts(16), 2, {"max_norm": 0.5}, max_grad_norm=0.5)


@doubles
@one_rank
def test_adamw_decays_every_weight_but_the_norms(world):
    """With the usual epsilon, Adam would hide a wrong scale, and blow up the rounding of a tiny gradient."""

    def adamw(model):
        matrices, norms = ([each for each in model.parameters() if each.ndim == ndim] for ndim in (2, 1))
        groups = [{"params": matrices, "weight_decay": 0.1}, {"params": norms, "weight_decay": 0.0}]
        return torch.optim.AdamW(groups, 0.01, betas=(0.8, 0.9), eps=0.01)

    betas = {"adam_beta1": 0.8, "adam_beta2": 0.9, "adam_epsilon": 0.01}
    options = {"optim": "adamw_torch", "learning_rate": 0.01, "weight_decay": 0.1, **betas}

    assert_trains_as_a_plain_loop(world, Texts(8), reference={"make_optimizer": adamw}, **options)


DECAYS = {"linear": lambda done: 1 - done, "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2}


@pytest.mark.catches("schedule-ignored")
@pytest.mark.parametrize(
    ("name", "accumulate"),
    [pytest.param("linear", 2, marks=one_rank), pytest.param("cosine", 1, marks=[two_ranks, ddp])],
)
def test_a_schedule_warms_up_and_decays(world, name, accumulate):
    rates = [0, RATE / 2, *(RATE * DECAYS[name](step / 4) for step in range(4))]

    assert_trains_as_a_plain_loop(
        world, Texts(24), accumulate, {"rates": rates}, lr_scheduler_type=name, warmup_steps=2
    )


def logged(trainer, name):
    return {name: torch.tensor([entry[name] for entry in trainer.state.log_history if name in entry])}


@pytest.mark.catches("logs-doubled")
@on_one_and_two_ranks
def test_the_logged_loss_is_the_mean_of_its_step(world, ranks):
    texts = Texts(16)
    trainer = trainer_for(world, llama(), texts, gradient_accumulation_steps=2, logging_steps=1)

    trainer.train()

    expected = {"loss": torch.tensor(plain_loop(world, llama(), texts, texts.by_step(2)).losses)}
    assert_close(logged(trainer, "loss"), expected, FOUR_DECIMALS, "the plain loop's")


@pytest.mark.catches("logs-doubled")
@one_rank
def test_the_logged_rate_is_the_one_that_its_step_used(world):
    trainer = trainer_for(world, llama(), Texts(8), lr_scheduler_type="linear", logging_steps=1)

    trainer.train()

    expected = {"learning_rate": RATE * torch.tensor([1, 0.75, 0.5, 0.25])}
    assert_close(logged(trainer, "learning_rate"), expected, ROUNDING, "the rate of its step")
