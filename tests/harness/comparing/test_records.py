"""compare --save, and saved records as sides."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from own_code import answer_of, torchmatrix
from torchmatrix.base.errors import BadInput
from torchmatrix.readers.record_files import read_record, write_record

SAVED = Path(__file__).parents[1] / "released/training-record-1.json"
TRAINING = """
import pathlib, sys, time, torch
torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.AdamW(model.parameters(), weight_decay=float(sys.argv[1]))
for batch in torch.randn(6, 8, 4):
    model(batch).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
with open("runs.txt", "a") as file:
    print("ended", file=file)
exec(" ".join(sys.argv[2:]))
"""


@pytest.fixture
def folder(activated, tmp_path):
    (tmp_path / "train.py").write_text(TRAINING)
    return tmp_path


def test_a_record_is_one_plain_run_and_later_either_side(folder):
    secret = "#hf_" + "aB3" * 11
    saving = torchmatrix(folder, "compare", "--save=base.json", "--steps=4", "--", "python", "train.py", "0.1", secret)

    assert saving.returncode == 0 and "Saved the first 4 steps" in saving.stderr
    assert (folder / "runs.txt").read_text() == "ended\n"
    assert {each.name for each in folder.iterdir()} == {"base.json", "runs.txt", "train.py"}
    text = (folder / "base.json").read_text()
    assert [word for word in (secret[1:], str(folder), str(Path.home())) if word in text] == []

    same = torchmatrix(folder, "compare", "base.json", "--", "python", "train.py", "0.1")
    assert same.returncode == 0 and "the first 4 steps" in same.stdout.splitlines()[0]
    other = torchmatrix(folder, "compare", sys.executable, "base.json", "--json", "--", "true")
    assert other.returncode == 2 and "has no torch" in other.stderr
    changed = torchmatrix(folder, "compare", "base.json", "--save=new.json", "--", "python", "train.py", "0")
    assert changed.returncode == 1 and "weight_decay is 0.1 in OLD, and 0 in NEW" in changed.stdout
    later = answer_of(torchmatrix(folder, "compare", "new.json", "base.json", "--json"))
    assert (later["first"]["step"], later["first"]["what"]) == (1, "update")


def test_a_run_that_fails_leaves_the_baseline(folder):
    (folder / "base.json").write_bytes(SAVED.read_bytes())

    done = torchmatrix(folder, "compare", "--save=base.json", "--", "python", "train.py", "0.1", "sys.exit(7)")

    assert done.returncode == 1 and "status 7, and nothing was saved" in done.stderr
    assert (folder / "base.json").read_bytes() == SAVED.read_bytes()


def test_a_job_that_is_ended_later_keeps_its_record(folder):
    command = ["compare", "--save=base.json", "--steps=3", "--", "python", "train.py", "0.1", "time.sleep(600)"]
    with subprocess.Popen([sys.executable, "-m", "torchmatrix", *command], cwd=folder) as job:
        while not (folder / "base.json").exists() and job.poll() is None:
            time.sleep(0.1)
        job.send_signal(signal.SIGTERM)

    assert job.returncode == 1 and read_record(folder / "base.json").trace.length == 3


@pytest.mark.parametrize("text", ["my notes", SAVED.read_text().replace('"format": 1', '"format": 2')], ids=len)
def test_what_is_not_a_record_of_ours_is_never_replaced(tmp_path, text):
    (tmp_path / "base.json").write_text(text)

    done = torchmatrix(tmp_path, "compare", "--save=base.json", "--", "touch", "ran")

    assert done.returncode == 2 and (tmp_path / "base.json").read_text() == text and not (tmp_path / "ran").exists()


def test_format_1_opens_whole(tmp_path):
    write_record(read_record(SAVED), tmp_path / "again.json")

    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(SAVED.read_text())


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\n")])
def test_a_record_that_other_tools_rewrote_is_the_same(tmp_path, encoding, newline):
    text = json.dumps(json.loads(SAVED.read_text()), indent=2, sort_keys=True)
    (tmp_path / "copy").write_bytes(text.replace("\n", newline).encode(encoding))

    assert answer_of(torchmatrix(tmp_path, "compare", SAVED, "copy", "--json"))["verdict"] == "same"


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "new.json").write_text(SAVED.read_text().replace('"format": 1', '"format": 2'))

    done = torchmatrix(tmp_path, "compare", SAVED, "new.json")

    assert done.returncode == 2 and "Upgrade torchmatrix" in done.stderr


@given(st.integers(1, len(SAVED.read_bytes().strip()) - 1))
def test_a_record_that_is_cut_short_is_refused(tmp_path_factory, size):
    (file := tmp_path_factory.mktemp("cut") / "record.json").write_bytes(SAVED.read_bytes()[:size])

    with pytest.raises(BadInput, match="damaged"):
        read_record(file)
