import dataclasses
import json
import socket
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchmatrix.base.errors import BadInput
from torchmatrix.readers.result_files import read_result
from torchmatrix.results.files import write_result
from torchmatrix.results.packed import packed_text
from torchmatrix.results.record import Evidence, Outcome, RankFailure, Result, Scenario, Status
from torchmatrix.results.scrub import scrub

FIXED_KEYS = {
    "format": 1,
    "versions": {"python": "3.10.14", "torch": "2.1.2", "lightning": "2.1.4"},
    "target": "cpu-2",
    "status": "ran",
    "scenarios": [{"id": "lightning/test_a.py::test_b", "outcome": "passed", "evidence": "cpu", "seconds": 0.4}],
}
scenarios = st.builds(
    Scenario,
    id=st.text(),
    outcome=st.sampled_from(Outcome),
    evidence=st.none() | st.sampled_from(Evidence),
    reason=st.text(),
    timing=st.booleans(),
    measurements=st.dictionaries(st.text(), st.integers() | st.lists(st.floats(allow_nan=False))),
    failures=st.lists(st.builds(RankFailure, st.integers(0, 7), st.text(), st.text()), max_size=2).map(tuple),
)


@given(st.lists(scenarios, max_size=3), st.sampled_from(Status))
def test_a_result_comes_back_whole(tmp_path_factory, found, status):
    result = Result(FIXED_KEYS["versions"], "gpu-2", status, tuple(found), selection=("-k", "ddp"))

    assert read_result(write_result(result, tmp_path_factory.getbasetemp() / "whole")) == result


def test_the_fixed_keys_are_enough_and_other_keys_are_welcome(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({**FIXED_KEYS, "later": 1}, indent=1).replace("\n", "\r\n"), "utf-16")

    assert read_result(tmp_path / "a.json").scenarios[0].outcome is Outcome.PASSED


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 3}, "Upgrade torchmatrix"),
        ({"format": None}, 'no "format"'),
        ({"status": "fine"}, "'fine'.*status"),
        ({"versions": {"torch": 2.1}}, "Expected `str`.*versions"),
        ({"scenarios": [{"id": "a"}]}, "missing required field `outcome`"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, change, message):
    (tmp_path / "bad.json").write_text(json.dumps({**FIXED_KEYS, **change}))

    with pytest.raises(BadInput, match=rf"bad\.json.*{message}"):
        read_result(tmp_path / "bad.json")


def test_a_full_disk_leaves_the_old_file_whole(tmp_path, monkeypatch):
    old = Result(FIXED_KEYS["versions"], "cpu-2", Status.RAN)
    path = write_result(old, tmp_path)
    monkeypatch.setattr("os.fsync", lambda _: Path("/dev/full").write_text("x"))

    with pytest.raises(OSError, match="No space"):
        write_result(Result(old.versions, "cpu-2", Status.ERROR), tmp_path)

    assert (list(tmp_path.iterdir()), read_result(path)) == ([path], old)


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("/home/ann/.cache/e/lib/python3.10/site-packages/torch/nn.py:7: in f", "torch/nn.py:7: in f"),
        ("../../home/ann/m/tests/scenarios/torch/test_a.py:3", "torch/test_a.py:3"),
        ("No such file: '/data/ann/run/last.ckpt'", "No such file: '<path>/last.ckpt'"),
        ("/tmp/x/path/torchmatrix/kit/compare.py:9", "torchmatrix/kit/compare.py:9"),
        ("from https://me:pw@index.corp/simple/torch/ failed", "from <url> failed"),
        ("closed by peer [10.1.2.3]:4000 on trainbox", "closed by peer <address>:4000 on <name>"),
        ("do \x1b[1monly this\x1b[0m.", "do only this."),
        ("see https://github.com/pytorch/pytorch/issues/1; a/b/c.py; 1/2; cudnn 8.9.2.26", None),
    ],
)
def test_results_name_no_machine_or_person(monkeypatch, text, clean):
    monkeypatch.setattr(socket, "gethostname", lambda: "trainbox")
    failed = Scenario(
        "a.py::b", Outcome.FAILED, reason=text, failures=(RankFailure(0, text, text),), measurements={"m": [text]}
    )

    (scenario,) = scrub(Result({"torch": "2.1.2"}, "cpu-2", Status.RAN, (failed,))).scenarios

    assert {scenario.reason, scenario.failures[0].detail, *scenario.measurements["m"]} == {clean or text}


NAMES = st.text('ab[]:/ é"', max_size=6)


@given(st.dictionaries(st.builds("{}::{}".format, NAMES, NAMES), st.tuples(st.sampled_from(list(Outcome)), NAMES)))
def test_a_packed_result_reads_back_whole(tmp_path_factory, records):
    scenarios = tuple(
        Scenario(
            id_,
            outcome,
            reason=text,
            features=tuple(text.split()),
            timing=text == "a",
            measurements=dict.fromkeys(text, 0),
        )
        for id_, (outcome, text) in records.items()
    )
    result = Result({"torch": "2.1.2"}, "cpu-2", Status.RAN, scenarios, date="2026-01-01")
    (file := tmp_path_factory.getbasetemp() / "packed.json").write_text(packed_text(result))

    found = read_result(file)

    assert sorted(found.scenarios, key=lambda each: each.id) == sorted(scenarios, key=lambda each: each.id)
    assert dataclasses.replace(found, scenarios=scenarios) == result


@pytest.mark.parametrize(
    "scenarios", [[], {"a": 1}, {"a": {"b": 7}}, {"a": {"b": -1}}, {"a": {"b": [0]}}, {"a": {"b": "0"}}]
)
def test_a_damaged_packed_file_is_named(tmp_path, scenarios):
    head = {"format": 2, "versions": {"torch": "2.1.2"}, "target": "cpu-2", "status": "ran"}
    (tmp_path / "bad.json").write_text(
        json.dumps({**head, "kinds": [["passed"]], "details": [], "scenarios": scenarios})
    )

    with pytest.raises(BadInput, match=r"bad\.json is damaged"):
        read_result(tmp_path / "bad.json")
