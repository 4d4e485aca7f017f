import pytest

from torchmatrix.kit.torch.stand_in import prepare_fsdp1, prepare_fsdp2


@pytest.fixture
def fsdp1_device(world, monkeypatch, record_property):
    """CUDA, the CPU where FSDP1 accepts it, or else the stand-in."""
    prepare_fsdp1(world, monkeypatch, record_property)


@pytest.fixture
def fsdp2_device(world, monkeypatch, record_property):
    prepare_fsdp2(world, monkeypatch, record_property)
