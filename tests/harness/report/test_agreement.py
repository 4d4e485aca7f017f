"""The site and the commands print one record. This holds them to that, on all of the published results."""

import json
import re

import pytest

from torchmatrix.advice.adviser import Adviser
from torchmatrix.advice.answer import Question
from torchmatrix.advice.archive import Archive
from torchmatrix.advice.outlook import Forecaster
from torchmatrix.judge.judge import Judge
from torchmatrix.judge.verdicts import FEATURES
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.matrix.locks import LockFolder
from torchmatrix.readers.recognise import read_stack
from torchmatrix.report.squares import square_name


def loaded(file):
    return json.loads(file.read_text().partition(", ")[2].removesuffix(");\n"))


@pytest.fixture(scope="module")
def archive():
    return Archive(Judge(load_matrix()), ())


def stack_of(matrix, lines, python):
    return read_stack(matrix, "\n".join(lines), "pins", matrix.folder, python)


def test_check_on_each_cells_lock_gives_what_the_site_shows_under_every_filter(published_site, archive):
    matrix, locks = archive.matrix, LockFolder(archive.matrix.folder / "locks")
    flaws, cells = loaded(published_site / "sides.js")["flaws"], json.loads((published_site / "cells.json").read_text())
    listed = {square_name({n: v for n, v in each["versions"].items() if n != "python"}): each for each in cells[::-1]}
    advisers = {name: Adviser(archive, Question((name,) * bool(name))) for name in ("", *FEATURES)}
    differing, compared = [], 0
    measured = [cell for cell in matrix.locked_cells if archive.has(cell.stack)]
    for cell in measured:
        name, pins = square_name(cell.stack), locks.read(cell.name).versions
        installed = [f"{n}=={v}" for n, v in {"pip": "25.0", **pins}.items()]  # as `pip freeze --all` lists them
        forecaster = Forecaster(advisers[""], stack_of(matrix, installed, cell.python))
        for feature, (verdict, *shown) in loaded(published_site / f"sides/{name}.js")["cpu"]["answers"].items():
            forecaster.adviser, compared = advisers[feature], compared + 1
            answer = forecaster.outlook({}, cell.python).answer
            checked = [answer.verdict, *([each.title for each in own] for own in (answer.problems, answer.caveats))]
            if checked != [verdict, *([flaws[number]["title"] for number in own] for own in shown)]:
                differing.append((name, feature, checked[:2], verdict))
            if not feature and listed[name]["caveats"] != [each.known_issue for each in answer.caveats]:
                differing.append((name, "cells.json"))

    assert (differing, compared) == ([], len(measured) * (1 + len(FEATURES)))
    unmeasured = {*matrix.locked_cells} - {*measured}
    assert all(any(matrix.distributions[name].sparse for name in list(cell.stack)[1:]) for cell in unmeasured)


def test_the_site_names_the_release_that_recommend_does_and_check_accepts_its_install(published_site, archive, ask):
    answers = loaded(published_site / "answers.js")

    for choice in [each for each in answers if re.search(r" (1\.13|2\.1|2\.16)\.", each)]:
        library, torch = choice.split()
        recommended = ask.json("recommend", f"torch={torch}", library)
        if recommended.stack is None:
            assert archive.matrix.libraries[library].sparse and "No release of" in answers[choice]
            continue
        assert f" {recommended.stack[library]}</b>" in answers[choice]
        if recommended.install and recommended.verdict == "works":
            pins = recommended.install.removeprefix("pip install ").replace("'", "")
            assert (pins, ask.check(pins, f"--python={recommended.python}").verdict) == (pins, "works")
    assert len(answers) >= len(archive.matrix.torch) * len(archive.matrix.libraries)
