"""A recipe as a user of the Trainer would write it."""

from __future__ import annotations

from typing import Any

import torch

from torchmatrix.kit.compare import weights_of
from torchmatrix.kit.data import Batch
from torchmatrix.kit.lightning import recipes
from torchmatrix.kit.lightning.adapter import fit_from, pl, precision_options, toggled
from torchmatrix.kit.lightning.plain_run import step_schedulers
from torchmatrix.kit.lightning.recipes import History, Net, Recipe
from torchmatrix.kit.models import loss_of
from torchmatrix.kit.versions import unsupported
from torchmatrix.ranks.world import World


def train_with_trainer(world: World, recipe: Recipe, learner: type[Learner] | None = None) -> History:
    history, checkpoint, learner = History(), None, learner or Learner
    if recipe.has("resume"):
        saver = pl.callbacks.ModelCheckpoint("checkpoints", save_on_train_epoch_end=True)
        module = learner(recipe, recipes.make_net(world, recipe), history)
        fit(world, module, max_epochs=1, callbacks=[saver], enable_checkpointing=True)
        checkpoint = saver.best_model_path
    net = recipes.make_net(world, recipe, seed=10 if checkpoint else 0)
    fit(world, learner(recipe, net, history), checkpoint)
    return history


def fit(world: World, module: Learner, checkpoint: str | None = None, **options: Any) -> Any:
    """Returns the Trainer."""
    recipe = module.recipe
    settings = {
        "max_epochs": recipes.EPOCHS,
        **precision_options(pl, world, recipe.precision, recipe.make_scaler(world)),
    }
    if module.automatic_optimization:
        settings.update(accumulate_grad_batches=recipe.window, **_clipping(recipe))
    elif _clipping(recipe) and not hasattr(module, "clip_gradients"):
        unsupported("clip_gradients needs Lightning 1.5")
    if recipe.has("val-mid-epoch"):
        settings["val_check_interval"] = recipes.VALIDATE_EVERY
    if recipe.has("limited"):
        settings["limit_train_batches"] = recipes.LIMITED_BATCHES
    if not recipe.has("val-epoch-end", "val-mid-epoch"):
        settings["limit_val_batches"] = 0
    return fit_from(checkpoint, world, module, recipe.ddp_options, **{**settings, **options})


def _clipping(recipe: Recipe) -> dict[str, Any]:
    by_norm = {"gradient_clip_val": recipes.CLIP_NORM, "gradient_clip_algorithm": "norm"}
    by_value = {"gradient_clip_val": recipes.CLIP_VALUE, "gradient_clip_algorithm": "value"}
    return dict(recipe.pick({}, {"clip-norm": by_norm, "clip-value": by_value}))


class Learner(pl.LightningModule):
    def __init__(self, recipe: Recipe, net: Net, history: History) -> None:
        super().__init__()
        self.recipe, self.net, self.history = recipe, net, history
        self.automatic_optimization = not recipe.has("manual", "two-optimizers")

    def train_dataloader(self) -> Any:
        return recipes.training_loader(World(self.global_rank, self.trainer.world_size), self.recipe)

    def val_dataloader(self) -> Any:
        return recipes.validation_loader(World(self.global_rank, self.trainer.world_size))

    def configure_optimizers(self) -> Any:
        optimizers = self.recipe.make_optimizers(self.net)
        schedulers = self.recipe.make_schedulers(optimizers)
        if self.automatic_optimization:
            when = self.recipe.pick({}, {"lr-by-step": {"interval": "step"}, "lr-on-plateau": {"monitor": "score"}})
            return optimizers, [{"scheduler": scheduler, **when} for scheduler in schedulers]
        return optimizers, schedulers

    def training_step(self, batch: Batch, batch_idx: int) -> torch.Tensor | None:
        self.log("score", recipes.PLATEAU_SCORES[self.current_epoch], on_step=False, on_epoch=True, batch_size=1)
        if self.automatic_optimization:
            return self._loss(self.optimizers(), batch)
        last = self.trainer.is_last_batch or batch_idx + 1 == self.trainer.num_training_batches
        steps = last or (batch_idx + 1) % self.recipe.window == 0
        for optimizer in _listed(self.optimizers()):
            self._optimize(optimizer, batch, steps)
        if steps:
            step_schedulers(self.recipe, _listed(self.lr_schedulers()), self.current_epoch, last)
        return None

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        loss = loss_of(self.net, batch)
        if not self.trainer.sanity_checking:
            self.history.validation_losses.append(loss.item())

    def on_train_end(self) -> None:
        self.history.weights = weights_of(self.net)

    def _loss(self, optimizer: Any, batch: Batch) -> torch.Tensor:
        loss = loss_of(self.net, batch)
        self.history.note(optimizer.optimizer, loss)
        return loss

    def _optimize(self, optimizer: Any, batch: Batch, steps: bool) -> None:
        with toggled(self, optimizer):
            self.manual_backward(self._loss(optimizer, batch) / self.recipe.window)
            if steps:
                if clipping := _clipping(self.recipe):
                    self.clip_gradients(optimizer, **clipping)
                optimizer.step()
                optimizer.zero_grad()


def _listed(found: Any) -> list[Any]:
    """Lightning gives None for none, and one without a list."""
    return found if isinstance(found, list) else [] if found is None else [found]
