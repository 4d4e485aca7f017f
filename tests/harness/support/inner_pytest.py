"""Runs pytest, with the plugin, as another repository would."""

import json
import os
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from torchmatrix.session.variables import cell_variables


@dataclass
class Finished:
    status: int
    output: str
    tests: dict  # by name, as they are recorded

    @property
    def outcomes(self):
        return {name: test["outcome"] for name, test in self.tests.items()}

    def section(self, name):
        """What pytest printed about one failed test."""
        return self.output.split(f"_ {name} _", 1)[1].split("\n_____", 1)[0].split("\n=====", 1)[0]


class InnerPytest:
    """With `python`, in that cell. Without, in this environment, where the plugin loads by its entry point."""

    def __init__(self, folder, source, python=None):
        self.folder = folder
        (folder / "test_inner.py").write_text(textwrap.dedent(source))
        (folder / "pytest.ini").write_text("[pytest]\n")  # or it would take the settings of a folder above
        self.command = [python or sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-ra"]
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        if python:
            self.command += ["-p", "torchmatrix.plugin", "-p", "xdist.plugin"]
            self.env = cell_variables(python, folder)
        self.env.update(TORCHMATRIX_LEASES=str(folder / "leases"), NOTES=str(folder), COLUMNS="200")
        self._records = {}

    def start(self, *arguments, **env):
        record = self.folder / f"record-{len(self._records)}"
        record.touch()
        command = [*self.command, f"--tm-record={record}", f"--basetemp={record}-tmp", "test_inner.py", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = subprocess.Popen(
            command, cwd=self.folder, env={**self.env, **env}, text=True, start_new_session=True, **pipes
        )
        self._records[process] = record
        return process

    def finish(self, process):
        output = process.communicate(timeout=900)[0]
        events = map(json.loads, self._records[process].read_text().splitlines())
        tests = {e["scenario"]["id"].rpartition("::")[2]: e["scenario"] for e in events if e["event"] == "scenario"}
        return Finished(process.returncode, output, tests)

    def run(self, *arguments, **env):
        return self.finish(self.start(*arguments, **env))


def eventually(condition):
    """Waits long enough for the busiest machine. It is no measure of speed."""
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def fake_gpus(folder, count, capability="8.0", name="NVIDIA A100"):
    """The variables that put an nvidia-smi with this inventory on PATH."""
    rows = "".join(f"{index}, GPU-{index}abc-{index}def, {name}, 550.54, {capability}\n" for index in range(count))
    program = Path(folder, "fake-bin", "nvidia-smi")
    program.parent.mkdir(exist_ok=True)
    program.write_text(f"#!/bin/sh\nprintf '{rows}'\n")
    program.chmod(0o755)
    return {
        "PATH": f"{program.parent}{os.pathsep}{os.environ['PATH']}",
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(count))),
    }
