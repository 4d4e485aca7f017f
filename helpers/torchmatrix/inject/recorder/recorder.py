"""Writes one process's trace: a line for each optimizer step, each forward pass, and each file of tensors."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import itertools
import os
import resource
import signal
import time
import weakref
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

from torchmatrix.inject.recorder import optimizers, saving, seeds, sketches
from torchmatrix.inject.recorder.about import about_this_process
from torchmatrix.inject.recorder.arithmetic import Arithmetic
from torchmatrix.inject.recorder.names import Names
from torchmatrix.inject.recorder.passes import Epochs, Passes
from torchmatrix.inject.recorder.steps import StepTensors
from torchmatrix.inject.recorder.trace_file import TraceFile
from torchmatrix.results.traces import AFTER, DIGESTS, FORWARD, About, Layer, Line, Orders, Output, Saved, Step

_MOST_OUTPUTS, _MOST_WITH_LAYERS, _MOST_LAYERS = 2000, 20, 3000  # between two steps
_MOST_OF_AN_OUTPUT = 4  # tensors. More are a cache or the hidden states


class Recorder:
    def __init__(self, orders: Orders) -> None:
        self.orders, self.names, self.epochs = orders, Names(), Epochs()
        self.gpus: set[int] = set()  # that hold a parameter
        self.passes, self.tensors = Passes(self.gpus), StepTensors(orders, self.names, rank)
        self.has_ended = False  # the last step is behind, and the user's own run goes on
        self.watches_layers = False  # in the open forward pass
        self.seconds = 0.0  # that it has taken itself since the last step
        self.arithmetic = Arithmetic()  # of the open forward pass
        self.calls = 0  # of optimizers
        self._own_steps = self._outputs = 0
        self._files: dict[int, TraceFile] = {}
        self._modules: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # the outermost ones
        self._stateless: dict[str, Any] = {}  # a loss, a metric or a transform of each class
        self._stepped: set[int] = set()  # the parameters of the latest step, until a pass begins the next
        self._open: Output | None = None
        self._sizes: dict[str, int] = {}  # of the files that were saved
        self._last_end = time.perf_counter()

    @property
    def steps(self) -> int:
        return self._file.steps_before + self._own_steps

    def write(self, line: Line) -> None:
        self._file.write(line)

    def module_called(self, module: Any, arguments: dict[Any, Any]) -> None:
        """Only for a call that is inside no other. `module` is None for a compiled function."""
        parameters = list(module.parameters()) if module is not None else []
        self._open, self.watches_layers, self.arithmetic = None, False, Arithmetic()
        has_state = module is None or bool(parameters) or hasattr(module, "running_mean")
        if not has_state and not isinstance(module, torch.nn.modules.dropout._DropoutNd):
            self._stateless[type(module).__name__] = module
            if self._modules:
                return
        elif module is not None and self._modules.get(id(module)) is not module:
            self._modules[id(module)] = module
            self.names.learn([module])
            self.tensors.first_called(module, self.steps + 1)
        self.gpus.update(each.device.index for each in parameters if each.is_cuda)
        trains = torch.is_grad_enabled() and getattr(module, "training", True)
        self.arithmetic = self.passes.arithmetic if torch.is_grad_enabled() else self.arithmetic
        self.arithmetic.called(parameters)
        inputs = dict(sketches.samples_in(arguments, "")) if self._outputs < _MOST_OUTPUTS else {}
        if has_state or self._modules:
            self.passes.called(module, arguments, inputs, self.names)
        name = self.names.of(module) or type(module).__name__
        self._open = Output(self.steps, name, len(parameters), list(inputs.values()), {}, 0.0, trains)
        is_of_the_first_pass = (
            torch.is_grad_enabled() and not self.passes.count and len(self.passes.layers) < _MOST_LAYERS
        )
        is_early = self._outputs < (_MOST_WITH_LAYERS if self.orders.detailed else 1)
        self.watches_layers = (self.orders.detailed or not self._own_steps) and (is_of_the_first_pass or is_early)

    def layer_returned(self, module: Any, output: Any) -> None:
        if self._open and len(self._open.layers) < _MOST_LAYERS and (name := self.names.of(module)):
            for _, sample in itertools.islice(sketches.samples_in(output, "", computed=True), 1):
                self._open.layers.append(Layer(name, type(module).__name__, sample))

    def module_returned(self, output: Any) -> None:
        opened, self._open, self.watches_layers = self._open, None, False
        if opened is None:
            return
        if torch.is_grad_enabled() and not self.passes.count:
            self.passes.layers += opened.layers
        self._outputs += 1
        if self._outputs <= _MOST_OUTPUTS:
            outputs = dict(itertools.islice(sketches.samples_in(output, "", computed=True), _MOST_OF_AN_OUTPUT))
            self.passes.forward += sum(int(each.digest, 16) for each in outputs.values()) * torch.is_grad_enabled()
            if torch.is_grad_enabled() and not self.passes.count and opened.parameters:
                self.passes.output = next((each for each in outputs.values() if each.shape), self.passes.output)
            layers = [] if opened.trains and self.calls else opened.layers
            found = dataclasses.replace(opened, outputs=outputs, epsilon=self.arithmetic.epsilon, layers=layers)
            self.write(Line(output=found, about=self._about(()) if self._outputs == 1 and not self.calls else None))
        elif self._outputs % _MOST_OUTPUTS == 1:  # which also shows that it has not hung
            self.write(Line(unseen=f"More than the first {_MOST_OUTPUTS:,} forward passes between two steps."))

    def backward(self, loss: Any) -> None:
        self._stepped.clear()
        self.passes.backward(loss)

    def step_was_skipped(self) -> None:
        self.passes = self.passes.after_a_skipped_step()

    def step_begins(self, optimizer: Any, has_a_closure: bool = False) -> None:
        """ZeRO calls step() once for each group, and an optimizer in a gradient's hook once for each parameter."""
        parameters = {*map(id, optimizers.parameters_of(optimizer))}
        if self._stepped and self._stepped.isdisjoint(parameters) and not has_a_closure:
            self._own_steps -= 1
        else:
            self._stepped.clear()
        self._stepping = self._stepped | parameters
        if self.steps >= self.orders.steps:
            self._stop()

    def before_update(self, optimizer: Any) -> None:
        self.passes.end_forward()
        self.tensors.before_update(optimizer, self.steps + 1)

    def gradients_are_ready(self, optimizer: Any) -> None:
        self.tensors.gradients_are_ready(optimizer, self.steps + 1)

    def step_ended(self, optimizer: Any, was_replayed: bool = False) -> None:
        self.gpus.update(each.device.index for each in optimizers.parameters_of(optimizer) if each.is_cuda)
        step = Step(
            number=self.steps + 1,
            seconds=round(time.perf_counter() - self._last_end - self.seconds, 6),
            memory=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
            gpu_memory=max(map(torch.cuda.max_memory_allocated, self.gpus), default=0),
        )
        if not self.orders.only_time:
            is_first_part = not self._stepped
            step = self.tensors.after_update(optimizer, list(self._modules.values()) if is_first_part else [], step)
            step = self._with_passes(step) if is_first_part else step
        if was_replayed:  # a CUDA graph made its update before the leader's gradients could be given to it
            step.distances.pop(AFTER, None)
        self.write(Line(step=step, about=None if self.calls else self._about(self.orders.watch)))
        self._own_steps, self.calls, self._outputs = self._own_steps + 1, self.calls + 1, 0
        self.passes, self._stepped = Passes(self.gpus), self._stepping
        self._last_end, self.seconds = time.perf_counter(), 0.0

    def saved(self, contents: Any, file: Any) -> None:
        found = saving.saved_from(contents, file, self.steps, self.tensors.constants)
        if found.tensors or found.file in self._sizes:
            self.write(Line(saved=found))
        if found.tensors and os.path.isfile(found.file):
            if not self._sizes:
                atexit.register(self._note_files_cut_short, os.getpid())
            self._sizes[found.file] = os.path.getsize(found.file)

    def _note_files_cut_short(self, process: int) -> None:
        for file, size in self._sizes.items() if process == os.getpid() and not self.has_ended else ():
            if os.path.isfile(file) and os.path.getsize(file) < max(1, size):
                self.write(Line(saved=Saved(self.steps, file, {})))

    def _stop(self) -> None:
        self.write(Line(stopped=True))
        self.has_ended = True
        if self.orders.goes_on:
            return
        with contextlib.suppress(ValueError):  # not the main thread
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # no library may save or clean up: it could hang
        while True:  # to exit would break the other ranks, so the controller ends them all
            time.sleep(60)

    @property
    def _file(self) -> TraceFile:
        """A process learns its rank only when it joins its group."""
        if (own := rank() if not self.calls else self._rank) not in self._files:
            self._files[own] = TraceFile(self.orders.traces, own)
        self._rank: int = own
        return self._files[own]

    def _with_passes(self, step: Step) -> Step:
        passes = self.passes
        return dataclasses.replace(
            step,
            digests={**step.digests, FORWARD: passes.forward % DIGESTS},
            loss=passes.loss,
            passes=passes.count,
            skipped=passes.skipped,
            batches=passes.batches,
            inputs=passes.inputs,
            derived=passes.derived,
            keywords=passes.keywords,
            output=passes.output,
            layers=passes.layers,
            modes=passes.modes,
            draws=passes.draws,
            generators=seeds.states(self.gpus),
            arithmetic=passes.arithmetic.switches,
            epsilon=max(passes.arithmetic.epsilon, step.weight_epsilon if not passes.arithmetic.dtypes else 0.0),
            epochs_ended=self.epochs.ended,
            epoch_length=self.epochs.length,
        )

    def _about(self, watch: Sequence[str]) -> About:
        return about_this_process([*self._modules.values(), *self._stateless.values()], self.names, self.gpus, watch)


def rank() -> int:
    if dist.is_available() and dist.is_initialized():
        return int(dist.get_rank())
    said = os.environ.get("RANK") or os.environ.get("LOCAL_RANK") or ""
    return int(said) if said.isdigit() else 0
