"""Faults to plant in Accelerate."""

import accelerate
from accelerate import Accelerator, data_loader, scheduler

from torchmatrix.kit.planting import fault, wrap


@fault
def doubled_gradients(patch):
    """The backward pass starts from twice the loss."""
    wrap(patch, Accelerator, "backward", lambda backward, self, loss: backward(self, 2 * loss))


@fault
def never_wrapped(patch):
    """A model is moved to its device, and neither shared among the ranks nor put under autocast."""
    patch.setattr(Accelerator, "prepare_model", lambda self, model, **options: model.to(self.device))


@fault
def loader_loses_a_batch(patch):
    """A prepared loader leaves out its first batch."""

    def without_the_first(batches, self):
        later = batches(self)
        next(later, None)
        yield from later

    for kind in (data_loader.DataLoaderShard, data_loader.DataLoaderDispatcher):
        wrap(patch, kind, "__iter__", without_the_first)


@fault
def clipping_ignored(patch):
    """Gradients are never clipped."""
    for name in ("clip_grad_norm_", "clip_grad_value_"):
        patch.setattr(Accelerator, name, lambda *arguments: None)


@fault
def scheduler_never_steps(patch):
    """The learning rate stays where it began."""
    patch.setattr(scheduler.AcceleratedScheduler, "step", lambda self: None)


@fault
def collectives_stay_local(patch):
    """Each collective returns what the rank itself gave."""
    for name in ("gather", "gather_for_metrics", "reduce", "pad_across_processes"):
        patch.setattr(Accelerator, name, lambda self, value, *arguments, **options: value)
    for name in ("broadcast", "gather_object"):
        patch.setattr(accelerate.utils, name, lambda value, *arguments, **options: value)


@fault
def inputs_not_split(patch):
    """Each rank is given the first inputs."""
    wrap(
        patch,
        Accelerator,
        "split_between_processes",
        lambda split, self, inputs, **options: split(self, inputs[:1] * len(inputs), **options),
    )


@fault
def state_never_loaded(patch):
    """load_state leaves everything as it is."""
    patch.setattr(Accelerator, "load_state", lambda *arguments, **options: None)
