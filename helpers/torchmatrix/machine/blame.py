"""Tells the machine's faults from the versions', by what a failure says. Installs, imports and tests all ask here."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterable

_SIGNS = (
    # Disk and shared memory. NCCL 2.18 gives no errno, and a loader's worker only dies of a bus error.
    r"No space left|Disk quota exceeded|Read-only file system|Input/output error",
    r"Error while (creating|attaching to) shared memory segment|unable to (write to file|allocate shared memory)",
    r"insufficient shared memory|out of shared memory|killed by signal: (Bus error|Killed)",
    # Memory, threads and descriptors
    r"(?<!\w)MemoryError|(Cannot|can't) allocate memory|std::bad_alloc|failed to map segment|Memory allocation still",
    r"can't start new thread|Resource temporarily unavailable|Too many open files|[Aa]ddress already in use",
    # A GPU that is full, taken, faulty or gone
    r"CUDA (error: |failure ')?out of memory|Cuda failure (\d+ )?'out of memory'|CU[A-Z]+_STATUS_ALLOC_FAILED",
    r"uncorrectable (ECC|NVLink)|busy or unavailable|fallen off the bus|GPU is lost",
    r"No CUDA GPUs are available|no CUDA-capable device|Found no NVIDIA driver|CUDA unknown error",
    # An MPI that cannot start. Lightning starts it wherever mpi4py is installed.
    r"An error occurred in MPI_Init|Fatal error in \w*Init(_thread)?:",
)
_MACHINE = re.compile("|".join(_SIGNS))
_WHILE_IMPORTING = re.compile(
    r"Permission denied|GLIBC(XX)?_[\d.]+' not found|cannot enable executable stack|No module named '_[a-z0-9]+'"
    r"|bad marshal data|marshal data too short"
    r"|CUDA_HOME (does not exist|environment variable is not set)|No such file or directory: '[^']*/nvcc'"
)


def is_machine_fault(text: str) -> bool:
    return bool(_MACHINE.search(text))


def import_blames_machine(text: str) -> bool:
    """An import can also meet a system that is too old or has no CUDA toolkit, or a Python that lacks a module."""
    return is_machine_fault(text) or bool(_WHILE_IMPORTING.search(text))


def machine_cause(error: BaseException) -> str:
    """The line that shows a fault of the machine, in this exception or in one that led to it. Empty if none does.

    An assertion is the test's own finding, whatever text it quotes.
    """
    return machine_line(
        line for each in causes_of(error) if not isinstance(each, AssertionError) for line in _lines(each)
    )


def machine_line(lines: Iterable[str]) -> str:
    """The first that shows a fault of the machine. Empty if none does."""
    return next(filter(is_machine_fault, lines), "").strip()


def with_cause(message: str, cause: str) -> str:
    return message if cause in message else f"{cause}\nwhich led to: {message}"


def causes_of(error: BaseException) -> list[BaseException]:
    """The exception, and then each that led to it."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and not any(cause is each for each in chain):
        chain.append(cause)
    return chain


def _lines(error: BaseException) -> list[str]:
    return "".join(traceback.format_exception_only(type(error), error)).splitlines()
