"""Lightning 1.x's ddp_sharded strategy, on the model and data of FairScale's own scenarios. Needs Lightning."""

from __future__ import annotations

from typing import Any

import torch
from fairscale.nn import ShardedDataParallel
from fairscale.optim import OSS
from torch.utils.data import DataLoader

from torchmatrix.kit.compare import Training, weights_of
from torchmatrix.kit.fairscale.options import Option
from torchmatrix.kit.fairscale.sides import Branched
from torchmatrix.kit.fairscale.training import CLIP_AT, STEPS, batches_in_a_step, data_for
from torchmatrix.kit.lightning.adapter import make_trainer, pl
from torchmatrix.kit.models import loss_of, seeded
from torchmatrix.kit.reference import sgd
from torchmatrix.ranks.world import World


class _Classifier(pl.LightningModule):
    def __init__(self, options: Option, seed: int) -> None:
        super().__init__()
        self.model, self.options = seeded(Branched, seed), options

    def training_step(self, batch: Any, batch_idx: int) -> torch.Tensor:
        if not isinstance(self.trainer.model, ShardedDataParallel) or not isinstance(self.trainer.optimizers[0], OSS):
            raise AssertionError("the Trainer does not use FairScale")
        return loss_of(self.model, batch)

    def make_optimizer(self) -> Any:
        return sgd(self.parameters())

    def configure_optimizers(self) -> Any:
        optimizer = self.make_optimizer()
        if Option.SCHEDULER not in self.options:
            return optimizer
        return [optimizer], [{"scheduler": torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5), "interval": "step"}]


class _OwnOptimizer(_Classifier):
    """Builds the OSS itself, so that its scheduler and its clipping are the OSS's own."""

    def make_optimizer(self) -> Any:
        return OSS(self.parameters(), torch.optim.SGD, **sgd(self.parameters()).defaults)

    def configure_gradient_clipping(self, optimizer: Any, index: int, gradient_clip_val: Any = None, **_: Any) -> None:
        if gradient_clip_val:
            optimizer.clip_grad_norm(gradient_clip_val)


def fit_sharded(world: World, options: Option, buckets: bool = False, own_optimizer: bool = False) -> Training:
    """Lightning turns buckets on by itself only where there are several machines."""
    kind = _OwnOptimizer if own_optimizer else _Classifier
    data, module = data_for(world, options)[:-1], kind(options, seed=0)
    initial = weights_of(module.model)

    def fit(module: _Classifier, steps: slice, epochs: int, checkpoint: str | None = None) -> Any:
        trainer = make_trainer(
            world,
            strategy=pl.strategies.DDPShardedStrategy(reduce_buffer_size=2**23) if buckets else "ddp_sharded",
            max_epochs=epochs,
            accumulate_grad_batches=batches_in_a_step(options),
            gradient_clip_val=CLIP_AT if Option.CLIPPING in options else None,
            replace_sampler_ddp=False,  # each rank has its own data already
        )
        trainer.fit(module, DataLoader(data[steps], batch_size=None), ckpt_path=checkpoint)
        return trainer

    if Option.RESUMED in options:
        half = STEPS // 2 * batches_in_a_step(options)
        fit(module, slice(half), epochs=1).save_checkpoint("half.ckpt")
        torch.distributed.barrier()
        module = kind(options, seed=1)
        fit(module, slice(half, None), epochs=2, checkpoint="half.ckpt")
    else:
        fit(module, slice(None), epochs=1)
    return Training(initial, weights_of(module.model))
