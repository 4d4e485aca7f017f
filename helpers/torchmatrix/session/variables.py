"""The environment variables with which a process starts in a cell. docs/running.md lists them for users."""

from __future__ import annotations

import fnmatch
import os
import re
import shlex
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.base import paths
from torchmatrix.inject.gpus import COUNT
from torchmatrix.inject.hooks import HOOKS, STARTUP

# The shipped scenarios get only these, so that no setting of the caller's is blamed on a version.
PASSED_ON = (
    *("PATH", "HOME", "USER", "LOGNAME", "TZ", "XDG_CACHE_HOME", "LD_LIBRARY_PATH", "TORCHMATRIX_*"),
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_HOME", "CUDA_PATH", "CC", "CXX"),
    *("NCCL_SOCKET_IFNAME", "NCCL_P2P_DISABLE", "NCCL_SHM_DISABLE", "NCCL_IB_DISABLE"),  # what some machines need
)
# How the current environment finds its own code, which is part of what --here measures.
_FINDS_CODE = ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONNOUSERSITE", "LD_PRELOAD", "CONDA_PREFIX")
# Users' own jobs get all but these, which would add code to the cell, or say that a cluster's launcher started it.
_FOREIGN = (
    *("PYTHON*", "PYTEST_*", "COV_CORE_*", "COVERAGE_*", "VIRTUAL_ENV"),
    *("PL_*", "LT_*", "SLURM_*", "LSB_*", "KUBERNETES_*", "TORCHELASTIC_*"),
)
# No job gets these: they would remove assertions, fail on any warning, or pass simulated GPUs off as real ones.
_NEVER = ("PYTHONOPTIMIZE", "PYTHONWARNINGS", "PYTHONDEVMODE", "PYTHONINSPECT", COUNT, HOOKS)
# The user's own code keeps these too.
_OF_USERS_CODE = (
    "PYTHONHASHSEED",
    "PYTHONUNBUFFERED",
    "PYTHONUTF8",
    "PYTHONIOENCODING",
    "PL_GLOBAL_SEED",
    "OMP_NUM_THREADS",
)
_LONGEST_TEMPORARY_FOLDER = 30  # a socket's path holds about 100 bytes, and Python and MPI put theirs deep inside
_OF_THE_TOOLKIT = re.compile(r"lib(cudart|nvJitLink|cublas|cudnn|cusparse|cusolver|cufft|curand|nvrtc|nccl|torch|c10)")
_OF_THE_DRIVER = re.compile(r"lib(cuda|nvidia-[\w-]+|dxcore)\.so\.?\d")


@dataclass(frozen=True)
class UsersCode:
    """Marks a job as the user's own command or test suite, which should find things as it usually does."""

    layers: tuple[Path, ...] = ()  # folders of packages, in front of the environment's own
    own_environment: bool = False  # it is the user's, and may need their library path and their home's packages


def short_temporary_folder() -> str:
    usual = tempfile.gettempdir()
    plain = len(usual) <= _LONGEST_TEMPORARY_FOLDER and re.fullmatch(r"[\w./-]+", usual, re.ASCII)
    return usual if plain or not os.access("/tmp", os.W_OK) else "/tmp"


def cell_variables(
    python: Path, work: Path, *, here: bool = False, only_listed: bool = False, also: Iterable[str] = ()
) -> dict[str, str]:
    """The process sees this package, and none of what is installed beside it. `work` is a folder of its own."""
    wanted = [*also, *os.environ.get("TORCHMATRIX_PASS_ENV", "").replace(",", " ").split()]
    if only_listed:
        environ = {**_matching([*PASSED_ON, *(_FINDS_CODE if here else ())]), "LANG": "C.UTF-8"}
        # Lightning starts MPI wherever mpi4py is installed. Open MPI 4 would start a daemon, and abort without ssh.
        environ["OMPI_MCA_ess_singleton_isolated"] = "1"
    else:
        foreign = _matching(_FOREIGN).keys() - (_matching(["PYTHON*"]) if here else ())
        environ = {name: value for name, value in os.environ.items() if name not in foreign}
    if not here and "LD_LIBRARY_PATH" in environ:
        environ["LD_LIBRARY_PATH"] = _without_toolkits(environ["LD_LIBRARY_PATH"], work / "driver")
    environ = {name: value for name, value in {**environ, **_matching(wanted)}.items() if name not in _NEVER}
    (work / "path").mkdir()
    (work / "path" / "torchmatrix").symlink_to(paths.PACKAGE)
    inherited = [os.path.abspath(entry) for entry in environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    return {
        **environ,
        **({} if here else {"PYTHONNOUSERSITE": "1"}),
        "PYTHONPATH": os.pathsep.join([str(work / "path"), *inherited]),
        "PATH": os.pathsep.join([str(python.parent), *os.get_exec_path()]),
        "TMPDIR": short_temporary_folder(),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
        "OMP_NUM_THREADS": "1",  # the thread count changes the order of sums, and so the last bits of results
    }


def for_users_code(environ: Mapping[str, str], python: Path, code: UsersCode) -> dict[str, str]:
    """pytest finds its plugins, ours among them, and nothing is compiled into the user's folders."""
    callers = [os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    path = [*environ["PYTHONPATH"].split(os.pathsep), *callers, *map(str, code.layers)]
    return {
        **{name: value for name, value in environ.items() if name != "PYTEST_DISABLE_PLUGIN_AUTOLOAD"},
        **_matching(_OF_USERS_CODE),
        "PYTHONPATH": os.pathsep.join(dict.fromkeys(path)),
        "PATH": os.pathsep.join([*(str(layer / "bin") for layer in code.layers), environ["PATH"]]),
        "VIRTUAL_ENV": str(python.parent.parent),
        "PYTEST_PLUGINS": "torchmatrix.plugin",
        "PYTHONDONTWRITEBYTECODE": "1",
    }


def keeping_hooks(environ: Mapping[str, str], python: Path, shims: Path) -> dict[str, str]:
    """A shell script may set PYTHONPATH afresh, so each of the environment's programs puts the hooks back."""
    shims.mkdir()
    for program in python.parent.iterdir():
        if program.is_file() and os.access(program, os.X_OK | os.R_OK) and _starts_python(program):
            path = f'PYTHONPATH={shlex.quote(STARTUP)}"${{PYTHONPATH:+:$PYTHONPATH}}"'
            (shims / program.name).write_text(f'#!/bin/sh\n{path} exec {shlex.quote(str(program))} "$@"\n')
            (shims / program.name).chmod(0o755)
    return {**environ, "PATH": os.pathsep.join([str(shims), environ["PATH"]])}


def _starts_python(program: Path) -> bool:
    with program.open("rb") as file:
        start = file.read(500)
    return program.name.startswith("python") or (start.startswith(b"#!") and b"python" in start)


def _matching(patterns: Iterable[str]) -> Mapping[str, str]:
    return {name: os.environ[name] for pattern in patterns for name in fnmatch.filter(os.environ, pattern)}


def _without_toolkits(search_path: str, links: Path) -> str:
    """A torch wheel brings its own CUDA libraries, and those of another release can break its import.

    Of a folder that holds any, only the driver's libraries stay, as links.
    """
    kept = []
    for folder in filter(os.path.isdir, search_path.split(os.pathsep)):
        names = os.listdir(folder) if os.access(folder, os.R_OK) else []
        if not any(map(_OF_THE_TOOLKIT.match, names)):
            kept.append(os.path.abspath(folder))
            continue
        for name in (name for name in names if _OF_THE_DRIVER.match(name) and not (links / name).is_symlink()):
            links.mkdir(exist_ok=True)
            (links / name).symlink_to(os.path.abspath(os.path.join(folder, name)))
            kept.append(str(links))
    return os.pathsep.join(dict.fromkeys(kept))
