"""One way to reach Trainer, from 4.36 on, in ranks that are already started. And the plain loop to compare it with."""

import pytest
import torch
import transformers

from torchmatrix import RunIf
from torchmatrix.kit.compare import Training, from_every_rank, weights_of
from torchmatrix.kit.models import seeded
from torchmatrix.kit.unsharded import in_groups
from torchmatrix.kit.versions import has, needs_hardware

if has("transformers", ">=4.36"):  # once, and not in each rank
    import transformers.models.llama.modeling_llama

IGNORED = -100  # the label of a token that is no target
WORDS, LENGTH, BATCH, RATE = 32, 8, 2, 0.1
EVALUATES = "eval_strategy" if has("transformers", ">=4.41") else "evaluation_strategy"

uses_trainer = [RunIf(transformers=">=4.36", accelerate=True), pytest.mark.feature("trainer")]
one_rank, two_ranks = pytest.mark.ranks(1), pytest.mark.ranks(2)
on_one_and_two_ranks = pytest.mark.parametrize(
    "ranks",
    [
        pytest.param(1, id="1-rank", marks=one_rank),
        pytest.param(2, id="2-ranks", marks=[two_ranks, pytest.mark.feature("ddp")]),
    ],
)


def llama(**options):
    """Not through the Auto classes, which import every model's config."""
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"vocab_size": WORDS, "max_position_embeddings": LENGTH, "initializer_range": 0.2}
    config = transformers.LlamaConfig(use_cache=False, attn_implementation="eager", **sizes, **options)
    return seeded(lambda: transformers.LlamaForCausalLM(config))


class Texts:
    """Numbered rows of tokens, of which the first `prompt(number)` are no targets. It notes each batch."""

    def __init__(self, count, prompt=lambda number: 1):
        self.numbers, self.batches = list(range(count)), []
        self.tokens = torch.randint(WORDS, (count, LENGTH), generator=torch.Generator().manual_seed(0))
        prompts = torch.tensor([prompt(number) for number in self.numbers])
        self.labels = self.tokens.masked_fill(torch.arange(LENGTH) < prompts[:, None], IGNORED)

    def collate(self, numbers):
        self.batches.append(numbers)
        return {"input_ids": self.tokens[numbers], "labels": self.labels[numbers]}

    def by_step(self, accumulate=1):
        """The rows that all ranks together drew for each step."""
        windows = zip(*(in_groups(own, accumulate) for own in from_every_rank(self.batches)))
        return [[number for own in window for batch in own for number in batch] for window in windows]


def trainer_for(world, model, texts, kind=None, **options):
    """Plain SGD at a constant rate for one epoch, with no clipping, unless `options` say otherwise."""
    if 0 < world.gpus < world.size:
        needs_hardware("needs a GPU for each rank (Trainer takes one for each, with NCCL)")
    plain = {"optim": "sgd", "learning_rate": RATE, "lr_scheduler_type": "constant", "max_grad_norm": 0.0}
    quiet = {"output_dir": "out", "save_strategy": "no", "report_to": [], "disable_tqdm": True}
    data = {"per_device_train_batch_size": BATCH, "per_device_eval_batch_size": BATCH, "num_train_epochs": 1}
    place = {"use_cpu": not world.gpus, "ddp_backend": world.backend if world.size > 1 else None}
    arguments = transformers.TrainingArguments(
        **{**plain, **quiet, **data, **place, **options}, remove_unused_columns=False, label_names=["labels"]
    )
    assert (arguments.process_index, arguments.world_size) == (world.rank, world.size)
    sets = {"train_dataset": texts.numbers, "eval_dataset": texts.numbers}
    return (kind or transformers.Trainer)(model, arguments, texts.collate, **sets)


def logits_of(model, tokens):
    return model(input_ids=tokens.to(next(model.parameters()).device)).logits


def next_token_loss(logits, labels, reduction="mean"):
    targets = labels[:, 1:].flatten().to(logits.device)
    return torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), targets, reduction=reduction)


def plain_loop(world, model, texts, steps, make_optimizer=None, rates=None, max_norm=None):
    """One process takes each step on the mean loss of all the targets in that step's rows."""
    initial, losses = weights_of(model.to(world.device)), []
    optimizer = make_optimizer(model) if make_optimizer else torch.optim.SGD(model.parameters(), RATE)
    for step, rows in enumerate(steps):
        for group in optimizer.param_groups if rates else ():
            group["lr"] = rates[step]
        optimizer.zero_grad()
        loss = next_token_loss(logits_of(model, texts.tokens[rows]), texts.labels[rows])
        loss.backward()
        if max_norm:
            assert torch.nn.utils.clip_grad_norm_(model.parameters(), max_norm) > max_norm, "nothing was clipped"
        optimizer.step()
        losses.append(loss.item())
    return Training(initial, weights_of(model), losses)
