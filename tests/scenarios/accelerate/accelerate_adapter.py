"""One way to reach Accelerate, from 0.28 on, in ranks that are already started."""

import accelerate
import torch
from torch.utils.data import DataLoader

from torchmatrix.kit.compare import from_every_rank
from torchmatrix.kit.models import Mlp, loss_of, seeded
from torchmatrix.kit.reference import sgd
from torchmatrix.kit.versions import needs_hardware


def accelerator_for(world, loaders=None, **options):
    """`loaders` are the options of DataLoaderConfiguration."""
    if 0 < world.gpus < world.size:
        needs_hardware("needs a GPU for each rank (Accelerate takes one for each, with NCCL)")
    configuration = accelerate.DataLoaderConfiguration(**(loaders or {}))
    accelerator = accelerate.Accelerator(cpu=not world.gpus, dataloader_config=configuration, **options)
    assert (accelerator.process_index, accelerator.num_processes) == (world.rank, world.size)
    return accelerator


def numbers(count, batch_size=2, **options):
    return DataLoader(torch.arange(count), batch_size, **options)


def by_step(loader):
    """Each step's batches, of all ranks."""
    return [list(step) for step in zip(*from_every_rank([batch.tolist() for batch in loader]))]


def in_order(loader):
    return [sample for step in by_step(loader) for batch in step for sample in batch]


def loader_of(data):
    """One loader for all ranks, from which Accelerate must deal each rank its own batches of `data`."""
    dealt = [batch for step in zip(*data) for batch in step]
    inputs, labels = (torch.cat(part).cpu() for part in zip(*dealt))
    return DataLoader(torch.utils.data.TensorDataset(inputs, labels), len(dealt[0][0]))


def prepared(accelerator, data, make_model=Mlp, make_optimizer=sgd):
    net = seeded(make_model)
    return net, *accelerator.prepare(net, make_optimizer(net.parameters()), loader_of(data))


def train_an_epoch(accelerator, model, optimizer, loader, before_step=lambda: None, scheduler=None):
    """The loop of Accelerate's own guide."""
    for batch in loader:
        with accelerator.accumulate(model):
            accelerator.backward(loss_of(model, batch))
            if accelerator.sync_gradients:
                before_step()
            optimizer.step()
            if scheduler:
                scheduler.step()
            optimizer.zero_grad()
