"""What `check` expects of real releases. Nothing here depends on which release is the newest."""

import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement

from torchmatrix.advice.archive import Archive
from torchmatrix.catalogue.releases import load_catalogue

OLD_PINS = "numpy==1.26.4 setuptools==69.5.1"
FROZEN = "torch==2.2.2 lightning==2.2.5 numpy==1.26.4 typing_extensions==4.9.0 filelock==3.13.1 packaging==23.2"


@pytest.mark.parametrize(
    ("stack", "ground"),
    [
        ("torch==2.5.0 lightning==2.4.0", "same-series"),
        ("torch==2.5.1 pytorch-lightning==2.4.0", "same-series"),
        (f"torch==1.12.1 pytorch-lightning==1.9.5 {OLD_PINS}", "other-torches"),
        ("torch==1.10.2 pytorch-lightning==1.5.3 numpy<2 setuptools<59 six torchmetrics<0.11", "probes"),
    ],
)
def test_an_expectation_never_passes_for_a_measurement(ask, stack, ground):
    answer = ask.check(stack)

    assert (answer.verdict, answer.basis, answer.status, answer.mend) == ("works", "expected", 0, None)
    assert [each["ground"] for each in answer.evidence] == [ground]
    assert ask.run("check", "stack.txt").text.startswith("WORKS (expected): ")
    assert ask.run("check", "stack.txt", "--measured-only").status == 3


@pytest.mark.parametrize("option", ["--gpu", "--feature=fsdp"])
def test_a_probe_says_nothing_of_a_gpu_or_a_feature(ask, option):
    assert ask.check("torch==1.10.2 pytorch-lightning==1.5.3 setuptools<59 six numpy<2", option).verdict == "unknown"


@pytest.mark.parametrize(
    ("stack", "words", "changes"),
    [
        ("torch==2.2.2 lightning==2.5.6", "NumPy 2", ["numpy<2"]),
        ("torch==2.5.1 lightning==2.2.5", "old setuptools", ["setuptools<81"]),
        ("torch==2.5.1 lightning==2.5.6 torchmetrics==0.11.4", "torchmetrics up to 0.11", ["setuptools<81"]),
        ("torch==2.5.1 torchvision==0.15.2", "pip refuses", ["torchvision==0.20.1"]),
        ("torch==2.5.1 torchvision==0.20.1 torchaudio", "torchaudio is built", ["torchaudio==2.5.1"]),
        (f"torch==1.13.1 lightning==2.5.6 {OLD_PINS}", "pip refuses", ["lightning==2.2.5"]),
        (f"torch==1.13.1 pytorch-lightning==1.8.2 {OLD_PINS}", "metadata is not valid", ["pytorch-lightning==1.8.6"]),
        ("torch==2.5.1 lightning==2.6.2", "compromised", ["lightning==2.6.6"]),
    ],
)
def test_what_a_fresh_install_breaks_is_named_and_mended_without_moving_torch(ask, stack, words, changes):
    answer = ask.check(stack)

    assert (answer.verdict, answer.mend["changes"]) == ("broken", changes)
    assert any(words in problem["title"] for problem in answer.problems)


def test_a_release_that_pip_refuses_is_said_to_work_once_installed_and_recommended_with_an_older_pip(ask):
    assert ask.check(f"torch==1.13.1 pytorch-lightning==1.8.2 {OLD_PINS}").verdict == "broken"
    assert "their lock, torch 1.13.1, pytorch-lightning 1.8.2 did work" in ask.run("check", "stack.txt").text
    assert ask.json("recommend", "pytorch-lightning=1.8.2").install.startswith("pip install 'pip<24.1' && pip install")


def test_a_package_that_pins_torch_holds_it_back(ask):
    answer = ask.check("torch>=1.12 torchvision==0.17.2 lightning==2.4.0 numpy<2")

    assert answer.assessed == {"torch": "2.2.2", "lightning": "2.4.0"}
    assert answer.install["versions"]["numpy"] == "1.26.4" and "torchmetrics" in answer.install["versions"]
    text = ask.run("check", "stack.txt", "-v").text
    assert f"catalogue is of {load_catalogue().date}" in text and "a current pip, an empty environment" in text


@pytest.mark.parametrize(
    ("stack", "python"),
    [("torch==2.5.1", "3.11"), ("torch==1.12.1", "3.10"), ("torch==2.5.1 numpy==1.19.5", "3.9")],
)
def test_the_python_is_the_first_usual_one_that_needs_no_compiler(ask, stack, python):
    assert ask.check(stack).install["python"] == python


def test_a_release_with_no_wheel_for_the_named_python_is_refused(ask):
    answer = ask.check("torch==1.12.1 numpy<2", "--python", "3.12")

    assert answer.verdict == "broken" and "no release for Python 3.12" in answer.problems[0]["title"]


def test_a_release_that_does_not_exist_is_unknown(ask):
    answer = ask.check("torch==2.5.77")

    assert answer.verdict == "unknown" and any("has no release torch 2.5.77" in doubt for doubt in answer.doubts)


@pytest.mark.parametrize(
    ("more", "verdict"), [("", "broken"), ("pip==24.0", "broken"), ("setuptools==69.5.1", "works")]
)
def test_a_frozen_list_needs_its_setuptools(ask, more, verdict):
    assert ask.check(f"{FROZEN} {more}").verdict == verdict


def test_a_report_may_leave_out_setuptools_but_not_mismatch_torchvision(ask):
    report = "PyTorch version: 2.5.1+cu121\n[pip3] lightning==2.2.5\n[pip3] torchvision=={}\n"

    assert ask.json("check", ask.write("report.txt", report.format("0.20.1"))).verdict == "works"
    mismatched = ask.json("check", ask.write("report.txt", report.format("0.17.0")))
    assert (mismatched.verdict, mismatched.mend["changes"]) == ("broken", ["torchvision==0.20.1+cu121"])


def test_what_is_not_judged_is_named(ask):
    answer = ask.check("torch==2.5.1+rocm6.2 Flash_Attn==2.6.3 ray[tune] tqdm pywin32==306")

    assert (answer.not_judged, answer.platforms) == (["flash-attn", "ray", "pywin32"], ["Windows", "ROCm"])
    text = ask.run("check", "stack.txt").text
    assert "(covers 2 of 5 listed packages)" in text and "Not judged: Windows, ROCm, flash-attn, ray, pywin32." in text


@pytest.mark.parametrize("torch", ["2.2.2", "2.3.1"])
def test_a_fault_that_needs_a_gpu_to_show_reaches_the_code_on_each_torch(ask, torch):
    code = """import lightning as L
class Model(L.LightningModule):
    def __init__(self): self.automatic_optimization = False
    def training_step(self, batch, index): self.clip_gradients(self.optimizers(), 1.0)
L.Trainer(precision="16-mixed").fit(Model())"""

    answer = ask.check(f"torch=={torch} lightning==2.6.6 numpy<2", "--source", ask.write("fit.py", code))

    assert (answer.status, [each["known_issue"] for each in answer.problems]) == (
        1,
        ["manual-fp16-clips-scaled-gradients"],
    )


STACKS = [
    "torch lightning",
    "torch==2.0.1 lightning==2.0.4 deepspeed colossalai==0.2.8 transformers torchvision horovod pywin32",
    "torch==1.13.1 pytorch-lightning==1.4.0 lightning==2.6.2 torchmetrics==0.11.4 numpy>=2 fairscale==0.4.7 accelerate",
    "torch==2.5.77 lightning==2.6.66 fairscale==9",
    "torch==2.1.2 lightning==2.0.9 fairscale==0.4.13 numpy<2 setuptools<81 lightning-cloud==0.5.38",
]


@pytest.mark.parametrize("stack", STACKS)
def test_the_answer_fits_one_screen_and_verbose_has_the_rest(ask, stack):
    file = ask.write(f"{'a-long-folder/' * 12}requirements.txt", "\n".join(stack.split()))

    lines, whole, answer = (
        ask.run("check", file).out.splitlines(),
        ask.run("check", file, "-v"),
        ask.json("check", file),
    )

    assert len(lines) <= 25 and max(map(len, lines)) <= 100 and lines[0].startswith(answer.verdict.upper())
    assert not answer.mend or answer.mend["command"] in " ".join(" ".join(lines).replace("\\", "").split())
    assert [each["title"] for each in [*answer.problems, *answer.caveats] if each["title"] not in whole.text] == []


def test_caveats_that_need_no_unusual_setting_stand_apart_and_the_rest_are_ranked(ask):
    answer = ask.check("torch==2.1.2 pytorch-lightning==2.0.2 numpy<2 setuptools<81")

    usual, _, particular = ask.run("check", "stack.txt").text.partition("Caveats for particular settings")
    assert "Without a seed, ranks train on overlapping samples" in usual and "Strikes if" in particular
    reaches = [each["reach"] for each in answer.caveats if each["harm"] == "wrong-results" and not each["by_default"]]
    assert reaches == sorted(reaches, reverse=True) and reaches[0] > reaches[-1]


def pins(name, oldest, step=1):
    releases = [each for each in load_catalogue().releases(name) if each.date >= oldest][::step]
    return st.sampled_from([f"{name}=={each.version}" for each in releases if not each.number.is_prerelease])


@settings(
    max_examples=25,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    pins("torch", "2022-06"),
    pins("pytorch-lightning", "2021-06") | pins("lightning", "2023"),
    st.lists(
        pins("torchvision", "2022") | pins("torchmetrics", "2022") | st.sampled_from(["numpy==1.26.4", "numpy>=2"]),
        unique_by=lambda text: Requirement(text).name,
    ),
)
@example("torch==1.13.1", "pytorch-lightning==1.3.7", ["numpy>=2", "torchvision==0.29.1", "torchmetrics==0.11.0"])
def test_a_mend_resolves_with_the_rest_of_the_file_and_has_no_needless_change(ask, torch, library, others):
    def changed(changes):
        return " ".join({Requirement(text).name: text for text in [torch, library, *others, *changes]}.values())

    answer = ask.check(changed([]))

    if answer.verdict == "works":
        assert answer.mend is None
    elif answer.mend:
        changes, python = answer.mend["changes"], f"--python={answer.install['python']}"
        assert ask.check(changed(changes), python).verdict == "works"
        for left_out in changes:
            assert ask.check(changed([each for each in changes if each != left_out]), python).verdict != "works"
    assert answer.mend or answer.verdict != "broken"


@pytest.mark.parametrize(
    ("stack", "words"),
    [
        ("torch==1.13.1 deepspeed==0.16.9", "no engine starts"),
        ("torch==2.0.1 deepspeed==0.16.9", "ZeRO cannot train on torch 2.0"),
    ],
)
def test_a_fault_past_the_import_is_expected_of_a_series_that_was_never_measured(ask, stack, words):
    answer = ask.check(f"{stack} {OLD_PINS}")

    assert answer.verdict == "broken"
    assert any(words in problem["title"] for problem in answer.problems)


def test_the_caveats_of_a_torch_that_is_broken_for_another_reason_break_no_other_torch(ask, monkeypatch):
    """On torch 2.0, ColossalAI 0.4.0 has a fault that torch 2.1 ends, and two caveats that it has on every torch."""
    results, left_out = Archive.results, {"torch": "2.1.2", "colossalai": "0.4.0"}
    monkeypatch.setattr(Archive, "results", lambda self, stack: [] if stack == left_out else results(self, stack))

    answer = ask.check(f"torch==2.1.2 colossalai==0.4.0 {OLD_PINS}")

    assert (answer.evidence[0]["ground"], answer.verdict) == ("other-torches", "works")


@pytest.mark.parametrize(
    ("stack", "words", "change"),
    [
        ("torch==2.5.1 transformers==5.0.0 peft==0.16.0", "HybridCache", "transformers<5.0"),
        ("transformers==4.41.2 peft==0.15.2", "EncoderDecoderCache", "transformers>=4.43"),
        ("torch==2.5.1 sentence-transformers==2.2.2", "cached_download", "huggingface-hub<0.26"),
        ("torch==2.5.1 datasets==3.2.0 numpy<2", "refuses NumPy 1", "pyarrow<26"),
        ("torch<2.17 monai==1.6.2", "torch.jit.interface", "torch<2.16"),
        ("torch==2.5.1 scikit-learn==1.2.2", "compiled against NumPy 1", "numpy<2"),
        ("torch==2.6.0 bitsandbytes==0.43.1", "triton.ops", "bitsandbytes>=0.45.1"),
    ],
)
def test_a_break_between_the_packages_around_torch_is_found(ask, stack, words, change):
    answer = ask.check(stack)

    assert answer.verdict == "broken" and any(words in each["cause"] for each in answer.problems)
    assert change in answer.mend["changes"]


@pytest.mark.parametrize(
    ("other", "verdict"),
    [("tensorflow==2.14.1", "works"), ("gensim==4.3.3", "unknown"), ("gensim", "broken"), ("einops==0.7.0", "broken")],
)
def test_numpy_2_is_blamed_only_where_nothing_may_hold_it_back(ask, other, verdict):
    assert ask.check(f"torch==2.2.2 numpy {other}").verdict == verdict


def test_a_package_that_came_along_and_is_never_imported_breaks_nothing(ask):
    answer = ask.check(f"torch==2.1.2 colossalai==0.4.0 {OLD_PINS}", "--python=3.10")

    assert answer.install["versions"]["peft"] >= "0.14" and answer.verdict == "works"


@pytest.mark.parametrize(
    "stack",
    [
        "torch==2.5.1 transformers==4.10.0",  # older than every cell and probe
        "torch==2.8.0 transformers==4.40.1 accelerate==0.31.0",  # in a series that has no cell
        "torch==2.5.1 transformers==4.44.0.dev0 --find-links=wheels",
        "torch==2.5.1 git+https://github.com/huggingface/transformers.git",
    ],
)
def test_a_release_of_transformers_that_never_ran_is_no_doubt(ask, stack):
    answer = ask.check(stack)

    assert (answer.verdict, answer.doubts) == ("works", [])


def test_a_release_of_transformers_that_never_ran_has_the_caveats_of_its_range(ask):
    answer = ask.check("torch==2.8.0 transformers==4.40.1")

    assert answer.basis == "expected"
    assert "transformers-random-state-refused" in [each["known_issue"] for each in answer.caveats]


@pytest.mark.parametrize(("accelerate", "basis"), [("1.3.0", "measured"), ("1.6.0", "expected")])
def test_transformers_was_measured_with_one_accelerate_and_asks_for_none(ask, accelerate, basis):
    answer = ask.check(f"torch==2.13.0 transformers==4.49.0 accelerate=={accelerate}")

    assert (answer.verdict, answer.basis, answer.mend) == ("works", basis, None)
