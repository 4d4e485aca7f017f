import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inner_pytest import fake_gpus
from torchmatrix.machine.hardware import Gpu, find_gpus, visibility_variables, visible_gpus

GPUS = [Gpu(str(index), f"GPU-{index}abc", "A100", "550", (8, 0)) for index in range(4)]


@pytest.mark.parametrize(
    ("setting", "indices"),
    [
        ("", []),
        ("-1", []),
        ("2, 0", ["2", "0"]),
        ("1,9,2", ["1"]),
        ("GPU-3a,0", ["3", "0"]),
        ("GPU-", []),
        ("1,1", []),
        ("MIG-ab", ["MIG-ab"]),
    ],
)
def test_cuda_visible_devices(setting, indices):
    assert [gpu.index for gpu in visible_gpus(GPUS, setting)] == indices


@given(st.lists(st.sampled_from(GPUS), unique=True), st.sampled_from(["index", "uuid"]))
def test_gpus_named_either_way_are_found_in_order(wanted, way):
    assert visible_gpus(GPUS, ",".join(getattr(gpu, way) for gpu in wanted)) == wanted


@pytest.mark.parametrize(
    ("script", "found"),
    [
        (
            "echo 'Driver/library version mismatch'; exit 18",
            "0 GPUs (nvidia-smi failed: Driver/library version mismatch)",
        ),
        ("case $1 in *compute_cap) exit 2;; esac; echo '0, GPU-a, K80, 470.1'", "1 GPU (K80)"),
        ("echo '0, GPU-a, T4, 550, 7.5'; echo '1, GPU-b, T4, 550, 7.5'", "1 GPU (T4; CUDA_VISIBLE_DEVICES hides 1)"),
    ],
)
def test_the_inventory_says_what_it_found(tmp_path, monkeypatch, script, found):
    for name, value in fake_gpus(tmp_path, 1).items():
        monkeypatch.setenv(name, value)
    (tmp_path / "fake-bin/nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")

    assert str(find_gpus()) == found


MIXED = "echo '0, GPU-{0}, T4, 550, 7.5'; echo '1, GPU-{1}, A100, 550, 8.0'; echo '2, GPU-{2}, L4, 550, 8.9'"
UUIDS = [f"{digit * 8}-{digit * 4}-{digit * 4}-{digit * 4}-{digit * 12}" for digit in "012"]
# A driver that counts the A100 first, and then the others as the bus does.
DRIVER = """
#include <string.h>
int cuInit(int flags) { return 0; }
int cuDeviceGetCount(int *count) { *count = 3; return 0; }
int cuDeviceGet(int *device, int place) { *device = place; return 0; }
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, "\\x11\\x00\\x22"[device], 16); return 0; }
"""


@pytest.mark.parametrize(
    ("order", "driver", "first"), [("", True, "A100"), ("PCI_BUS_ID", True, "T4"), ("", False, "L4")]
)
def test_among_mixed_gpus_an_index_counts_as_cuda_does(tmp_path, monkeypatch, order, driver, first):
    for name, value in {**fake_gpus(tmp_path, 1), "CUDA_DEVICE_ORDER": order, "LD_LIBRARY_PATH": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "fake-bin/nvidia-smi").write_text(f"#!/bin/sh\n{MIXED.format(*UUIDS)}\n")
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(build, input=DRIVER if driver else "", text=True, check=True)

    (gpu,) = find_gpus().gpus

    assert gpu.name == first
    assert visibility_variables([gpu])["CUDA_VISIBLE_DEVICES"] == str(["T4", "A100", "L4"].index(first))
