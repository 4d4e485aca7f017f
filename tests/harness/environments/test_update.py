import datetime
import difflib
import shutil

import pytest
from click.testing import CliRunner

from torchmatrix.base import paths
from torchmatrix.base.errors import MachineFault
from torchmatrix.cli.update import command
from torchmatrix.environments import update
from torchmatrix.environments.releases import Release
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.matrix.locks import Lock

NOW = datetime.datetime.now(datetime.timezone.utc)
MATRIX = f"""
exclude-newer = {(NOW - datetime.timedelta(30)).date()}
torch = [
    "2.8.0",  # not "2.7.0"]
    '2.9.0',
]
python = [{{ version = "3.10", why = "" }}]

[libraries.lightning]
compromised = ["2.6.2"]
versions = ["2.5.0", "2.6.0"] # the last two
"""


def release(version, days_old=10, yanked=False):
    return Release(version, yanked, None if days_old is None else NOW - datetime.timedelta(days_old))


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs update on a matrix in tmp_path, with given releases, and with locks that need no index."""
    (tmp_path / "matrix.toml").write_text(MATRIX)
    monkeypatch.setenv("TORCHMATRIX_REQUIREMENTS", str(tmp_path))
    monkeypatch.setenv("TORCHMATRIX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(update.Resolver, "resolve", lambda self, cell, prefer: Lock(self.inputs(cell)))

    def call(*arguments, **releases):
        monkeypatch.setattr(update, "releases_of", lambda name: releases.get(name, []))
        return CliRunner().invoke(command, arguments, catch_exceptions=False).output

    return call


@pytest.mark.parametrize(
    ("releases", "said"),
    [
        ([release("2.6.1"), release("2.6.4"), release("2.10.0")], ["new lightning 2.6.4", "new lightning 2.10.0"]),
        (
            [release("2.6.1"), release("2.6.2")],
            ["skipped lightning 2.6.2: known to be compromised", "new lightning 2.6.1"],
        ),
        ([release("2.7.0", yanked=True)], ["skipped lightning 2.7.0: yanked"]),
        ([release("2.7.0", 2)], ["skipped lightning 2.7.0: too new"]),
        ([release("2.7.0", None)], ["skipped lightning 2.7.0: the index gives no upload time"]),
        ([release("2.5.1")], ["new lightning 2.5.1"]),
        ([release("2.4.9"), release("2.5.1", 99), release("2.6.0"), release("2.7.0rc1")], []),
    ],
    ids=["newest-patches", "compromised", "yanked", "young", "undated", "backport", "nothing-new"],
)
def test_which_releases_are_proposed(run, tmp_path, releases, said):
    output = run(lightning=releases)

    lines = [" ".join(line.split()) for line in output.splitlines() if line.startswith(("new", "skipped"))]
    assert len(lines) == len(said) and all(map(str.startswith, lines, said)), output
    assert (tmp_path / "matrix.toml").read_text() == MATRIX and not (tmp_path / "locks").exists()


def test_write_keeps_the_files_comments_and_layout(run, tmp_path):
    news = {"torch": [release("2.8.1"), release("2.10.0")], "lightning": [release("2.7.0")]}

    run("--write", "--cells", str(tmp_path / "cells.txt"), **news)

    assert (tmp_path / "matrix.toml").read_text() == (
        MATRIX.replace('"2.7.0"]\n', '"2.7.0"]\n    "2.8.1",\n')
        .replace("'2.9.0',", "'2.9.0',\n    \"2.10.0\",")
        .replace('"2.6.0"]', '"2.6.0", "2.7.0"]')
        .replace(*(str((NOW - datetime.timedelta(days)).date()) for days in (30, 3)))
    )
    cells = (tmp_path / "cells.txt").read_text().splitlines()
    assert len(cells) == len(list(tmp_path.glob("locks/cells/*"))) == 10 and "torch=2.10.0 lightning=2.7.0" in cells
    assert "up to date" in run("--write", **news)


def test_write_edits_a_copy_of_the_real_matrix(run, tmp_path):
    real = paths.PUBLISHED_RESULTS.parent / "requirements/matrix.toml"
    shutil.copy(real, tmp_path)
    names = ["torch", *load_matrix(tmp_path).libraries]

    run("--write", **{name: [release("99.0.0")] for name in names})

    changes = difflib.ndiff(real.read_text().splitlines(), (tmp_path / "matrix.toml").read_text().splitlines())
    added = [line for line in changes if line.startswith("+") and "exclude-newer" not in line]
    assert [line.count('"99.0.0"') for line in added] == [1] * len(names)


def test_a_failure_while_locking_changes_nothing(run, tmp_path, monkeypatch):
    def fail_late(self, cell, prefer):
        if cell.libraries:
            raise MachineFault("The network is down.")
        return Lock("")

    monkeypatch.setattr(update.Resolver, "resolve", fail_late)

    with pytest.raises(MachineFault):
        run("--write", torch=[release("2.10.0")])

    assert (tmp_path / "matrix.toml").read_text() == MATRIX and not (tmp_path / "locks").exists()


def test_any_layout_of_the_file_is_edited(run, tmp_path):
    dotted = MATRIX.partition("[libraries")[0] + 'libraries.lightning.versions = ["2.6.0"]'
    (tmp_path / "matrix.toml").write_text(dotted, "utf-16")

    run("--write", lightning=[release("2.7.0")])

    assert load_matrix(tmp_path).libraries["lightning"].versions == ("2.6.0", "2.7.0")
