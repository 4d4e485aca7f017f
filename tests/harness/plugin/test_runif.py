import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inner_pytest import InnerPytest, fake_gpus
from torchmatrix import RunIf
from torchmatrix.machine.installed import release_of

CASES = {
    "min_torch='2.1'": "passed",
    "min_torch='2.1.1'": "unsupported",
    "min_torch='2.10'": "unsupported",
    "max_torch='2.1'": "unsupported",
    "max_torch='2.2'": "passed",
    "min_python='3.9'": "passed",
    "min_python='3.99'": "unsupported",
    "lightning=True": "passed",
    "lightning='>=1.9,<2'": "passed",
    "lightning='>=2'": "unsupported",
    "fairscale=True": "unsupported",
    "colossalai='>=0.3'": "unsupported",
    "linux_only=True, skip_windows=True": "passed",
    "min_cuda_gpus=2": "passed",
    "min_cuda_gpus=3": "needs-hardware",
    "bf16_cuda=True": "needs-hardware",
    "mpi=True": "needs-hardware",
    "standalone=True": "passed",
    "min_cuda_gpus=4, bf16_cuda=True, min_torch='3', fairscale=True": "unsupported",
    "tpu=True": "needs-hardware",
    "mps=True": "needs-hardware",
    "mps=False, dynamo=False, psutil=True, rich=True": "passed",
    "dynamo=True": "passed" if sys.version_info < (3, 12) else "unsupported",
    "deepspeed=True": "unsupported",
    "accelerate='>=1'": "unsupported",
    "sklearn=True, tensorrt=True, onnx=True, onnxscript=True, omegaconf=True": "unsupported",
    "slow=True": None,
}
PARAMS = ", ".join(f"pytest.param({n}, marks=RunIf({case}))" for n, case in enumerate(CASES))
SOURCE = f"""
import sys, pytest
from torchmatrix import RunIf

@pytest.mark.parametrize("case", [{PARAMS}])
def test_it(case): pass

@RunIf(min_torch="2")
class TestStacked:
    @RunIf(max_torch="2")
    def test_both_hold(self): pass

def test_torch_was_never_imported():
    assert "torch" not in sys.modules
"""


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """Two V100s, an mpirun that fails, and a vendor build of torch that must not be imported."""
    folder = tmp_path_factory.mktemp("runif")
    for name, version in (("torch", "2.1.0a0+32f93b1"), ("pytorch_lightning", "1.9.5")):
        (folder / f"{name}-{version}.dist-info").mkdir()
        (folder / f"{name}-{version}.dist-info/METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    (folder / "torch.py").write_text("")
    env = fake_gpus(folder, 2, "7.0", "Tesla V100")
    (folder / "fake-bin/mpirun").write_text("#!/bin/sh\necho no slots >&2; exit 1\n")
    (folder / "fake-bin/mpirun").chmod(0o755)
    return InnerPytest(folder, SOURCE), env


@pytest.fixture(scope="module")
def run(machine):
    return machine[0].run(**machine[1])


@pytest.mark.parametrize(("number", "case"), list(enumerate(CASES)))
def test_each_keyword(run, number, case):
    assert run.outcomes.get(f"test_it[{number}]") == CASES[case]


def test_all_unmet_conditions_are_listed(run):
    number = next(number for number, case in enumerate(CASES) if case.startswith("min_cuda_gpus=4"))

    assert run.tests[f"test_it[{number}]"]["reason"] == (
        "needs torch>=3 (found 2.1.0a0+32f93b1); fairscale (not installed); 4 GPUs (found 2); "
        "native bf16 on every GPU (found Tesla V100)"
    )


def test_stacked_marks_all_count_and_torch_is_left_alone(run):
    assert (run.outcomes["test_both_hold"], run.outcomes["test_torch_was_never_imported"]) == ("unsupported", "passed")


@pytest.mark.parametrize("options", [["--tm-slow", "-k", str(len(CASES) - 1)], ["-m", "slow"]])
def test_slow_is_opt_in(machine, options):
    assert machine[0].run(*options).outcomes == {f"test_it[{len(CASES) - 1}]": "passed"}


def test_a_cpu_target_never_uses_the_gpus(machine):
    run = machine[0].run("--tm-device=cpu", "-k", "13", **machine[1])

    assert run.outcomes == {"test_it[13]": "needs-hardware"}


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"min_cuda_gpu": 2}, "Did you mean min_cuda_gpus?"),
        ({"min_torch": 2.10}, "a version in quotes"),
        ({"min_torch": "new"}, "a version in quotes"),
        ({"lightning": "2.1"}, "a specifier"),
        ({"min_cuda_gpus": "2"}, "a whole number"),
        ({"mpi": "yes"}, "True or False"),
    ],
)
def test_misuse_is_rejected_at_once(keywords, message):
    with pytest.raises(TypeError, match=message):
        RunIf(**keywords)


@given(
    st.lists(st.integers(0, 99), min_size=2, max_size=3),
    st.sampled_from(["", "a0+32f93b1", ".dev20240101+cu121", "rc1", "+cpu", ".nv23_1"]),
)
def test_a_build_counts_as_its_release(release, suffix):
    assert release_of(".".join(map(str, release)) + suffix).release == tuple(release)
