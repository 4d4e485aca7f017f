"""How finely a forward pass computes: its dtypes, autocast and TF32."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

import torch

from torchmatrix.inject.recorder import tensors

_TF32 = 2.0**-10


class Arithmetic:
    def __init__(self) -> None:
        self.dtypes: set[Any] = set()  # of what layers returned
        self.switches: dict[str, str] = {}
        self._uses_tf32 = False

    def called(self, parameters: Iterable[Any]) -> None:
        """At the start of a module that holds these."""
        self.switches.setdefault("autocast", "off")
        on_gpus = [each for each in parameters if each.is_cuda and each.dtype is torch.float32]
        if any(torch.cuda.get_device_capability(device) >= (8, 0) for device in {each.device for each in on_gpus}):
            used = {"matrix products": _allows_tf32(torch.backends.cuda.matmul)}
            # cuDNN runs convolutions, whose weights have three dimensions or more, and recurrent layers.
            if _has_cudnn() and any(each.dim() > 2 for each in on_gpus):
                used["convolutions"] = _allows_tf32(torch.backends.cudnn, "conv")
            self._note_tf32(used)

    def returned(self, module: Any, output: Any) -> None:
        first = output[0] if isinstance(output, tuple) and output else output
        if isinstance(first, torch.Tensor) and first.dtype not in self.dtypes:
            self.dtypes.add(first.dtype)
            self.note_autocast()
        if isinstance(module, torch.nn.RNNBase) and getattr(first, "is_cuda", False) and _has_cudnn():
            is_new = torch.cuda.get_device_capability(first.device) >= (8, 0)
            self._note_tf32({"recurrent layers": _allows_tf32(torch.backends.cudnn, "rnn")} if is_new else {})

    def note_autocast(self) -> None:
        for dtype in _autocast_dtypes():
            self.dtypes.add(dtype)
            self.switches["autocast"] = str(dtype).rpartition(".")[2]

    @property
    def epsilon(self) -> float:
        return max([_TF32 * self._uses_tf32, *map(tensors.epsilon_of, self.dtypes)]) or tensors.epsilon_of(
            torch.float32
        )

    def _note_tf32(self, used: dict[str, bool]) -> None:
        self._uses_tf32 |= any(used.values())
        self.switches.update({f"TF32 for {name}": "on" if allowed else "off" for name, allowed in used.items()})


def is_capturing() -> bool:
    """While a CUDA graph is captured nothing is computed, and reading a value would break the capture."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def _has_cudnn() -> bool:
    """Simulated GPUs switch it off. They are judged as the GPUs that they stand for."""
    return bool(torch.backends.cudnn.enabled) or "torchmatrix.inject.gpus.kernels" in sys.modules


def _allows_tf32(backend: Any, operator: str = "") -> bool:
    """From torch 2.9 there are two ways to set it, and reading the older one raises once the newer was used."""
    try:
        return bool(backend.allow_tf32)
    except RuntimeError:
        levels = (getattr(backend, operator, backend), torch.backends.cudnn, torch.backends)
        return next((each.fp32_precision for each in levels if each.fp32_precision != "none"), "") == "tf32"


def _autocast_dtypes() -> list[Any]:
    if hasattr(torch, "get_autocast_dtype"):
        return [torch.get_autocast_dtype(device) for device in ("cpu", "cuda") if torch.is_autocast_enabled(device)]
    on_cpu = [torch.get_autocast_cpu_dtype()] if torch.is_autocast_cpu_enabled() else []
    return [*on_cpu, *([torch.get_autocast_gpu_dtype()] if torch.is_autocast_enabled() else [])]
