"""The trial of the GPUs before a cell, with real torch on simulated GPUs."""

import subprocess

from torchmatrix.inject.gpus import with_simulated_gpus
from torchmatrix.inject.gpus.building import native_part
from torchmatrix.session.variables import cell_variables

TRY = """
from torchmatrix.machine.hardware import simulated_gpus
from torchmatrix.plugin.gpu_trial import _compute, try_gpus
import torch

print(try_gpus(simulated_gpus(2).gpus, together=True, seconds=0.001))
with torch.autograd.profiler.profile() as profile:
    _compute(2)
print({"aten::matmul", "aten::conv2d"} <= {event.name for event in profile.function_events})
print([torch.cuda.max_memory_allocated(gpu) > 0 for gpu in (0, 1)])
"""


def test_it_tries_each_gpu_and_has_a_time_limit(torch_python, tmp_path):
    environ = with_simulated_gpus(cell_variables(torch_python, tmp_path), 2, native_part(tmp_path))

    done = subprocess.run([torch_python, "-c", TRY], env=environ, capture_output=True, text=True)

    late, libraries, gpus = done.stdout.splitlines()
    assert "did not end within" in late and "mismatch=False" in late
    assert (libraries, gpus) == ("True", "[True, True]")
