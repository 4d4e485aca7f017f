import pytest


@pytest.fixture
def cuda_or_stand_in(world, monkeypatch, record_property):
    """For the parts of FairScale that insist on CUDA."""
    from torchmatrix.kit.fairscale.stand_in import stand_in_for_cuda

    stand_in_for_cuda(world, monkeypatch, record_property)


@pytest.fixture
def any_gpu_or_stand_in(request, world):
    """For the parts that insist on CUDA, and not on a GPU for each rank."""
    if not world.gpus:
        request.getfixturevalue("cuda_or_stand_in")
