import json
from types import SimpleNamespace

import pytest

from torchmatrix import cli
from torchmatrix.base import paths
from torchmatrix.results.files import write_result
from torchmatrix.results.record import Evidence, Outcome, Result, Scenario, Status

MATRIX = """
torch = ["1.13.1", "2.1.2", "2.5.1"]

[libraries.lightning]
versions = ["1.9.5", "2.1.4", "2.5.6"]
also-published-as = { pytorch-lightning = ["pytorch_lightning"] }
compromised = ["2.6.2"]

[libraries.fairscale]
versions = ["0.4.6", "0.4.13"]

[[python]]
version = "3.10"
why = "One for all."

[[pins]]
when = { torch = "<2.3" }
add = ["numpy<2"]
why = "Built against NumPy 1."

[[pins]]
when = { lightning = "<2.4" }
add = ["setuptools<81"]
why = "Imports pkg_resources."

[[pins]]
when = { lightning = "<2" }
distribution = "lightning"
add = ["fastapi==0.88.0"]
why = "The app framework needs it."
"""
KNOWN_ISSUES = """
[[issue]]
id = "scaler"
title = "A custom scaler is refused"
when = { lightning = ">=2.5,<2.6" }
scenarios = ["lightning/test.py::scaler"]
features = ["fsdp"]
error = "refused"
cause = "A check looks at the wrong field."
workaround = "Use the default scaler."

[[issue]]
id = "weights-only"
title = "Objects in checkpoints are not loaded"
when = { lightning = ">=2.5,<2.6" }
scenarios = ["lightning/test.py::objects"]
error = "Unpickling"
cause = "A safer default."
workaround = "Pass weights_only=False."
harm = "changed"

[[issue]]
id = "zero-grad"
title = "Sharded training gives other weights"
when = { torch = ">=2", fairscale = "" }
scenarios = ["fairscale/test.py::*"]
error = "differ"
cause = "Gradients become None."
workaround = "Use set_to_none=False."

[[issue]]
id = "pkg-resources"
title = "Lightning cannot be imported without pkg_resources"
when = [{ lightning = "<2.4", setuptools = ">=82" }, { lightning = "<2.4", setuptools = "==0" }]
status = "broken-import"
error = "pkg_resources"
cause = "setuptools 82 removed it."
workaround = "Install setuptools<81."
add = ["setuptools<81"]

[[issue]]
id = "dataclass"
title = "FairScale 0.4.6 cannot be imported on Python 3.11"
when = { fairscale = "==0.4.6", python = ">=3.11" }
status = "broken-import"
error = "mutable default"
cause = "A dataclass has a mutable default."
workaround = "Use Python 3.10."
"""
FEATURES = {"weights": "ddp", "losses": "trainer", "shards": "fsdp", "scaler": "fsdp", "resume": "checkpoints"}
FEATURES |= {"resave": "checkpoints"}
FEATURES |= {"objects": "checkpoints", "oss": "zero", "sharded": "zero", "pipe": "pipeline", "sum": "collectives"}
LIGHTNING = dict.fromkeys(("weights", "losses", "shards", "scaler", "resume", "resave", "objects"), "passed")
DECLARED = {"lightning": {"1.9.5": ">=1.10", "2.1.4": ">=1.12", "2.5.6": ">=2.1"}, "fairscale": {}}


def scenario(library, name, outcome):
    """`outcome` is an outcome, or the id of a known issue."""
    known = outcome not in list(Outcome)
    outcome, issue = (Outcome.KNOWN_ISSUE, outcome) if known else (Outcome(outcome), "")
    evidence = Evidence.CPU if outcome.ran else None
    reason = "" if outcome is Outcome.PASSED else f"{name}: {outcome}"
    return Scenario(f"{library}/test.py::{name}", outcome, evidence, 0.1, reason, (FEATURES[name],), known_issue=issue)


class Project:
    """A small matrix with invented results, and the real commands in this process."""

    def __init__(self, root, capsys, monkeypatch):
        self.root, self.published, self._capsys, self._monkeypatch = root, root / "published", capsys, monkeypatch

    def publish(self, stack, outcomes=None, folder=None, more=(), python="3.10.14", **fields):
        """`stack` is like "2.1.2 lightning=2.1.4". The outcomes given take the place of the usual passes."""
        torch, *libraries = stack.split()
        libraries = dict(pin.split("=") for pin in libraries)
        usual = {"lightning": LIGHTNING, "fairscale": dict.fromkeys(("oss", "sharded", "pipe"), "passed")}
        usual = {name: usual[name] for name in libraries} or {"torch": {"sum": "passed"}}
        scenarios = [
            scenario(library, name, (outcomes or {}).get(name, outcome))
            for library, passes in usual.items()
            for name, outcome in passes.items()
        ]
        defaults = {
            "target": "cpu-2",
            "status": Status.RAN,
            "scenarios": (*scenarios, *more) if "status" not in fields else (),
            "date": "2026-03-04T05:06:07Z",
            "declared": {name: DECLARED[name].get(version, "") for name, version in libraries.items()},
            "packages": {"numpy": "1.26.4", "setuptools": "80.9.0", "fastapi": "0.88.0"},
        }
        result = Result({"python": python, "torch": torch, **libraries}, **{**defaults, **fields})
        return write_result(result, folder or self.published)

    def __call__(self, *arguments):
        self._monkeypatch.setattr("sys.argv", ["torchmatrix", *map(str, arguments)])
        self._monkeypatch.setattr("signal.signal", lambda *_: None)
        with pytest.raises(SystemExit) as ending:
            cli.main()
        out, err = self._capsys.readouterr()
        return SimpleNamespace(status=ending.value.code, out=out, text=" ".join((out + err).split()))

    def ask(self, *arguments):
        """The JSON answer, with the exit status and the text of the same question."""
        as_json, as_text = self(*arguments, "--json"), self(*arguments)
        assert as_json.status == as_text.status != 2, as_text.text
        return SimpleNamespace(**json.loads(as_json.out), status=as_json.status, text=as_text.text)

    def check(self, requirements, *options):
        (self.root / "stack.txt").write_text("\n".join(requirements.split()))
        return self.ask("check", "stack.txt", *options)


@pytest.fixture
def project(tmp_path, capsys, monkeypatch):
    (tmp_path / "matrix.toml").write_text(MATRIX)
    (tmp_path / "known_issues.toml").write_text(KNOWN_ISSUES)
    monkeypatch.setenv("TORCHMATRIX_REQUIREMENTS", str(tmp_path))
    monkeypatch.setenv("TORCHMATRIX_SCENARIOS", str(tmp_path))
    monkeypatch.setattr(paths, "PUBLISHED_RESULTS", tmp_path / "published")
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path, capsys, monkeypatch)


@pytest.fixture
def measured(project):
    """The project with a result for each pair."""
    for torch in ("1.13.1", "2.1.2", "2.5.1"):
        project.publish(torch)
        project.publish(f"{torch} lightning=1.9.5", {"shards": "unsupported", "scaler": "unsupported"})
        project.publish(f"{torch} lightning=2.1.4")
        project.publish(f"{torch} lightning=2.5.6", {"scaler": "scaler", "objects": "weights-only"})
        for fairscale in ("0.4.6", "0.4.13"):
            project.publish(f"{torch} fairscale={fairscale}", {"sharded": "zero-grad"} if torch == "2.5.1" else {})
    return project
