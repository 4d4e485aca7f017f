import os
from pathlib import Path

from torchmatrix.session.variables import cell_variables

PYTHON = Path("/cell/bin/python")


def test_the_shipped_scenarios_get_only_what_is_listed_or_asked_for(tmp_path, monkeypatch):
    for name in ("TORCH_LOGS", "NCCL_ALGO", "NCCL_SOCKET_IFNAME", "MY_A", "MY_B", "OTHER"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("TORCHMATRIX_PASS_ENV", "MY_*")

    given = cell_variables(PYTHON, tmp_path, only_listed=True, also=["OTHER"])

    assert {"NCCL_SOCKET_IFNAME", "MY_A", "MY_B", "OTHER"} <= given.keys()
    assert not {"TORCH_LOGS", "NCCL_ALGO"} & given.keys()


def test_a_toolkit_leaves_the_library_path_and_the_driver_stays(tmp_path, monkeypatch):
    for name in ("toolkit/libnvJitLink.so.12", "both/libcublas.so.12", "both/libcuda.so.1", "driver/libnvidia-ml.so.1"):
        (tmp_path / "of" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "of" / name).touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", os.pathsep.join(map(str, (tmp_path / "of").iterdir())))

    folders = cell_variables(PYTHON, tmp_path)["LD_LIBRARY_PATH"].split(os.pathsep)

    assert {name for folder in folders for name in os.listdir(folder)} == {"libcuda.so.1", "libnvidia-ml.so.1"}
