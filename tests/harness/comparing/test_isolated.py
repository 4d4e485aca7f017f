"""A real training in each sandbox. isolation/ tests the sandbox itself."""

import tempfile

import pytest

from machines import WITH_NEITHER, WITHOUT_NAMESPACES
from own_code import answer_of, contents_of, torchmatrix

TRAINING = """
import os, pathlib, sqlite3, sys, tempfile, torch, torch.distributed as dist
dist.init_process_group("gloo")
prepared = pathlib.Path.home() / f".cache/data/{dist.get_rank()}.pt"
assert not prepared.exists(), "an earlier run's data"
prepared.parent.mkdir(parents=True, exist_ok=True)
torch.manual_seed(0)
torch.save(torch.randn(8, 4), prepared)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in torch.utils.data.DataLoader(torch.load(prepared), batch_size=4, num_workers=1):
    model(batch).sum().backward()
    optimizer.step()
if dist.get_rank() == 0:
    assert os.environ["WANDB_MODE"] == "offline" and os.environ["HF_HUB_OFFLINE"] == "1"
    torch.jit.save(torch.jit.script(model.module), "../scripted.pt")
    sqlite3.connect("runs.db", isolation_level=None).execute("create table runs (id)")
    pathlib.Path("checkpoints").rename("older")
    os.replace(tempfile.mkstemp()[1], "older/1.pt")
"""
LAUNCHER = "rm -rf ../runs/exp1; torchrun --standalone --nproc_per_node=2 train.py"
MACHINES = pytest.mark.parametrize("machine", [(), WITHOUT_NAMESPACES], ids=["as-it-is", "without-namespaces"])


@pytest.fixture
def compare_on(torch_python, tmp_path):
    def run(machine, *arguments):
        (project := tmp_path / "project").mkdir(exist_ok=True)
        return torchmatrix(project, "compare", torch_python, torch_python, *arguments, on=machine, HOME=str(tmp_path))

    return run


@MACHINES
def test_ranks_and_workers_train_and_nothing_lasts(compare_on, machine, tmp_path):
    files = {"project/train.py": TRAINING, "project/checkpoints/1.pt": "mine", "runs/exp1/best.pt": "mine"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    done = compare_on(machine, "--json", "--", LAUNCHER)

    assert (done.returncode, answer_of(done)["verdict"], answer_of(done)["old"]["ranks"]) == (0, "same", 2)
    assert "Isolated by " + ("Landlock" if machine else "") in done.stderr
    left = {name: text.decode() for name, text in contents_of(tmp_path).items() if "torchmatrix" not in name}
    assert left == files


@MACHINES
def test_a_refused_write_is_named_and_blames_no_side(compare_on, machine):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as elsewhere:
        done = compare_on(machine, "--", "python", "-c", f"import torch; torch.save(0, '{elsewhere}' + '/last.pt')")

    assert (done.returncode, done.stdout) == (3, "")
    assert f"may not write to {elsewhere}/last.pt. --writable {elsewhere}" in done.stderr


def test_a_machine_that_allows_neither_is_refused(compare_on, tmp_path):
    refused = compare_on(WITH_NEITHER, "--", "touch", "made")
    allowed = compare_on(WITH_NEITHER, "--no-isolation", "--", "touch", "made")

    assert (refused.returncode, "--no-isolation" in refused.stderr, refused.stdout) == (3, True, "")
    assert "NO STEPS" in allowed.stdout and "Not isolated" in allowed.stderr
    assert not (tmp_path / "project/made").exists()


def test_no_secret_reaches_the_answer_or_the_page(compare_on, tmp_path):
    token = "hf_" + "aB3" * 11
    fails = "import sys; raise OSError('no postgresql+psycopg2://ann:pa55/w0rd@db/runs for ' + sys.argv[2])"
    (tmp_path / "fails.py").write_text(fails)

    done = compare_on((), "--json", "--out=page", "--", "python", "../fails.py", "--hub_token", token)

    stored = b"".join(contents_of(tmp_path / "project").values()) + b"".join(contents_of(tmp_path / ".cache").values())
    assert answer_of(done)["verdict"] == "fails" and b"--hub_token" in stored
    assert [each for each in (token, "pa55", "w0rd") if each in done.stdout + done.stderr + stored.decode()] == []
