import io
import json
import os
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchmatrix.base.errors import BadInput
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.readers.recognise import read_file

MATRIX = load_matrix()
USUAL = {"torch": "2.2.2", "lightning": "2.2.5", "numpy": "1.26.3"}
HASH = "--hash=sha256:" + "a1" * 32
# Each holds USUAL, and nothing else but perhaps a Python.
SAMPLES = {
    "requirements": f"""
--index-url https://user:secret@wheels.example.com/simple
-f ./wheels
Lightning[extra,app] ==2.2.5 ; python_version >= "3.8"  # not 2.3: see the notes
numpy==1.26.3 \\
    {HASH} \\
    {HASH}
torch==2.2.2+cu118 ; sys_platform == "linux"
torch==2.0.1 ; platform_system == "Darwin"
# fairscale==0.4.13
lightning-bolts==0.7.0
torch-geometric==2.5.0
colossalai-extras>=1
-e git+https://example.com/lab/tools.git#egg=tools
""",
    "wheels": """
torch @ https://example.com/whl/torch-2.2.2%2Bcu121-cp310-cp310-linux_x86_64.whl#sha256=00
./wheels/lightning-2.2.5-py3-none-any.whl
numpy-1.26.3.tar.gz
""",
    "pasted freeze": """
torch 2.0.1 was fine for me
Here is what I have now:
```text
$ pip freeze
lightning==2.2.5
numpy==1.26.3
torch==2.2.2
```
```python
import torch
```
torch==2.4.0 does not help.
""",
    "pip list": """
I tried torch 2.0.1 too.
Package    Version     Editable project location
---------- ----------- -------------------------
lightning  2.2.5
mine       0.1         C:\\work\\my project
numpy      1.26.3
torch      2.2.2+cpu

torch 2.0.1 worked before
""",
    "pip list through grep": "lightning   2.2.5\nnumpy\t1.26.3\ntorch      2.2.2\n",
    "pip list as JSON": json.dumps([{"name": name, "version": version} for name, version in USUAL.items()]),
    "conda list": """
# packages in environment at /envs/a:
#
# Name       Version   Build                 Channel
libtorch     2.2.2     cpu_mkl_h1_100        conda-forge
lightning    2.2.5     pyhd8ed1ab_0          conda-forge
numpy        1.26.3    py311h64a7726_0
numpy-base   1.26.0    py311h_0
pytorch      2.2.2     py3.11_cpu_0          pytorch
pytorch-cuda 11.8      h7e8668a_5            pytorch
""",
    "conda export": "# platform: linux-64\nlightning=2.2.5=pypi_0\nnumpy=1.26.3=py311_0\npytorch=2.2.2=py3.11_cpu_0\n",
    "conda explicit": """
@EXPLICIT
https://conda.example.com/linux-64/pytorch-2.2.2-py3.11_cpu_0.tar.bz2#0123
https://conda.example.com/linux-64/pytorch-mutex-1.0-cpu.tar.bz2
https://conda.example.com/linux-64/numpy-1.26.3-py311h64a7726_0.conda
https://conda.example.com/noarch/lightning-2.2.5-pyhd8ed1ab_0.conda
""",
    "environment.yml": """
name: vision
channels:
  - conda-forge
dependencies:
  - python=3.10
  - conda-forge::pytorch 2.2.2 cpu*
  - numpy==1.26.3
  - pip:
      - --extra-index-url https://example.com
      - "lightning==2.2.5"
""",
    "pyproject": """
[build-system]
requires = ["setuptools==82.0.0"]

[project]
name = "vision"
dependencies = ["torch==2.2.2", "numpy (==1.26.3)", "lightning==2.2.5; os_name == 'posix'"]

[project.optional-dependencies]
sharded = ["fairscale"]
""",
    "poetry project": """
[tool.poetry.dependencies]
python = "^3.10"
torch = [{ version = "2.2.2+cu121", platform = "linux" }, { version = "2.0.1", platform = "darwin" }]
lightning = { version = "2.2.5", extras = ["extra"] }
numpy = "==1.26.3"
""",
    "poetry.lock": """
[[package]]
name = "lightning"
version = "2.2.5"

[package.dependencies]
torch = ">=1.13.0,<4.0"

[[package]]
name = "numpy"
version = "1.26.3"

[[package]]
name = "torch"
version = "2.2.2"
markers = "sys_platform != 'darwin'"

[metadata]
python-versions = "^3.10"
""",
    "uv.lock": """
version = 1
requires-python = "==3.11.*"

[[package]]
name = "lightning"
version = "2.2.5"

[[package]]
name = "numpy"
version = "1.24.4"
resolution-markers = ["python_full_version < '3.9'"]

[[package]]
name = "numpy"
version = "1.26.3"
resolution-markers = ["python_full_version >= '3.9'"]

[[package]]
name = "torch"
version = "2.2.2"

[[package]]
name = "torch"
version = "2.2.2+cpu"
""",
    "Pipfile.lock": json.dumps({"default": {name: {"version": f"=={v}"} for name, v in USUAL.items()}}),
    "torch's report": """
It hangs, though torch==2.0.1 did not.

PyTorch version: 2.2.2+cu121
CUDA used to build PyTorch: 12.1
Python version: 3.10.12 (main, Nov 20 2023, 15:14:05) [GCC 11.4.0] (64-bit runtime)

Versions of relevant libraries:
[pip3] lightning==2.2.5
[pip3] numpy==1.26.3
[pip3] torch==2.2.2
[conda] Could not collect
""",
    "Lightning's report": """
What I tried:
- torch: 2.0.1

<details>
* CUDA:
\t- GPU:
\t\t- NVIDIA A10
\t- version:           12.1
* Lightning:
\t- lightning:         2.2.5
\t- torch:             2.2.2
* Packages:
\t- lightning:         2.2.5
\t- numpy:             1.26.3
</details>
""",
}


def read(content, **options):
    raw = content.encode() if isinstance(content, str) else content
    with mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(raw))):
        return read_file(MATRIX, "-", **options)


def packages(content, **options):
    return {name: wanted for name, wanted in read(content, **options).found.items() if name != "python"}


@pytest.mark.parametrize("kind", SAMPLES)
def test_each_kind_is_recognised_by_its_content(kind):
    stack = read(SAMPLES[kind])
    assert packages(SAMPLES[kind]) == USUAL
    assert not stack.doubts


@pytest.mark.parametrize("kind", SAMPLES)
@given(
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]),
    ending=st.sampled_from(["\n", "\r\n", "\r", "\n\n", "  \n"]),
    case=st.sampled_from([str, str.upper, str.lower, str.title]),
)
def test_the_way_of_saving_changes_nothing(kind, encoding, ending, case):
    assert packages(case(SAMPLES[kind]).replace("\n", ending).encode(encoding)) == USUAL


@pytest.mark.parametrize("kind", [kind for kind in SAMPLES if kind != "pasted freeze"])
@pytest.mark.parametrize("quote", ["", "> "])
def test_text_around_a_pasted_file_changes_nothing(kind, quote):
    pasted = f"Hello, this is my set-up:\n\n```\n{SAMPLES[kind]}\n```\n\nIs torch 2.0.1 better? Thanks.\n"
    assert packages("".join(quote + line for line in pasted.splitlines(keepends=True))) == USUAL


@pytest.mark.parametrize("kind", SAMPLES)
@given(data=st.data())
def test_a_damaged_file_is_read_or_refused_and_never_crashes(kind, data):
    text = SAMPLES[kind]
    start = data.draw(st.integers(0, len(text)))
    junk = data.draw(st.text("=<>!~^*.,;:@#[]{}()'\"\\/ \n-|&0a", max_size=4))
    try:
        stack = read(text[:start] + junk + text[start + data.draw(st.integers(0, 12)) :])
    except BadInput as error:
        assert "standard input" in str(error) and "secret" not in str(error)  # noqa: PT017
    else:
        assert stack.found.keys() & {"torch", "lightning"}


@given(st.binary(max_size=200))
def test_noise_is_refused(raw):
    with pytest.raises(BadInput):
        read(raw)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("torch\nPyTorch_Lightning", {"torch": "", "pytorch-lightning": ""}),
        ("torch<3\ntorch>=2.1", {"torch": "<3,>=2.1"}),
        ("torch>=2\ntorch==2.1.2\ntorch===2.1.2+cpu", {"torch": "2.1.2"}),
        ("torch>=1.9.*\nlightning~=2.1", {"torch": ">=1.9", "lightning": "~=2.1"}),
        ("torch==v2.1.0A0+git1", {"torch": "2.1.0a0"}),
        ("dependencies:\n- pytorch=2.1\n- numpy >=1.2, <2", {"torch": "==2.1.*", "numpy": ">=1.2,<2"}),
        ("dependencies: [\"pytorch[version='>=2']\", numpy 1.23.*]", {"torch": ">=2", "numpy": "==1.23.*"}),
        (
            '[tool.poetry.dependencies]\ntorch = "^2.1"\nfairscale = "^0.4.6"\nnumpy = "~1.26.1"\nlightning = "*"',
            {"torch": ">=2.1,<3.0", "fairscale": ">=0.4.6,<0.5.0", "numpy": ">=1.26.1,<1.27.0", "lightning": ""},
        ),
        (
            "#- PyTorch Lightning Version (e.g., 1.5.0): 2.1.4\n#- PyTorch Version (e.g., 2.0): 2.1",
            {"pytorch-lightning": "2.1.4", "torch": "==2.1.*"},
        ),
    ],
)
def test_ranges(content, expected):
    assert packages(content) == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("import torch\nprint(torch.__version__)", "names none of torch"),
        ("fabric==3.2.2\ntorchsummary==2.1.0", "names none of torch"),
        ("RUN pip install torch==2.1.2", "line 1 is a command"),
        ("torch==2.1.2; sys_platform == 'win32'", "for Linux"),
        ("torch==2.1.2\ntorch==2.2.0", "torch is given in ways that disagree.*line 1.*line 2"),
        ("torch>=2.4\ntorch<2", "disagree"),
        ("PyTorch version: 2.1.2\nPyTorch version: 2.2.0", "disagree"),
        ("dependencies:\n- pytorch=2.1.2\n- pip:\n  - torch==2.2.0", "disagree"),
        ("torch==2.1.2; python_version<'3.11'\ntorch==2.5.1; python_version>='3.11'", "give --python"),
        ("numpy\ntorch==two", "line 2: '==two' is not a version of torch"),
        ("lightning==2.1.4\ntorch=>2.1", "line 2 is not a valid requirement"),
        ("torch==2.1.2; colour == 'red'", "marker"),
        ("[project]\ndependencies = ['torch'", "not valid TOML"),
        ("dependencies:\n  - pytorch\n - numpy", "line 3 is not valid YAML"),
        ("dependencies:\n  - pytorch=2.1|2.2", "choice of ranges"),
        ("dependencies: " + "[" * 5000, "nested too deeply"),
        ("-r nowhere.txt", "includes nowhere.txt"),
        (f"-r {os.devnull}", "not a file"),
        ("[project.optional-dependencies]\na=['torch==2.1.2']\nb=['torch==2.5.1']", "--extra"),
        (b"\x7fELF\x02\x01\x01\0\0\0torch==2.1.2", "not text"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_ambiguous_or_unrelated_file_is_refused_with_its_cause(content, cause):
    with pytest.raises(BadInput, match=cause):
        read(content)


def test_python_chooses_between_markers():
    content = "torch==2.1.2; python_version<'3.11'\ntorch==2.5.1; python_version>='3.11'"
    assert [packages(content, python=python)["torch"] for python in ("3.10", "3.11.4")] == ["2.1.2", "2.5.1"]


def test_an_extra_is_left_out_aloud_until_it_is_asked_for():
    assert "--extra sharded" in read(SAMPLES["pyproject"]).notes[0]
    assert packages(SAMPLES["pyproject"], extras=["Sharded"]) == {**USUAL, "fairscale": ""}


def test_what_python_imports_outranks_a_second_copy():
    stack = read("PyTorch version: 2.2.2\n[conda] pytorch 1.13.1 py3.10_0 pytorch")
    assert stack.found["torch"] == "2.2.2" and "two copies" in stack.notes[0]


@pytest.mark.parametrize(
    "line",
    [
        "lightning @ git+https://example.com/a/b.git@2.1.4",
        "-e git+ssh://git@example.com/a/b.git@main#egg=lightning",
        "git+https://example.com/a/lightning.git@release/2.1",
        "-r https://example.com/more.txt",
    ],
)
def test_a_link_is_a_doubt_and_never_a_version(line):
    stack = read(f"torch==2.1.2\n{line}")
    assert stack.doubts and not stack.found.get("lightning")


def test_includes_are_relative_to_their_file_and_constraints_ask_for_nothing(tmp_path):
    (tmp_path / "Sub").mkdir()
    (tmp_path / "all.txt").write_text("-r Sub/Base.txt\n--requirement=Sub/more.txt\n-c limits.txt")
    (tmp_path / "Sub/Base.txt").write_text("-rmore.txt\ntorch")
    (tmp_path / "Sub/more.txt").write_text("lightning", encoding="utf-16")
    (tmp_path / "limits.txt").write_text("torch==2.2.2\nlightning==2.2.5\nnumpy==1.26.3\nfairscale==0.4.13")
    assert read_file(MATRIX, str(tmp_path / "all.txt")).found == USUAL


def test_an_include_cycle_is_refused(tmp_path):
    (tmp_path / "a.txt").write_text("torch\n-r b.txt")
    (tmp_path / "b.txt").write_text("-r ./a.txt")
    with pytest.raises(BadInput, match="cycle"):
        read_file(MATRIX, str(tmp_path / "a.txt"))


@pytest.mark.parametrize("last", ["dependencies", "other"])
def test_an_alias_bomb_is_refused(last):
    levels = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(12)]
    with pytest.raises(BadInput, match="aliases"):
        read("\n".join(["a0: &a0 [pytorch]", *levels, f"{last}: *a12"]))


def test_a_file_over_20_mb_is_refused():
    with pytest.raises(BadInput, match="over 20 MB"):
        read(b"torch\n" + b"#" * 20_000_000)


def test_a_yaml_tag_is_not_acted_on(tmp_path):
    trace = Path(tmp_path, "made")
    assert packages(f"name: !!python/object/apply:os.mkdir ['{trace}']\ndependencies: [pytorch]") == {"torch": ""}
    assert not trace.exists()
