"""No command removes or replaces what it did not write, or what it cannot read."""

import json
import os
import shutil

import pytest

from invented import result, scenario
from own_code import contents_of
from torchmatrix.results.files import write_result
from toy_project import GOOD


def plant(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")
    return dict.fromkeys(names, b"mine")


def test_a_cache_in_a_folder_of_the_users(toy):
    names = ("metadata/a.csv", "building/plan.txt", "environments/prod/pyvenv.cfg", "scratch/x/notes", "size.json")
    mine = plant(toy.cache, *names, "environments/0123456789abcdef/notes", "locks/hashes.txt")

    assert toy("run", *GOOD).returncode == 0
    assert toy("exec", *GOOD[1:], "--with=numpy", "--", "true").returncode == 0
    assert toy("prune", "--all").returncode == 0

    assert toy.environments() == [] and mine.items() <= contents_of(toy.cache).items()


@pytest.mark.parametrize("text", ['{"format": 2, "what": "later"}', '{"format": 1, "cut', ""])
def test_a_run_replaces_no_result_that_it_cannot_read(toy, text):
    toy("run", *GOOD)
    (file,) = toy.runs.iterdir()
    copy = shutil.copy(file, file.with_suffix(".keepthis.json"))
    file.write_text(text)

    assert toy("run", *GOOD).returncode == 0

    assert file.read_text() == text and os.path.exists(copy) and len(list(toy.runs.iterdir())) == 3


def test_a_merge_leaves_what_the_user_keeps_beside_the_results(ask):
    old = result(scenario(outcome="failed"), suite="old")
    plain = write_result(old, ask.root / "into")
    for place in ("into/before-the-upgrade", "into/portability"):
        write_result(old, ask.root / place)
    write_result(old, ask.root / "into", f"{plain.stem}.copy.json")
    other = write_result(old, ask.root / "into", plain.name.replace("2.1.2", "2.5.1"))
    mine = {name: text for name, text in contents_of(ask.root / "into").items() if name != plain.name}
    for torch in ("2.1.2", "2.5.1"):
        write_result(result(scenario(), torch=torch, day=2), ask.root / "new")

    assert ask.run("merge", "new", "--into", "into", "--brief").status == 0

    assert json.loads(plain.read_text())["suite"] == "suite" and mine.items() <= contents_of(ask.root / "into").items()
    assert len(list(other.parent.glob(f"{other.stem}*"))) == 2


@pytest.mark.parametrize("how", ["edited", "linked"])
def test_a_report_replaces_no_page_that_the_user_has_put_in_its_place(ask, how):
    write_result(result(scenario()), ask.root / "runs")
    ask.run("report", "runs", "--out", "site")
    (page := ask.root / "site/index.html").unlink()
    page.write_text("mine") if how == "edited" else page.symlink_to("../not-yet.html")
    before = contents_of(ask.root)

    done = ask.run("report", "runs", "--out", "site")

    assert (done.status, "index.html" in done.text, contents_of(ask.root)) == (2, True, before)


@pytest.mark.parametrize("out", ["runs/site", "runs"])
def test_a_report_inside_its_results_can_be_made_again(ask, out):
    write_result(result(scenario()), ask.root / "runs")

    assert [ask.run("report", "runs", "--out", out).status for _ in range(2)] == [0, 0]
    assert ask.check("torch==2.1.2 lightning==2.1.4", "--results=runs", "--no-published").found["torch"] == "2.1.2"


@pytest.mark.parametrize(
    ("name", "command"),
    [("notes.txt", ["update", "--cells=notes.txt"]), ("docs/torch.md", ["surface", "torch", "--out=docs"])],
)
def test_an_option_that_names_a_file_of_the_users(ask, name, command):
    mine = plant(ask.root, name)

    assert (ask.run(*command).status, contents_of(ask.root)) == (2, mine)


def test_locking_removes_only_its_own_locks(toy):
    mine = plant(toy.requirements, "locks/cells/notes.txt")

    assert toy("lock").returncode == 0 and mine.items() <= contents_of(toy.requirements).items()
