"""The two passes, through the real command and the real store. A checkpoint here is a line of text."""

import json

EXCHANGE = """
import importlib.metadata, lightning
from torchmatrix.results.checkpoint_store import CheckpointStore

VERSION = importlib.metadata.version("lightning")

def test_write(record_property):
    assert lightning.double(1) == 2
    record_property("sha256", CheckpointStore.from_environment().put(VERSION.encode()))

def test_resume(tmp_path, record_property):
    record_property("portability", [
        {"writer": writer, "verdict": "bitwise" if path.read_text() <= VERSION else "refused",
         "difference": None, "reason": ""}
        for writer, path in CheckpointStore.from_environment().copy_out("lightning", tmp_path)
    ])
"""


def exchange(toy, versions):
    toy.write_scenario("lightning/exchange_lightning_checkpoints.py", EXCHANGE)
    done = toy("portability", "torch=2.0", f"lightning={versions}")
    results = [json.loads(path.read_text()) for path in sorted(toy.runs.glob("portability/*.json"))]
    return done, {result["versions"]["lightning"]: result["scenarios"] for result in results}


def verdicts(scenarios):
    return {entry["writer"]["lightning"]: entry["verdict"] for entry in scenarios[0]["measurements"]["portability"]}


def test_each_cell_reads_every_writer_and_a_refusal_is_not_red(toy):
    done, scenarios = exchange(toy, "1.0,1.1")

    assert done.returncode == 0, done.stdout
    assert verdicts(scenarios["1.0.0"]) == {"1.0.0": "bitwise", "1.1.0": "refused"}
    assert verdicts(scenarios["1.1.0"]) == {"1.0.0": "bitwise", "1.1.0": "bitwise"}
    assert "refused" in done.stdout
    assert toy.results() == [], "the cells' own result files must stay as they are"
    assert not list((toy.data / "checkpoints").iterdir())


def test_a_cell_that_fails_to_write_is_red_and_is_not_read(toy):
    done, scenarios = exchange(toy, "1.0,1.2")

    assert done.returncode == 1, done.stdout
    assert verdicts(scenarios["1.0.0"]) == {"1.0.0": "bitwise"}
    assert [scenario["outcome"] for scenario in scenarios["1.2.0"]] == ["failed"]


def test_a_selection_with_nothing_to_exchange_is_bad_input(toy):
    done = toy("portability", "torch=2.0.0")

    assert done.returncode == 2
    assert "No selected cell writes a checkpoint" in done.stdout
