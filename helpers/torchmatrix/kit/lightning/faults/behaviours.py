"""Faults in Lightning's options, loop, data handling and checkpoints."""

from __future__ import annotations

import contextlib
import importlib
import os
import random
import sys
from typing import Any

import pytest
import torch

from torchmatrix.kit.lightning.adapter import Fabric, FabricModule, FabricOptimizer, fabric_package, pl
from torchmatrix.kit.planting import fault, wrap


def _nothing(*arguments: Any, **options: Any) -> None:
    pass


def _replace_everywhere(patch: pytest.MonkeyPatch, name: str, around: Any) -> None:
    """For a function that Lightning's modules import from each other by name."""
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith((pl.__name__, fabric_package.__name__)) and name in vars(module):
            wrap(patch, module, name, around)


def _training_epoch_loop() -> Any:
    return getattr(pl.loops, "_TrainingEpochLoop", None) or pl.loops.TrainingEpochLoop


@fault
def forgotten_optimizer_state(patch: pytest.MonkeyPatch) -> None:
    """An optimizer's state is saved, and never loaded."""
    patch.setattr(pl.strategies.Strategy, "load_optimizer_state_dict", _nothing)

    def forgetful(wrap_optimizer: Any, self: Any, optimizer: Any, *rest: Any, **options: Any) -> None:
        wrap_optimizer(self, optimizer, *rest, **options)
        patch.setattr(type(self), "load_state_dict", _nothing, raising=False)

    def load_the_rest(load: Any, self: Any, path: str, state: dict[str, Any] | None = None) -> Any:
        if state is None:
            return load(self, path)
        return load(self, path, {name: part for name, part in state.items() if not hasattr(part, "param_groups")})

    wrap(patch, Fabric, "load", load_the_rest)
    wrap(patch, FabricOptimizer, "__init__", forgetful)
    wrap(patch, pl.core.optimizer.LightningOptimizer, "__init__", forgetful)


@fault
def autocast_off(patch: pytest.MonkeyPatch) -> None:
    """Mixed precision computes in fp32."""
    for package in (pl, fabric_package):
        for name, plugin in vars(importlib.import_module(f"{package.__name__}.plugins.precision")).items():
            if "MixedPrecision" in name:
                patch.setattr(plugin, "forward_context", lambda self: contextlib.nullcontext())
                patch.setattr(plugin, "convert_input", lambda self, data: data, raising=False)


@fault
def ignored_clipping(patch: pytest.MonkeyPatch) -> None:
    """Gradients are never clipped."""
    patch.setattr(pl.LightningModule, "clip_gradients", _nothing)


@fault
def scheduler_never_steps(patch: pytest.MonkeyPatch) -> None:
    """The learning rate stays where it began."""
    patch.setattr(pl.LightningModule, "lr_scheduler_step", _nothing)


@fault
def validation_in_train_mode(patch: pytest.MonkeyPatch) -> None:
    """Validation runs with dropout on, and updates batch norm's statistics."""
    patch.setattr(pl.LightningModule, "train", lambda self, mode=True: torch.nn.Module.train(self, True))


@fault
def train_mode_forced(patch: pytest.MonkeyPatch) -> None:
    """Each epoch puts every layer in train mode."""
    patch.setattr(pl.LightningModule, "on_train_epoch_start", lambda self: self.train() and None)


@fault
def skipped_validation(patch: pytest.MonkeyPatch) -> None:
    """Validation is never due."""
    patch.setattr(_training_epoch_loop(), "_should_check_val_fx", _nothing)


@fault
def buffers_not_broadcast(patch: pytest.MonkeyPatch) -> None:
    """Each rank keeps its own buffers."""

    def local(set_up: Any, self: Any, model: Any) -> Any:
        self._ddp_kwargs["broadcast_buffers"] = False
        return set_up(self, model)

    wrap(patch, pl.strategies.DDPStrategy, "_setup_model", local)


@fault
def weights_not_broadcast(patch: pytest.MonkeyPatch) -> None:
    """Outside `fit`, each rank keeps its own weights."""
    patch.setattr(pl.strategies.ddp, "_sync_module_states", _nothing)


@fault
def metrics_not_reduced(patch: pytest.MonkeyPatch) -> None:
    """`sync_dist=True` gives each rank its own value."""
    patch.setattr(pl.strategies.DDPStrategy, "reduce", lambda self, tensor, *_, **__: tensor)


@fault
def collectives_stay_local(patch: pytest.MonkeyPatch) -> None:
    """Fabric's collectives return what the rank itself gave."""
    for name in ("all_gather", "all_reduce", "broadcast"):
        patch.setattr(fabric_package.strategies.DDPStrategy, name, lambda self, data, *_, **__: data, raising=False)


@fault
def trainer_broadcast_stays_local(patch: pytest.MonkeyPatch) -> None:
    """The Trainer's broadcast returns what the rank itself gave."""
    patch.setattr(pl.strategies.DDPStrategy, "broadcast", lambda self, data, *_, **__: data)


@fault
def wrapper_hides_the_module(patch: pytest.MonkeyPatch) -> None:
    """A mode or a state that is given to Fabric's wrapper never reaches the module."""
    for name in ("train", "load_state_dict"):
        patch.setattr(FabricModule, name, _nothing)


@fault
def every_rank_is_rank_0(patch: pytest.MonkeyPatch) -> None:
    """The sampler that Lightning adds gives every rank the same share."""
    for package in (pl, fabric_package):
        first = property(lambda self: {"num_replicas": self.world_size, "rank": 0})
        patch.setattr(package.strategies.DDPStrategy, "distributed_sampler_kwargs", first)


@fault
def same_order_each_epoch(patch: pytest.MonkeyPatch) -> None:
    """Samplers are always told that it is the first epoch."""
    _replace_everywhere(patch, "_set_sampler_epoch", lambda set_epoch, loader, epoch: set_epoch(loader, 0))

    def from_the_start(iterate: Any, self: Any) -> Any:
        self._num_iter_calls = 0
        return iterate(self)

    wrap(patch, fabric_package.wrappers._FabricDataLoader, "__iter__", from_the_start)


@fault
def loader_opened_twice(patch: pytest.MonkeyPatch) -> None:
    """A loader is opened once more than it is read, to see whether it can be."""

    def set_up(original: Any, self: Any, loader: Any, *rest: Any, **options: Any) -> Any:
        iter(loader)
        return original(self, loader, *rest, **options)

    def fit(original: Any, self: Any, module: Any, loader: Any, *rest: Any, **options: Any) -> Any:
        iter(loader)
        return original(self, module, loader, *rest, **options)

    wrap(patch, Fabric, "setup_dataloaders", set_up)
    wrap(patch, pl.Trainer, "fit", fit)


@fault
def loaders_never_reloaded(patch: pytest.MonkeyPatch) -> None:
    """`reload_dataloaders_every_n_epochs` is dropped."""
    never = {"reload_dataloaders_every_n_epochs": 0}
    wrap(patch, pl.Trainer, "__init__", lambda make, self, **options: make(self, **{**options, **never}))


@fault
def workers_share_a_seed(patch: pytest.MonkeyPatch) -> None:
    """Every loader worker seeds Python's generator alike."""
    _replace_everywhere(patch, "pl_worker_init_function", lambda *_, **__: random.seed(0))


@fault
def ranks_seeded_alike(patch: pytest.MonkeyPatch) -> None:
    """Setting up DDP seeds every rank with 0, though nobody asked for a seed."""

    def seeding(set_up: Any, self: Any) -> None:
        set_up(self)
        torch.manual_seed(0)

    for package in (pl, fabric_package):
        wrap(patch, package.strategies.DDPStrategy, "setup_environment", seeding)


@fault
def seed_ignored(patch: pytest.MonkeyPatch) -> None:
    """`seed_everything` uses another seed than it is given."""
    _replace_everywhere(patch, "seed_everything", lambda seed_all, *_, **__: seed_all(1234))


@fault
def hyperparameters_not_saved(patch: pytest.MonkeyPatch) -> None:
    """A checkpoint keeps only the first hyperparameter."""

    def drop(self: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["hyper_parameters"] = dict(list(checkpoint["hyper_parameters"].items())[:1])

    patch.setattr(pl.LightningModule, "on_save_checkpoint", drop)


@fault
def hyperparameters_ignore_nothing(patch: pytest.MonkeyPatch) -> None:
    """`save_hyperparameters(ignore=...)` saves those too."""
    _replace_everywhere(
        patch, "save_hyperparameters", lambda save, *given, **how: save(*given, **{**how, "ignore": None})
    )


@fault
def callbacks_not_restored(patch: pytest.MonkeyPatch) -> None:
    """Callbacks start afresh in a resumed run."""
    patch.setattr(pl.LightningModule, "on_save_checkpoint", lambda self, checkpoint: checkpoint.update(callbacks={}))


@fault
def old_checkpoints_kept(patch: pytest.MonkeyPatch) -> None:
    """A checkpoint that drops out of the best k stays on disk."""
    patch.setattr(pl.strategies.Strategy, "remove_checkpoint", _nothing)


@fault
def resumed_checkpoint_deleted(patch: pytest.MonkeyPatch) -> None:
    """The checkpoint that a run resumes from is deleted."""

    def delete(self: Any) -> None:
        if self.trainer.ckpt_path:
            os.remove(self.trainer.ckpt_path)

    patch.setattr(pl.LightningModule, "on_train_start", delete)
