"""Each side runs what was asked for: its environment, its build and its commit. Otherwise there is no answer."""

import re
import subprocess

import pytest

from machines import WITHOUT_NAMESPACES
from own_code import answer_of, contents_of, torchmatrix
from torchmatrix.readers.whole_lists import read_whole_list

TRAINING = """
import pathlib, torch
from recipe import RATE
torch.manual_seed(int(pathlib.Path("seed.txt").read_text()))
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=RATE)
for batch in torch.randn(3, 8, 4):
    model(batch).square().mean().backward()
    optimizer.step()
"""
PROJECT = '[project]\nname = "recipe"\nversion = "1"\n'


def git(folder, *arguments):
    subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments], cwd=folder, check=True)


def checkout_in(folder, recipe="recipe.py"):
    """The rate is 0.1 in the tag v1, 0.2 in HEAD, and 0.3 in the working tree. The seed is not tracked."""
    (folder / recipe).parent.mkdir(parents=True)
    git(folder, "init", "-q")
    (folder / "train.py").write_text(TRAINING)
    (folder / "pyproject.toml").write_text(PROJECT)
    for number in (1, 2):
        (folder / recipe).write_text(f"RATE = 0.{number}\n")
        git(folder, "add", ".")
        git(folder, "commit", "-qm", "change")
        git(folder, "tag", f"v{number}")
    (folder / recipe).write_text("RATE = 0.3\n")
    (folder / "seed.txt").write_text("0")
    return folder


def rates_in(done):
    answer = answer_of(done)
    assert (done.returncode, answer["first"]["what"]) == (1, "learning-rate"), answer["summary"]
    return re.findall(r"0\.\d", answer["first"]["detail"])


@pytest.mark.parametrize(
    ("machine", "refs", "rates"),
    [
        ((), ["--old-ref=v1"], ["0.1", "0.3"]),
        (WITHOUT_NAMESPACES, ["--old-ref=v1", "--new-ref=HEAD"], ["0.1", "0.2"]),
    ],
    ids=["as-it-is", "without-namespaces"],
)
def test_commits_are_compared_and_the_checkout_stays(activated, tmp_path, machine, refs, rates):
    before = contents_of(checkout := checkout_in(tmp_path / "checkout"))

    done = torchmatrix(checkout, "compare", *refs, "--json", "--", "python", "train.py", on=machine)

    assert rates_in(done) == rates and contents_of(checkout) == before


@pytest.mark.parametrize("machine", [(), WITHOUT_NAMESPACES], ids=["as-it-is", "without-namespaces"])
@pytest.mark.weekly
def test_a_package_on_the_path_is_each_commits_own(activated, tmp_path, machine):
    checkout = checkout_in(tmp_path / "checkout", "src/recipe/__init__.py")
    arguments = ["--old-ref=v1", "--json", "--", "python", "train.py"]

    done = torchmatrix(checkout, "compare", *arguments, on=machine, PYTHONPATH=str(checkout / "src"))

    assert rates_in(done) == ["0.1", "0.3"]


def test_an_installed_copy_of_the_project_is_refused_until_each_commit_is_installed(activated, tmp_path):
    checkout = checkout_in(tmp_path / "checkout", "src/recipe/__init__.py")
    (installed := tmp_path / "site-packages/recipe").mkdir(parents=True)
    (installed / "__init__.py").write_text("RATE = 0.3\n")
    arguments = ["compare", "--old-ref=v1", "--json", "--", "python", "train.py"]

    refused = torchmatrix(checkout, *arguments, PYTHONPATH=str(installed.parent))
    done = torchmatrix(checkout, arguments[0], "--project=.", *arguments[1:])

    assert refused.returncode == 2 and "--project" in refused.stderr
    assert rates_in(done) == ["0.1", "0.3"]


@pytest.mark.parametrize(("ref", "message"), [("v9", "has no commit 'v9'"), ("--all", "has no commit")])
def test_a_wrong_ref_is_named(tmp_path, ref, message):
    done = torchmatrix(checkout_in(tmp_path / "checkout"), "compare", f"--old-ref={ref}", "--", "python", "train.py")

    assert done.returncode == 2 and message in done.stderr


def test_a_job_script_that_chooses_its_own_python_is_refused(torch_python, tmp_path):
    checkout = checkout_in(tmp_path / "checkout")
    (checkout / "job.sh").write_text(f"source {torch_python.parent}/activate\npython train.py\n")

    done = torchmatrix(checkout, "compare", torch_python, "torch=2.1.2 lightning=2.1.4", "--", "bash", "job.sh")

    assert (done.returncode, done.stdout) == (2, "") and "NEW should train in torch=2.1.2" in done.stderr


@pytest.mark.parametrize(
    ("text", "build"),
    [
        ("torch==2.5.1+cu118\n", "cu118"),
        ("--index-url https://download.pytorch.org/whl/cu124\ntorch==2.5.1\n", "cu124"),
        ("torch==2.5.1\n", ""),
    ],
)
def test_a_files_build_of_torch_is_kept(tmp_path, text, build):
    (file := tmp_path / "requirements.txt").write_text(text)

    assert read_whole_list(file).torch_build("3.11") == build


def test_a_build_that_cannot_be_had_is_not_replaced_by_another(activated, tmp_path):
    checkout = checkout_in(tmp_path / "checkout")
    (wheels := tmp_path / "wheels").mkdir()
    (checkout / "old.txt").write_text(f"--find-links {wheels}\ntorch==2.1.2+cu118\n")

    done = torchmatrix(checkout, "compare", "old.txt", "--", "python", "train.py")

    assert (done.returncode, done.stdout) == (2, "") and "the cu118 build" in done.stderr
