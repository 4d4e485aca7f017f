"""What goes wrong with a GPU runner, against a faked inventory."""

import pytest

from inner_pytest import fake_gpus
from toy_project import outcomes

ON_GPUS = ("run", "gpu-2", "torch=2.0.0", "lightning=1.0.0")


@pytest.mark.parametrize(
    "failure", ["CUDA error: out of memory", "CUDA unknown error", "NCCL Error 2: unhandled system error", "anything"]
)
def test_gpus_that_fail_the_trial_are_an_error(toy, failure):
    done = toy(*ON_GPUS, TOY_GPU_FAILURE=failure, **fake_gpus(toy.root, 2))

    (result,) = toy.results()
    assert (done.returncode, result["status"], failure in result["reason"]) == (3, "error", True)


def test_gpus_that_vanish_after_a_good_cell_make_the_run_red(toy):
    gpus = fake_gpus(toy.root, 2)
    with (toy.scenarios / "torch/test_alone.py").open("a") as scenarios:
        scenarios.write(f"    open('{toy.root}/fake-bin/nvidia-smi', 'w').write('#!/bin/sh\\nexit 9')\n")

    done = toy("run", "gpu-2", "torch=2.0", "--shard", "1/1", **gpus)

    statuses = {result["versions"].get("lightning"): result["status"] for result in toy.results()}
    assert (done.returncode, statuses[None], statuses["1.0.0"]) == (1, "ran", "error")
    assert toy("plan", "gpu-2", "torch=2.0", "--check", "runs").returncode == 3


def test_resume_tries_again_what_needed_hardware(toy):
    gpus = fake_gpus(toy.root, 2)
    toy.write_scenario("lightning/test_plain.py", "def test_on_the_cpu(): pass")
    toy(*ON_GPUS, TOY_GPU_FAILURE="no kernel image is available", **gpus)
    assert outcomes(toy.results()[0]) == ["passed", "needs-hardware"]

    toy(*ON_GPUS, "--resume", **gpus)

    assert outcomes(toy.results()[0]) == ["passed", "passed"]


def test_a_scenario_that_keeps_to_the_cpu_is_no_evidence_of_a_gpu(toy):
    toy(*ON_GPUS, **fake_gpus(toy.root, 2))

    assert [scenario["evidence"] for scenario in toy.results()[0]["scenarios"]] == ["cpu"]


def test_mig_slices_serve_no_run_of_several_ranks(toy):
    done = toy(*ON_GPUS, **{**fake_gpus(toy.root, 1), "CUDA_VISIBLE_DEVICES": "MIG-aa,MIG-bb"})

    assert (done.returncode, "NCCL does not run on MIG slices" in done.stdout) == (3, True)


def test_ranks_that_may_share_gpus_run_on_fewer(toy):
    code = "import pytest\n@pytest.mark.ranks(3, init=False, share_gpus=True)\ndef test_it(world):\n"
    toy.write_scenario("lightning/test_toy.py", f"{code}    assert (world.gpus, world.backend) == (2, 'gloo')\n")

    toy(*ON_GPUS, **fake_gpus(toy.root, 2))

    assert outcomes(toy.results()[0]) == ["passed"]
