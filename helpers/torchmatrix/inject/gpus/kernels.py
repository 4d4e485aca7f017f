"""Puts each operator's CPU kernel in the place of its CUDA kernel, with CUDA's rules on devices and generators."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
import sys
import warnings
from collections.abc import Callable
from typing import Any

import torch

from torchmatrix.inject.gpus import cuda_only
from torchmatrix.inject.gpus.host import CPU, drawing_from, each_tensor, on_gpu, on_host
from torchmatrix.inject.gpus.limits import beyond_the_simulation
from torchmatrix.inject.hooks import after_import

# These only allocate, or describe memory, so torch's own CUDA code for them runs. So does that of every view.
_KEPT = {"empty", "empty_strided", "resize_", "set_", "_efficientzerotensor", "is_set_to", "_local_scalar_dense"}
_KEPT |= {"record_stream", "is_pinned", "_pin_memory"}
# These have one kernel for all devices, which on CUDA would launch a compiled one.
_ALSO_REPLACED = ("copy_", "convolution")
# Arguments that CUDA's kernels take from the CPU, besides the tensors that hold a single number.
_MAY_STAY_ON_THE_CPU = {
    "index": {"indices"},
    "_index_put_impl_": {"indices"},
    "_ctc_loss": {"input_lengths", "target_lengths"},
    "_ctc_loss_backward": {"input_lengths", "target_lengths"},
}
_HALF_TYPES = (torch.float16, torch.bfloat16)
_CPU_LACKS_HALF = re.compile(r"(?i)not implemented for '?(half|bfloat16)|unsupported dtype|only support bfloat16")
# On CUDA these take half inputs beside fp32 weights, and give their statistics in fp32.
_NORMS = re.compile(r"_?(native_)?(batch|layer|group)_norm")
_WRITTEN_IN_SECRET = ("running_mean", "running_var")  # batch norm updates them, though its schema does not say so
_GPU_ONLY = re.compile(r"Could not run 'aten::|MKL FFT doesn't support")

_library = torch.library.Library("aten", "IMPL")  # its kernels last as long as it does


def replace_cuda_kernels() -> None:
    # Their fused kernels have no CPU form. Without them torch falls back on plain operators, as on an older GPU.
    torch.backends.cudnn.enabled = False
    for fused in ("flash", "mem_efficient", "cudnn"):
        getattr(torch.backends.cuda, f"enable_{fused}_sdp", lambda enabled: None)(False)
    # Newer releases register a few CUDA kernels from Python themselves.
    options = {"allow_override": True} if "allow_override" in inspect.signature(_library.impl).parameters else {}
    registered = torch._C._dispatch_get_registrations_for_dispatch_key("CUDA")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns of each kernel that replaces another
        for full_name in {*(name[6:] for name in registered if name.startswith("aten::")), *_ALSO_REPLACED}:
            name, _, overload = full_name.partition(".")
            if composed := cuda_only.COMPOSED.get(name):
                for key in ("AutogradCUDA", "CUDA"):
                    _library.impl(full_name, composed, key, **options)
            elif name not in _KEPT and not _is_view(name, overload):
                _library.impl(full_name, _Kernel(name, overload), "CUDA", **options)
    after_import("torch._dynamo", _hide_from_the_compiler)


def _hide_from_the_compiler() -> None:
    """A real kernel has no Python frames. torch.compile would trace ours wherever it lets an operator run."""
    _Kernel.__call__ = sys.modules["torch._dynamo"].disable(_Kernel.__call__)  # type: ignore[method-assign]


def _is_view(name: str, overload: str) -> bool:
    results = torch._C._get_schema(f"aten::{name}", overload).returns
    return any(result.alias_info and not result.alias_info.is_write for result in results)


class _Kernel:
    """Stands for the CUDA kernel of one operator."""

    def __init__(self, name: str, overload: str) -> None:
        self._name, self._overload = name, overload

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        with torch._C.DisableTorchFunction(), torch._C._AutoDispatchBelowAutograd(), torch._C._DisableAutocast():
            if self._name.startswith("_foreach_"):
                return self._one_tensor_at_a_time(*arguments, **options)
            given = {**dict(zip(self._parameters, arguments)), **options}
            device = self._device_of(given)
            hosted = {name: self._for_the_cpu(name, value, given) for name, value in given.items()}
            is_random = torch.Tag.nondeterministic_seeded in self._operator.tags or "generator" in self._parameters
            with drawing_from(given.get("generator"), device) if is_random else contextlib.nullcontext():
                results = self._compute(hosted)
            return self._hand_back(results, given, hosted, device)

    @functools.cached_property
    def _operator(self) -> Any:
        return getattr(getattr(torch.ops.aten, self._name), self._overload or "default")

    @functools.cached_property
    def _parameters(self) -> dict[str, Any]:
        return {parameter.name: parameter for parameter in self._operator._schema.arguments}

    @functools.cached_property
    def _written(self) -> dict[str, Any]:
        """The parameters that the operator writes to, with the aliases by which its results name them."""
        aliases = {name: parameter.alias_info for name, parameter in self._parameters.items()}
        return {name: alias.before_set for name, alias in aliases.items() if alias and alias.is_write}

    @functools.cached_property
    def _one_tensor_at_a_time(self) -> Callable[..., Any]:
        """The CPU's kernel of a foreach operator. It calls the plain operator, so it serves tensors on any device."""
        cpu = torch._C.DispatchKey.CPU
        if hasattr(self._operator, "redispatch"):
            return functools.partial(self._operator.redispatch, torch._C.DispatchKeySet(cpu))
        return functools.partial(self._operator._op_dk, cpu)

    def _device_of(self, given: dict[str, Any]) -> torch.device:
        """The one GPU that the arguments are on. Raises, as CUDA's kernels do, if they are on several devices."""
        devices = [given["device"]] if given.get("device") else []
        for name, value in given.items():
            for tensor in value if isinstance(value, (list, tuple)) else (value,):
                if isinstance(tensor, torch.Tensor) and (tensor.is_cuda or not self._may_be_on_the_cpu(name, tensor)):
                    devices.append(tensor.device)
        if self._name != "copy_" and (other := next((each for each in devices if each != devices[0]), None)):
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"{devices[0]} and {other}! (in aten::{self._name})"
            )
        return devices[0]

    def _may_be_on_the_cpu(self, name: str, tensor: torch.Tensor) -> bool:
        is_a_number = not tensor.dim() and name not in self._written
        return is_a_number or name in _MAY_STAY_ON_THE_CPU.get(self._name, ())

    def _for_the_cpu(self, name: str, value: Any, given: dict[str, Any]) -> Any:
        if name in ("device", "generator"):
            return CPU if name == "device" else None
        if isinstance(value, (int, float, complex)) and isinstance(self._parameters[name].type, torch.TensorType):
            return self._number_as_argument(value, given)
        view = each_tensor(lambda tensor: on_host(tensor) if tensor.is_cuda else tensor, value)
        # A kernel may resize an `out` argument, which memory that torch does not own would refuse.
        return each_tensor(torch.clone, view) if self._is_out(name) else view

    def _number_as_argument(self, number: complex, given: dict[str, Any]) -> Any:
        """torch hands over the 2 of `x % 2` as a number, though only some operators take one for a tensor."""
        if torch._C._should_allow_numbers_as_tensors(self._name):
            return number
        other = next(value for value in given.values() if isinstance(value, torch.Tensor))
        return torch.tensor(number, dtype=torch.result_type(other, number))

    def _is_out(self, name: str) -> bool:
        return name in self._written and self._parameters[name].kwarg_only

    def _compute(self, hosted: dict[str, Any]) -> Any:
        if _NORMS.match(self._name):
            return self._compute_in_fp32(hosted, narrowed=1)
        try:
            return self._run(hosted)
        except RuntimeError as error:
            if not _CPU_LACKS_HALF.search(str(error)):
                raise
        return self._compute_in_fp32(hosted)

    def _compute_in_fp32(self, hosted: dict[str, Any], narrowed: int | None = None) -> Any:
        """As CUDA's half kernels do inside. The first `narrowed` results, by default all, are rounded back."""
        widened: list[tuple[torch.Tensor, torch.Tensor]] = []

        def widen(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.dtype not in _HALF_TYPES:
                return tensor
            widened.append((tensor, tensor.float()))
            return widened[-1][1]

        wide = {name: each_tensor(widen, value) for name, value in hosted.items()}
        asked = hosted.get("dtype")
        results = self._run({**wide, "dtype": torch.float32} if asked in _HALF_TYPES else wide)
        for name in hosted.keys() & {*self._written, *_WRITTEN_IN_SECRET}:
            _copy_changes(hosted[name], wide[name])
        half = asked or (widened[0][0].dtype if widened else torch.float32)
        narrow = functools.partial(each_tensor, lambda each: each.to(half) if each.dtype is torch.float32 else each)
        if narrowed and isinstance(results, tuple):
            return (*narrow(results[:narrowed]), *results[narrowed:])
        return narrow(results)

    def _run(self, hosted: dict[str, Any]) -> Any:
        positional = [value for name, value in hosted.items() if not self._parameters[name].kwarg_only]
        named = {name: value for name, value in hosted.items() if self._parameters[name].kwarg_only}
        kernel: Callable[..., Any] = cuda_only.on_the_cpu(self._name, self._overload) or self._operator
        try:
            return kernel(*positional, **named)
        except RuntimeError as error:
            if _GPU_ONLY.match(str(error)):
                beyond_the_simulation(f"aten::{self._name}, which only a GPU has")
            raise

    def _hand_back(self, results: Any, given: dict[str, Any], hosted: dict[str, Any], device: torch.device) -> Any:
        for name in filter(self._is_out, given):
            _copy_changes(given[name], hosted[name])
        declared = self._operator._schema.returns
        handed = []
        for result, value in zip(declared, results if len(declared) > 1 else (results,)):
            if result.alias_info:  # the very tensor that was written to
                handed.append(given[next(n for n, a in self._written.items() if a == result.alias_info.before_set)])
            else:
                handed.append(each_tensor(lambda tensor: on_gpu(tensor, device), value))
        return tuple(handed) if len(handed) > 1 else next(iter(handed), None)


def _copy_changes(targets: Any, sources: Any) -> None:
    """From the tensors that a kernel wrote to, into those that they stood for."""
    for target, source in zip(targets, sources) if isinstance(targets, (list, tuple)) else [(targets, sources)]:
        if target is not source:
            if target.shape != source.shape:
                target.resize_(source.shape)
            (on_host(target) if target.is_cuda else target).copy_(source)
