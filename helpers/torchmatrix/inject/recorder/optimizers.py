"""Reads an optimizer: its parameters, its settings and its state."""

from __future__ import annotations

import numbers
from typing import Any

import torch

from torchmatrix.inject.recorder import sketches, tensors
from torchmatrix.results.traces import STATE, Settings

# Those that decide the update. Groups also hold labels, counters, and the choice of a kernel.
_DECIDING = (
    *("lr", "betas", "eps", "weight_decay", "momentum", "dampening", "nesterov", "maximize", "amsgrad", "alpha"),
    *("centered", "rho", "lr_decay", "momentum_decay", "lambd", "t0", "etas", "step_sizes", "correct_bias"),
    *("bias_correction", "clip_threshold", "decay_rate", "beta1", "max_iter", "history_size"),
)


def parameters_of(optimizer: Any) -> list[Any]:
    """Without the frozen ones, which one script hands to it and another does not."""
    return [each for group in optimizer.param_groups for each in _trained(group)]


def settings_of(optimizer: Any) -> list[Settings]:
    found = []
    for group in optimizer.param_groups:
        values = {name: _numbers(group[name]) for name in _DECIDING if name in group}
        size = sum(each.numel() for each in _trained(group))
        found += [Settings(type(optimizer).__name__, size, {n: v for n, v in values.items() if v})] * bool(size)
    return found


def state_of(optimizer: Any, parameters: list[Any]) -> dict[str, list[float]]:
    """A sketch for each kind, such as exp_avg."""
    by_key: dict[str, list[Any]] = {}
    for parameter in parameters:
        state = optimizer.state.get(parameter)
        for key, value in state.items() if isinstance(state, dict) else ():
            of_its_shape = isinstance(value, torch.Tensor) and value.shape == parameter.shape and key != "step"
            if of_its_shape and value.is_floating_point() and (data := tensors.local(value)) is not None:
                by_key.setdefault(f"{STATE}{key}", []).append(data)
    return {key: sketches.pooled(sketches.some_values(values), values) for key, values in by_key.items()}


def _trained(group: dict[str, Any]) -> list[Any]:
    parameters = group["params"]
    return [each for each in parameters if each.requires_grad or each.grad is not None]


def _numbers(value: Any) -> list[float]:
    values = value if isinstance(value, (tuple, list)) else [value]
    plain = (each.item() if isinstance(each, torch.Tensor) and each.numel() == 1 else each for each in values)
    return [max(-1e300, min(1e300, float(each))) for each in plain if isinstance(each, numbers.Real)]
