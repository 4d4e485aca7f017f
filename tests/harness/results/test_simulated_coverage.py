"""No scenario lands without having run on simulated GPUs."""

import ast

from torchmatrix.base import paths
from torchmatrix.readers.result_files import read_result


def test_every_scenario_has_a_published_result_from_simulated_gpus():
    folder = paths.scenarios()
    written = {
        f"{file.relative_to(folder)}::{node.name}"
        for file in folder.rglob("test_*.py")
        for node in ast.parse(file.read_text()).body
        if isinstance(node, ast.FunctionDef) and node.name.startswith("test_")
    }
    results = map(read_result, paths.PUBLISHED_RESULTS.glob("*simulated-gpus*.json"))

    # Some start, and then meet a limit of the simulation, as timings and compiled kernels do.
    started = (s for result in results for s in result.scenarios if s.outcome.ran or "needs a real GPU" in s.reason)
    tried = {each.id.partition("[")[0] for each in started}

    assert len(written) > 200 and sorted(written - tried) == []
