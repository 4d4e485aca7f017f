"""Commands that fail, hang, never train, or write where they should not."""

import subprocess

import pytest

from own_code import processes_with, torchmatrix

LOOP = """
import importlib.util, os, sys, time, torch
NEW = importlib.util.find_spec("fairscale") is None
{before}
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.Adam(model.parameters())
{loading}
for step in range(3):
    optimizer.zero_grad()
    model(torch.randn(8, 4)).square().mean().backward()
    optimizer.step()
{after}
"""
EVERY_KIND = """
import hashlib, sys, torch
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
first, second = torch.optim.AdamW(model[0].parameters()), torch.optim.LBFGS(model[3].parameters(), max_iter=3)
for batch in torch.utils.data.DataLoader(torch.randn(32, 4), batch_size=8, shuffle=True, num_workers=1):
    def closure():
        model.zero_grad()
        with torch.autocast("cpu"):
            loss = model(batch).float().square().mean()
        loss.backward()
        return loss
    closure()
    first.step()
    second.step(closure)
state = repr([each.tolist() for each in model.state_dict().values()]) + repr(torch.rand(1).item())
digest = hashlib.sha256(state.encode()).hexdigest()
print(digest)
assert sys.argv[1:] in ([], [digest]), "the recorder changed the training"
"""


def write_loop(folder, name="train.py", before="torch.manual_seed(0)", loading="", after=""):
    (folder / name).write_text(LOOP.format(before=before, loading=loading, after=after))


def test_recording_changes_nothing_that_is_trained(compare, torch_python, tmp_path):
    (tmp_path / "train.py").write_text(EVERY_KIND)
    digest = subprocess.check_output([torch_python, "train.py"], cwd=tmp_path, env={"OMP_NUM_THREADS": "1"}, text=True)

    status, answer = compare("--", "python", "train.py", digest.strip())

    assert (status, answer["verdict"], answer["steps"]) == (0, "same", 8)


def test_an_unseeded_command_is_not_repeatable_until_it_is_seeded(compare, tmp_path):
    write_loop(tmp_path, before="")

    status, answer = compare("--", "python", "train.py")

    assert (status, answer["verdict"]) == (3, "not-repeatable")
    assert "torch's generator" in answer["reason"] and "--seed" in answer["reason"]
    assert compare("--seed=1", "--", "python", "train.py")[1]["verdict"] == "same"


def test_a_checkpoint_that_does_not_carry_over(compare, tmp_path):
    write_loop(tmp_path, after="torch.save(optimizer.state_dict(), 'last.pt')")
    write_loop(tmp_path, "resume.py", loading="state = torch.load('last.pt')\nNEW or optimizer.load_state_dict(state)")

    status, answer = compare("--resume=python resume.py", "--", "python", "train.py")

    assert (status, answer["verdict"], answer["resume"]["verdict"]) == (1, "different", "different")
    assert (answer["first"]["step"], answer["first"]["what"]) == (1, "update")


def test_a_side_that_fails_is_named_with_its_error(compare, tmp_path):
    write_loop(tmp_path, before="assert not NEW, 'not here'")

    status, answer = compare("--", "python", "train.py")

    assert (status, answer["verdict"], answer["old"]["failure"]) == (1, "fails", "")
    assert "AssertionError: not here" in answer["new"]["failure"]


def test_a_side_that_hangs_is_stopped_and_leaves_no_process(compare, tmp_path):
    hang = "import subprocess; NEW and subprocess.run(['sleep', '98765'], start_new_session=True)"
    write_loop(tmp_path, after=hang)

    status, answer = compare("--timeout=15", "--", "python", "train.py")

    assert (status, answer["verdict"]) == (1, "fails")
    assert "after 3 steps" in answer["new"]["failure"] and "15 s" in answer["new"]["failure"]
    assert processes_with("98765") == []


def test_a_command_that_never_trains(compare):
    status, answer = compare("--", "python", "-c", "print('no GPU found')")

    assert (status, answer["verdict"]) == (3, "no-steps")
    assert "no GPU found" in answer["reason"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--", "python", "absent.py"], "There is no absent.py"),
        (["--", "absent-program"], "The command is not there"),
        ([], "Give the command after `--`"),
    ],
)
def test_a_missing_command_is_bad_input(torch_python, tmp_path, arguments, message):
    done = torchmatrix(tmp_path, "compare", torch_python, torch_python, *arguments)

    assert done.returncode == 2 and message in done.stderr


def test_a_known_issue_is_named_from_the_trainers_settings(compare, tmp_path):
    (tmp_path / "train.py").write_text(
        """
import pytorch_lightning as pl, torch
class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
    def training_step(self, batch, index): return self.layer(batch).square().mean()
    def validation_step(self, batch, index): pass
    def configure_optimizers(self): return torch.optim.SGD(self.parameters(), lr=0.1)
torch.manual_seed(0)
loader = torch.utils.data.DataLoader(torch.randn(24, 4), batch_size=2)
pl.Trainer(max_epochs=1, accumulate_grad_batches=2, val_check_interval=5, logger=False).fit(Model(), loader, loader)
"""
    )
    sides = [f"torch=2.1.2 pytorch-lightning={version}" for version in ("2.0.9.post0", "2.1.4")]

    status, answer = compare("--", "python", "train.py", sides=sides)

    assert (status, answer["first"]["step"], answer["first"]["what"]) == (1, 3, "gradients")
    assert answer["known_issues"][0] == "validation-erases-accumulated-gradients"
    assert answer["old"]["imported"]["pytorch-lightning"] == "2.0.9.post0"
