"""What real libraries and GPUs do around a step."""

import pytest

from own_code import answer_of, torchmatrix

TF32 = """
import sys, torch
torch.backends.cudnn.allow_tf32 = sys.argv[1] == "allowed"
torch.manual_seed(0)

class Convolution(torch.nn.Conv2d):
    def forward(self, images):  # simulated GPUs have no TF32. One side cuts the last 13 bits off, and the other rounds
        def short(tensor):
            bits = tensor.detach().view(torch.int32) + int(sys.argv[2])
            return tensor + ((bits & -8192).view(torch.float32) - tensor).detach()
        return self._conv_forward(short(images), short(self.weight), self.bias)

layers = [Convolution(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.Tanh(), Convolution(8, 2, 6), torch.nn.Flatten()]
model = torch.nn.Sequential(*layers).to("cuda:1")
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for images in torch.randn(8, 16, 3, 8, 8).to("cuda:1"):
    optimizer.zero_grad()
    model(images).square().mean().backward()
    optimizer.step()
"""
ZERO = """
import deepspeed, torch
torch.manual_seed(0)
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.AdamW([{"params": [model.weight]}, {"params": [model.bias], "weight_decay": 0}])
config = {"train_batch_size": 8, "zero_optimization": {"stage": 2}}
engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
for batch in torch.randn(5, 8, 4):
    engine.backward(engine(batch.to(engine.device)).square().mean())
    engine.step()
"""
TRAINER = """
import sys, torch, transformers
transformers.set_seed(0)
sizes = {"vocab_size": 64, "hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
made = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=1, **sizes))
numbers = torch.Generator().manual_seed(0)
for weight in made.parameters():
    weight.data = torch.randn(weight.shape, generator=numbers) / 10
made.to(getattr(torch, sys.argv[1])).save_pretrained("start")
rows = torch.randint(64, (16, 12), generator=numbers)
labels = rows.masked_fill(torch.arange(12) < torch.arange(16)[:, None] % 7, -100)
data = [{"input_ids": row, "labels": own} for row, own in zip(rows, labels)]
options = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "report_to": "none", "max_steps": 3}
model = transformers.AutoModelForCausalLM.from_pretrained("start")
transformers.Trainer(model, transformers.TrainingArguments("out", **options), train_dataset=data).train()
"""


@pytest.mark.parametrize(("tf32", "verdict"), [("allowed", "rounding"), ("forbidden", "different")])
def test_convolutions_in_tf32_round_more_on_any_gpu_of_the_model(activated, tmp_path, tf32, verdict):
    (tmp_path / "train.py").write_text(TF32)
    command = ["python", "train.py", tf32]
    arguments = ["--simulate-gpus", "--json", "--new-command", " ".join([*command, "4096"]), "--", *command, "0"]

    answer = answer_of(torchmatrix(tmp_path, "compare", *arguments))

    assert (answer["verdict"], answer["old"]["device"]) == (verdict, "simulated GPU"), answer["summary"]


@pytest.mark.weekly
def test_zero_takes_one_step_for_all_its_groups(compare, tmp_path):
    (tmp_path / "train.py").write_text(ZERO)
    launcher = ["torchrun", "--standalone", "--nproc_per_node=1"]

    _, answer = compare("--simulate-gpus", "--", *launcher, "train.py", sides=["torch=2.1.2 deepspeed=0.15.4"] * 2)

    assert (answer["verdict"], answer["steps"]) == ("same", 5), answer["summary"]


@pytest.mark.weekly
@pytest.mark.parametrize(
    ("torch", "old", "new", "dtype", "clue", "cause"),
    [
        ("2.1.2", "4.45.2", "4.46.3", "float32", "num_items_in_batch", "transformers-accumulation-averages-batches"),
        ("2.13.0", "4.57.6", "5.0.0", "bfloat16", "float32 in OLD, and bfloat16 in NEW", None),
    ],
)
def test_an_upgrade_of_transformers_gets_the_clue_that_solves_it(
    compare, tmp_path, torch, old, new, dtype, clue, cause
):
    (tmp_path / "train.py").write_text(TRAINER)
    for version in (old, new):
        others = "numpy<2\naccelerate==1.0.1\n" if torch == "2.1.2" else "accelerate\n"
        (tmp_path / f"{version}.txt").write_text(f"torch=={torch}\ntransformers=={version}\n{others}")

    status, answer = compare("--", "python", "train.py", dtype, sides=[f"{old}.txt", f"{new}.txt"])

    assert status == 1 and clue in " ".join(answer["summary"]), answer["summary"]
    assert cause is None or answer["known_issues"][0] == cause
