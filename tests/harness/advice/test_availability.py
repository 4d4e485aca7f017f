"""The lines that pip cannot install from PyPI, by the shipped register."""

import pytest

TORCH = "torch==2.5.1\n"
FROZEN = f"{TORCH}typing_extensions==4.12.2\nrospy==1.16.0\n"


def check(ask, text, *options, name="requirements.txt"):
    return ask.json("check", ask.write(name, text), *options)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("rospy==1.16.0", "PyPI has no rospy==1.16.0"),
        ("cv2", "PyPI has no cv2"),
        ("opencv-python==4.10.0", "PyPI has no opencv-python==4.10.0"),
        ("datasets==2.18.1.dev0", "PyPI has no datasets"),
        ("tzdata==2022g", "pip refuses the line for tzdata"),
        ("pyzmq @ file:///croot/pyzmq_1705605076900/work", "pip refuses the line for pyzmq"),
        ("tqdm>=4.60.*", "pip refuses the line for tqdm"),
        ("torchvision>=0.14.1+cu117", "pip refuses the line for torchvision"),
        ("pywin32", "has no release for Python 3.11 on Linux"),
        ("flash_attn>=2.5", "pip cannot build flash-attn"),
        ("torch-scatter==2.1.2", "pip cannot build torch-scatter"),
        ("gym==0.21.0", "pip cannot build gym"),
        ("sklearn", "placeholder"),
        ("For parsing the data:", "cannot read as a requirement"),
        ("scipy matplotlib", "cannot read as a requirement"),
        ("addict==2.3.0\naddict==2.4.0", "asks for addict==2.3.0, addict==2.4.0"),
    ],
)
def test_a_line_that_pip_cannot_install_breaks_the_file(ask, line, words):
    answer = check(ask, TORCH + line)

    assert (answer.verdict, answer.basis) == ("broken", "expected")
    assert words in answer.problems[0]["title"] and answer.problems[0]["where"][0] == "requirements.txt:2"


@pytest.mark.parametrize(
    "lines",
    [
        "sklearn==0.0",  # only its later releases refuse
        "gym==0.26.2",
        "tqdm==4.*,!=4.61.*",
        "addict==2.4",
        "addict==99.0",  # perhaps newer than the register
        "a-private-package==1.0",
        "addict @ file:///${PROJECT_ROOT}/addict",
        "addict @ file:///usr#egg=addict",
        'pywin32; sys_platform == "win32"',
        "--extra-index-url https://packages.example.com/simple\nrospy==1.16.0",
        "-f https://data.example.com/whl/torch-2.5.1.html\ntorch-scatter==2.1.2",
        "flash-attn @ https://example.com/flash_attn-2.7.4+cu12torch2.5-cp311-cp311-linux_x86_64.whl",
    ],
)
def test_a_line_that_pip_may_well_install_does_not(ask, lines):
    assert check(ask, TORCH + lines).verdict == "works"


@pytest.mark.parametrize(("links", "verdict"), [("", "unknown"), ("-f https://data.example.com/whl.html", "works")])
def test_a_build_of_another_package_needs_an_index(ask, links, verdict):
    assert check(ask, f"{TORCH}torch-scatter==2.1.2+pt25cu121\n{links}").verdict == verdict


@pytest.mark.parametrize(
    ("name", "pin", "words"),
    [
        ("transformers.ViTFeatureExtractor", "transformers==5.1.0", "was removed in transformers 5.0"),
        ("transformers.ViTFeatureExtractor", "transformers==4.57.6", ""),
        ("transformers.Qwen3ForCausalLM", "transformers==4.48.3", "needs transformers 4.51"),
        ("transformers.AutoModelForNothing", "transformers==5.1.0", "No release of transformers has"),
        ("transformers.BertTokenizerFast", "transformers==5.1.0", ""),  # which makes it up when asked
        ("diffusers.FluxPipeline", "diffusers==0.29.2", "needs diffusers 0.30"),
        ("torchaudio.set_audio_backend", "torchaudio==2.9.1", "was removed in torchaudio 2.9"),
    ],
)
def test_the_names_that_a_package_loads_late_are_known(ask, name, pin, words):
    ask.write("train.py", "from {} import {}".format(*name.split(".")))
    titles = [each["title"] for each in check(ask, f"torch==2.9.1\n{pin}", "--source", "train.py").problems]

    assert [words in title for title in titles] == [True] * bool(words), titles


def test_a_freeze_is_held_against_pypi_only_where_it_is_kept_as_requirements(ask):
    assert [check(ask, FROZEN, name=name).verdict for name in ("requirements-gpu.txt", "freeze.txt")] == [
        "broken",
        "works",
    ]


@pytest.mark.parametrize("pins", ["pyyaml==6.0\npyyaml==6.0.2", "numpy==2.1.3\nscipy==1.11.4"])
def test_a_freeze_that_is_kept_as_requirements_must_resolve(ask, pins):
    frozen = f"{TORCH}pip==24.0\ntyping_extensions==4.12.2\n{pins}"

    assert "pip refuses" in check(ask, frozen).problems[0]["title"]
    assert check(ask, frozen, name="freeze.txt").verdict == "works"


def test_condas_own_packages_are_not_looked_for_on_pypi(ask):
    conda = "dependencies:\n- python=3.11\n- pytorch=2.5.1\n- bzip2=1.0.8\n- pip:\n  - {}\n"
    lines = ("addict", "flash-attn", "rospy")

    verdicts = [check(ask, conda.format(line), name="environment.yml").verdict for line in lines]

    assert verdicts == ["works", "unknown", "broken"]


def test_the_python_is_one_on_which_the_other_pins_have_wheels(ask):
    old = "torch==2.0.1\nnumpy<2\nSimpleITK==2.1.0\n"

    assert check(ask, old).install["python"] in ("3.8", "3.9")
    assert check(ask, old, "--python=3.11").verdict != "works"


def test_a_withdrawn_torchvision_is_a_doubt_and_another_withdrawn_release_is_not(ask):
    assert check(ask, "torch==2.0.0\nnumpy<2\ntorchvision==0.15.0").verdict == "unknown"
    assert check(ask, f"{TORCH}torchmetrics==1.3.0\nsetuptools<81").verdict == "works"


def test_the_mend_of_the_rest_says_what_it_leaves(ask):
    answer = check(ask, "torch==2.2.2\nnumpy\ncv2")

    assert answer.mend["changes"] == ["numpy<2"] and "cv2" in answer.mend["leaves"][0]


@pytest.mark.parametrize(
    ("line", "tables", "verdict"),
    [
        ("rospy", "", "broken"),
        ("rospy", '[[tool.uv.index]]\nurl = "https://pypi.org/simple"', "broken"),
        ("rospy", '[[tool.uv.index]]\nurl = "https://packages.example.com/simple"', "works"),
        ("rospy", '[[tool.pdm.source]]\nurl = "https://packages.example.com/simple"', "works"),
        ("rospy", '[tool.uv]\nfind-links = ["wheels"]', "works"),
        ("rospy", '[tool.uv.sources]\nrospy = { git = "https://example.com/rospy" }', "works"),
        ("rospy", "[tool.uv.sources]\nrospy = { workspace = true }", "works"),
        ("flash_attn", "", "broken"),
        ("flash_attn", '[tool.uv]\nno-build-isolation-package = ["flash-attn"]', "works"),
        ("flash_attn", '[tool.uv.extra-build-dependencies]\nflash_attn = ["torch"]', "works"),
    ],
)
def test_a_projects_dependency_is_held_against_pypi_unless_its_tables_say_otherwise(ask, line, tables, verdict):
    project = f'[project]\ndependencies = ["torch==2.5.1", "{line}"]\n{tables}'

    assert check(ask, project, name="pyproject.toml").verdict == verdict


def test_a_needed_package_that_only_one_outside_the_catalogue_may_bring_is_a_doubt(ask):
    listed = "torch==2.1.1\nnumpy<2\ndgl\n"
    answer = check(ask, listed)

    assert (answer.verdict, answer.mend["changes"]) == ("unknown", ["packaging"])
    assert check(ask, listed + "matplotlib").verdict == "works"


@pytest.mark.parametrize(
    ("more", "verdict"),
    [
        ("nibabel==3.2.1", "unknown"),
        ("nibabel", "works"),
        ("nibabel==3.2.1\nnumpy<2", "works"),
        ("nibabel==5.3.2\neinops==0.8.1", "works"),
    ],
)
def test_an_unknown_pin_from_before_numpy_2_is_not_vouched_for_beside_it(ask, more, verdict):
    answer = check(ask, f"torch==2.3.1\ntqdm==4.62.3\n{more}")

    assert answer.verdict == verdict
    assert verdict == "works" or ("nibabel" in answer.doubts[0] and answer.mend["changes"] == ["numpy<2"])


def test_a_name_that_a_module_of_transformers_has_lost_is_known(ask):
    ask.write("train.py", "from transformers.modeling_utils import no_init_weights")
    answer = check(ask, "torch\ntransformers==5.1.0", "--source", "train.py")

    assert "no_init_weights was removed in transformers 5.0" in answer.problems[0]["title"]


@pytest.mark.parametrize(
    ("line", "file", "verdict"),
    [
        ("peft==0.17.1", "train.py", "broken"),
        ("peft==0.17.1", "copies/peft/tuners.py", "works"),
        ("peft @ git+https://example.com/peft.git", "train.py", "works"),
    ],
)
def test_a_name_that_no_release_has_breaks_the_code_unless_the_package_is_a_copy(ask, line, file, verdict):
    ask.write(f"code/{file}", "import peft.tuners\nfrom peft import LoraConfig, MadeUpConfig, __version__")
    answer = check(ask, f"torch==2.8.0\ntransformers==4.57.6\n{line}", "--source", "code")

    assert answer.verdict == verdict
    assert [each["title"] for each in answer.problems] == ["No release of peft has peft.MadeUpConfig"][
        : verdict == "broken"
    ]


@pytest.mark.parametrize(("pip", "refused"), [("pip=23.3", False), ("pip", True)])
def test_a_limit_that_only_a_current_pip_refuses_is_no_fault_beside_an_old_one(ask, pip, refused):
    conda = f"dependencies:\n- python=3.11\n- {pip}\n- pip:\n  - torch==2.5.1\n  - tqdm>=4.60.*\n"

    assert (check(ask, conda, name="environment.yml").verdict == "broken") == refused
