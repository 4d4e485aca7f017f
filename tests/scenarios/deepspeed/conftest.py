import pytest

from torchmatrix.kit.versions import has


def pytest_configure(config):
    config.addinivalue_line("markers", "no_stand_in: torch stays as it is, whatever DeepSpeed then lacks")


@pytest.fixture(autouse=True)
def _ready_for_deepspeed(world, monkeypatch):
    import deepspeed
    from deepspeed_adapter import require_own_devices

    require_own_devices(world)
    # On the CPU it would compile an all-reduce through shared memory. Without that, it uses gloo's.
    monkeypatch.setitem(deepspeed.ops.__compatible_ops__, "deepspeed_shm_comm", False)


@pytest.fixture(autouse=True)
def _gloo_with_nccls_collectives(request, world, monkeypatch, record_property):
    """Without it, one fault that no GPU has would hide everything else about ZeRO on an older torch."""
    from torchmatrix.kit.emulation import begin_stand_in, emulate_missing_collectives

    if has("torch", "<2.2") and not world.gpus and not request.node.get_closest_marker("no_stand_in"):
        begin_stand_in(world, record_property, "DeepSpeed")
        emulate_missing_collectives(monkeypatch)
