"""One way to reach Lightning, from 1.4 on, under either of its names. Fabric's parts are None before 1.8."""

from __future__ import annotations

import contextlib
import importlib
import importlib.metadata
from collections.abc import Callable, Iterator
from typing import Any

from torchmatrix.kit.versions import has, needs_hardware, unsupported
from torchmatrix.ranks.world import World

_UNIFIED = any(True for _ in importlib.metadata.distributions(name="lightning"))
_SECOND = has("lightning", ">=2")
_BEFORE_STRATEGIES = has("lightning", "<1.5")
_FABRIC = "fabric" if has("lightning", ">=1.9") else "lite" if has("lightning", ">=1.8") else ""

pl: Any = importlib.import_module("lightning.pytorch" if _UNIFIED else "pytorch_lightning")
fabric_package: Any = None
Fabric: Any = None
FabricModule: Any = None  # this and the next are the wrappers that Fabric's setup returns
FabricOptimizer: Any = None

if _FABRIC:
    fabric_package = importlib.import_module(f"lightning.{_FABRIC}" if _UNIFIED else f"lightning_{_FABRIC}")
    FabricModule = getattr(fabric_package.wrappers, f"_{_FABRIC.title()}Module")
    FabricOptimizer = getattr(fabric_package.wrappers, f"_{_FABRIC.title()}Optimizer")

if _FABRIC == "fabric":
    Fabric = fabric_package.Fabric
elif _FABRIC == "lite":

    class _Lite(fabric_package.LightningLite):
        """Fabric's forerunner, which starts its ranks by calling `run`."""

        def run(self, function: Any = None, *arguments: Any) -> Any:
            return function(self, *arguments) if function else None

        def launch(self) -> None:
            self.run()

    Fabric = _Lite

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


def placement(world: World) -> dict[str, Any]:
    """The accelerator and devices for ranks that are already started."""
    nodes = {"num_nodes": world.nodes} if world.nodes > 1 else {}
    gpu = "cuda" if has("lightning", ">=1.7") else "gpu"
    return {"accelerator": gpu if world.gpus else "cpu", "devices": world.size // world.nodes, **nodes}


def ddp_strategy(package: Any, world: World, **options: Any) -> Any:
    """The DDP strategy of `pl` or `fabric_package`: by its name where that is enough, as most users give it."""
    if 0 < world.gpus < world.size:
        options.update(
            parallel_devices=[world.device] * (world.size // world.nodes), process_group_backend=world.backend
        )
    if has("lightning", "<1.6"):
        if options.pop("process_group_backend", None):
            needs_hardware("needs a GPU for each rank (before 1.6, Lightning's DDP takes no backend as an argument)")
        return pl.plugins.DDPPlugin(**options) if options or _BEFORE_STRATEGIES else "ddp"
    return importlib.import_module(f"{package.__name__}.strategies").DDPStrategy(**options) if options else "ddp"


def launch_fabric(world: World, ddp: dict[str, Any] | None = None, **options: Any) -> Any:
    """A launched Fabric on this rank: with DDP and its options `ddp`, unless another strategy is given."""
    if "strategy" not in options:
        options["strategy"] = ddp_strategy(fabric_package, world, **(ddp or {}))
    fabric = Fabric(**{**_placement_for(world, options["strategy"]), **options})
    fabric.launch()
    return fabric


def make_trainer(world: World, ddp: dict[str, Any] | None = None, **options: Any) -> Any:
    """A Trainer that writes and prints nothing unless asked. On several ranks it uses DDP, with the options `ddp`."""
    if world.size > 1 and "strategy" not in options:
        options["strategy"] = ddp_strategy(pl, world, **(ddp or {}))
    options = {**QUIET, **_placement_for(world, options.get("strategy")), **options}
    return pl.Trainer(**(_as_spelled_in_1_4(**options) if _BEFORE_STRATEGIES else options))


def _as_spelled_in_1_4(
    enable_checkpointing: bool, enable_progress_bar: bool, enable_model_summary: bool, strategy: Any = None, **rest: Any
) -> dict[str, Any]:
    return {
        **rest,
        "checkpoint_callback": enable_checkpointing,
        "progress_bar_refresh_rate": int(enable_progress_bar),
        "weights_summary": "top" if enable_model_summary else None,
        "plugins": [*rest.get("plugins", []), *([strategy] if strategy else [])],
    }


def fit_from(checkpoint: str | None, world: World, module: Any, ddp: dict[str, Any], **options: Any) -> Any:
    """Makes a Trainer, fits from the checkpoint if there is one, and returns the Trainer."""
    if _BEFORE_STRATEGIES:
        trainer = make_trainer(world, ddp, resume_from_checkpoint=checkpoint, **options)
        trainer.fit(module)
        trainer.training_type_plugin.barrier()  # its fit may return before rank 0 has written the last checkpoint
    else:
        trainer = make_trainer(world, ddp, **options)
        trainer.fit(module, ckpt_path=checkpoint)
    return trainer


def _placement_for(world: World, strategy: Any) -> dict[str, Any]:
    # A strategy that lists its own devices puts two ranks on one GPU, which `devices=2` would refuse.
    return {**placement(world), **({"devices": 1} if getattr(strategy, "parallel_devices", None) else {})}


def precision_options(package: Any, world: World, name: str, scaler: Any = None) -> dict[str, Any]:
    """Arguments for a Trainer or a Fabric, from a precision's name as Lightning 2 spells it."""
    if _BEFORE_STRATEGIES and name.startswith("bf16"):
        unsupported("bf16 needs Lightning 1.5")
    spelled = name if _SECOND else {"32-true": 32, "64-true": 64, "16-mixed": 16}.get(name, "bf16")
    if scaler is None:
        return {"precision": spelled}
    # Given only its name, Lightning replaces fp16 by bf16 on the CPU.
    plugins = importlib.import_module(f"{package.__name__}.plugins.precision")
    names = ("MixedPrecision", "MixedPrecisionPlugin", "NativeMixedPrecision", "NativeMixedPrecisionPlugin")
    plugin = next(getattr(plugins, each) for each in names if hasattr(plugins, each))
    return {"plugins": [plugin(spelled, world.device.type, scaler)]}


def run_in_fabric(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Has a new Fabric start its ranks, and call `function(fabric, *arguments)` in each."""
    if _FABRIC == "fabric":
        return Fabric(**options).launch(function, *arguments)
    return Fabric(**options).run(function, *arguments)


def tuner_of(trainer: Any) -> Any:
    return importlib.import_module(f"{pl.__name__}.tuner.tuning").Tuner(trainer) if _SECOND else trainer.tuner


def save_with_fabric(fabric: Any, path: str, state: dict[str, Any]) -> None:
    if _SECOND:
        fabric.save(path, state)
    else:
        fabric.save({name: part.state_dict() for name, part in state.items()}, path)
    fabric.barrier()


def load_with_fabric(fabric: Any, path: str, state: dict[str, Any]) -> None:
    if _SECOND:
        fabric.load(path, state)
    else:
        for name, saved in fabric.load(path).items():
            state[name].load_state_dict(saved)


@contextlib.contextmanager
def toggled(module: Any, optimizer: Any) -> Iterator[None]:
    """Only this optimizer's parameters get gradients. Lightning 1 also wants its index."""
    if has("lightning", "<1.6") and len(module.trainer.optimizers) == 1:  # these toggle only among several
        yield
        return
    index = [] if _SECOND else [module.trainer.optimizers.index(optimizer.optimizer)]
    module.toggle_optimizer(optimizer, *index)
    yield
    module.untoggle_optimizer(*index or [optimizer])
