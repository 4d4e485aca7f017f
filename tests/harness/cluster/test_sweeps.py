import json
import os
import subprocess
import sys

import pytest


@pytest.mark.cell
def test_a_sweep_runs_as_a_job(slurm, tmp_path):
    side = "torch=2.1.2 accelerate=1.6.0"
    command = [sys.executable, "-m", "torchmatrix", "diff", "--run", "--json", "--tries=3", "--slurm", side, side]

    done = subprocess.run(command, cwd=tmp_path, env={**os.environ, "PATH": slurm.path}, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["coverage"][0]["programs"] > 20
    assert "COMPLETED" in slurm("squeue", "--states=all", "--format=%T")
