"""Makes every torch draw the same random numbers, by building them all from `rand` and `randn` in fp32.

Those two have kept their streams from release to release. Dropout, `multinomial`, `exponential_`, `trunc_normal_` and
the half precisions have not. This changes what is trained, so it serves only to look past that difference.
"""

from __future__ import annotations

import atexit
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_HALVES = (torch.float16, torch.bfloat16)


def start(without_dropout: bool) -> None:
    """Sides that split their batch otherwise cannot draw the same mask for each sample, so those get none."""
    if without_dropout:
        _switch_dropout_off()
    for kernel in ("flash", "mem_efficient", "cudnn"):  # they draw their dropout themselves
        getattr(torch.backends.cuda, f"enable_{kernel}_sdp", bool)(False)
    torch.nn.init.trunc_normal_ = _truncated_normal
    mode = _SameDraws()
    mode.__enter__()
    atexit.register(mode.__exit__, None, None, None)


def _switch_dropout_off() -> None:
    functional: Any = torch.nn.functional
    for name in (name for name in dir(functional) if "dropout" in name and name[0] != "_"):
        setattr(functional, name, lambda input, *_, **__: input)
    if attend := getattr(functional, "scaled_dot_product_attention", None):
        functional.scaled_dot_product_attention = lambda *given, **options: attend(
            *given[:4],
            *([0.0, *given[5:]] if given[4:] else []),
            **{k: v for k, v in options.items() if k != "dropout_p"},
        )


def _uniform(like: Any, generator: Any = None, shape: Any = None) -> Any:
    return torch.rand(shape or like.shape, generator=generator, device=like.device, dtype=torch.float32)


def _bernoulli(like: Any, p: Any = None, generator: Any = None) -> Any:
    return (_uniform(like, generator) < (like if p is None else p)).to(like.dtype)


def _exponential(like: Any, lambd: float = 1, generator: Any = None) -> Any:
    return -torch.log1p(-_uniform(like, generator)) / lambd


def _dropout(values: Any, p: float, train: bool | None) -> tuple[Any, Any]:
    kept = _uniform(values) < 1 - p if train is not False else torch.ones_like(values, dtype=torch.bool)
    return values * kept * (1 / (1 - p) if train is not False and p < 1 else 1), kept


def _multinomial(weights: Any, num_samples: int, replacement: bool = False, generator: Any = None) -> Any:
    if not replacement:
        return (weights / _exponential(weights, 1, generator)).topk(num_samples).indices
    sums = weights.double().cumsum(-1)
    picks = _uniform(weights, generator, (*weights.shape[:-1], num_samples)) * sums[..., -1:]
    return torch.searchsorted(sums, picks, right=True)


def _truncated_normal(
    tensor: Any, mean: float = 0, std: float = 1, a: float = -2, b: float = 2, generator: Any = None
) -> Any:
    low, high = (math.erf((end - mean) / std / math.sqrt(2)) for end in (a, b))
    with torch.no_grad():
        between = low + (high - low) * _uniform(tensor, generator).double()
        return tensor.copy_((mean + std * math.sqrt(2) * between.erfinv()).clamp(a, b))


_REBUILT: dict[str, Callable[..., Any]] = {
    "aten::bernoulli": _bernoulli,
    "aten::bernoulli_": lambda tensor, p=0.5, generator=None: tensor.copy_(_bernoulli(tensor, p, generator)),
    "aten::exponential_": lambda tensor, *rest, **options: tensor.copy_(_exponential(tensor, *rest, **options)),
    "aten::multinomial": _multinomial,
    "aten::native_dropout": _dropout,
}


class _SameDraws(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # it is off in these runs, and would be imported in the middle of an operator

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, options = func._schema.name, kwargs or {}
        if name in _REBUILT and "out" not in options:
            return _REBUILT[name](*args, **options)
        if name in ("aten::normal_", "aten::uniform_") and args[0].dtype in _HALVES:
            return args[0].copy_(func(args[0].float(), *args[1:], **options))
        if name in ("aten::rand", "aten::randn", "aten::rand_like", "aten::randn_like") and "out" not in options:
            dtype = options.get("dtype") or getattr(args[0], "dtype", torch.get_default_dtype())
            if dtype in _HALVES:
                return func(*args, **{**options, "dtype": torch.float32}).to(dtype)
        return func(*args, **options)
