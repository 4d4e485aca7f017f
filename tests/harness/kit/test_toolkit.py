import pytest

from torchmatrix.kit.toolkit import why_kernels_cannot_be_built


@pytest.mark.parametrize(
    ("release", "lacks"),
    [("12.4", ""), ("11.8", "nvcc of CUDA 12 (found 11.8)"), (None, "nvcc of CUDA 12 (found none)")],
)
def test_kernels_need_nvcc_of_torchs_cuda_major(tmp_path, release, lacks):
    if release:
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin/nvcc").write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release {release}, V{release}.1'")
        (tmp_path / "bin/nvcc").chmod(0o755)

    assert why_kernels_cannot_be_built(str(tmp_path), "12.1") == lacks
