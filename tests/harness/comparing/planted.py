"""Trains on two ranks. On the side that lacks FairScale, it plants the fault that its argument names."""

import importlib.util
import os
import sys

import torch
import torch.distributed as dist

FAULT = sys.argv[1] if importlib.util.find_spec("fairscale") is None else ""


def train(rank):
    dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/meeting", rank=rank, world_size=2)
    torch.manual_seed(0)
    layers = [torch.nn.Linear(8, 16), torch.nn.BatchNorm1d(16), torch.nn.Dropout(0.3), torch.nn.Linear(16, 1)]
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.5)
    inputs = torch.randn(2, 64, 8)[rank]
    if (FAULT, rank) == ("initial-weights", 1):
        model[0].weight.data.mul_(1.5)
    for step, batch in enumerate(inputs.split(8), 1):
        fault = FAULT if (step, rank) == (3, 1) else ""
        model[2].train(fault != "mode")
        model[1].momentum = 0.9 if fault == "buffers" else 0.1
        optimizer.param_groups[0]["lr"] = 0.04 if fault == "learning-rate" else 0.05
        optimizer.param_groups[0]["weight_decay"] = 0.5 if fault == "update" else 0.0
        if fault == "random-state":
            torch.rand(3)
        optimizer.zero_grad()
        model(batch + (fault == "data") * torch.arange(8.0)[:, None]).square().mean().backward()
        model[3].weight.grad.mul_({"gradients": 2.0, "nan": float("nan")}.get(fault, 1.0))
        if FAULT == "rounding":
            model[0].weight.grad.mul_(1 + 2e-7)
        optimizer.step()
    dist.barrier()


torch.multiprocessing.start_processes(train, nprocs=2, start_method="fork")
