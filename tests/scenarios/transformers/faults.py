"""Faults to plant in Trainer, and in the Accelerate and PEFT that it calls."""

import torch
from accelerate import Accelerator
from transformers import Trainer

from torchmatrix.kit.planting import fault, wrap


def _trains_with(patch, **arguments):
    def train(original, self, *others):
        vars(self.args).update(arguments)
        return original(self, *others)

    wrap(patch, Trainer, "train", train)


@fault
def doubled_gradients(patch):
    """The backward pass starts from twice the loss."""
    wrap(patch, Accelerator, "backward", lambda backward, self, loss, **options: backward(self, 2 * loss, **options))


@fault
def clipping_ignored(patch):
    """Gradients are never clipped."""
    _trains_with(patch, max_grad_norm=0.0)


@fault
def schedule_ignored(patch):
    """The learning rate stays where it began."""
    _trains_with(patch, lr_scheduler_type="constant")


@fault
def logs_doubled(patch):
    """Each value is logged at twice its size."""
    wrap(
        patch, Trainer, "log", lambda log, self, logs, *others: log(self, {k: 2 * v for k, v in logs.items()}, *others)
    )


@fault
def never_shuffled(patch):
    """The rows are drawn in their own order."""
    patch.setattr(
        Trainer, "_get_train_sampler", lambda self, *dataset: torch.utils.data.SequentialSampler(self.train_dataset)
    )


@fault
def evaluation_stays_local(patch):
    """A rank gathers only what it computed itself."""
    patch.setattr(Accelerator, "gather", lambda self, tensor: tensor)


@fault
def optimizer_not_resumed(patch):
    """The optimizer and the schedule start anew."""
    patch.setattr(Trainer, "_load_optimizer_and_scheduler", lambda self, checkpoint: None)


@fault
def saves_other_weights(patch):
    """Each weight is saved with the wrong sign."""

    def negated(save, self, folder, state_dict=None):
        save(self, folder, {name: -weight for name, weight in self.model.state_dict().items()})

    wrap(patch, Trainer, "_save", negated)


@fault
def merge_doubled(patch):
    """An adapter is added to its layer twice."""
    from peft.tuners.lora import Linear

    wrap(patch, Linear, "get_delta_weight", lambda delta, self, adapter: 2 * delta(self, adapter))
