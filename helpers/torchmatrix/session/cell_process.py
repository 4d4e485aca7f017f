"""Runs pytest in a cell's environment, and follows what it reports."""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torchmatrix import paths
from torchmatrix.errors import BadInput
from torchmatrix.inject.gpus import with_simulated_gpus
from torchmatrix.inject.gpus.building import native_part
from torchmatrix.matrix.known_issues import OTHER_PACKAGES
from torchmatrix.results.files import scenario_from_json
from torchmatrix.results.record import Scenario, Status

# Every test has its own timeout. This one is for a pytest that hangs by itself, or waits for GPUs that never come free.
_SILENCE_SECONDS = 2 * 60 * 60
_IMPORT_SECONDS = 10 * 60
# Variables that would add code to the cell, or tell a library that it runs under a cluster's launcher.
_FOREIGN = re.compile(
    r"(PYTHON|PYTEST_|COV_CORE_|COVERAGE_|PL_|LT_|SLURM_|LSB_|KUBERNETES_|TORCHELASTIC_).*|VIRTUAL_ENV"
)
_IMPORT_BLAMES_MACHINE = re.compile(
    r"MemoryError|Cannot allocate memory|No space left|Too many open files|Permission denied|Read-only file system"
    r"|GLIBC(XX)?_[\d.]+' not found|cannot enable executable stack|failed to map segment|No module named '_[a-z0-9]+'"
)


@dataclass
class Reported:
    """What came from inside the cell."""

    versions: Mapping[str, str] = field(default_factory=dict)
    packages: Mapping[str, str] = field(default_factory=dict)
    declared: Mapping[str, str] = field(default_factory=dict)
    scenarios: list[Scenario] = field(default_factory=list)
    status: Status = Status.RAN
    reason: str = ""
    importing: str = ""
    collected: int = 0
    finished: int = 0


def run_pytest(
    python: Path,
    imports: Mapping[str, Sequence[str]],
    arguments: Sequence[str],
    *,
    gpus: int,
    simulated: int,
    isolated: bool,
    log: Path | None,
    progress: Callable[[Reported], None],
) -> Reported:
    """`imports` maps distributions to the modules that must import. Without `log`, pytest prints to the terminal."""
    reported = Reported()
    with tempfile.TemporaryDirectory(prefix="torchmatrix-") as name, contextlib.ExitStack() as stack:
        work = Path(name)
        events, orders = work / "events", work / "orders.json"
        events.touch()
        root = paths.scenarios()
        fixed = ["-p", "torchmatrix.plugin", "-p", "no:cacheprovider", f"--rootdir={root}", f"--confcutdir={root}"]
        fixed += ["-c", str(root / "pytest.ini") if (root / "pytest.ini").exists() else os.devnull]
        fixed += [f"--basetemp={work / 'tmp'}", f"--tm-record={events}", "--continue-on-collection-errors"]
        asked = {"events": str(events), "imports": imports, "packages": OTHER_PACKAGES, "gpus": gpus}
        orders.write_text(json.dumps({**asked, "pytest": [*fixed, *arguments]}))
        output = stack.enter_context(log.open("w")) if log else None
        environ = cell_environment(python, work, isolated)
        process = subprocess.Popen(
            [python, "-m", "torchmatrix.plugin.cell", orders],
            cwd=work,
            env=with_simulated_gpus(environ, simulated, native_part(paths.cache())) if simulated else environ,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        stack.callback(_stop, process)
        for event in _follow(events, process, lambda: _IMPORT_SECONDS if reported.importing else _SILENCE_SECONDS):
            _absorb(reported, event)
            progress(reported)
        _explain_exit(reported, process.poll(), log.read_text(errors="replace")[-2000:].strip() if log else "")
    return reported


def cell_environment(python: Path, work: Path, isolated: bool) -> dict[str, str]:
    """The variables for a process in a cell. It sees this package, and none of what is installed beside it."""
    (work / "path").mkdir()
    (work / "path" / "torchmatrix").symlink_to(paths.PACKAGE)
    environ = {name: value for name, value in os.environ.items() if not _FOREIGN.fullmatch(name)}
    if not isolated:
        environ.update({name: value for name, value in os.environ.items() if name.startswith("PYTHON")})
        environ.pop("PYTHONOPTIMIZE", None)  # it would remove assertions
    inherited = [os.path.abspath(entry) for entry in environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    return {
        **environ,
        **({"PYTHONNOUSERSITE": "1"} if isolated else {}),
        "PYTHONPATH": os.pathsep.join([str(work / "path"), *inherited]),
        "PATH": os.pathsep.join([str(python.parent), *os.get_exec_path()]),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
        "OMP_NUM_THREADS": "1",  # the thread count changes the order of sums, and so the last bits of results
    }


def _follow(events: Path, process: subprocess.Popen[bytes], patience: Callable[[], float]) -> Iterator[dict[str, Any]]:
    """Yields events until the process ends, or has been silent for too long."""
    heard, pending = time.monotonic(), b""
    with events.open("rb") as file:
        while time.monotonic() - heard < patience():
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
            ended = process.returncode is not None
            *lines, pending = (pending + file.read()).split(b"\n")
            for line in lines:
                heard = time.monotonic()
                with contextlib.suppress(ValueError):  # cut short by a full disk, which also fails pytest
                    yield json.loads(line)
            if ended:
                return


def _absorb(reported: Reported, event: dict[str, Any]) -> None:
    kind = event["event"]
    if kind == "installed":
        reported.versions, reported.packages, reported.declared = (
            event["versions"],
            event["packages"],
            event["declared"],
        )
    elif kind in ("importing", "imported"):
        reported.importing = event.get("module", "")
    elif kind == "import-failed":
        reported.reason = event["reason"]
        reported.status = Status.ERROR if _IMPORT_BLAMES_MACHINE.search(reported.reason) else Status.BROKEN_IMPORT
    elif kind == "machine-fault":
        reported.status, reported.reason = Status.ERROR, event["reason"]
    elif kind == "collected":
        reported.collected = event["count"]
    else:
        reported.finished += 1
        reported.scenarios += [scenario_from_json(event["scenario"])] if kind == "scenario" else []


def _explain_exit(reported: Reported, status: int | None, log: str) -> None:
    if reported.status is not Status.RAN:
        return
    if reported.importing and status in (-signal.SIGSEGV, -signal.SIGABRT):
        reported.status, reported.reason = (
            Status.BROKEN_IMPORT,
            f"import {reported.importing}: {signal.Signals(-status).name}",
        )
    elif status == 4 and "conftest" not in log:
        complaint = "; ".join(line.strip() for line in log.splitlines() if re.search("error: |ERROR: (?!usage)", line))
        raise BadInput(f"pytest refused its arguments. {complaint}")
    elif (
        status not in (0, 1, 5)
        or reported.importing
        or not reported.versions
        or (status == 1 and not reported.scenarios)
    ):
        ending = "stopped answering" if status is None else f"ended with status {status}"
        reported.status, reported.reason = Status.ERROR, f"pytest {ending}\n{log}"


def _stop(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)
        process.kill()  # its fork server clears up the ranks
        process.wait()
