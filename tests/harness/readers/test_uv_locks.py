"""A lock that uv wrote is read as uv itself exports it."""

import contextlib
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement

from torchmatrix.base.errors import BadInput
from torchmatrix.environments.installer import find_uv
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.readers.recognise import read_file, read_stack
from torchmatrix.readers.stack import marker_environment
from torchmatrix.readers.whole_lists import read_whole_list
from toy_index import ToyIndex

MATRIX = load_matrix()
PROJECT = """
[project]
name = "My_Project"
version = "1.0"
requires-python = ">=3.8"
dependencies = ["paint[bright]", "numpy<2; python_version < '3.11'", "numpy>=2; python_version >= '3.11'"]
[project.optional-dependencies]
old = ["torch==1.0.0"]
new = ["torch==2.0.0", "quiet"]
train = ["lightning==1.0.0"]
plots = ["plotter"]
[dependency-groups]
dev = ["linter"]
tools = ["hammer"]
[tool.uv]
default-groups = ["tools"]
conflicts = [[{ extra = "old" }, { extra = "new" }]]
"""


def uv(folder, *arguments):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    command = [find_uv(), *arguments, f"--python={sys.executable}", "--no-cache"]
    return subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    index, folder = ToyIndex(tmp_path_factory.mktemp("index")), tmp_path_factory.mktemp("project")
    index.add(
        "paint", "1.0", {}, ["glow; extra == 'bright'", "gloom; extra == 'dark'", "mac; sys_platform == 'darwin'"]
    )
    index.add("mac", "1.0", {}, ["cocoa"])
    for name in ("glow", "gloom", "cocoa", "quiet", "plotter", "linter", "hammer"):
        index.add(name, "1.0", {})
    (folder / "pyproject.toml").write_text(PROJECT)
    uv(folder, "lock", f"--default-index={index.url}")
    index.server.shutdown()
    return folder


@pytest.mark.parametrize("python", ["3.10", "3.12"])
@pytest.mark.parametrize("extras", [[], ["old", "train"], ["new", "train", "plots"]], ids="+".join)
def test_a_trial_installs_what_uv_exports(project, extras, python):
    exported = uv(project, "export", "--frozen", "--no-hashes", *(f"--extra={each}" for each in extras))
    lines = (Requirement(line) for line in exported.splitlines() if line[:1].isalpha())
    here = (each for each in lines if not each.marker or each.marker.evaluate(marker_environment(python)))

    whole = read_whole_list(project / "uv.lock", extras, on_trial=True)

    assert sorted(whole.requirements(python)) == sorted(f"{each.name}{each.specifier}" for each in here)


@pytest.mark.parametrize(("extra", "torch"), [("old", "1.0.0"), ("New", "2.0.0")])
def test_an_extra_chooses_the_torch_and_one_with_a_library_is_read_unasked(project, extra, torch):
    stack = read_file(MATRIX, str(project), "3.12", [extra])

    assert (stack.found["torch"], stack.found["lightning"], stack.found["numpy"]) == (torch, "1.0.0", "2.0.0")
    assert (
        "plotter" not in stack.listing.seen and "The extra or group train was read too, for lightning." in stack.notes
    )


def test_the_packages_of_a_torch_build_are_left_to_torch(tmp_path):
    kept = ["torch==2.11.0", "nvidia-ml-py==13.0"]
    of_the_build = ["cuda-toolkit==12.8.1", "cuda-bindings==12.9", "nvidia-cublas==13.1", "nvidia-nccl-cu12==2.28"]
    (tmp_path / "requirements.txt").write_text("\n".join([*kept, *of_the_build]))

    assert read_whole_list(tmp_path / "requirements.txt").requirements("3.12") == kept


def test_a_side_of_compare_has_every_extra_but_one_torch(project):
    names = [Requirement(each).name for each in read_whole_list(project / "uv.lock").requirements("3.12")]

    assert {"plotter", "linter", "lightning"} <= {*names} and names.count("torch") == 1


@pytest.mark.parametrize(("extras", "cause"), [(["old", "new"], "new conflicts"), (["trian"], "train")])
def test_extras_that_cannot_be_had_are_refused(project, extras, cause):
    with pytest.raises(BadInput, match=cause):
        read_file(MATRIX, str(project / "uv.lock"), extras=extras)


def test_a_lock_that_was_shortened_for_a_report_keeps_its_packages(tmp_path):
    lock = '[[package]]\nname = "mine"\nsource = { editable = "." }\ndependencies = [{ name = "lightning" }]\n'
    lock += '[[package]]\nname = "lightning"\nversion = "2.4.0"\n[[package]]\nname = "torch"\nversion = "2.4.1"\n'

    assert read_stack(MATRIX, lock, "pasted", tmp_path).found == {"lightning": "2.4.0", "torch": "2.4.1"}


@given(st.data())
def test_a_damaged_lock_is_read_or_refused(project, data):
    lines = (project / "uv.lock").read_text().splitlines()
    for number in data.draw(st.lists(st.integers(0, len(lines) - 1), min_size=1, max_size=3)):
        key = lines[number].partition("=")[0]
        values = (f"{key}= {value}" for value in ("1", "[1]", '"x"', "{}", '[{ name = "torch", marker = "(" }]'))
        lines[number] = data.draw(st.sampled_from(["", *values]))
    with contextlib.suppress(BadInput):
        assert read_stack(MATRIX, "\n".join(lines), "uv.lock", project).found
