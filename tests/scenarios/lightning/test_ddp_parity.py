"""Fabric's DDP against hand-written torch DDP."""

import pytest

from torchmatrix import RunIf
from torchmatrix.kit.compare import assert_same_on_every_rank, assert_same_training, from_every_rank
from torchmatrix.kit.data import batches
from torchmatrix.kit.lightning.parity import fabric_step, torch_ddp_step, train_with_fabric
from torchmatrix.kit.meters import CudaMemory, interleave
from torchmatrix.kit.models import ConvNet, seeded
from torchmatrix.kit.overhead import Budget, assert_within_budget
from torchmatrix.kit.reference import train_with_torch_ddp

pytestmark = [RunIf(lightning=True), pytest.mark.parity_ranks, pytest.mark.feature("ddp")]

GPU_BUDGET = Budget(0.02, relative=True)
CPU_BUDGET = Budget(0.4, relative=True)  # between the usual overhead and a doubling


@pytest.mark.catches("skipped-all-reduce", "doubled-gradients", "dropped-optimizer-step")
def test_weights(world):
    data = batches(world, ConvNet.sample, steps=6)

    expected = train_with_torch_ddp(world, ConvNet, data)
    actual = train_with_fabric(world, ConvNet, data)

    assert_same_training(actual, expected, what="torch's DDP")
    assert_same_on_every_rank(actual.final)


@pytest.mark.timing
@pytest.mark.catches("twice-as-slow")
def test_step_time(world, budget, record_property):
    # A GPU needs a far larger batch before a step is more than the launching of kernels.
    (batch,) = batches(world, ConvNet.sample, steps=1, size=4096 if world.gpus else 32)
    actual, reference = fabric_step(world, seeded(ConvNet)), torch_ddp_step(world, seeded(ConvNet))

    pairs = interleave(world, lambda: actual(batch), lambda: reference(batch), rounds=80)

    # A step lasts as long as its slowest rank.
    slowest = [[max(side) for side in zip(*pair)] for pair in zip(*from_every_rank(pairs))]
    assert_within_budget(slowest, budget(CPU_BUDGET, GPU_BUDGET), record_property)


@RunIf(min_cuda_gpus=1)
@pytest.mark.catches("leaked-memory")
def test_cuda_memory(world, record_property):
    data = batches(world, ConvNet.sample, steps=6)

    def memory_of(make_step):
        memory = CudaMemory(world)
        step = make_step(world, seeded(ConvNet))
        start = memory.now()
        for batch in data:
            step(batch)
        return {"start": start, "end": memory.now()}

    memory_of(torch_ddp_step)  # the first run also allocates cuBLAS's workspaces, which stay
    expected, actual = memory_of(torch_ddp_step), memory_of(fabric_step)

    record_property("cuda_bytes", {"fabric": actual, "torch": expected})
    assert 0 < actual["start"] <= expected["start"]
    assert 0 < actual["end"] <= expected["end"]
