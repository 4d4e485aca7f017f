"""The Trainer against a plain training loop."""

import pytest
import torch

from torchmatrix import RunIf
from torchmatrix.kit.compare import FIVE_DECIMALS, assert_close
from torchmatrix.kit.lightning.parity import Workload, fit_with_plain_loop, fit_with_trainer, time_epochs
from torchmatrix.kit.meters import CudaMemory
from torchmatrix.kit.models import ConvNet, MnistMlp, Recurrent, WideConvNet, seeded
from torchmatrix.kit.overhead import Budget, assert_within_budget

pytestmark = [RunIf(lightning=True), pytest.mark.ranks(1, timeout=900), pytest.mark.feature("trainer")]

WORKLOADS = {
    "recurrent": Workload(Recurrent, batch_size=64, steps=3, gpu_steps=10),
    "mnist": Workload(MnistMlp, batch_size=256, steps=3, gpu_steps=235),
    "cifar": Workload(ConvNet, batch_size=64, steps=3, gpu_steps=782),
    "cifar-long": Workload(WideConvNet, batch_size=64, steps=50, gpu_steps=782),
}
GPU_SECONDS_AN_EPOCH = {"recurrent": 0.05, "mnist": 0.3, "cifar": 4, "cifar-long": 4}
CPU_BUDGET = Budget(0.6, relative=True)  # between the usual overhead and a doubling
EXTRA_PEAK_MEMORY = {"recurrent": 0.001, "mnist": 0.001, "cifar": 0.001, "cifar-long": 0.0002}

each_workload = pytest.mark.parametrize(
    "name", ["recurrent", "mnist", "cifar", pytest.param("cifar-long", marks=RunIf(slow=True))]
)


@each_workload
@pytest.mark.catches("doubled-gradients", "dropped-optimizer-step")
def test_losses(world, name):
    workload = WORKLOADS[name]

    def losses_of(fit):
        runs = {
            seed: fit(world, seeded(workload.model, seed), workload.loader(world, seed), epochs=2) for seed in range(3)
        }
        return {f"the loss with seed {seed}": torch.tensor(losses) for seed, losses in runs.items()}

    assert_close(losses_of(fit_with_trainer), losses_of(fit_with_plain_loop), FIVE_DECIMALS, "a plain loop")


@each_workload
@pytest.mark.timing
@pytest.mark.catches("twice-as-slow")
def test_epoch_time(world, name, budget, record_property):
    pairs = time_epochs(world, WORKLOADS[name], epochs=12 if world.gpus or name == "cifar-long" else 30)

    gpu_budget = Budget(GPU_SECONDS_AN_EPOCH[name], relative=False)
    assert_within_budget(pairs, budget(CPU_BUDGET, gpu_budget), record_property)


@each_workload
@RunIf(min_cuda_gpus=1)
@pytest.mark.catches("leaked-memory")
def test_peak_memory(world, name, record_property):
    workload = WORKLOADS[name]

    def peak_of(fit):
        memory = CudaMemory(world)
        fit(world, seeded(workload.model), workload.loader(world), epochs=2)
        return memory.peak()

    peak_of(fit_with_plain_loop)  # the first run also allocates cuBLAS's workspaces, which stay
    expected, actual = peak_of(fit_with_plain_loop), peak_of(fit_with_trainer)

    record_property("peak_cuda_bytes", {"trainer": actual, "plain": expected})
    assert 0 < actual <= expected * (1 + EXTRA_PEAK_MEMORY[name])
