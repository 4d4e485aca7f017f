"""Whether the compiled extensions in an environment fit its torch. Their ELF files tell, and nothing is imported."""

from __future__ import annotations

import contextlib
import ctypes.util
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import Distribution
from pathlib import Path
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from torchmatrix.matrix.ranges import admits

_TORCH_LIBRARY = re.compile(r"lib(torch(_cpu|_cuda|_python|_hip|_xpu)?|c10(_cuda|_hip|_xpu)?)\.so")
_TORCH_SYMBOL = re.compile(r"_Z(T[VISH]|TT)?NK?(2at|3c10|5torch|6caffe2)|(aoti_)?torch_")
_CUDA_RUNTIME = re.compile(r"libcudart\.so\.\d+(\.\d+)?")
_SHARED_OBJECT = re.compile(r"^([^,\n]+\.so[\d.]*),", re.MULTILINE)


@dataclass(frozen=True)
class _Fault:
    why: str
    of_a_library: bool  # which counts only if no extension loads, since a package may bring one for each CUDA


def misfits(installed: Mapping[str, Distribution]) -> dict[str, str]:
    """For each package with an extension that the loader would refuse, why."""
    files = {
        name: [Path(str(each.locate_file(path))) for path in _SHARED_OBJECT.findall(each.read_text("RECORD") or "")]
        for name, each in installed.items()
    }
    if not files.get("torch"):
        return {}
    at_hand = {file.name: file for own in files.values() for file in own}
    # Old wheels of torch rename their CUDA runtime. An extension for that very CUDA lacks a toolkit, and fits torch.
    at_hand |= {re.sub(r"-\w{8}", "", each.name): each for each in files["torch"] if each.name.startswith("libcudart-")}
    found = {}
    with contextlib.ExitStack() as stack:
        tables: dict[str, Any] = {}

        def exports(library: str, symbol: str) -> bool:
            """Through the library's hash table: reading all of torch's symbols would take seconds."""
            if library not in tables:
                elf = ELFFile(stack.enter_context(at_hand[library].open("rb")))
                tables[library] = next(elf.iter_sections("SHT_GNU_HASH"), None) or next(elf.iter_sections("SHT_HASH"))
            return bool((defined := tables[library].get_symbol(symbol)) and defined["st_shndx"] != "SHN_UNDEF")

        for name in (name for name in files if name != "torch" and not name.startswith("nvidia-")):
            faults = list(_faults(files[name], at_hand, exports))
            if first := next((each for each in faults if each and (all(faults) or not each.of_a_library)), None):
                found[name] = first.why
    return found


def without_gpu_code(installed: Mapping[str, Distribution]) -> str:
    """Why bitsandbytes cannot use a GPU. It is not linked to torch, and picks a library of its own by torch's CUDA.

    From 0.50 it takes any of the same major version. BNB_CUDA_VERSION makes the choice for it.
    """
    own, torch = installed.get("bitsandbytes"), installed.get("torch")
    if not own or not torch or os.environ.get("BNB_CUDA_VERSION"):
        return ""
    facts = Path(str(torch.locate_file("torch/version.py")))
    cuda = re.search(r"(?m)^cuda\b.*= '(\d+)\.(\d+)", facts.read_text(errors="replace") if facts.is_file() else "")
    bundled = sorted({*re.findall(r"libbitsandbytes_cuda(\d\d)(\d)", own.read_text("RECORD") or "")})
    parts = 1 if admits(">=0.50.0.dev0", own.version) else 2
    if not cuda or not bundled or cuda.groups()[:parts] in {each[:parts] for each in bundled}:
        return ""
    return f"torch is built for CUDA {cuda[1]}.{cuda[2]}, and it has libraries for {', '.join(map('.'.join, bundled))}"


def _faults(
    files: list[Path], at_hand: Mapping[str, Path], exports: Callable[[str, str], bool]
) -> Iterator[_Fault | None]:
    """One for each file that is linked to torch: None where it fits."""
    for file in files:
        with contextlib.suppress(OSError, ELFError, StopIteration), file.open("rb") as stream:
            elf: Any = ELFFile(stream)
            needed = [tag.needed for tag in next(elf.iter_sections("SHT_DYNAMIC")).iter_tags("DT_NEEDED")]
            if not any(map(_TORCH_LIBRARY.fullmatch, needed)):
                continue
            if missing := next((each for each in needed if each not in at_hand and _is_missing(each)), None):
                yield _Fault(f"{file.name} needs {missing}, which this environment does not have", of_a_library=True)
                continue
            libraries = [each for each in at_hand if _TORCH_LIBRARY.fullmatch(each) or each in needed]
            symbols = next(elf.iter_sections("SHT_DYNSYM")).iter_symbols()
            wanted = (s.name for s in symbols if s["st_shndx"] == "SHN_UNDEF" and s["st_info"]["bind"] != "STB_WEAK")
            absent = (s for s in wanted if _TORCH_SYMBOL.match(s) and not any(exports(each, s) for each in libraries))
            symbol = next(absent, "")[:80]
            yield _Fault(f"{file.name} needs {symbol}, which this torch lacks", of_a_library=False) if symbol else None


def _is_missing(library: str) -> bool:
    """A CUDA runtime may also come from a toolkit on the machine."""
    if not _CUDA_RUNTIME.fullmatch(library):
        return bool(_TORCH_LIBRARY.fullmatch(library))
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    return ctypes.util.find_library("cudart") != library and not any(Path(each, library).exists() for each in folders)
