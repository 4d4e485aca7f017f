"""The operators that training uses on a GPU, and that have no CPU kernel or one that takes other arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

_aten = torch.ops.aten


def _lstm_cell(inputs: Tensor, hidden: Tensor, cell: Tensor, *biases: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    gates = inputs + hidden + sum(bias for bias in biases if bias is not None)
    admit, keep, candidate, show = gates.chunk(4, 1)
    cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return show.sigmoid() * cell.tanh(), cell, gates


def _gru_cell(
    inputs: Tensor, hidden: Tensor, state: Tensor, input_bias: Tensor | None = None, hidden_bias: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    if input_bias is not None:
        inputs, hidden = inputs + input_bias, hidden + hidden_bias
    (input_reset, input_keep, input_new), (reset, keep, new) = inputs.chunk(3, 1), hidden.chunk(3, 1)
    candidate = (input_new + (input_reset + reset).sigmoid() * new).tanh()
    return candidate + (input_keep + keep).sigmoid() * (state - candidate), inputs


def _rms_norm(*arguments: Any) -> Any:
    return _aten._fused_rms_norm.default.decompose(*arguments)


# Written in other operators on the same GPU, from which autograd derives their backward passes.
COMPOSED: dict[str, Callable[..., Any]] = {
    "_thnn_fused_lstm_cell": _lstm_cell,
    "_thnn_fused_gru_cell": _gru_cell,
    "_fused_rms_norm": _rms_norm,
}


def _unscale(gradients: Sequence[Tensor], found_inf: Tensor, inverse_scale: Tensor) -> None:
    for gradient in gradients:
        if not gradient.isfinite().all():
            found_inf.fill_(1)
        gradient.copy_(gradient.to(torch.promote_types(gradient.dtype, torch.float32)) * inverse_scale.item())


def _update_scale(scale: Tensor, streak: Tensor, found_inf: Tensor, growth: float, backoff: float, wait: int) -> None:
    if found_inf.item():
        scale.mul_(backoff)
        streak.zero_()
    elif streak.add_(1).item() == wait:
        if (scale * growth).isfinite().all():
            scale.mul_(growth)
        streak.zero_()


def _softmax(operator: Any, values: Tensor, dimension: int, half_to_float: bool) -> Tensor:
    return operator(values.float() if half_to_float else values, dimension, False)


def _softmax_backward(operator: Any, gradient: Tensor, output: Tensor, dimension: int, dtype: torch.dtype) -> Tensor:
    return operator(gradient, output, dimension, gradient.dtype).to(dtype)


# SyncBatchNorm. Each statistic has one value for each channel, which is dimension 1 of the input.


def _across_channels(statistic: Tensor, like: Tensor) -> Tensor:
    return statistic.view(1, -1, *[1] * (like.dim() - 2))


def _all_but_channels(tensor: Tensor) -> list[int]:
    return [0, *range(2, tensor.dim())]


def _batch_statistics(values: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(values, _all_but_channels(values), unbiased=False)
    return mean, (variance + epsilon).rsqrt()


def _joined_statistics(
    values: Tensor,
    means: Tensor,
    inverse_deviations: Tensor,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    momentum: float,
    epsilon: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    total = counts.sum()
    shares = (counts / total).view(-1, 1)
    mean = (shares * means).sum(0)
    variance = (shares * (inverse_deviations**-2 - epsilon + (means - mean) ** 2)).sum(0)
    if running_mean is not None:
        running_mean.lerp_(mean, momentum)
    if running_variance is not None:
        running_variance.lerp_(variance * total / (total - 1), momentum)
    return mean, (variance + epsilon).rsqrt()


def _normalise(
    values: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, inverse_deviation: Tensor, epsilon: float
) -> Tensor:
    factor = inverse_deviation if weight is None else inverse_deviation * weight
    scaled = (values - _across_channels(mean, values)) * _across_channels(factor, values)
    return scaled if bias is None else scaled + _across_channels(bias, values)


def _gradient_sums(
    gradient: Tensor, values: Tensor, mean: Tensor, inverse_deviation: Tensor, *wanted: Any
) -> tuple[Tensor, ...]:
    plain = gradient.sum(_all_but_channels(values))
    centred = (gradient * (values - _across_channels(mean, values))).sum(_all_but_channels(values))
    return plain, centred, centred * inverse_deviation, plain


def _input_gradient(
    gradient: Tensor,
    values: Tensor,
    mean: Tensor,
    inverse_deviation: Tensor,
    weight: Tensor | None,
    plain_sum: Tensor,
    centred_sum: Tensor,
    counts: Tensor,
) -> Tensor:
    spread = functools.partial(_across_channels, like=values)
    slope = centred_sum / counts.sum() * inverse_deviation**2
    factor = inverse_deviation if weight is None else inverse_deviation * weight
    return (gradient - spread(plain_sum / counts.sum()) - (values - spread(mean)) * spread(slope)) * spread(factor)


_ON_THE_CPU: dict[str, Callable[..., Any]] = {
    "_amp_foreach_non_finite_check_and_unscale_": _unscale,
    "_amp_update_scale_": _update_scale,
    "_use_cudnn_ctc_loss": lambda *arguments: False,
    "_softmax": functools.partial(_softmax, _aten._softmax),
    "_log_softmax": functools.partial(_softmax, _aten._log_softmax),
    "_softmax_backward_data": functools.partial(_softmax_backward, _aten._softmax_backward_data),
    "_log_softmax_backward_data": functools.partial(_softmax_backward, _aten._log_softmax_backward_data),
    "batch_norm_stats": _batch_statistics,
    "batch_norm_gather_stats_with_counts": _joined_statistics,
    "batch_norm_elemt": _normalise,
    "batch_norm_backward_reduce": _gradient_sums,
    "batch_norm_backward_elemt": _input_gradient,
}


def on_the_cpu(name: str, overload: str) -> Callable[..., Any] | None:
    """What computes this operator from CPU tensors, where its own CPU kernel does not."""
    return None if "out" in overload else _ON_THE_CPU.get(name)
