"""What Trainer saves, of a whole model and of PEFT's adapters. A resumed run must go on as one that never stopped."""

from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import transformers
from safetensors.torch import load_file
from transformers_adapter import (
    EVALUATES,
    Texts,
    llama,
    logits_of,
    on_one_and_two_ranks,
    one_rank,
    plain_loop,
    trainer_for,
    two_ranks,
    uses_trainer,
)

from torchmatrix import RunIf
from torchmatrix.kit.compare import FIVE_DECIMALS, ROUNDING, assert_close, assert_trained, weights_of
from torchmatrix.kit.emulation import begin_stand_in
from torchmatrix.kit.models import seeded

pytestmark = uses_trainer
checkpoints, with_peft = pytest.mark.feature("checkpoints"), RunIf(packages={"peft": True})
resumes, saves = pytest.mark.catches("optimizer-not-resumed"), pytest.mark.catches("saves-other-weights")
EACH_STEP = {"save_strategy": "steps", "save_steps": 1}
RANK, ALPHA = 2, 8  # of the adapters


def dropping():
    return llama(attention_dropout=0.5)


def with_adapters():
    import peft

    config = peft.LoraConfig(task_type="CAUSAL_LM", r=RANK, lora_alpha=ALPHA, target_modules=["q_proj", "v_proj"])
    return seeded(lambda: peft.get_peft_model(llama(), config))


@pytest.fixture
def _numbered_cpu(world, record_property):
    """A stand-in: torch.load takes cpu:N, to which Trainer maps the optimizer's state, as it takes cuda:N."""
    if world.size > 1 and begin_stand_in(world, record_property, "transformers"):
        torch.serialization.register_package(11, lambda _: None, lambda data, place: data if "cpu:" in place else None)


def assert_resumes(world, make_model, step, accumulate=1):
    """In two epochs of two steps, with an optimizer and a schedule that have state to lose."""
    texts, unbroken, resumed = Texts(4 * accumulate * world.size), make_model(), make_model()
    options = {"optim": "adamw_torch", "learning_rate": 0.01, "lr_scheduler_type": "linear", "num_train_epochs": 2}
    options["gradient_accumulation_steps"] = accumulate
    trainer_for(world, unbroken, texts, save_strategy="steps", save_steps=step, **options).train()
    dist.barrier()

    trainer_for(world, resumed, texts, **options).train(f"out/checkpoint-{step}")

    assert_close(weights_of(resumed), weights_of(unbroken), what="the unbroken run")


@checkpoints
@resumes
@on_one_and_two_ranks
@pytest.mark.usefixtures("_numbered_cpu")
@pytest.mark.parametrize("step", [2, 3], ids=["after-an-epoch", "inside-the-second-epoch"])
def test_a_run_resumes(world, ranks, step):
    assert_resumes(world, llama, step, accumulate=2)


@checkpoints
@resumes
@two_ranks
@pytest.mark.feature("ddp")
def test_two_ranks_resume_with_torch_load_as_it_is(world):
    assert_resumes(world, llama, 2)


@checkpoints
@resumes
@one_rank
@pytest.mark.parametrize("step", [2, 1], ids=["after-an-epoch", "inside-an-epoch"])
def test_a_run_with_dropout_resumes(world, step):
    assert_resumes(world, dropping, step)


@checkpoints
@saves
@on_one_and_two_ranks
def test_the_newest_checkpoints_are_kept_and_open_as_models(world, ranks):
    model = llama()

    trainer_for(world, model, Texts(8 * ranks), save_total_limit=2, **EACH_STEP).train()

    dist.barrier()
    assert {each.name for each in Path("out").glob("*checkpoint*")} == {"checkpoint-3", "checkpoint-4"}
    saved = transformers.LlamaForCausalLM.from_pretrained("out/checkpoint-4")
    assert_close(weights_of(saved), weights_of(model), what="the trained model")


@checkpoints
@saves
@one_rank
def test_the_best_model_is_loaded_at_the_end(world):
    """The highest loss counts as the best, so that it is not the last."""
    model, texts = llama(), Texts(6)
    best = {"load_best_model_at_end": True, "metric_for_best_model": "loss", "greater_is_better": True}
    trainer = trainer_for(world, model, texts, **EACH_STEP, **best, **{EVALUATES: "steps"}, eval_steps=1)

    trainer.train()

    assert Path(trainer.state.best_model_checkpoint).name == "checkpoint-1"
    assert_close(weights_of(model), plain_loop(world, llama(), texts, texts.batches[:1]).final, ROUNDING, "step 1")


@with_peft
@pytest.mark.catches("doubled-gradients")
@on_one_and_two_ranks
def test_only_the_adapters_train(world, ranks):
    model, texts = with_adapters(), Texts(16)

    trainer_for(world, model, texts, gradient_accumulation_steps=2).train()

    expected = plain_loop(world, with_adapters(), texts, texts.by_step(2))
    assert_trained(expected, ROUNDING)
    assert_close(weights_of(model), expected.final, ROUNDING, "the plain loop")
    frozen = {name: weight for name, weight in expected.initial.items() if "lora_" not in name}
    assert_close({name: weights_of(model)[name] for name in frozen}, frozen, what="the start")


@with_peft
@checkpoints
@saves
@two_ranks
@pytest.mark.feature("ddp")
def test_adapters_are_saved_alone_and_load_onto_the_base(world):
    import peft

    model = with_adapters()
    trainer = trainer_for(world, model, Texts(8))
    trainer.train()

    trainer.save_model("adapters")

    dist.barrier()
    assert all("lora_" in name for name in load_file("adapters/adapter_model.safetensors"))
    loaded = peft.PeftModel.from_pretrained(llama(), "adapters")
    assert_close(weights_of(loaded), weights_of(model), what="the trained model")


@with_peft
@checkpoints
@resumes
@on_one_and_two_ranks
@pytest.mark.usefixtures("_numbered_cpu")
def test_a_run_with_adapters_resumes(world, ranks):
    assert_resumes(world, with_adapters, 2)


@with_peft
@checkpoints
@pytest.mark.catches("merge-doubled")
@one_rank
def test_merged_adapters_are_added_to_the_base(world):
    model, texts, expected = with_adapters(), Texts(8), weights_of(llama())
    trainer_for(world, model, texts).train()
    trained, before = weights_of(model), logits_of(model, texts.tokens)
    for layer in ("model.layers.0.self_attn.q_proj", "model.layers.0.self_attn.v_proj"):
        down, up = (trained[f"base_model.model.{layer}.lora_{part}.default.weight"] for part in "AB")
        expected[f"{layer}.weight"] += ALPHA / RANK * up @ down

    model.merge_and_unload().save_pretrained("merged")

    merged = transformers.LlamaForCausalLM.from_pretrained("merged", attn_implementation="eager")
    assert_close(weights_of(merged), expected, ROUNDING, "the base with its adapters")
    with torch.no_grad():
        assert_close({"logits": logits_of(merged, texts.tokens)}, {"logits": before}, FIVE_DECIMALS, "the unmerged")
