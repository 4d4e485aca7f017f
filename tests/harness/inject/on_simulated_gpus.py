"""Runs inside a cell, on simulated GPUs, for test_simulated_gpus.py. The reference is the CPU, or arithmetic."""

import copy
import multiprocessing
import os

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from torchmatrix import RunIf

two_gpus = RunIf(min_cuda_gpus=2)


def test_tensors_are_on_their_gpu_in_a_test_without_ranks():
    doubled = torch.arange(4.0, device="cuda:0").to("cuda:1") * 2 % 5

    assert (str(doubled.device), doubled.tolist()) == ("cuda:1", [0, 2, 4, 1])
    assert torch.cuda.memory_allocated(1) > 0 and torch.ones(1).pin_memory().is_pinned()
    assert not torch.ones(1).is_pinned()


@two_gpus
@pytest.mark.parametrize(
    "mix",
    [
        lambda gpu: gpu + torch.ones(2),
        lambda gpu: gpu + gpu.to("cuda:1"),
        lambda gpu: torch.cat([gpu, torch.ones(2)]),
        lambda gpu: nn.functional.embedding(torch.tensor([0]), gpu.view(2, 1)),
        lambda gpu: torch.ones(2)[gpu.long()],
        lambda gpu: torch.tensor(1.0).add_(gpu.sum()),
        lambda gpu: torch._foreach_add_([gpu], [torch.ones(2)]),
    ],
    ids=["cpu", "other-gpu", "list", "indices", "cpu-indexed", "number-written-to", "foreach"],
)
def test_mixing_devices_raises(mix):
    with pytest.raises(RuntimeError, match="same device"):
        mix(torch.ones(2, device="cuda:0"))


@two_gpus
def test_what_cuda_takes_from_the_cpu_is_taken():
    values = torch.arange(3.0, device="cuda")

    assert (values + torch.tensor(1.0))[torch.tensor([2, 0])].tolist() == [3, 1]
    with pytest.raises(TypeError, match="cuda"):
        values.numpy()


class Last(nn.Module):
    def __init__(self, recurrent):
        super().__init__()
        self.recurrent = recurrent

    def forward(self, inputs):
        return self.recurrent(inputs)[0]


MODELS = {
    "convolution": lambda: nn.Sequential(nn.Conv1d(4, 4, 3, groups=4), nn.BatchNorm1d(4), nn.MaxPool1d(2)),
    "lstm": lambda: Last(nn.LSTM(8, 5)),
    "gru": lambda: Last(nn.GRU(8, 5)),
    "transformer": lambda: nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0),
}


@two_gpus
@pytest.mark.parametrize("name", MODELS)
def test_training_agrees_with_the_cpu(name):
    torch.manual_seed(0)
    on_cpu, inputs = MODELS[name](), torch.randn(3, 4, 8)
    on_gpu = copy.deepcopy(on_cpu).to("cuda:1")

    for model, device in ((on_cpu, "cpu"), (on_gpu, "cuda:1")):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        for _ in range(2):
            optimizer.zero_grad()
            model(inputs.to(device)).sin().mean().backward()
            optimizer.step()

    assert_close(on_gpu.state_dict(), on_cpu.state_dict(), check_device=False)


@two_gpus
def test_batch_norm_in_half_precision_updates_its_statistics():
    norm = nn.BatchNorm1d(1, momentum=0.5).cuda().half()

    outputs = norm(torch.tensor([[1.0], [3.0]]).cuda().half())

    assert (outputs.dtype, norm.running_mean.item(), norm.running_var.item()) == (torch.float16, 1, 1.5)


@two_gpus
def test_autocast_and_the_scaler_take_their_cuda_branches():
    model, scaler = nn.Linear(2, 2).cuda(), torch.cuda.amp.GradScaler(init_scale=8.0, growth_interval=1)
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0)

    for factor, scale, moved in ((1.0, 16, 1.0), (float("inf"), 8, 0.0)):
        before = model.bias.detach().clone()
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            outputs = model(torch.ones(1, 2, device="cuda"))
            assert (outputs.dtype, outputs.softmax(1).dtype) == (torch.float16, torch.float32)
        scaler.scale(outputs.float().sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()

        assert scaler.get_scale() == scale
        assert_close(before - model.bias, torch.full((2,), moved, device="cuda"))


@two_gpus
def test_each_gpu_has_a_generator_of_its_own():
    torch.manual_seed(0)
    on_cpu, on_gpu = torch.get_rng_state(), torch.cuda.get_rng_state()

    first, second = (torch.rand(4, device="cuda") for _ in range(2))
    torch.cuda.set_rng_state(on_gpu)

    assert torch.equal(torch.rand(4, device="cuda"), first) and not torch.equal(first, second)
    assert torch.equal(torch.get_rng_state(), on_cpu)
    with pytest.raises(RuntimeError, match="generator"):
        torch.rand(4, device="cuda", generator=torch.Generator())


@two_gpus
def test_a_recomputation_draws_the_same_dropout():
    inputs = torch.ones(64, device="cuda", requires_grad=True)

    outputs = checkpoint(nn.Dropout(), inputs, use_reentrant=True)
    outputs.sum().backward()

    assert torch.equal(inputs.grad, outputs) and 0 < outputs.count_nonzero() < 64


@two_gpus
def test_data_parallel():
    model, inputs = nn.Linear(2, 1).cuda(), torch.ones(4, 2, device="cuda")

    nn.DataParallel(model)(inputs).sum().backward()

    assert model.weight.grad.tolist() == [[4, 4]]


def _try_cuda(queue):
    try:
        queue.put(str(torch.ones(1, device="cuda").device))
    except RuntimeError as error:
        queue.put(str(error))


@two_gpus
def test_a_fork_can_use_cuda_only_until_it_has_started():
    def in_a_fork():
        context = multiprocessing.get_context("fork")
        queue = context.SimpleQueue()
        context.Process(target=_try_cuda, args=(queue,)).start()
        return queue.get()

    assert torch.cuda.device_count() == 2 and in_a_fork() == "cuda:0"
    torch.ones(1, device="cuda")
    assert "Cannot re-initialize CUDA in forked subprocess" in in_a_fork()


@pytest.mark.ranks(3)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int64", "uint8"])
def test_reductions(world, dtype):
    dtype = getattr(torch, dtype)
    torch.manual_seed(0)
    tiny = torch.tensor([1, 1e-3, 1e-7, -1]).repeat(25) if dtype.is_floating_point else 1
    parts = (torch.rand(3, 100) * 6 * tiny).to(dtype)
    steps = {"SUM": torch.add, "PRODUCT": torch.mul, "MAX": torch.maximum, "MIN": torch.minimum}

    for name, step in steps.items():
        mine = parts[world.rank].to(world.device)
        dist.all_reduce(mine, getattr(dist.ReduceOp, name))
        assert torch.equal(mine.cpu(), step(step(parts[0], parts[1]), parts[2])), name
    assert dist.get_backend() == "nccl"


@pytest.mark.ranks(4)
def test_the_other_collectives(world):
    def mine(count=1):
        return torch.arange(count, device=world.device) + 10.0 * world.rank

    dist.all_gather_into_tensor(gathered := mine(4), mine())
    dist.reduce_scatter_tensor(averaged := mine(), mine(4), dist.ReduceOp.AVG)
    dist.all_to_all_single(exchanged := mine(4), mine(4))
    dist.broadcast(broadcast := mine(), src=2)
    dist.reduce(reduced := mine(), dst=1)
    dist.all_reduce(in_pairs := mine(), group=dist.new_subgroups(2)[0])
    ring = [dist.P2POp(dist.irecv, passed := mine(10**6), (world.rank - 1) % 4)]
    for request in dist.batch_isend_irecv([*ring, dist.P2POp(dist.isend, mine(10**6), (world.rank + 1) % 4)]):
        request.wait()

    assert gathered.tolist() == [0, 10, 20, 30] and exchanged.tolist() == (gathered + world.rank).tolist()
    assert (averaged.item(), broadcast.item()) == (15 + world.rank, 20)
    assert (reduced.item(), in_pairs.item()) == ([0, 60, 20, 30][world.rank], [10, 10, 50, 50][world.rank])
    assert passed[-1].item() == 10**6 - 1 + 10 * ((world.rank - 1) % 4)


@pytest.mark.ranks(2)
def test_ddp_with_synchronised_batch_norm_equals_one_process(world):
    torch.manual_seed(0)
    whole, inputs = nn.Sequential(nn.Conv1d(2, 3, 1), nn.BatchNorm1d(3)), torch.randn(2, 4, 2, 5)
    shared = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(whole)).to(world.device)
    wrapped = nn.parallel.DistributedDataParallel(shared, [world.device])

    wrapped(inputs[world.rank]).exp().mean().backward()
    whole(inputs.flatten(0, 1)).exp().mean().backward()

    assert_close([p.grad for p in shared.parameters()], [p.grad for p in whole.parameters()], check_device=False)
    assert_close(shared.state_dict(), whole.state_dict(), check_device=False)


@pytest.mark.ranks(2, launcher="torchrun")
def test_a_fresh_interpreter_has_them_too(world):
    dist.all_reduce(total := torch.ones(1, device=world.device))

    assert (total.item(), os.environ["CUDA_VISIBLE_DEVICES"]) == (2, "0,1")


@pytest.mark.ranks(2)
def test_keeping_to_the_cpu(world):
    assert torch.ones(1).item() == 1


@pytest.mark.ranks(2)
def test_a_tensor_left_on_the_cpu(world):
    nn.Linear(2, 2).to(world.device)(torch.ones(2))


@pytest.mark.ranks(2)
def test_every_rank_on_the_first_gpu(world):
    dist.all_reduce(torch.ones(1, device="cuda:0"))


@pytest.mark.ranks(2)
def test_ranks_that_disagree_about_a_size(world):
    dist.all_reduce(torch.ones(1 + world.rank, device=world.device))


def capture_a_graph():
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        torch.ones(1, device="cuda")


@pytest.mark.ranks(2)
def test_a_barrier_on_two_gpus_of_one_rank(world):
    alone = [dist.new_group([rank]) for rank in range(2)][world.rank]
    dist.barrier(alone, device_ids=[0, 1])


@two_gpus
def test_a_cuda_graph():
    capture_a_graph()


@two_gpus
def test_a_limit_that_is_caught():
    with pytest.raises(RuntimeError):
        capture_a_graph()


def test_a_kernel_that_only_a_gpu_has():
    ones = torch.ones(1, 1, 2, 2, device="cuda")
    torch.cudnn_convolution(ones, ones, (0, 0), (1, 1), (1, 1), 1, False, False, False)


@two_gpus
def test_sharing_a_tensor_between_processes():
    torch.ones(1, device="cuda").untyped_storage()._share_cuda_()


@pytest.mark.timing
@pytest.mark.ranks(1)
def test_speed(world):
    raise AssertionError("it must not run")
