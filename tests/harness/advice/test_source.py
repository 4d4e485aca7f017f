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
    return next(each for each in [*answer.problems, *answer.caveats] if each["known_issue"] == issue)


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
    assert [each["known_issue"] for each in answer.problems] == [ERASED] * (applies == "yes")
    assert answer.status == (applies == "yes") and not [each for each in answer.caveats if each["applies"] == "yes"]


def test_a_silent_fault_in_the_code_is_mended_by_a_release_without_it_or_left_to_its_workaround(ask):
    erased = SCRIPT.format("accumulate_grad_batches=3, val_check_interval=5")
    plateau = "import torch\ntorch.optim.lr_scheduler.ReduceLROnPlateau(x)\ntrainer.fit(model, ckpt_path='last')\n"

    both = ask.check(STACK, "--source", ask.write("fit.py", erased + plateau))
    only_the_latter = ask.check(STACK, "--source", ask.write("fit.py", plateau))

    assert (both.mend["changes"], both.mend["leaves"]) == (["pytorch-lightning==2.1.4"], ["resume-skips-plateau-step"])
    assert (only_the_latter.verdict, only_the_latter.mend) == ("broken", None)


@pytest.mark.parametrize("place", ["src", "dist", "build", "wandb", "../linked"])
def test_a_projects_folder_is_read_unasked_wherever_its_code_lies(ask, place):
    ask.write("project/requirements.txt", "\n".join(STACK.split()))
    ask.write("project/build/lib/copy.py" if place == "src" else "project/none.py", "" if place != "src" else "def (")
    ask.write(f"project/{place}/fit.py", SCRIPT.format("accumulate_grad_batches=3, val_check_interval=5"))
    (ask.root / "project/link").symlink_to("../linked")
    (ask.root / "project/loop").symlink_to(".")

    answer = ask.json("check", "project")

    assert (answer.verdict, len(caveat(answer)["where"]), answer.notes) == ("broken", 2, [])


def test_a_folder_with_no_code_is_answered_from_its_list(ask):
    ask.write("project/requirements.txt", "\n".join(STACK.split()))

    answer = ask.json("check", "project")

    assert answer.verdict == "works" and answer.notes[0].startswith("No source was read")


MAIN = '\nif __name__ == "__main__":\n    pass\n'
FSDP = "import lightning as L\nL.Fabric(strategy='fsdp')\n"
CLIPS = "class Step(object):\n    def run(self): fabric.clip_gradients(model)\n"


@pytest.mark.parametrize(
    ("files", "applies"),
    [
        ({"fit.py": FSDP + MAIN, "step.py": CLIPS}, "yes"),
        ({"fit.py": f"import step\n{FSDP}{MAIN}", "step.py": CLIPS + MAIN}, "yes"),
        ({"fit.py": FSDP + MAIN, "other.py": CLIPS + MAIN}, "maybe"),
        ({"fit.py": FSDP + MAIN, "tests/test_step.py": CLIPS}, "maybe"),
    ],
    ids=["a module", "a module with a demonstration", "another script", "a test"],
)
def test_a_trigger_is_sure_only_where_one_program_holds_all_of_it(ask, files, applies):
    for name, text in files.items():
        ask.write(f"code/{name}", text)

    answer = ask.check("torch==2.1.2 lightning==2.1.4 numpy<2 setuptools<81", "--source", "code")

    assert caveat(answer, "fabric-fsdp-clips-repeatedly")["applies"] == applies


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

    assert [each["where"] for each in cell["breaks"] if "gpus" in each["title"]] == [["fit.py:5"]]
    assert [each["known_issue"] for each in cell["mended"] if each["applies"] == "yes"] == [ERASED]


def test_a_mend_never_goes_back_to_a_release_whose_names_were_not_read(ask):
    ask.write("train.py", "import transformers\ntransformers.TrainingArguments(evaluation_strategy='no')")
    frozen = "torch==2.5.1 transformers==5.2.0 tokenizers==0.22.2 huggingface-hub==1.4.1 filelock==3.20.0"

    assert "transformers==4.50.3" in ask.check(frozen, "--source", "train.py").mend["changes"]


@pytest.mark.parametrize(
    ("version", "issue", "meets", "avoids", "applies"),
    [
        ("4.45.2", "data-seed-ignored", "data_seed=1", "seed=1", "yes"),
        (
            "4.45.2",
            "accumulation-averages-batches",
            "gradient_accumulation_steps=4",
            "gradient_accumulation_steps=1",
            "maybe",
        ),
        ("4.50.3", "logs-the-next-rate", "warmup_steps=9", "lr_scheduler_type='constant'", "maybe"),
    ],
)
def test_a_fault_of_trainer_is_found_by_its_arguments(ask, version, issue, meets, avoids, applies):
    found = []
    for argument in (meets, avoids):
        ask.write("train.py", f"from transformers import TrainingArguments\nTrainingArguments('out', {argument})")
        answer = ask.check(f"torch==2.5.1 transformers=={version}", "--source", "train.py")
        found += [
            f["applies"] for f in (*answer.problems, *answer.caveats) if f["known_issue"] == f"transformers-{issue}"
        ]

    assert found == [applies, "no"]


@pytest.mark.parametrize(
    ("code", "listed", "mend"),
    [
        ("import pkg_resources", "", "setuptools<81"),
        ("import pkg_resources", "setuptools==80.9.0", None),
        ("from pkg_resources import packaging", "setuptools==80.9.0", "setuptools<70"),
        ("try:\n import pkg_resources\nexcept ImportError:\n pass", "", None),
    ],
)
def test_the_sources_own_import_of_pkg_resources_needs_an_old_setuptools(ask, code, listed, mend):
    answer = ask.check(f"torch==2.5.1 numpy {listed}", "--source", ask.write("clip.py", code))

    assert (answer.verdict, answer.mend and answer.mend["changes"]) == (("broken", [mend]) if mend else ("works", None))


@pytest.mark.parametrize(
    ("code", "listed", "verdict"),
    [
        ("from transformers import AdamW", "transformers==4.49.0", "works"),
        ("from transformers import AdamW", "transformers==4.50.3", "broken"),
        ("from datasets import load_metric", "datasets==3.2.0", "broken"),
        ("from torch import lu_unpack", "", "works"),
    ],
)
def test_a_name_that_left_its_module_has_left_the_package(ask, code, listed, verdict):
    assert ask.check(f"torch==2.5.1 numpy {listed}", "--source", ask.write("fit.py", code)).verdict == verdict


@pytest.mark.parametrize(
    ("own", "user", "verdict"),
    [
        ("exp/datasets.py", "exp/scores.py", "works"),
        ("exp/datasets/__init__.py", "exp/tools/scores.py", "works"),
        ("exp/datasets.py", "other/scores.py", "broken"),
        ("exp/datasets.py", "exp/datasets.py", "broken"),
        ("exp/datasets.py exp/__init__.py", "exp/scores.py", "broken"),
    ],
)
def test_a_module_beside_a_script_hides_the_package_of_its_name(ask, tmp_path, own, user, verdict):
    files = {**dict.fromkeys(own.split(), ""), "exp/train.py": "if __name__ == '__main__': pass"}
    for name, text in {**files, user: "from datasets import load_metric"}.items():
        (tmp_path / "code" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "code" / name).write_text(text)

    assert ask.check("torch==2.5.1 numpy datasets==3.2.0", "--source", tmp_path / "code").verdict == verdict


@pytest.mark.parametrize(
    ("trl", "source", "changes"),
    [
        ("0.15.2", "from trl import SFTTrainer, DPOTrainer", ["transformers<5"]),
        ("0.15.2", "import trl\ntrl.GRPOTrainer(model).train()", ["transformers<5.3"]),
        ("0.14.0", "from trl.trainer.grpo_trainer import GRPOTrainer", ["transformers<5.3"]),
        ("0.24.0", "from trl import DPOTrainer as Base\nclass Own(Base): ...", ["transformers<5.3"]),
        ("0.11.4", "from trl import SFTTrainer", ["trl==0.12.2"]),
        ("0.11.4 rich", "from trl import SFTTrainer", ["transformers<5"]),
        ("0.8.6 transformers<5", "from trl import RewardTrainer", ["rich"]),
        ("0.11.4 transformers<5 rich", "from trl import SFTTrainer", None),
        ("0.29.0", "from trl import DPOTrainer", None),
        ("0.29.0 requests", "from trl import GRPOTrainer", None),
        ("0.15.2", "from trl import SFTTrainer", None),
        ("0.15.2", "try:\n    from trl import DPOTrainer\nexcept ImportError:\n    pass", None),
        ("0.15.2", "class DPOTrainer: ...\nDPOTrainer()", None),
        ("0.15.2", "from my_trl import DPOTrainer\nDPOTrainer()", None),
    ],
)
def test_a_part_that_cannot_load_breaks_only_the_code_that_imports_it(ask, trl, source, changes):
    answer = ask.check(f"torch trl=={trl}", "--source", ask.write("fit.py", source))

    assert answer.verdict == ("broken" if changes else "works")
    assert (answer.mend and answer.mend["changes"]) == changes
