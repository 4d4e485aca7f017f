"""A stand-in for the two device calls that Accelerate makes, and that an older torch has only for CUDA."""

import pytest

from torchmatrix.kit.versions import has


def pytest_configure(config):
    config.addinivalue_line("markers", "no_stand_in: torch stays as it is, whatever Accelerate then lacks")


@pytest.fixture(autouse=True)
def _cpu_as_a_device(request, world, monkeypatch, record_property):
    """Without it, one fault that no GPU has would hide everything else about these versions."""
    import torch

    from torchmatrix.kit.emulation import begin_stand_in

    lacking = has("accelerate", ">=0.33") and has("torch", "<2.2") and not world.gpus
    if lacking and not request.node.get_closest_marker("no_stand_in"):
        begin_stand_in(world, record_property, "accelerate")
        monkeypatch.setattr(torch.cpu, "device_count", lambda: 1, raising=False)
        monkeypatch.setattr(torch.cpu, "set_device", lambda device: None, raising=False)
