"""One way to reach Lightning, from 1.8 on, under either of its distribution names."""

from __future__ import annotations

import contextlib
import importlib
import importlib.metadata
from collections.abc import Callable, Iterator
from typing import Any

from torchmatrix.kit.versions import has
from torchmatrix.ranks.world import World

_UNIFIED = any(True for _ in importlib.metadata.distributions(name="lightning"))
_SECOND = has("lightning", ">=2")
_FABRIC = "fabric" if has("lightning", ">=1.9") else "lite"

pl: Any = importlib.import_module("lightning.pytorch" if _UNIFIED else "pytorch_lightning")
fabric_package: Any = importlib.import_module(f"lightning.{_FABRIC}" if _UNIFIED else f"lightning_{_FABRIC}")

if _FABRIC == "fabric":
    Fabric: Any = fabric_package.Fabric
else:

    class _Lite(fabric_package.LightningLite):
        """Fabric's forerunner, which starts its ranks by calling `run`."""

        def run(self, function: Any = None, *arguments: Any) -> Any:
            return function(self, *arguments) if function else None

        def launch(self) -> None:
            self.run()

    Fabric = _Lite

# The wrappers that Fabric's setup returns. Up to 1.8 they are Lite's.
FabricModule = getattr(fabric_package.wrappers, "_FabricModule", None) or fabric_package.wrappers._LiteModule
FabricOptimizer = getattr(fabric_package.wrappers, "_FabricOptimizer", None) or fabric_package.wrappers._LiteOptimizer

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


def placement(world: World) -> dict[str, Any]:
    """The accelerator and devices for ranks that are already started."""
    nodes = {"num_nodes": world.nodes} if world.nodes > 1 else {}
    return {"accelerator": "cuda" if world.gpus else "cpu", "devices": world.size // world.nodes, **nodes}


def ddp_strategy(package: Any, world: World, **options: Any) -> Any:
    """The DDP strategy of `pl` or `fabric_package`: by its name where that is enough, as most users give it."""
    if 0 < world.gpus < world.size:
        options.update(
            parallel_devices=[world.device] * (world.size // world.nodes), process_group_backend=world.backend
        )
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
    return pl.Trainer(**{**QUIET, **_placement_for(world, options.get("strategy")), **options})


def _placement_for(world: World, strategy: Any) -> dict[str, Any]:
    # A strategy that lists its own devices puts two ranks on one GPU, which `devices=2` would refuse.
    return {**placement(world), **({"devices": 1} if getattr(strategy, "parallel_devices", None) else {})}


def precision_options(package: Any, world: World, name: str, scaler: Any = None) -> dict[str, Any]:
    """Arguments for a Trainer or a Fabric, from a precision's name as Lightning 2 spells it."""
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
    index = [] if _SECOND else [module.trainer.optimizers.index(optimizer.optimizer)]
    module.toggle_optimizer(optimizer, *index)
    yield
    module.untoggle_optimizer(*index or [optimizer])
