import os

import pytest

from own_code import answer_of, torchmatrix


@pytest.fixture
def compare(torch_python, tmp_path):
    """OLD is an environment that has FairScale, and NEW a cell that lacks it. Both have the same torch."""

    def run(*arguments, sides=(torch_python.parent.parent, "torch=2.1.2 lightning=2.1.4")):
        done = torchmatrix(tmp_path, "compare", *sides, "--json", *arguments)
        return done.returncode, answer_of(done)

    return run


@pytest.fixture
def activated(torch_python, monkeypatch):
    """A side that is not named then has torch."""
    monkeypatch.setenv("PATH", f"{torch_python.parent}{os.pathsep}{os.environ['PATH']}")
