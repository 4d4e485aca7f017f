import json

import pytest
from click.testing import CliRunner

from invented import result, scenario
from torchmatrix.cli.plan import command as plan
from torchmatrix.experiments.request import Request, parse_shard
from torchmatrix.experiments.run import choose_cells
from torchmatrix.machine.target import Target
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.results.files import write_result
from torchmatrix.session.setup import Setup

ON_GPU = scenario(evidence="gpu")
OLD_DRIVER = scenario(outcome="needs-hardware", reason="the driver is too old")


@pytest.mark.parametrize("most", [1, 5, 256])
def test_the_jobs_run_every_cell_once_and_none_is_empty(most):
    matrix = load_matrix()

    jobs = json.loads(CliRunner().invoke(plan, ["gpu-2", f"--shards={most}"]).output)["include"]

    runs = [
        choose_cells(matrix, Request(Setup(Target.parse("gpu-2")), shard=parse_shard(job["shard"]))) for job in jobs
    ]
    assert [len(cells) for cells in runs] == [job["cells"] for job in jobs] and all(runs) and len(jobs) <= most
    assert sorted((cell for cells in runs for cell in cells), key=lambda cell: cell.order) == matrix.cells


@pytest.mark.parametrize(
    ("measured", "status", "says"),
    [
        (result(ON_GPU, target="gpu-2"), 0, "1 ran scenarios on gpu-2"),
        (result(scenario()), 1, "Shard 1/1 is missing"),
        (result(scenario(evidence="gpu-shared"), target="gpu-2", variant="shared-gpus"), 1, "is missing"),
        (result(target="gpu-2", status="error", reason="No space left"), 3, "met an error: No space left"),
        (result(OLD_DRIVER, target="gpu-2"), 3, "needs hardware: the driver is too old"),
        (result(scenario(), target="gpu-2"), 3, "0 ran scenarios on gpu-2"),
        (result(ON_GPU, target="gpu-2", variant="cu126"), 0, "1 ran scenarios on gpu-2"),
        (result(scenario(evidence="gpu-simulated"), target="gpu-2", variant="simulated-gpus"), 1, "is missing"),
        (result(scenario(outcome="error", reason="they are gone"), target="gpu-2"), 3, "met an error: they are gone"),
        (result(ON_GPU, target="gpu-2", interrupted=True), 1, "was stopped"),
    ],
    ids=[
        "ran",
        "other-target",
        "shared",
        "error",
        "old-driver",
        "only-cpu-evidence",
        "torch-build",
        "simulated",
        "vanished",
        "stopped",
    ],
)
def test_check(tmp_path, measured, status, says):
    write_result(measured, tmp_path)

    done = CliRunner().invoke(plan, ["gpu-2", "torch=2.1.2", "lightning=2.1.4", f"--check={tmp_path}"])

    assert done.exit_code == status and says in done.output
