"""Plain titles for scenarios, in place of their pytest ids."""

from __future__ import annotations

import re

# Those that head a chart or a table, and whose ids do not say what they are.
_HEADINGS = {
    "lightning/test_ddp_parity.py::test_step_time": "Fabric's step against torch's DDP",
    "lightning/test_trainer_parity.py::test_epoch_time": "Trainer's epoch against a plain loop",
    "lightning/test_lightning_fixed_runs.py::test_fabric": "A fixed run with Fabric",
    "lightning/test_lightning_fixed_runs.py::test_trainer": "A fixed run with Trainer",
    "torch/test_torch_fixed_runs.py::test_ddp": "A fixed run with DDP",
    "lightning/exchange_lightning_checkpoints.py::test_resume": "Trainer's checkpoints",
    "torch/exchange_torch_checkpoints.py::test_resume": "Files of torch.save",
}
_NAMES = ("DDP", "FSDP", "OSS", "RPC", "ZeRO", "Fabric", "Trainer", "Lightning", "ColossalAI", "DeepSpeed")
_SPELLINGS = {name.lower(): name for name in _NAMES}


def title_of(scenario_id: str) -> str:
    """Such as "DDP parity: weights (bf16)" for lightning/test_ddp_parity.py::test_weights[bf16]."""
    test, _, case = scenario_id.partition("[")
    module, *inner = test.split("::")
    words = [_words(module.rpartition("/")[2].removesuffix(".py")), ", ".join(map(_words, inner))]
    title = _HEADINGS.get(test) or ": ".join(filter(None, words))
    return (title if title[1:2].isupper() else title[:1].upper() + title[1:]) + (f" ({case[:-1]})" if case else "")


def _words(name: str) -> str:
    return " ".join(_SPELLINGS.get(word.lower(), word) for word in re.sub(r"^(test_|Test)", "", name).split("_"))
