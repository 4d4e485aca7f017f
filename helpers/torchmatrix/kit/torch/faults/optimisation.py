"""Faults in torch's update rules, schedulers and samplers, and in torch.compile."""

from __future__ import annotations

import copy
from typing import Any

import pytest
import torch
from torch.optim import lr_scheduler, swa_utils

from torchmatrix.kit.planting import fault, wrap


def _with_their_own(method: str, *modules: Any) -> set[Any]:
    found = (each for module in modules for each in vars(module).values() if isinstance(each, type))
    return {each for each in found if method in vars(each)}


@fault
def optimizer_step_too_long(patch: pytest.MonkeyPatch) -> None:
    """Every optimizer moves the weights 1% further than it should."""

    def further(step: Any, self: Any, *arguments: Any) -> Any:
        weights = [each for group in self.param_groups for each in group["params"]]
        before = [each.detach().clone() for each in weights]
        loss = step(self, *arguments)
        for weight, start in zip(weights, before):
            weight.data += 0.01 * (weight.data - start)
        return loss

    for optimizer in _with_their_own("step", torch.optim):
        wrap(patch, optimizer, "step", further)


@fault
def nothing_orthogonalised(patch: pytest.MonkeyPatch) -> None:
    """Muon takes no step of its iteration."""
    wrap(
        patch, torch.optim.Muon, "__init__", lambda init, *given, **options: init(*given, **{**options, "ns_steps": 0})
    )


@fault
def clipping_halves_the_limit(patch: pytest.MonkeyPatch) -> None:
    """Gradients are clipped to half of what was asked."""
    for name in ("clip_grad_norm_", "clip_grad_value_"):
        wrap(patch, torch.nn.utils, name, lambda clip, weights, limit, *rest: clip(weights, limit / 2, *rest))


@fault
def average_skips_an_update(patch: pytest.MonkeyPatch) -> None:
    """An averaged model takes in nothing after its first two."""
    wrap(
        patch,
        swa_utils.AveragedModel,
        "update_parameters",
        lambda update, self, model: self.n_averaged > 1 or update(self, model),
    )


@fault
def scheduler_steps_twice(patch: pytest.MonkeyPatch) -> None:
    """Each step of a scheduler that has started counts double."""

    def twice(step: Any, self: Any, *arguments: Any) -> None:
        if 0 <= getattr(self, "last_epoch", -1) < 4:
            step(self, *arguments)
        step(self, *arguments)

    for scheduler in _with_their_own("step", lr_scheduler):
        wrap(patch, scheduler, "step", twice)


@fault
def plateau_has_no_patience(patch: pytest.MonkeyPatch) -> None:
    """ReduceLROnPlateau lowers the rate at the first bad step."""
    wrap(
        patch,
        lr_scheduler.ReduceLROnPlateau,
        "__init__",
        lambda init, *given, **options: init(*given, **{**options, "patience": 0}),
    )


@fault
def samplers_lose_an_index(patch: pytest.MonkeyPatch) -> None:
    """Every sampler leaves out its first draw."""
    for sampler in [*_with_their_own("__iter__", torch.utils.data.sampler), torch.utils.data.DistributedSampler]:
        wrap(patch, sampler, "__iter__", lambda draw, self: iter(list(draw(self))[1:]))


@fault
def compiled_model_is_a_copy(patch: pytest.MonkeyPatch) -> None:
    """torch.compile trains a copy, and leaves the model that it was given as it was."""
    wrap(patch, torch, "compile", lambda compile_, model, **options: compile_(copy.deepcopy(model), **options))
