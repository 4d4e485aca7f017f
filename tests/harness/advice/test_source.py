import json

import pytest

STACK = "torch==2.1.2 pytorch-lightning==2.0.9 numpy<2 setuptools<81"
ERASED = "validation-erases-accumulated-gradients"
SCRIPT = """import pytorch_lightning as pl
class Model(pl.LightningModule):
    def training_step(self, batch, batch_idx): ...
    def validation_step(self, batch, batch_idx): ...
pl.Trainer({}).fit(Model())
"""


def caveat(answer, issue=ERASED):
    return next(each for each in answer.caveats if each["known_issue"] == issue)


@pytest.mark.parametrize(
    ("arguments", "applies"),
    [
        ("accumulate_grad_batches=3, val_check_interval=5", "yes"),
        ("accumulate_grad_batches=3, val_check_interval=6", "no"),
        ("accumulate_grad_batches=1, val_check_interval=5", "no"),
        ("val_check_interval=5", "no"),
        ("accumulate_grad_batches=options.n, val_check_interval=5", "maybe"),
        ("**settings", "maybe"),
    ],
)
def test_yes_needs_every_part_of_the_trigger_in_sight(ask, arguments, applies):
    answer = ask.check(STACK, "--source", ask.write("fit.py", SCRIPT.format(arguments)))

    assert caveat(answer)["applies"] == applies
    assert ("fit.py:5" in caveat(answer)["where"]) is (applies != "no")
    assert {each["known_issue"] for each in answer.caveats if each["applies"] == "yes"} <= {ERASED}


def test_a_notebook_and_a_config_are_read_together(ask):
    cell = {"cell_type": "code", "source": ["%pip install x\n", SCRIPT.format("**config")]}
    ask.write("code/fit.ipynb", json.dumps({"cells": [cell]}))
    ask.write("code/fit.yaml", "trainer:\n  accumulate_grad_batches: 3\n  val_check_interval: 5\n")

    found = caveat(ask.check(STACK, "--source", "code"))

    assert found["applies"] == "yes" and any(place.startswith("code/fit.yaml:") for place in found["where"])


@pytest.mark.parametrize(
    ("code", "title"),
    [
        ("from pytorch_lightning import Trainer as T\nT(gpus=1)", "The argument gpus of pytorch_lightning.Trainer"),
        ("import os\nfrom torch._six import inf", "torch._six"),
        ("import pytorch_lightning as pl\nclass M(pl.LightningModule): \\\n  pass", None),
        ("try:\n    from torch._six import inf\nexcept ImportError:\n    pass", None),
        ("class Trainer: ...\nTrainer(gpus=1)", None),
    ],
)
def test_a_removed_name_breaks_the_stack_and_says_which_release_removed_it(ask, code, title):
    answer = ask.check(STACK, "--source", ask.write("fit.py", code))

    assert (answer.verdict == "broken") is bool(title)
    if title:
        (problem,) = answer.problems
        assert problem["title"].startswith(title) and problem["title"].endswith(" 2.0")
        assert problem["where"] == ["fit.py:2"] and answer.mend


def test_source_is_never_run(ask):
    ask.check(STACK, "--source", ask.write("fit.py", "open('ran', 'w')"))

    assert not (ask.root / "ran").exists()


def test_a_file_that_cannot_be_read_is_refused_alone_and_noted_in_a_folder(ask):
    ask.write("code/good.py", "")
    assert "code/bad.py" in ask.check(STACK, "--source", ask.write("code/bad.py", "def (")[:4]).notes[0]

    done = ask.run("check", "stack.txt", "--source", "code/bad.py")
    assert done.status == 2 and "line 1 is not valid Python" in done.text


def test_diff_says_what_an_upgrade_breaks_and_mends_in_the_source(ask):
    ask.write("fit.py", SCRIPT.format("gpus=1, accumulate_grad_batches=3, val_check_interval=5"))

    (cell,) = ask.json("diff", "torch=2.5 lightning=1.9", "torch=2.5 lightning=2.1", "--source", "fit.py").cells

    assert "gpus" in cell["breaks"][0]["title"] and cell["breaks"][0]["where"] == ["fit.py:5"]
    assert [each["known_issue"] for each in cell["mended"] if each["applies"] == "yes"] == [ERASED]
