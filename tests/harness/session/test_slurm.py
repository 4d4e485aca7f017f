"""What --slurm needs of this machine. tests/harness/cluster has the tests that need a cluster."""

import errno
import fcntl
import os
import socket

import pytest

from own_code import torchmatrix
from torchmatrix.environments.cache import Cache
from torchmatrix.environments.scratch import scratch_folder


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["--slurm"], 3, "sbatch is not on PATH"),
        (["--sbatch=-p gpu"], 2, "Add --slurm"),
        (["--slurm", "--sbatch=--comment 'open"], 2, "Check its quotes"),
        (["--slurm", "--sbatch", "-p gpu --array=1-9"], 2, "leave --array=1-9 out"),
        (["--slurm", "--sbatch=gpu"], 2, "not 'gpu'"),
    ],
)
def test_bad_usage_gets_its_cause(tmp_path, words, status, said):
    done = torchmatrix(tmp_path, "run", "gpu-2", "torch=2.1", *words, PATH=str(tmp_path))

    assert done.returncode == status and said in done.stderr, done.stderr


@pytest.fixture
def on_nfs(monkeypatch):
    """As Linux's client has it: a file must be open to read for a shared lock, and to write for an exclusive one. A
    folder's lock stays on its host, so here it holds nobody back."""
    real = fcntl.flock

    def flock(file, how):
        descriptor = file if isinstance(file, int) else file.fileno()
        if os.path.isdir(descriptor):
            return
        mode = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
        if (how & fcntl.LOCK_SH and mode == os.O_WRONLY) or (how & fcntl.LOCK_EX and mode == os.O_RDONLY):
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))
        real(descriptor, how)

    monkeypatch.setattr(fcntl, "flock", flock)


def test_on_nfs_an_environment_in_use_is_not_evicted(tmp_path, on_nfs):
    cache = Cache(tmp_path)
    (environment := cache.folder("environments") / "one").mkdir()

    with cache.using(environment), cache.changing():
        assert cache.evict(environment) is None
    assert cache.evict(environment) is not None


def test_on_nfs_another_hosts_working_folder_stays_until_no_run_can_be_that_long(tmp_path, on_nfs, monkeypatch):
    cache = Cache(tmp_path)
    with scratch_folder(cache) as theirs:
        monkeypatch.setattr(socket, "gethostname", lambda: "another")
        with scratch_folder(cache):
            assert theirs.is_dir()
        os.utime(theirs, (0, 0))
        with scratch_folder(cache):
            assert not theirs.exists()
