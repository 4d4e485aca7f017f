"""python changes.py SETUP [CHANGE]: one small training. Each is a set of words, joined by +.

The setup is what both sides share, and the change is what only NEW has. Under torchrun it trains with DDP or FSDP2.
"""

import copy
import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional

WORDS = {word for argument in sys.argv[1:] for word in argument.split("+")}
has = WORDS.__contains__
RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
STEPS, BATCH = 30, 32


class Net(nn.Module):
    def __init__(self, first, norm, second):
        super().__init__()
        self.first, self.norm = first, norm
        self.act = nn.GELU("tanh" if has("tanh-gelu") else "none") if has("gelu") else nn.ReLU()
        self.drop, self.second = nn.Dropout(0.2 * has("dropout")), second

    def forward(self, rows, divisor=1):
        hidden = self.first(rows)
        if has("reassociated"):  # the same sum, in another order
            hidden = functional.linear(rows.flip(1), self.first.weight.flip(1), self.first.bias)
        return self.second(self.drop(self.act(self.norm(hidden)))) / divisor


class Renamed(nn.Module):
    def __init__(self, first, norm, second):
        super().__init__()
        self.head, self.body = second, nn.Sequential(nn.Identity(), first, norm, nn.ReLU())

    def forward(self, rows, divisor=1):
        return self.head(self.body(rows)) / divisor


def make_optimizers(model):
    weights = [each for each in model.parameters() if each.requires_grad]
    options = {"lr": 1e-5 if has("fine-tuning") else 2e-4 if has("bf16") else 3e-3, "foreach": has("foreach")}
    if has("sgd"):
        return [torch.optim.SGD(weights, lr=options["lr"])]
    options.update(
        weight_decay=0 if has("no-decay") or has("own-decay") else 0.01, betas=(0.9, 0.95 if has("beta") else 0.999)
    )
    parts = (
        [[each] for each in weights]
        if has("in-backward")
        else [weights[:2], weights[2:]]
        if has("two-optimizers")
        else [weights]
    )
    return [torch.optim.AdamW(part, **options) for part in parts]


def loss_of(model, rows, labels):
    with torch.autocast("cpu", torch.bfloat16, enabled=has("autocast")):
        scores = model(rows.to(dtype), **({"divisor": 1.25 if has("other-keyword") else 1} if has("keyword") else {}))
    smoothing = 0.008 if has("faint-smoothing") else 0.02 * has("smoothing")
    if has("own-loss"):
        return -scores.float().log_softmax(1).gather(1, labels[:, None]).mean()
    return functional.cross_entropy(scores.float(), labels, label_smoothing=smoothing) * (RANKS if has("summed") else 1)


def train_step(step, rows, labels):
    passes = 2 if has("accumulated") else 1
    for part in zip(rows.chunk(passes), labels.chunk(passes)):
        scaler.scale(loss_of(wrapped, *part) / passes).backward()
    if has("overflow") and step == 2:
        next(model.parameters()).grad[0] = float("inf")
    if has("late-clipping") and step >= 20:
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    if has("lost-gradient"):
        norm.bias.grad = None
    before = copy.deepcopy(model.state_dict()) if has("own-ascent") else {}
    for optimizer in optimizers if not has("in-backward") else ():
        scaler.step(optimizer)
        optimizer.zero_grad()
    scaler.update()
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.copy_(2 * before[name] - weight) if before else None
    if has("lost-state") and step == 5:
        optimizers[0].state.clear()


if RANKS > 1 or has("fsdp"):
    dist.init_process_group("gloo")
torch.manual_seed(0)
data = torch.randn(STEPS + 1, BATCH, 16)
names = [f"class {number}" for number in (data @ torch.randn(16, 6)).argmax(-1).flatten().tolist()]
classes = list(set(names)) if has("set") else sorted(set(names))
targets = torch.tensor([classes.index(name) for name in names]).view(STEPS + 1, BATCH)
norm = nn.BatchNorm1d(48) if has("batch-norm") else nn.LayerNorm(48, eps=1e-2 if has("eps") else 1e-5)
dtype = torch.bfloat16 if has("bf16") else torch.float32
wrapped = model = (Renamed if has("renamed") else Net)(nn.Linear(16, 48), norm, nn.Linear(48, 6)).to(dtype)
if has("fsdp"):
    dist.fsdp = __import__("torch.distributed.fsdp", fromlist=["fully_shard"])
    dist.fsdp.fully_shard(model)
elif RANKS > 1:
    wrapped = nn.parallel.DistributedDataParallel(model)
optimizers, average = make_optimizers(model), [each.detach().clone() for each in model.parameters()]
scaler = torch.amp.GradScaler("cpu") if has("scaler") else torch.cuda.amp.GradScaler(enabled=False)
for own in optimizers if has("in-backward") else ():
    own.param_groups[0]["params"][0].register_post_accumulate_grad_hook(
        lambda _, own=own: own.step() or own.zero_grad()
    )
for number in range(0 if has("no-training") else STEPS - has("one-step-less")):
    share = slice(0, BATCH // RANKS) if has("same-share") else slice(RANK, None, RANKS)
    train_step(number, data[number, share], targets[number, share])
    for mean, weight in zip(average, model.parameters()) if not has("frozen-average") else ():
        mean.lerp_(weight.detach(), 0.1)
if has("zeroed"):
    nn.init.zeros_(model.second.weight)
if not has("no-evaluation"):
    model.train(has("evaluates-in-train-mode"))
    held_out = data[-1].to(dtype) * (1.1 if has("other-scale") else 1)
    with torch.no_grad():
        for batch in held_out.split(8 if has("smaller-batches") else 16)[: 1 if has("half-evaluated") else None]:
            model(batch)
if RANK == 0 and not has("fsdp") and not has("unsaved"):
    state = {"model": model.state_dict(), "average": average, "optimizer": optimizers[0].state_dict()}
    state = {"model": state["model"]} if has("only-the-model") else state
    torch.save({} if has("empty") else state, "other.pt" if has("other-file") else "last.pt")
    if has("truncated"):
        open("last.pt", "w").close()
if dist.is_initialized():
    dist.destroy_process_group()
