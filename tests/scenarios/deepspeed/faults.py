"""Faults to plant in DeepSpeed."""

from deepspeed import DeepSpeedEngine

from torchmatrix.kit.planting import fault, wrap


@fault
def doubled_gradients(patch):
    """The backward pass starts from twice the loss."""
    wrap(
        patch,
        DeepSpeedEngine,
        "backward",
        lambda backward, self, loss, *rest, **options: backward(self, 2 * loss, *rest, **options),
    )


@fault
def clipping_ignored(patch):
    """Gradients are never clipped."""
    patch.setattr(DeepSpeedEngine, "gradient_clipping", lambda self: 0.0)


@fault
def weights_not_broadcast(patch):
    """Each rank keeps its own initial weights."""
    patch.setattr(DeepSpeedEngine, "_broadcast_model", lambda self: None)


@fault
def nothing_sharded(patch):
    """Whatever the stage, every rank keeps everything."""
    patch.setattr(DeepSpeedEngine, "zero_optimization", lambda self: False)
    patch.setattr(DeepSpeedEngine, "zero_optimization_stage", lambda self: 0)


@fault
def optimizer_never_loaded(patch):
    """A checkpoint gives back the weights alone."""
    wrap(
        patch,
        DeepSpeedEngine,
        "load_checkpoint",
        lambda load, *given, **options: load(*given, **{**options, "load_optimizer_states": False}),
    )
