"""Chooses how a user's command is isolated, and sets up each of its runs."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.base.errors import BadInput, MachineFault
from torchmatrix.environments import workspace
from torchmatrix.environments.scratch import remove
from torchmatrix.machine.hardware import make_gpu_devices
from torchmatrix.session.commands import CommandJob, run_command
from torchmatrix.session.isolation.mounts import WRITTEN
from torchmatrix.session.isolation.refusals import Refusals
from torchmatrix.session.isolation.terms import Changes, Mechanism, Note, Terms
from torchmatrix.session.variables import short_temporary_folder

_CACHES = ("~/.cache", "~/.config", "~/.nv", "~/.triton", "~/.local/share/wandb")
_CACHE_VARIABLES = (
    *("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TRANSFORMERS_CACHE"),
    *("TORCH_HOME", "TORCH_EXTENSIONS_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH", "MPLCONFIGDIR", "WANDB_DIR"),
)
# Also with --network: several runs, some of them on altered weights, are no experiment to track.
_TRACKERS_OFFLINE = {
    "WANDB_MODE": "offline",
    "NEPTUNE_MODE": "offline",
    "SWANLAB_MODE": "offline",
    "CLEARML_OFFLINE_MODE": "1",
    "COMET_START_ONLINE": "0",
    "MLFLOW_TRACKING_URI": "",
    "MLFLOW_REGISTRY_URI": "",
}
_HUBS_OFFLINE = dict.fromkeys(("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "TRANSFORMERS_OFFLINE", "YOLO_OFFLINE"), "1")
_INTERFACES = ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME")
_SYSTEM = ("/dev", "/proc", "/sys")


@dataclass(frozen=True)
class Permissions:
    """What the user allows beyond the default."""

    network: bool = False
    writable: tuple[Path, ...] = ()
    isolated: bool = True
    checkouts: tuple[Path, ...] = ()  # in which a run sees another commit


@dataclass(frozen=True)
class Sandbox:
    mechanism: Mechanism
    permissions: Permissions
    work: Path  # a folder of ours, on a disk that can hold a layer

    def __str__(self) -> str:
        if self.mechanism is Mechanism.NONE:
            return "Not isolated: each run has a copy of this folder, and can change any other file."
        place = "layer" if self.mechanism is Mechanism.NAMESPACES else "copy"
        network = "it may use the network" if self.permissions.network else "it has no network"
        return f"Isolated by {self.mechanism}: each run writes to a private {place}, and {network}."

    @contextlib.contextmanager
    def around(
        self,
        job: CommandJob,
        shared: Sequence[Path] = (),
        start: Path | None = None,
        keep: Path | None = None,
        changes: Changes | None = None,
    ) -> Iterator[tuple[CommandJob, Refusals]]:
        """Yields the job as it must be run. The refusals are filled in when the block ends.

        The job may really write in `shared`. It starts from what an earlier one left in its `keep`, if that is `start`.
        """
        layer, notes, refusals = self.work / "layer", self.work / "notes", Refusals()  # a checkpoint may hold paths
        folder, layered = job.cwd or Path.cwd(), self.mechanism is Mechanism.NAMESPACES
        notes.write_text("")
        with contextlib.ExitStack() as stack:
            stack.callback(remove, layer)
            layer.mkdir()
            if start:  # cp keeps the marks by which overlayfs knows what was removed
                subprocess.run(["cp", "-a", "--reflink=auto", start, layer / WRITTEN], check=True, capture_output=True)
            job = dataclasses.replace(job, variables={**job.variables, **self._variables()}, leaves_nothing=True)
            if not layered:
                temporary = stack.enter_context(tempfile.TemporaryDirectory(prefix="tm-", dir=short_temporary_folder()))
                job = self._in_a_copy(job, folder, layer / WRITTEN, temporary)
                if changes:
                    changes.apply(lambda path: workspace.emptied(path, layer / WRITTEN))
                shared = [*shared, Path(temporary), *filter(None, [job.log])]
            if self.mechanism is not Mechanism.NONE:
                real = [os.path.realpath(each) for each in shared]
                layers, network = self._layered(folder), self.permissions.network
                terms = Terms(self.mechanism, str(job.cwd or folder), str(layer), layers, real, network, str(notes))
                if changes and layered:
                    (file := self.work / "changes.json").write_text(json.dumps(vars(changes)))
                    terms = dataclasses.replace(terms, changes=str(file))
                launcher = (sys.executable, "-I", "-B", str(Path(__file__).with_name("launcher.py")))
                job = dataclasses.replace(job, command=(*launcher, json.dumps(vars(terms)), *job.command))
            stack.callback(_read_notes, notes, refusals)
            yield job, refusals
            if keep:
                subprocess.run(["mv", layer / WRITTEN, keep], check=True, capture_output=True)

    def seen_at(self, path: Path) -> Path:
        """Where a run finds its private version of a real path."""
        return (
            path if self.mechanism is Mechanism.NAMESPACES else workspace.place_in(self.work / "layer" / WRITTEN, path)
        )

    def _variables(self) -> dict[str, str]:
        variables = {**_TRACKERS_OFFLINE, "GIT_OPTIONAL_LOCKS": "0"}  # or `git status` would try to write
        if self.permissions.network:
            return variables
        return {**variables, **_HUBS_OFFLINE, **{name: "lo" for name in _INTERFACES if name in os.environ}}

    def _layered(self, folder: Path) -> list[str]:
        temporary = (Path(tempfile.gettempdir()), Path("/tmp"))
        wanted = [
            folder,
            folder.parent,
            _home(),
            *temporary,
            *self.permissions.checkouts,
            *_caches(),
            *map(_folder_of, self.permissions.writable),
        ]
        return sorted({os.path.realpath(each) for each in wanted if each.is_dir()} - {"/"})

    def _in_a_copy(self, job: CommandJob, folder: Path, root: Path, temporary: str) -> CommandJob:
        """Nothing can redirect an absolute path here, so those in the command and in variables are rewritten."""

        def inside(word: str) -> str:
            """An absolute path, alone or after `=`. A program keeps its own, by which it finds its environment."""
            shape = re.fullmatch(r"([^\s/]*=)?((/[^/\s]+).*)", word)
            if not shape or shape[3] in _SYSTEM or not os.path.isdir(shape[3]) or "/bin/" in word:
                return word
            return f"{shape[1] or ''}{workspace.place_in(root, shape[2])}"

        if not root.exists():
            for each in (*self.permissions.checkouts[:1], folder):
                workspace.copy_around(each, root)
            for each in (_home(), Path("/tmp")):
                workspace.open_up(each, root)
            for each in filter(Path.is_dir, _caches()):
                workspace.copy_cache(each, root)
            for each in self.permissions.writable:
                workspace.copy_whole(each, root)
        moved = {name: inside(os.environ[name]) for name in ("HOME", *_CACHE_VARIABLES) if name in os.environ}
        cwd = workspace.place_in(root, folder)
        variables = {**job.variables, **moved, "TMPDIR": temporary, "PWD": str(cwd)}
        return dataclasses.replace(job, command=tuple(map(inside, job.command)), cwd=cwd, variables=variables)


@contextlib.contextmanager
def chosen_sandbox(permissions: Permissions, work: Path) -> Iterator[Sandbox]:
    """By the first mechanism that this machine allows, each tried on the very folders that the runs will have."""
    permissions = dataclasses.replace(permissions, writable=tuple(map(_writable, permissions.writable)))
    if not permissions.isolated:
        yield Sandbox(Mechanism.NONE, permissions, work)
        return
    make_gpu_devices()
    with tempfile.TemporaryDirectory(prefix="tm-", dir=short_temporary_folder()) as local:  # a layer cannot be on NFS
        reasons = {}
        ways = [(Mechanism.NAMESPACES, work), (Mechanism.NAMESPACES, Path(local).resolve()), (Mechanism.LANDLOCK, work)]
        for sandbox in (Sandbox(mechanism, permissions, place) for mechanism, place in ways):
            with sandbox.around(CommandJob(("sh", "-c", ": > /dev/null"), work / "trial.log", timeout=300)) as (job, _):
                complaint = run_command(job, os.environ).complaint
            if not complaint:
                yield sandbox
                return
            reasons[sandbox.mechanism] = complaint.partition(": ")[2]
    raise MachineFault(
        f"This machine allows neither {' nor '.join(f'{name} ({why})' for name, why in reasons.items())}, so nothing "
        "could keep the command from your files. Allow user namespaces (in Docker, --security-opt seccomp=unconfined; "
        "on Ubuntu, sysctl kernel.apparmor_restrict_unprivileged_userns=0), or use Linux 5.13 or later with Landlock. "
        "On a machine that is thrown away, --no-isolation runs without."
    )


def _read_notes(notes: Path, refusals: Refusals) -> None:
    for note, what in map(json.loads, notes.read_text().splitlines()):
        if note != Note.SHARED_MEMORY:
            (refusals.writes if note == Note.WRITE else refusals.connections).append(what)
        elif os.path.isdir(what) and not os.path.islink(what):
            remove(Path(what))
        else:
            Path(what).unlink(missing_ok=True)


def _writable(path: Path) -> Path:
    real = path.expanduser().resolve()
    if _folder_of(real) == Path("/") or f"{real}/".startswith(tuple(f"{each}/" for each in _SYSTEM)):
        raise BadInput(f"--writable cannot cover {path}. Name a folder that exists, below / and outside the system's.")
    return real


def _folder_of(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if each.is_dir())


def _home() -> Path:
    return Path(os.path.abspath(os.path.expanduser("~")))


def _caches() -> list[Path]:
    named = filter(None, map(os.environ.get, _CACHE_VARIABLES))
    return [Path(os.path.abspath(os.path.expanduser(each))) for each in (*_CACHES, *named)]
