"""The simulated GPUs, through the plugin, in a real cell. TORCHMATRIX_TEST_PYTHON runs them on another torch."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from inner_pytest import InnerPytest
from torchmatrix.base.errors import MissingHardware
from torchmatrix.inject.gpus import building, served, with_simulated_gpus

INSIDE = (Path(__file__).parent / "on_simulated_gpus.py").read_text()
NEED_A_REAL_GPU = {
    "test_a_barrier_on_two_gpus_of_one_rank": "several GPUs in one process group",
    "test_a_cuda_graph": "CUDA graphs",
    "test_a_limit_that_is_caught": "CUDA graphs",
    "test_a_kernel_that_only_a_gpu_has": "aten::cudnn_convolution",
    "test_sharing_a_tensor_between_processes": "CUDA tensors shared",
    "test_speed": "speed",
}
WRONG = {
    "test_a_tensor_left_on_the_cpu": "Expected all tensors to be on the same device",
    "test_every_rank_on_the_first_gpu": "Duplicate GPU detected|Expected tensor on cuda:1",
    "test_ranks_that_disagree_about_a_size": "invalid usage",
}


@pytest.fixture(scope="module")
def inner(torch_python, tmp_path_factory):
    python = Path(os.environ.get("TORCHMATRIX_TEST_PYTHON") or torch_python)
    return InnerPytest(tmp_path_factory.mktemp("simulated"), INSIDE, python)


@pytest.fixture(scope="module")
def run(inner):
    return inner.run("--tm-simulate-gpus", CUDA_VISIBLE_DEVICES="")


def test_all_that_a_gpu_would_pass_passes(run):
    others = {name: test for name, test in run.tests.items() if name not in {**NEED_A_REAL_GPU, **WRONG}}

    assert {name: test.get("reason") for name, test in others.items() if test["outcome"] != "passed"} == {}, run.output
    assert len(others) == 29


def test_the_evidence_is_never_a_gpus(run):
    evidence = {name: test["evidence"] for name, test in run.tests.items() if test["outcome"] != "needs-hardware"}

    assert evidence.pop("test_keeping_to_the_cpu") == "cpu"
    assert set(evidence.values()) == {"gpu-simulated"}
    assert "nothing here ran on a real one" in run.output


@pytest.mark.parametrize(("name", "message"), WRONG.items())
def test_a_wrong_device_fails(run, name, message):
    assert run.tests[name]["outcome"] == "failed" and re.search(message, run.tests[name]["reason"]), run.tests[name]


def test_it_says_how_the_ranks_disagreed(run):
    assert "different collective calls, or gave different sizes" in run.output


@pytest.mark.parametrize(("name", "what"), NEED_A_REAL_GPU.items())
def test_what_it_cannot_do_needs_hardware(run, name, what):
    assert (run.tests[name]["outcome"], what in run.tests[name]["reason"]) == ("needs-hardware", True), run.tests[name]


@pytest.mark.parametrize(
    "at_import", ["torch.cuda.get_device_capability()", "torch._C._cuda_getDeviceCount()"], ids=["torch", "the-driver"]
)
def test_ranks_can_use_cuda_after_an_import_has_started_it(torch_python, tmp_path, at_import):
    source = f"""
        import pytest, torch
        {at_import}
        @pytest.mark.ranks(2)
        def test_sum(world):
            total = torch.ones(1, device=world.device)
            torch.distributed.all_reduce(total)
            assert total.item() == 2
        """

    run = InnerPytest(tmp_path, source, torch_python).run("--tm-simulate-gpus")

    assert run.outcomes == {"test_sum": "passed"} and "CUDA was started during collection" in run.output


def test_another_torch_is_refused_with_those_that_are_served(tmp_path):
    run = InnerPytest(tmp_path, "def test_nothing(): pass").run("--tm-simulate-gpus")

    assert (run.status, run.tests) == (4, {})
    assert served.SERVED in run.output and "an environment without torch" in run.output


@pytest.mark.parametrize(
    ("torch", "cuda", "serves"),
    [
        ("2.1.2", "12.1", True),
        ("2.11.0+cu130", "13.0", True),
        ("2.0.1", "12.1", False),
        ("2.1.2+cu118", "11.8", False),
        ("2.13.0+cpu", None, False),
        ("3.0.0", "13.0", False),
    ],
)
def test_which_torches_are_served(torch, cuda, serves):
    assert served.serves(torch, cuda) is serves


def test_the_native_part_is_built_once_by_the_first_compiler_that_works(tmp_path):
    folder = building.native_part(tmp_path, [["false"], [shutil.which("cc")]])

    assert sorted(path.name for path in folder.iterdir()) == ["libcuda.so.1", "libnvidia-ml.so.1"]
    assert building.native_part(tmp_path, []) == folder


def test_without_a_compiler_it_says_what_to_install(tmp_path):
    with pytest.raises(building.NoCompiler, match="pip install ziglang"):
        building.native_part(tmp_path, [["false"]])


def test_another_platform_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(building.platform, "machine", lambda: "aarch64")

    with pytest.raises(MissingHardware, match="x86_64"):
        building.native_part(tmp_path)


def test_the_hook_keeps_the_environments_own_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('own')")
    environ = with_simulated_gpus({"PYTHONPATH": str(tmp_path)}, 2, tmp_path)

    done = subprocess.run([sys.executable, "-c", "print('ran')"], env=environ, capture_output=True, text=True)

    assert (done.stdout.split(), done.stderr) == (["own", "ran"], "")
