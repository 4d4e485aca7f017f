"""Invented results, for the report's tests and its benchmark. They are never published."""

import random

from torchmatrix.results.contributed import as_contribution
from torchmatrix.results.record import Evidence, Outcome, RankFailure, Result, Scenario, Status

FEATURES = ("ddp", "fsdp", "zero", "pipeline", "checkpoints", "trainer", "precision", "data")


def scenario(name="test_a", outcome="passed", evidence="cpu", features=("ddp",), **fields):
    return Scenario(f"lightning/test_x.py::{name}", Outcome(outcome), Evidence(evidence), features=features, **fields)


def result(
    *scenarios, torch="2.1.2", lightning="2.1.4", target="cpu-2", status="ran", day=1, python="3.10.14", **fields
):
    versions = {"python": python, "torch": torch, **({"lightning": lightning} if lightning else {})}
    fields = {"lock": "lock", "suite": "suite", "date": f"2026-01-{day:02}T00:00:00Z", **fields}
    return Result(versions, target, Status(status), scenarios, **fields)


def contributed(outcome="passed", gpu="NVIDIA A100", **fields):
    module, hardware = "torch/test_torch_ddp.py", {"gpus": [gpu] * 2, "driver": "550.54"}
    ran = Scenario(f"{module}::test_a", Outcome(outcome), Evidence.GPU, features=("ddp",))
    return as_contribution(result(ran, target="gpu-2", hardware=hardware, selection=(module,), **fields))


def crowd(stacks, scenarios=150):
    """A plausible result for each stack: most have a few known issues, and some do not import."""
    chance = random.Random(0)
    for stack in stacks:
        versions, day = {"python": "3.10.14", **stack}, {"date": "2026-01-01T00:00:00Z"}
        if chance.random() < 0.06:
            yield Result(versions, "cpu-8", Status.BROKEN_IMPORT, reason="ImportError: invented", **day)
            continue
        rate, overhead, drift = (
            chance.choice([0, 0.02, 0.04, 0.3]),
            chance.gauss(0.12, 0.04),
            chance.choice([0, 0, 1e-7]),
        )
        wrong = {"reason": "rank 1: invented", "failures": (RankFailure(1, "invented", "a frame\n" * 20),)}
        records = [
            scenario(
                f"test_{n}", "known-issue" if bad else "passed", features=(FEATURES[n % 8],), **(wrong if bad else {})
            )
            for n in range(scenarios - 2)
            for bad in [chance.random() < rate]
        ]
        timing = {"overhead": overhead, "overhead_interval": [overhead - 0.03, overhead + 0.04], "budget": 0.5}
        fingerprint = {"fingerprint": {"sha256": str(drift), "values": [drift]}}
        records += [
            scenario("test_time", timing=True, measurements=timing),
            scenario("test_same", measurements=fingerprint),
        ]
        yield Result(versions, "cpu-8", Status.RAN, tuple(records), **day)
