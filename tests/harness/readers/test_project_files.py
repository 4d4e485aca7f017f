"""Build files, installers' output and whole folders."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchmatrix.base.errors import BadInput
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.readers.recognise import read_file, read_stack

MATRIX = load_matrix()
USUAL = {"torch": "2.4.1", "lightning": "2.4.0"}
SAMPLES = {
    "setup.py": """
import setuptools, sys
CORE = ["torch==2.4.1"]
CORE += ['tqdm']
if sys.platform == "darwin":
    CORE.append("torch==2.0.0")
open("ran", "w")
setuptools.setup(name="x", install_requires=[*CORE] + ["lightning==2.4.0"], extras_require={"old": ["fairscale"]})
""",
    "setup.cfg": """
[options]
install_requires =
    torch==2.4.1  # for the kernels
    Lightning[extra]==2.4.0; python_version >= "3.8"
[options.extras_require]
old = fairscale
[tool:pytest]
addopts = -x
""",
    "Dockerfile": """
# syntax=docker/dockerfile:1
ARG TORCH=2.4.1
FROM node:20 AS site
RUN pip install fairscale
FROM --platform=linux/amd64 pytorch/pytorch:${TORCH}-cuda12.1-cudnn9-runtime
ENV LIGHTNING=2.4.0
RUN pip install "lightning<2" && echo torch==1.0
RUN --mount=type=cache,target=/c apt-get install -y git \\
    # the training library
    && python -m pip install --no-cache-dir -i https://example.com/simple \\
    lightning==$LIGHTNING
""",
    "Dockerfile with a script": """
from python:3.10-slim
run <<END
uv pip install --system torch==2.4.1
conda install -y -c conda-forge lightning=2.4.0
END
""",
    "pixi.toml": """
[workspace]
platforms = ["linux-64"]
[dependencies]
pytorch = "2.3.*"
[target.linux-64.dependencies]
pytorch = { version = "==2.4.1", channel = "pytorch" }
[pypi-dependencies]
lightning = { version = "==2.4.0", extras = ["extra"] }
[feature.old.dependencies]
fairscale = "*"
""",
    "uv's output": "Resolved 3 packages in 9ms\n + lightning==2.4.0\n - torch==2.2.0\n + torch==2.4.1+cpu\n",
    "pip's output": "Collecting x\nSuccessfully installed lightning-2.4.0 lightning-utilities-0.11.9 torch-2.4.1\n",
    "uv.lock": """
[options]
exclude-newer = "2025-01-01"
[[package]]
name = "torch"
version = "2.6.0+rocm6.2"
[[package]]
name = "torch"
version = "2.2.2"
resolution-markers = ["sys_platform == 'darwin'"]
[[package]]
name = "torch"
version = "2.4.1+cu121"
[[package]]
name = "torch"
version = "2.4.1+cpu"
[[package]]
name = "lightning"
version = "2.4.0"
""",
}
WAYS_OF_SAVING = {
    "plain": str.encode,
    "Windows": lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "fenced": lambda text: f"My file:\n\n```\n{text}\n```\n".encode(),
}


def read(text, folder):
    return read_stack(MATRIX, text, "pasted", folder)


def without_python(stack):
    return {name: wanted for name, wanted in stack.found.items() if name != "python"}


@pytest.mark.parametrize("way", WAYS_OF_SAVING)
@pytest.mark.parametrize("kind", SAMPLES)
def test_each_kind_is_told_by_its_content_however_it_was_saved(kind, way, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").write_bytes(WAYS_OF_SAVING[way](SAMPLES[kind]))

    stack = read_file(MATRIX, "file")

    assert (without_python(stack), stack.doubts) == (USUAL, ())
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "text",
    [
        "from setuptools import setup\nwith open('Pins.txt') as f:\n  r = f.readlines()\nsetup(install_requires=r)",
        "[options]\ninstall_requires = file: Pins.txt\n",
        "FROM python:3.11\nCOPY Pins.txt /tmp/r.txt\nRUN pip install -r /tmp/r.txt",
    ],
)
def test_a_list_that_a_build_file_names_is_read(text, tmp_path):
    (tmp_path / "Pins.txt").write_text("torch==2.4.1\nlightning==2.4.0\n")

    assert without_python(read(text, tmp_path)) == USUAL


@pytest.mark.parametrize(
    ("text", "doubt"),
    [
        ("import setuptools\nsetuptools.setup(install_requires=['torch', pick()])", "computes requirements"),
        ("FROM python:3.11\nRUN pip install torch -r gone.txt", "not beside the Dockerfile"),
        ("FROM python:3.11\nARG V\nRUN pip install torch==$V", "variable that has no value"),
        ("FROM nvcr.io/nvidia/pytorch:24.01-py3", "no measured release"),
        ("Collecting torch==2.4.1\nERROR: No matching distribution found for torch==2.4.1", "install that failed"),
        ("pip failed on this:\ntorch (>=1.9.*)", "tells of a failure"),
    ],
)
def test_what_cannot_be_seen_is_a_doubt_and_never_works(text, doubt, ask):
    answer = ask.json("check", ask.write("file", text))

    assert "works" not in (answer.verdict, answer.verdict) and any(doubt in each for each in answer.doubts)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("import setuptools\nsetuptools.setup(install_requires=[", "not valid Python"),
        ("import setuptools\nsetuptools.setup(install_requires=" + "[]+" * 20_000 + "[])", "nested too deeply"),
        (
            "import setuptools\na0=[]\n"
            + "".join(f"a{n + 1}=[a{n},a{n}]\n" for n in range(40))
            + "setuptools.setup(install_requires=a40)",
            "nested too deeply",
        ),
        ("FROM x\n" + "RUN true\n" * 40_000, "over 300 kB"),
        ("[options]\n" + "a = 1\n" * 60_000, "over 300 kB"),
    ],
    ids=range(5),
)
def test_a_file_past_a_limit_is_refused(text, cause, tmp_path):
    with pytest.raises(BadInput, match=cause):
        read(text, tmp_path)


@given(st.sampled_from(list(SAMPLES.values())), st.data())
def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path_factory, text, data):
    start = data.draw(st.integers(0, len(text)))
    damaged = (
        text[:start] + data.draw(st.text("\"'[]$=\\\n -#", max_size=3)) + text[start + data.draw(st.integers(0, 9)) :]
    )
    try:
        answer = read(damaged, tmp_path_factory.getbasetemp()).found
    except BadInput as refusal:
        answer = "pasted" in str(refusal)

    assert answer


def test_a_folder_is_answered_from_its_most_exact_file_that_has_a_stack(ask):
    ask.write("p/requirements.txt", "flask")
    ask.write("p/setup.cfg", SAMPLES["setup.cfg"])
    ask.write("p/Dockerfile", "FROM python:3.9\nRUN pip install torch==2.0.1")
    ask.write("p/.python-version", "3.12.4\n")

    answer = ask.json("check", "p")

    assert (answer.assessed, answer.install["python"]) == (USUAL, "3.12")
    assert any("also has requirements.txt, Dockerfile" in note for note in answer.notes)


def test_a_folder_with_no_stack_is_refused(ask):
    ask.write("p/requirements.txt", "flask")
    ask.write("p/requirements/docs.txt", "sphinx\ntorch")

    done = ask.run("check", "p")

    assert done.status == 2 and "requirements.txt" in done.text
