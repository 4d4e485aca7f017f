"""Where the recorder meets torch: module calls, backward, loaders, optimizer steps and CUDA graphs.

torch's global hooks would not do. They come only with torch 2.0, get no keyword arguments, and break torch.compile.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import torch

from torchmatrix.inject.recorder.arithmetic import is_capturing
from torchmatrix.inject.recorder.recorder import Recorder, rank
from torchmatrix.inject.recorder.saving import watch_writers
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
    _around(scaler := getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler), "scale", patches.scale)
    _around(scaler, "step", patches.scaled_step)
    _around(torch.cuda.CUDAGraph, "capture_end", patches.capture_ended)
    _around(torch.cuda.CUDAGraph, "replay", patches.replay)
    watch_writers(_around, patches.saved)
    if hasattr(torch, "compile"):
        _around(torch, "compile", patches.compile)
    if orders.same_draws:
        importlib.import_module(f"{__package__}.same_draws").start(orders.without_dropout)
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
        self._captured: list[Any] = []  # the optimizers that have stepped in the CUDA graph that is being captured

    def _tell_now(self, event: str, *arguments: Any) -> None:
        """A fault in here is ours. It is written down, so that nobody takes it for the command's."""
        recorder, start = self._recorder, time.perf_counter()
        try:
            if not recorder.has_ended:
                functools.reduce(getattr, event.split("."), recorder)(*arguments)  # type: ignore[operator]
        except Exception:
            recorder.write(Line(error=traceback.format_exc(-4)))
            recorder.has_ended = True
            if not self._orders.goes_on:  # the user's own run must not end for a fault of ours
                raise
        recorder.seconds += time.perf_counter() - start if event != "step_ended" else 0.0

    def _is_out_of_sight(self) -> bool:
        if self._is_compiling():
            return True
        return (
            self._recorder.has_ended or bool(torch.utils.data.get_worker_info()) or _in_a_transform() or is_capturing()
        )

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
        if self._is_out_of_sight():
            return call(*arguments, **options)
        recorder, is_outermost = self._recorder, not self._depth
        if is_outermost:
            if self._orders.same_draws and torch.is_grad_enabled() and not recorder.passes.in_forward:
                self._reseed(1, recorder.steps, recorder.passes.count, rank())
            self._tell("module_called", module, {**dict(enumerate(arguments[module is not None :])), **options})
        with self._inside() if is_outermost else contextlib.nullcontext():
            output = call(*arguments, **options)
        recorder.arithmetic.returned(module, output)
        if self._compiled:  # no layer is seen
            recorder.arithmetic.note_autocast()
        if recorder.watches_layers:
            self._tell("layer_returned", module, output)
        if is_outermost:
            self._tell("module_returned", output)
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

    def scaled_step(self, original: Any, /, *arguments: Any, **options: Any) -> Any:
        calls = self._recorder.calls
        returned = original(*arguments, **options)
        if self._recorder.calls == calls and not self._is_out_of_sight():
            self._tell("step_was_skipped")
        return returned

    def saved(self, contents: Any, file: Any) -> None:
        if not self._is_out_of_sight() and not self._depth:
            self._tell("saved", contents, file)

    def capture_ended(self, original: Any, graph: Any) -> None:
        original(graph)
        graph.torchmatrix_optimizers, self._captured = self._captured, []

    def replay(self, original: Any, graph: Any) -> None:
        """A graph's steps can only be seen from outside. Its gradients stay in their tensors."""
        optimizers = getattr(graph, "torchmatrix_optimizers", [])[:1] if not self._is_out_of_sight() else []
        for optimizer in optimizers:
            self._tell("step_begins", optimizer)
            self._tell("before_update", optimizer)
        original(graph)
        for optimizer in optimizers:
            self._tell("gradients_are_ready", optimizer)
            self._tell("step_ended", optimizer, True)
            self._tell("write", Line(unseen="The data and the losses inside a CUDA graph."))

    def backward(self, original: Any, /, *arguments: Any, **options: Any) -> Any:
        if self._is_out_of_sight():
            return original(*arguments, **options)
        loss, self._unscaled_loss = self._unscaled_loss, None
        if not self._depth:
            self._tell("backward", next(iter(arguments), None) if loss is None else loss)
        with self._inside():
            return original(*arguments, **options)

    def new_epoch(self, original: Any, loader: Any) -> Any:
        self._reseed(2, self._recorder.steps)
        return original(loader)

    def next_batch(self, original: Any, iterator: Any) -> Any:
        training = torch.is_grad_enabled() and not self._depth and not self._is_out_of_sight()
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
        if not self._is_compiling() and is_capturing():
            self._captured.append(optimizer)
            return original(optimizer, *arguments, **options)
        if self._stepping or self._recorder.has_ended or bool(getattr(optimizer, "found_inf", False)):
            return original(optimizer, *arguments, **options)
        self._tell("step_begins", optimizer, any(map(callable, [*arguments[:1], options.get("closure")])))
        waiting = [] if self._orders.only_time else [optimizer]

        def gradients_are_ready() -> None:
            if waiting:  # LBFGS calls its closure many times
                self._tell("before_update", optimizer)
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
        self._reseed(4, self._recorder.steps, rank())
        return returned


def _in_a_transform() -> bool:
    """Under vmap or torch.func.grad, and while tracing, tensors are stand-ins that have no values to read."""
    return bool(getattr(torch._C, "_are_functorch_transforms_active", bool)() or torch._C._get_tracing_state())
