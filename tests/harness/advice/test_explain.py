import pytest


def traceback(error, *packages, line="run()"):
    frames = [
        f'  File "/env/lib/python3.10/site-packages/{each}/core.py", line 7, in f\n    g()\n' for each in packages
    ]
    start = f'Traceback (most recent call last):\n  File "fit.py", line 2, in <module>\n    {line}\n'
    return f"{start}{''.join(frames)}{error}\n"


NO_PKG_RESOURCES = "ModuleNotFoundError: No module named 'pkg_resources'"
NO_REQUESTS = "ModuleNotFoundError: No module named 'requests'"
NO_GRADIENT = "RuntimeError: element 0 of tensors does not require grad and does not have a grad_fn"
FAULTS = {
    "the package that imports pkg_resources": (
        traceback(NO_PKG_RESOURCES, "lightning", "torchmetrics"),
        ["torchmetrics up to 0.11", "setuptools<81"],
    ),
    "any other": (traceback(NO_PKG_RESOURCES, "clip"), ["A package imports", "setuptools<81"]),
    "a removed module": (traceback("ModuleNotFoundError: No module named 'torch._six'", "apex"), ["'torch<2.0'"]),
    "a removed name": (
        traceback("ImportError: cannot import name 'DDPPlugin' from 'pytorch_lightning.plugins' (/env/x.py)"),
        ["DDPPlugin was removed in pytorch-lightning 1.8"],
    ),
    "a name to come": (traceback("AttributeError: module 'torch' has no attribute 'compile'"), ["'torch>=2.0'"]),
    "a model to come": (
        traceback("ImportError: cannot import name 'LlamaForCausalLM' from 'transformers' (/env/x.py)"),
        ["'transformers>=4.28'"],
    ),
    "an argument, on an old Python": (
        traceback("TypeError: __init__() got an unexpected keyword argument 'weights_summary'", line="pl.Trainer(**a)"),
        ["weights_summary", "1.7"],
    ),
    "a removed method": (
        traceback("AttributeError: type object 'Trainer' has no attribute 'add_argparse_args'"),
        ["2.0"],
    ),
    "a known issue": (
        traceback("AttributeError: 'FlatParameter' object has no attribute '_full_param_padded'", "fairscale"),
        ["fairscale-fsdp-load-local-state"],
    ),
    "a common error, with the versions that have it": (
        "Lightning 2.0.2 here.\n" + traceback(NO_GRADIENT, "lightning", "torch"),
        ["closure-runs-without-gradients"],
    ),
    "a companion, with versions": (
        traceback("RuntimeError: operator torchvision::nms does not exist") + "torch 2.4.1, torchvision 0.22.0",
        ["torchvision==0.19.1"],
    ),
    "a name that a package imports": (
        traceback("ImportError: cannot import name 'HybridCache' from 'transformers' (/env/x.py)", "peft")
        + traceback("RuntimeError: Failed to import transformers.trainer", "trl", "transformers"),
        ["peft 0.16.0 to 0.17.1", "transformers<5.0"],
    ),
    "an optional package that one trainer takes for installed": (
        traceback("RuntimeError: Failed to import trl.trainer.grpo_trainer:\nNo module named 'vllm'", "trl"),
        ["cannot load GRPOTrainer", "transformers<5.3"],
    ),
    "a package that the same trainer takes for installed": (
        traceback(NO_REQUESTS, "trl").replace("core.py", "extras/vllm_client.py"),
        ["cannot load GRPOTrainer", "transformers<5.3"],
    ),
    "that package, where a later release always imports it": (
        traceback(NO_REQUESTS, "trl").replace("core.py", "generation/vllm_client.py"),
        ["GRPOTrainer without requests", "pip install requests"],
    ),
    "the same name, in the user's own code": (
        traceback("ImportError: cannot import name 'cached_download' from 'huggingface_hub' (/env/x.py)"),
        ["Stop using it", "'huggingface-hub<0.26'"],
    ),
    "an argument that a package passes, deprecated before it was removed": (
        traceback("TypeError: Trainer.__init__() got an unexpected keyword argument 'tokenizer'", "axolotl"),
        ["removed in transformers 5.0", "It is axolotl that uses it", "a release of axolotl"],
    ),
    "an argument that came and went": (
        traceback("TypeError: Accelerator.__init__() got an unexpected keyword argument 'use_seedable_sampler'"),
        ["accelerate>=0.26,<1.0"],
    ),
    "an object in a checkpoint": (
        traceback("UnpicklingError: Weights only load failed. Unsupported global: GLOBAL argparse.Namespace", "torch"),
        ["weights_only"],
    ),
    "a conflict in pip": (
        "The conflict is caused by:\n The user requested torch==2.4.1\n The user requested torchvision==0.16.0\n",
        ["torchvision==0.19.1"],
    ),
}
NO_FAULTS = {
    "a damaged checkpoint": traceback("UnpicklingError: Weights only load failed. Unsupported operand 60", "lightning"),
    "a hidden package": traceback("ImportError: cannot import name 'AdamW' from 'transformers' (/a/transformers.py)"),
    "a deprecation": "DeprecationWarning: `Trainer.tune` was removed in v2.0 of the docs\n" + traceback("KeyError: 1"),
    "memory": traceback("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", "lightning", "torch"),
    "shapes": traceback("RuntimeError: shape '[2, 3]' is invalid for input of size 5", "colossalai", "torch"),
    "a common error alone": traceback(NO_GRADIENT, "lightning", "torch"),
    "a slip": traceback("TypeError: Trainer.__init__() got an unexpected keyword argument 'max_epoch'", "lightning"),
    "an own function": traceback("TypeError: load() got an unexpected keyword argument 'weights_only'"),
    "a name that is still there": traceback("ImportError: cannot import name 'BertConfig' from 'transformers' (/x.py)"),
    "not installed": traceback("ModuleNotFoundError: No module named 'six'", "dateutil"),
    "a version that has the argument": (
        "pytorch-lightning==1.9.5\n"
        + traceback("TypeError: Trainer.__init__() got an unexpected keyword argument 'gpus'")
    ),
    "versions that rule it out": "torch==2.5.1\n" + traceback("RuntimeError: Numpy is not available"),
}


@pytest.mark.parametrize("case", FAULTS)
def test_a_version_fault_is_named_first_with_its_mend(ask, case):
    text, words = FAULTS[case]

    answer = ask.json("explain", ask.write("error.txt", text))

    assert answer.status == 0 and answer.causes[0]["mend"]
    assert [word for word in words if word not in str(answer.causes[0].values())] == []


@pytest.mark.parametrize("case", NO_FAULTS)
def test_nothing_is_invented(ask, case):
    answer = ask.json("explain", ask.write("error.txt", NO_FAULTS[case]))

    assert (answer.causes, answer.status) == ([], 3)


@pytest.mark.parametrize("prefix", ["[rank1]: ", "> ", "E   ", "2026-01-02T03:04:05.678Z "])
def test_a_logs_prefixes_and_wrapping_change_nothing(ask, prefix):
    text = FAULTS["the package that imports pkg_resources"][0]
    logged = "".join(f"{prefix}{line}\r\n" for line in text.replace("module named", "module\nnamed").splitlines())

    assert ask.json("explain", ask.write("a.txt", logged)) == ask.json("explain", ask.write("b.txt", text))


def test_an_empty_paste_is_refused(ask):
    done = ask.run("explain", ask.write("error.txt", "\n"))

    assert done.status == 2 and "is empty" in done.text
