"""A stack is judged for its GPU, its driver and its build of torch."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from torchmatrix.catalogue.builds import builds_of, capability_of, load_builds
from torchmatrix.catalogue.releases import load_catalogue
from torchmatrix.matrix.ranges import admits

INDEX = "https://download.pytorch.org/whl"
NAMES = {
    120: ["RTX 5090", "rtx5060ti", "NVIDIA RTX PRO 6000 Blackwell Server Edition", "sm_120", "12.0"],
    100: ["B200", "NVIDIA GB200"],
    90: ["NVIDIA H100 80GB HBM3", "h200", "sm_90a", "H20"],
    89: ["4090", "RTX 4090D", "NVIDIA RTX 6000 Ada Generation", "L4", "L40S", "RTX 4070 Ti SUPER"],
    86: ["RTX A6000", "A10G", "3090ti", "NVIDIA A40", "RTX A1000", "cc 8.6"],
    80: ["NVIDIA A100-SXM4-40GB", "A800", "a30"],
    75: ["Tesla T4", "Quadro RTX 5000", "RTX 2080 Ti", "GTX 1660 SUPER", "TITAN RTX"],
    70: ["V100", "Tesla V100S-PCIE-32GB", "TITAN V"],
    61: ["GTX 1080 Ti", "TITAN X (Pascal)", "Tesla P40"],
    60: ["Tesla P100-PCIE-16GB"],
    37: ["K80"],
    0: ["Radeon RX 7900 XTX", "MI300X", "Apple M2", "fast"],
}


def report(torch, gpu, driver="580.65.06", available="True", cuda="12.4"):
    return (
        f"PyTorch version: {torch}\nCUDA used to build PyTorch: {cuda}\nPython version: 3.11.4 (64-bit runtime)\n"
        f"Is CUDA available: {available}\nGPU models and configuration:\nGPU 0: {gpu}\nGPU 1: NVIDIA GeForce GT 710\n"
        f"Nvidia driver version: {driver}\n[pip3] numpy==1.26.4\n"
    )


@pytest.mark.parametrize("capability", NAMES)
def test_a_gpu_is_known_as_people_name_it(capability):
    assert {name: capability_of(name) for name in NAMES[capability]} == dict.fromkeys(NAMES[capability], capability)


def test_the_table_of_builds_agrees_with_pypis_wheels():
    catalogue, compared = load_catalogue(), 0
    for release in (each for each in catalogue.releases("torch") if admits(">=1.13", each.version)):
        wheel, *listed = builds_of(catalogue, release.version)
        (same,) = (each for each in listed if each.name == wheel.name)
        assert wheel.on_pypi and wheel.architectures == same.architectures
        compared += 1
    assert compared > 30 and all(str(each.cuda) in load_builds().drivers for each in load_builds().builds[1:])


@pytest.mark.parametrize(
    ("stack", "options", "changes"),
    [
        ("torch==2.6.0", ["--gpu", "RTX 5080"], ["torch==2.7.1+cu128"]),
        ("torch==2.7.1 torchvision==0.22.1", ["--gpu=B200"], ["torch==2.7.1+cu128", "torchvision==0.22.1+cu128"]),
        ("torch==2.11.0", ["--gpu", "V100"], ["torch==2.11.0+cu126"]),
        ("torch==2.16.0", ["--gpu", "V100"], ["torch==2.14.1+cu126"]),
        ("torch==2.11.0", ["--driver", "570.86"], ["torch==2.11.0+cu129"]),
        ("torch==2.5.1", ["--driver", "470"], ["torch==2.5.1+cu118"]),
        ("torch==2.5.1+cpu", ["--gpu", "T4"], ["torch==2.5.1+cu124"]),
        ("torch==2.5.1", ["--gpu", "RTX 4090", "--driver", "535.104.05"], None),
        ("torch==2.8.0", ["--gpu", "sm_121"], None),
    ],
)
def test_a_build_must_run_on_the_gpu_and_its_driver(ask, stack, options, changes):
    answer = ask.check(stack, *options)

    assert (answer.verdict, answer.mend and answer.mend["changes"]) == ("broken" if changes else "works", changes)
    assert not changes or answer.mend["basis"] == "expected"
    assert not changes or answer.mend["command"].endswith(f"--extra-index-url {INDEX}/{changes[0].partition('+')[2]}")


@settings(max_examples=12, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(["2.3.1", "2.6.0", "2.9.1", "2.13.0"]),
    st.sampled_from([61, 70, 89, 100, 120]),
    st.sampled_from(["525", "590"]),
)
def test_the_mended_stack_runs_on_that_machine(ask, torch, capability, driver):
    options = (f"--gpu=sm_{capability}", f"--driver={driver}")
    answer = ask.check(f"torch=={torch}", *options)

    assert answer.verdict == "works" or ask.check(" ".join(answer.mend["changes"]), *options).verdict == "works"


SMI = """| NVIDIA-SMI 535.54.03     Driver Version: 535.54.03    CUDA Version: 12.2     |
|   0  Tesla V100-SXM2-16GB           Off | 00000000:00:04.0 Off |                    0 |
"""


@pytest.mark.parametrize(
    ("text", "options", "issue"),
    [
        (report("2.4.1+cu121", "NVIDIA B200"), [], "gpu-has-no-kernels"),
        (report("2.4.1+cu121", "NVIDIA B200"), ["--gpu", "A100"], None),
        (report("2.4.1", "NVIDIA B200", cuda="11.8"), [], "gpu-has-no-kernels"),
        (report("2.11.0+cu130", "NVIDIA L4", "570.124.06", "False"), [], "driver-too-old"),
        (report("2.11.0+cu130", "NVIDIA L4", "570.124.06", "True"), [], None),
        (report("2.4.1+cpu", "NVIDIA B200", cuda="None"), [], None),
        (f"{SMI}\ntorch==2.12.1\n", [], "gpu-has-no-kernels"),
    ],
)
def test_the_gpu_is_read_from_what_was_pasted(ask, text, options, issue):
    answer = ask.json("check", ask.write("pasted.txt", text), *options)

    assert [each["known_issue"] for each in answer.problems] == ([issue] if issue else [])


def test_a_vendors_build_is_not_judged_as_pypis(ask):
    answer = ask.json(
        "check", ask.write("pasted.txt", report("2.6.0a0+ecf3bae40a.nv25.01", "NVIDIA B200", cuda="12.8"))
    )

    assert answer.problems == [] and "is not judged" in answer.notes[0]
    conda = ask.write("environment.yml", "dependencies:\n- pytorch=2.5.1")
    assert [ask.json("check", conda, *words).verdict for words in ([], ["--gpu", "B200"])] == ["works", "unknown"]


def test_a_bare_gpu_option_still_asks_for_results_from_real_gpus(ask):
    ask.write("stack.txt", "torch==2.5.1")

    for words in (
        ["check", "--gpu", "stack.txt"],
        ["check", "stack.txt", "--gpu"],
        ["recommend", "--gpu", "colossalai"],
    ):
        assert ask.json(*words).verdict == "unknown"
    # One GPU alone ran later, and could not run DDP.
    (ran,) = ask.json("recommend", "--gpu", "--feature=ddp", "lightning").evidence
    assert [each["hardware"] for each in ran["measured"]] == ["gpu-shared"]


@pytest.mark.parametrize("option", [["--gpu", "Radeon VII"], ["--driver", "12.4"]])
def test_a_name_that_says_nothing_is_refused(ask, option):
    done = ask.run("check", ask.write("stack.txt", "torch"), *option)

    assert done.status == 2 and option[1] in done.text and "nvidia-smi" in done.text


def test_recommend_names_the_build_that_the_gpu_needs(ask):
    answer = ask.json("recommend", "lightning", "--gpu", "GTX 1080")

    assert answer.install.startswith("pip install torch==2.14.1+cu126 ") and answer.install.endswith("/cu126")
    assert ask.run("recommend", "torch=2.1", "--gpu", "B200").status == 3


@pytest.mark.parametrize(
    ("lines", "torch", "build"),
    [
        (f"--index-url={INDEX}/cu118 torch", "2.7.1", "cu118"),
        (f"-i{INDEX}/cu124 torch<2.9 torchvision", "2.6.0", "cu124"),
        (f"--index-url={INDEX}/cu121 torch torchvision torchaudio numpy", "2.5.1", "cu121"),
        (f"--index-url={INDEX}/cu118 torch==2.4.1 torchaudio", "2.4.1", "cu118"),
        (f"--index-url={INDEX}/cu121 --extra-index-url=https://pypi.org/simple torch<2.9 six", "2.8.0", "cu128"),
        (f"--extra-index-url=https://pypi.org/simple --index-url={INDEX}/cu121 torch<2.9 six", "2.8.0", "cu128"),
        (f"--extra-index-url={INDEX}/cu121 torch==2.4.1", "2.4.1", "cu121"),
        (f"--extra-index-url={INDEX}/cu121 torch<2.9", "2.8.0", "cu128"),  # PyPI's is newer, and wins
    ],
)
def test_an_index_decides_the_release_and_the_build(ask, lines, torch, build):
    answer = ask.check(lines)

    assert (answer.verdict, answer.assessed["torch"], answer.build) == ("works", torch, build)


def test_pytorchs_index_alone_is_not_taken_to_have_all_of_pypi(ask):
    answer = ask.check(f"--index-url={INDEX}/cu124 torch torchaudio numpy jiwer")

    assert answer.verdict == "unknown" and "pip looks for jiwer only on PyTorch's index" in answer.doubts[0]


@pytest.mark.parametrize(
    ("index", "line", "is_known"),
    [("rocm6.2", "torch", False), ("nightly/cu128", "torch>=2.7", False), ("rocm6.2", "torch==2.5.1", True)],
)
def test_pypis_newest_torch_does_not_answer_for_an_index_whose_releases_are_not_known(ask, index, line, is_known):
    answer = ask.check(f"--index-url={INDEX}/{index} {line}")

    assert answer.verdict == ("works" if is_known else "unknown")
    assert is_known or "whose releases are not known" in answer.doubts[0]


def test_a_release_that_its_index_lacks_is_refused(ask):
    answer = ask.check(f"--index-url={INDEX}/cu121 torch==2.6.0")

    assert "cu121 has no torch 2.6.0" in answer.problems[0]["title"] and answer.mend["changes"] == [
        "torch==2.6.0+cu124"
    ]


@pytest.mark.parametrize(
    ("torch", "other", "change"),
    [
        ("2.4.1+cu118", "torchvision 0.19.1", "torchvision==0.19.1+cu118"),
        ("2.4.1+cpu", "torchvision 0.19.1+cu121", "torchvision==0.19.1+cpu"),
        ("2.4.1+cu124", "torchaudio 2.4.1+cu121", "torchaudio==2.4.1+cu124"),
        ("2.4.1+cu118", "torchvision 0.20.1+cu118", "torchvision==0.19.1+cu118"),
        ("2.4.1+cu124", "torchvision 0.19.1+cu121", None),
        ("2.4.1", "torchvision 0.19.1+cu121", None),
    ],
)
def test_what_is_compiled_for_torch_keeps_to_its_build(ask, torch, other, change):
    answer = ask.json("check", ask.write("list.txt", f"Package Version\ntorch {torch}\n{other}\nnumpy 1.26.4"))

    assert (answer.mend and answer.mend["changes"]) == (change and [change])


@pytest.mark.parametrize(
    ("installs", "torch", "verdict"),
    [
        (["torch==2.4.1", "lightning==2.4.0"], "2.4.1", "works"),
        (["torch==2.4.1", "torchvision==0.20.1"], "2.5.1", "works"),
        (["torch==2.4.1 torchvision==0.19.1", "xformers==0.0.29.post1"], "2.5.1", "broken"),
        ([f"torch torchvision torchaudio --index-url {INDEX}/cu121", "lightning==2.4.0"], "2.5.1", "works"),
    ],
)
def test_a_dockerfiles_installs_happen_one_after_another(ask, installs, torch, verdict):
    text = "\n".join(["FROM python:3.11", *(f"RUN pip install {each}" for each in installs)])

    answer = ask.json("check", ask.write("Dockerfile", text))

    assert (answer.assessed["torch"], answer.verdict) == (torch, verdict)
    replaced = "torch==" in installs[0] and torch not in installs[0]
    assert ("Dockerfile, line 3 replaces torch 2.4.1 with 2.5.1." in answer.notes) is replaced


@pytest.mark.parametrize(("last", "verdict"), [("python:3.11-alpine3.19", "broken"), ("python:3.11-slim", "works")])
def test_alpine_has_no_torch(ask, last, verdict):
    text = f"FROM alpine AS tools\nRUN apk add git\nFROM {last}\nRUN pip install torch==2.5.1"

    assert ask.json("check", ask.write("Dockerfile", text)).verdict == verdict


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("CUDA error: no kernel image is available for execution\ntorch 2.9.1+cu128", ["--gpu", "P100"], "2.9.1+cu126"),
        ("Tesla P4 with CUDA capability sm_61 is not compatible with the current PyTorch installation.", [], "+cu126"),
        ("The NVIDIA driver on your system is too old (found version 11040).\ntorch==2.3.1", [], "2.3.1+cu118"),
        ("CUDA error: no kernel image is available for execution\ntorch 2.9.1", ["--gpu", "A100"], "the extension"),
    ],
)
def test_explain_names_the_build_that_would_run(ask, text, options, words):
    assert words in ask.json("explain", ask.write("error.txt", f"RuntimeError: {text}"), *options).causes[0]["mend"]


def test_a_second_pin_of_torch_is_said_to_replace_the_images(ask):
    text = "FROM pytorch/pytorch:2.4.1-cuda12.1-cudnn9-runtime\nRUN pip install torch==2.5.1"

    answer = ask.json("check", ask.write("Dockerfile", text))

    assert "Dockerfile, line 2 replaces torch 2.4.1 with 2.5.1." in answer.notes
    assert "torchvision 0.19.1 is built for torch==2.4.1" in answer.problems[0]["title"]
