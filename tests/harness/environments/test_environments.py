"""Real installs by uv, from a local index."""

import json
import os
import platform
import re
import shutil
import socket
import sys
from pathlib import Path

import pytest

from inner_pytest import eventually
from torchmatrix.base.errors import MachineFault
from torchmatrix.environments.cache import READY, Cache, parse_size
from torchmatrix.environments.interpreters import find_interpreter
from toy_index import TORCH, ToyIndex
from toy_project import GOOD, PYTHON


def only_error(toy):
    (result,) = toy.results()
    assert result["status"] == "error"
    return result["reason"]


def test_cells_share_files_and_bytecode_and_a_ready_one_is_reused(toy):
    asked = len(toy.index.requests)
    toy("run", *GOOD)

    for pattern in ("torch/__init__.py", "torch/__pycache__/__init__.*.pyc"):
        files = [next(each.glob(f"lib/*/site-packages/{pattern}")) for each in toy.environments()]
        assert len(files) == 2 and files[0].samefile(files[1])
    assert {path.split("/")[1] for path in toy.index.requests[asked:]} == {"lightning"}

    asked = len(toy.index.requests)
    assert toy("run", *GOOD).returncode == 0
    assert len(toy.index.requests) == asked


def test_what_uv_kept_of_a_build_gives_way_to_a_cell(toy):
    cache = Cache(toy.environments()[0].parent.parent)
    (kept := cache.folder("metadata") / "torch.bin").write_bytes(os.urandom(40 * 10**6))
    budget = (cache.size() - 10**6) // 10**6

    assert toy("run", *GOOD, f"--disk-budget={budget}MB").returncode == 0
    assert not kept.exists()


def test_a_damaged_package_is_not_shared(toy):
    next(toy.environments()[0].glob("lib/*/site-packages/torch/distributed.py")).unlink()

    assert toy("run", *GOOD).returncode == 0


@pytest.mark.parametrize("package", ["lightning", "torch"])
def test_hashes_are_enforced_even_where_the_package_is_already_there(toy, package):
    hashes = toy.requirements / "locks" / "hashes.txt"
    hashes.write_text(re.sub(rf"(?m)^({package}==\S+) .*", rf"\1 {'0' * 64}", hashes.read_text()))

    assert toy("run", *GOOD).returncode == 3
    assert "Hash mismatch" in only_error(toy)


def test_a_network_failure_is_an_error_and_its_url_stays_private(toy):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        done = toy("run", *GOOD, PIP_INDEX_URL=f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}/")

    assert done.returncode == 3
    assert not re.search("secret|http://", only_error(toy) + done.stdout)


def test_a_killed_install_is_never_reused(toy):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        process = toy.start("run", *GOOD, PIP_INDEX_URL=f"http://127.0.0.1:{silent.getsockname()[1]}/")
        silent.settimeout(120)
        with silent.accept()[0]:  # the shared packages are in place, and the download hangs
            process.kill()
            process.communicate()
    assert list(toy.data.glob("building/*")) and len(toy.environments()) == 1

    assert toy("run", *GOOD).returncode == 0
    assert not list(toy.data.glob("building/*"))


def test_runs_at_once_do_not_damage_each_other(toy):
    versions = ["1.0.0", "1.0.0", "1.1.0"]
    runs = [toy.start("run", "cpu-2", "torch=2.0.0", f"lightning={version}") for version in versions]

    assert [(run.communicate()[0], run.returncode)[1] for run in runs] == [0, 0, 0]
    assert len(toy.environments()) == 3


def test_a_cell_that_cannot_fit_is_refused_before_its_download(toy):
    asked = len(toy.index.requests)

    assert toy("run", "cpu-2", "torch=1.0.0", "--disk-budget", "100MB").returncode == 3
    assert "disk budget" in only_error(toy)
    assert len(toy.index.requests) == asked


def test_prune_spares_an_environment_in_use(toy):
    toy.write_scenario(
        "torch/test_alone.py",
        "import pathlib, time\n"
        "def test_wait():\n"
        f"    flag = pathlib.Path('{toy.root}/running'); flag.touch()\n"
        "    while flag.exists(): time.sleep(0.05)\n",
    )
    run = toy.start("run", "cpu-2", "torch=2.0.0")
    eventually((toy.root / "running").exists)

    assert "(1 in use)" in toy("prune", "--all").stdout
    (toy.root / "running").unlink()
    assert (run.communicate()[0], run.returncode)[1] == 0
    toy("prune", "--all")
    assert toy.environments() == []


def test_the_least_recently_used_go_first_and_shared_files_count_once(tmp_path):
    cache = Cache(tmp_path, budget=parse_size("3.5MB"))
    folders = {name: cache.folder("environments") / name for name in ("used-now", "oldest", "newer")}
    for age, folder in zip((300, 200, 100), folders.values()):
        folder.mkdir()
        (folder / "data").write_bytes(os.urandom(10**6))
        (folder / READY).touch()
        os.utime(folder / READY, (1000 - age, 1000 - age))
    os.link(folders["newer"] / "data", folders["oldest"] / "shared")
    assert 3.0e6 < cache.size() < 3.1e6

    with cache.using(folders["used-now"]):
        size = cache.make_room(10**6, cache.size())
        assert [path.name for path in cache.environments()] == ["used-now", "newer"]
        assert size == pytest.approx(cache.size(), abs=20_000)
        with pytest.raises(MachineFault, match="environments in use"):
            cache.make_room(3 * 10**6, size)


def test_a_full_disk_is_found_before_installing(tmp_path):
    with pytest.raises(MachineFault, match=r"the disk has .* free"):
        Cache(tmp_path, budget=10**18).make_room(shutil.disk_usage(tmp_path).total + 1, 0)


def test_another_torch_build_can_be_chosen(toy):
    (toy.root / "builds").mkdir()
    builds = ToyIndex(toy.root / "builds")
    builds.add("torch", "2.0.0+cpu", {"torch/__init__.py": TORCH, "torch/distributed.py": ""})

    for build in (builds.url, builds.folder / "torch"):
        assert toy("run", *GOOD, "--torch-build", build).returncode == 0
        assert [(r["versions"]["torch"], r["variant"]) for r in toy.results()] == [("2.0.0+cpu", "own-torch")]
    builds.server.shutdown()


@pytest.mark.parametrize("place", ["on-path", "pyenv/versions/any/bin", "conda/envs/old/bin"])
def test_interpreters_are_found(tmp_path, monkeypatch, place):
    python = Path(sys.executable).resolve()
    for folder in (place, "broken-shim", ".conda"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / place / "python3").symlink_to(python)
    (tmp_path / "broken-shim/python3").write_text("#!/bin/sh\nexit 127\n")
    (tmp_path / "broken-shim/python3").chmod(0o755)
    (tmp_path / ".conda/environments.txt").write_text(f"{tmp_path}/conda/envs/old\n")
    monkeypatch.setenv("PATH", f"{tmp_path}/broken-shim:{tmp_path}/on-path")
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path / "pyenv"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(sys, "base_prefix", str(tmp_path))

    assert find_interpreter(platform.python_version(), Cache(tmp_path), download=False).path == python


def test_a_missing_interpreter_is_an_error_that_says_how_to_get_it(toy):
    assert toy("run", "cpu-2", "torch=2.0.0", "python=3.99").returncode == 3
    assert "uv python install 3.99" in only_error(toy)


def test_doctor_names_what_would_stop_a_run(toy):
    healthy = toy("doctor").stdout
    assert re.search(rf"ok +Python {PYTHON} ", healthy) and re.search(r"ok +index", healthy)

    done = toy("doctor", PIP_INDEX_URL=f"{toy.index.url}gone/", TORCHMATRIX_DISK_BUDGET="1GB")

    assert (done.returncode, re.findall(r"PROBLEM +(\w+)", done.stdout)) == (3, ["index", "disk"])


def test_list_gives_json(toy):
    rows = json.loads(toy("list", "torch=1.0", "lightning>=1.3", "--json").stdout)

    python = "{}.{}".format(*sys.version_info)
    assert [row["versions"] for row in rows] == [
        {"python": python, "torch": "1.0.0", "lightning": v} for v in ("1.3.0", "1.4.0")
    ]
    assert [bool(row["uninstallable"]) for row in rows] == [False, True]
