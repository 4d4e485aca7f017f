import pytest


@pytest.fixture(autouse=True)
def _ready_for_deepspeed(world, monkeypatch):
    import deepspeed
    from deepspeed_adapter import require_own_devices

    require_own_devices(world)
    # On the CPU it would compile an all-reduce through shared memory. Without that, it uses gloo's.
    monkeypatch.setitem(deepspeed.ops.__compatible_ops__, "deepspeed_shm_comm", False)
