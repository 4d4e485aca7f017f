import re

import pytest

from torchmatrix.base.errors import MachineFault, Uninstallable
from torchmatrix.environments.indexes import pip_settings_for_uv
from torchmatrix.environments.installer import blame
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.matrix.locks import LockFolder


def test_the_published_locks_are_hashed_compact_and_name_no_index():
    matrix = load_matrix()
    folder = LockFolder(matrix.folder / "locks")
    files = [path for path in folder.folder.rglob("*") if path.is_file()]

    assert sum(path.stat().st_size for path in files) < 5e6
    assert not any("://" in path.read_text() for path in files)
    for cell in matrix.cells:
        lock = folder.read(cell.name)
        assert lock.uninstallable or cell.stack.items() <= lock.versions.items()
        assert all(lock.hashes.values())
        assert not {"lightning==2.6.2", "pytorch-lightning==2.6.2", "pytorch-lightning==2.6.3"} & set(lock.hashes)


def test_a_changed_matrix_needs_locking_and_only_its_changed_cells_are_redone(toy):
    matrix = toy.requirements / "matrix.toml"
    matrix.write_text(
        matrix.read_text().replace('torch = "<2"', 'torch = ">=2", lightning = "==1.0.0"').replace(', "1.4.0"', "")
    )

    refused = toy("run", "cpu-2", "torch=2.0.0", "lightning=1.0.0")
    assert (refused.returncode, "Run `torchmatrix lock`" in refused.stdout) == (2, True)
    assert toy("lock", "--check").returncode == 1
    assert "6 locked, 4 already current" in toy("lock").stdout
    assert toy("lock", "--check").returncode == 0
    assert not list(toy.requirements.glob("locks/cells/*1.4.0*"))
    assert re.search(
        r"(?m)^numpy==1.26.0 --hash=sha256:\w{64}$", toy("lock", "--export", "torch=2.0.0", "lightning=1.0.0").stdout
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text.rsplit("\n", 2)[0], "should hold"),
        (lambda text: text + "--index-url=elsewhere\n", "has no hashes"),
        (lambda text: "", "is damaged"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "Upgrade torchmatrix"),
    ],
)
def test_a_damaged_or_newer_lock_is_named(toy, damage, message):
    (path,) = toy.requirements.glob("locks/cells/torch-2.0.0_py*")
    path.write_text(damage(path.read_text()))

    done = toy("run", "cpu-2", "torch=2.0.0")

    assert (done.returncode, message in done.stdout, path.name in done.stdout) == (2, True, True)


@pytest.mark.parametrize(
    ("complaint", "kind"),
    [
        (
            "No solution found when resolving dependencies: Because a==1 depends on b<1 and you require b==2",
            Uninstallable,
        ),
        ("Failed to build `a==1`: The build backend returned an error: No module named 'torch._six'", Uninstallable),
        ("Failed to build `a==1`: The build backend returned an error: No space left on device", MachineFault),
        ("The build backend returned an error: command 'gcc' failed: No such file or directory", MachineFault),
        ("No solution found: Because torch was not found in the package registry", MachineFault),
        ("No solution found. hint: An index URL could not be queried (401 Unauthorized)", MachineFault),
        ("Something new", MachineFault),
    ],
)
def test_only_what_uv_pins_on_the_versions_is_uninstallable(complaint, kind):
    assert isinstance(blame(complaint), kind)


def test_a_package_named_like_a_fault_is_not_one():
    assert isinstance(
        blame("No solution found: Because networkx==3.4 depends on b<1 and you require b==2"), Uninstallable
    )


def test_pips_index_and_proxy_reach_uv_unless_uv_has_its_own(tmp_path):
    (tmp_path / "pip.conf").write_text(
        "[global]\nindex-url = https://main/\nextra_index_url =\n  https://more/\nproxy = http://p:1\n"
    )
    environ = {
        "PIP_CONFIG_FILE": str(tmp_path / "pip.conf"),
        "XDG_CONFIG_HOME": str(tmp_path),
        "XDG_CONFIG_DIRS": str(tmp_path),
    }

    variables = pip_settings_for_uv(environ)[0]
    assert (variables["UV_INDEX"], variables["UV_DEFAULT_INDEX"], variables["HTTPS_PROXY"]) == (
        "https://main/",
        "https://more/",
        "http://p:1",
    )
    own = pip_settings_for_uv({**environ, "UV_DEFAULT_INDEX": "https://uv/", "https_proxy": "http://q:1"})[0]
    assert not {"UV_INDEX", "UV_DEFAULT_INDEX", "HTTPS_PROXY"} & set(own)
