"""`nox -s slurm` runs these tests, on the cluster of support/local_slurm.py."""

import contextlib
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from local_slurm import LocalSlurm
from torchmatrix.base import paths


def pytest_configure():
    if os.geteuid() or not all(map(shutil.which, ("apt-get", "ip", "unshare"))):
        raise pytest.UsageError("The test cluster needs root, on Debian with iproute2. Use sudo.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the cluster is stopped


@pytest.fixture(scope="session")
def _cluster(tmp_path_factory):
    shared = [tmp_path_factory.getbasetemp(), paths.PACKAGE, paths.cache(), *map(Path, (sys.prefix, sys.base_prefix))]
    with contextlib.ExitStack() as cleanup:
        yield LocalSlurm(cleanup, shared)


@pytest.fixture
def slurm(_cluster):
    yield _cluster
    _cluster.restore()
