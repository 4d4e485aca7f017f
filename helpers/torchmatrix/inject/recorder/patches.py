"""Where the recorder meets torch: module calls, backward, loaders and optimizer steps.

torch's global hooks would not do. They come only with torch 2.0, get no keyword arguments, and break torch.compile.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import torch

from torchmatrix.inject.recorder.recorder import Recorder
from torchmatrix.results.traces import Line, Orders

_PLAIN_CALL = torch.nn.Module.__call__


def attach(orders: Orders) -> None:
    patches = _Patches(orders)
    os.register_at_fork(after_in_child=patches.start_afresh)
    for name in ("__init__", "__setstate__"):
        _around(torch.optim.Optimizer, name, patches.new_optimizer)
    if orders.only_time:
        return
    torch.nn.Module.__call__ = patches.recorded_call
    _around(torch.autograd, "backward", patches.backward)
    _around(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", patches.next_batch)
    _around(getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler), "scale", patches.scale)
    if hasattr(torch, "compile"):
        _around(torch, "compile", patches.compile)
    if orders.same_draws:
        importlib.import_module(f"{__package__}.same_draws").start()
        _around(torch.utils.data.DataLoader, "__iter__", patches.new_epoch)


def _around(owner: Any, name: str, wrapper: Callable[..., Any]) -> Any:
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        return wrapper(original, *arguments, **options)

    setattr(owner, name, wrapped)
    return wrapped


class _Patches:
    def __init__(self, orders: Orders) -> None:
        self._orders = orders
        self._is_compiling: Callable[[], bool] = lambda: False
        self._tell: Callable[..., None] = self._tell_now
        self._compiled = False
        self.start_afresh()

        def recorded_call(*arguments: Any, **options: Any) -> Any:  # a forward may have a keyword named "module"
            return self._call(_PLAIN_CALL, arguments[0], arguments, options)

        self.recorded_call = recorded_call

    def start_afresh(self) -> None:
        self._recorder = Recorder(self._orders)
        self._depth = 0  # module calls inside another, a backward pass or a loader are part of that
        self._stepping = False
        self._unscaled_loss: Any = None

    def _tell_now(self, event: str, *arguments: Any) -> None:
        """A fault in here is ours. It is written down, so that nobody takes it for the command's."""
        try:
            self._recorder.compiled = self._compiled
            functools.reduce(getattr, event.split("."), self._recorder)(*arguments)  # type: ignore[operator]
        except Exception:
            self._recorder.write(Line(error=traceback.format_exc(-4)))
            raise

    def _reseed(self, *place: int) -> None:
        """So that it does not matter how many numbers a library has drawn for itself."""
        if self._orders.same_draws:
            torch.default_generator.manual_seed(seed := hash(place) % 2**32)
            if torch.cuda.is_initialized():
                torch.cuda.manual_seed(seed)

    @contextlib.contextmanager
    def _inside(self) -> Iterator[None]:
        self._depth += 1
        if self._compiled:  # the compiler must see torch's own method
            torch.nn.Module.__call__ = _PLAIN_CALL
        try:
            yield
        finally:
            self._depth -= 1
            if self._compiled and not self._depth:
                torch.nn.Module.__call__ = self.recorded_call

    def _call(self, call: Any, module: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if self._is_compiling() or torch.utils.data.get_worker_info() or _in_a_transform():
            return call(*arguments, **options)
        if self._depth:
            output = call(*arguments, **options)
        else:
            recorder = self._recorder
            if self._orders.same_draws and torch.is_grad_enabled() and not recorder.passes.in_forward:
                self._reseed(1, recorder.steps, recorder.passes.count, recorder.rank)
            self._tell("module_called", module, {**dict(enumerate(arguments[module is not None :])), **options})
            with self._inside():
                output = call(*arguments, **options)
        dtypes = self._recorder.passes.dtypes
        if isinstance(output, torch.Tensor):
            dtypes.add(output.dtype)
        if self._compiled:  # no layer is seen
            dtypes.update(_autocast_dtypes())
        return output

    def compile(self, original: Any, /, *arguments: Any, **options: Any) -> Any:
        compiled = original(*arguments, **options)
        if not self._compiled:
            dynamo = importlib.import_module("torch._dynamo")
            self._compiled, self._is_compiling, self._tell = True, dynamo.is_compiling, dynamo.disable(self._tell_now)
        source = arguments[0] if arguments else options.get("model")
        if source is None or isinstance(compiled, (torch.nn.Module, type)):
            return compiled
        # The modules that a compiled function calls are out of sight. One that it is a method of is not.
        owner = getattr(source, "__self__", None)

        @functools.wraps(compiled)
        def recorded(*arguments: Any, **options: Any) -> Any:
            if not self._is_compiling() and not self._depth:
                for module in (each for each in (owner, *arguments) if isinstance(each, torch.nn.Module)):
                    self._tell("module_called", module, {**dict(enumerate(arguments)), **options})
            return self._call(compiled, None, arguments, options)

        return recorded

    def scale(self, original: Any, scaler: Any, outputs: Any) -> Any:
        self._unscaled_loss = outputs
        return original(scaler, outputs)

    def backward(self, original: Any, /, *arguments: Any, **options: Any) -> Any:
        if self._is_compiling():
            return original(*arguments, **options)
        loss, self._unscaled_loss = self._unscaled_loss, None
        if not self._depth:
            self._tell("passes.backward", next(iter(arguments), None) if loss is None else loss)
        with self._inside():
            return original(*arguments, **options)

    def new_epoch(self, original: Any, loader: Any) -> Any:
        self._reseed(2, self._recorder.steps)
        return original(loader)

    def next_batch(self, original: Any, iterator: Any) -> Any:
        training = torch.is_grad_enabled() and not self._depth and not torch.utils.data.get_worker_info()
        self._reseed(3, iterator._num_yielded, self._recorder.epochs.ended)
        try:
            with self._inside():
                batch = original(iterator)
        except StopIteration:
            if training:
                self._recorder.epochs.ran_out()
            raise
        if training:
            self._tell("passes.fetched", batch, self._recorder.epochs.place_of(iterator))
        return batch

    def new_optimizer(self, original: Any, optimizer: Any, /, *arguments: Any, **options: Any) -> None:
        original(optimizer, *arguments, **options)
        if not hasattr(type(optimizer).step, "recorded_by_torchmatrix"):
            _around(type(optimizer), "step", self._step).recorded_by_torchmatrix = True

    def _step(self, original: Any, optimizer: Any, /, *arguments: Any, **options: Any) -> Any:
        # An optimizer inside another is part of its step. After an overflow, a fused one is called and does nothing.
        if self._stepping or bool(getattr(optimizer, "found_inf", False)):
            return original(optimizer, *arguments, **options)
        self._tell("step_begins")
        waiting = [] if self._orders.only_time else [optimizer]

        def gradients_are_ready() -> None:
            if waiting:  # LBFGS calls its closure many times
                self._tell("gradients_are_ready", waiting.pop())

        def watching(closure: Any) -> Any:
            def watched() -> Any:
                self._stepping = False
                try:
                    loss = closure()
                finally:
                    self._stepping = True
                gradients_are_ready()
                return loss

            return watched

        if arguments and callable(arguments[0]):
            arguments = (watching(arguments[0]), *arguments[1:])
        elif callable(options.get("closure")):
            options["closure"] = watching(options["closure"])
        else:
            gradients_are_ready()
        self._stepping = True
        try:
            returned = original(optimizer, *arguments, **options)
        finally:
            self._stepping = False
        gradients_are_ready()
        self._tell("step_ended", optimizer)
        self._reseed(4, self._recorder.steps, self._recorder.rank)
        return returned


def _in_a_transform() -> bool:
    """Under vmap or torch.func.grad, and while tracing, tensors are stand-ins that have no values to read."""
    return bool(getattr(torch._C, "_are_functorch_transforms_active", bool)() or torch._C._get_tracing_state())


def _autocast_dtypes() -> list[Any]:
    if hasattr(torch, "get_autocast_dtype"):
        return [torch.get_autocast_dtype(device) for device in ("cpu", "cuda") if torch.is_autocast_enabled(device)]
    on_cpu = [torch.get_autocast_cpu_dtype()] if torch.is_autocast_cpu_enabled() else []
    return [*on_cpu, *([torch.get_autocast_gpu_dtype()] if torch.is_autocast_enabled() else [])]
