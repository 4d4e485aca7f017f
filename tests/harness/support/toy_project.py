"""A tiny real matrix, in which the real commands install and run cells in about a second."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from torchmatrix.base.paths import CACHE_DATA
from torchmatrix.environments.cache import READY

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
MATRIX = f"""
format = 1
torch = ["1.0.0", "2.0.0"]

[libraries.lightning]
versions = ["1.0.0", "1.1.0", "1.2.0", "1.3.0", "1.4.0"]
compromised = ["1.6.0"]

[[python]]
version = "{PYTHON}"
why = "The one that runs these tests."

[[pins]]
when = {{ torch = "<2" }}
add = ["numpy<2"]
why = "Built against NumPy 1."
"""
SCENARIOS = {
    "torch/test_alone.py": """
import pytest

@pytest.mark.feature("collectives")
@pytest.mark.ranks(2, init=False)
def test_ranks(world):
    assert world.size == 2
""",
    "lightning/test_toy.py": """
import lightning, pytest

@pytest.mark.feature("ddp")
@pytest.mark.ranks(2, init=False)
def test_double(world):
    assert lightning.double(world.rank) == 2 * world.rank
""",
}
GOOD = ("cpu-2", "torch=2.0.0", "lightning=1.0.0")
KNOWN = """
[[issue]]
id = "triples"
title = "It triples"
when = {{ lightning = "{versions}" }}
{scope}
error = '{error}'
cause = "A wrong factor."
workaround = "Use 1.1."
"""


def outcomes(result):
    return [scenario["outcome"] for scenario in result["scenarios"]]


class Toy:
    """`toy("run", "cpu-2", "torch=2.0.0")` runs torchmatrix. See toy_index.py for what each release does."""

    def __init__(self, root, index):
        self.root, self.index = root, index
        self.requirements, self.scenarios = root / "requirements", root / "scenarios"
        self.cache, self.runs = root / "cache", root / "runs"
        self.data = self.cache / CACHE_DATA
        self.env = {
            **{
                n: v
                for n, v in os.environ.items()
                if not n.startswith(("PIP_", "UV_", "TORCHMATRIX_", "NOX_", "PYTEST_"))
            },
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": index.url,
            "UV_HTTP_RETRIES": "0",
            "UV_PYTHON_DOWNLOADS": "never",
            "XDG_CONFIG_HOME": str(root / "config"),
            "no_proxy": "127.0.0.1",
            "TORCHMATRIX_REQUIREMENTS": str(self.requirements),
            "TORCHMATRIX_SCENARIOS": str(self.scenarios),
            "TORCHMATRIX_CACHE": str(self.cache),
            "TORCHMATRIX_LEASES": str(root / "leases"),
        }

    def create(self):
        self.requirements.mkdir()
        (self.requirements / "matrix.toml").write_text(MATRIX)
        for name, text in SCENARIOS.items():
            self.write_scenario(name, text)
        for command in (["lock"], ["run", "cpu-2", "torch=2.0.0", "--results", "warm-up"]):
            done = self(*command)
            assert done.returncode == 0, done.stdout

    def copy_to(self, root):
        """The copy has every lock, and the environment of torch 2.0.0 alone."""

        def link_or_copy(source, destination):
            shared = "environments" in Path(source).parts and not source.endswith(READY)
            (os.link if shared else shutil.copy2)(source, destination)

        for name in ("requirements", "scenarios", "cache/environments"):
            shutil.copytree(self.root / name, root / name, symlinks=True, copy_function=link_or_copy)
        return Toy(root, self.index)

    def write_scenario(self, name, text):
        (self.scenarios / name).parent.mkdir(parents=True, exist_ok=True)
        (self.scenarios / name).write_text(text)

    def known_issue(self, versions="==1.2.*", error="assert 3 ==", scope='scenarios = ["lightning/test_toy.py::*"]'):
        self.write_scenario("known_issues.toml", KNOWN.format(versions=versions, error=error, scope=scope))

    def folder(self, name):
        (self.root / name).mkdir(exist_ok=True)
        return self.root / name

    def start(self, *arguments, **env):
        command = [sys.executable, "-m", "torchmatrix", *map(str, arguments)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, cwd=self.root, env={**self.env, **env}, text=True, **pipes)

    def __call__(self, *arguments, **env):
        """The finished process. Its `stdout` holds standard error too."""
        process = self.start(*arguments, **env)
        output = process.communicate(timeout=600)[0]
        assert "Traceback (most recent call last)" not in output, output
        return subprocess.CompletedProcess(process.args, process.returncode, output)

    def results(self):
        """The contents of each file in the default results folder, by name."""
        return [json.loads(path.read_text()) for path in sorted(self.runs.glob("*.json"))]

    def environments(self):
        return sorted(path.parent for path in self.cache.glob(f"environments/*/{READY}"))
