"""Trainer runs on Accelerate, which makes two device calls that an older torch has only for CUDA."""

import pytest

from torchmatrix.kit.versions import has


@pytest.fixture(autouse=True)
def _cpu_as_a_device(world, monkeypatch, record_property):
    """Accelerate's own scenarios show that fault. Here it would hide everything else about these versions."""
    import torch

    from torchmatrix.kit.emulation import begin_stand_in

    if has("accelerate", ">=0.33") and has("torch", "<2.2") and not world.gpus:
        begin_stand_in(world, record_property, "accelerate")
        monkeypatch.setattr(torch.cpu, "device_count", lambda: 1, raising=False)
        monkeypatch.setattr(torch.cpu, "set_device", lambda device: None, raising=False)
