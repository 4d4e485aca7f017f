"""Installs a file's packages, and there imports what the project imports and takes a training step."""

from __future__ import annotations

import dataclasses
import json
import re
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torchmatrix.base import paths
from torchmatrix.base.errors import MachineFault, Uninstallable
from torchmatrix.catalogue.releases import load_catalogue, marker_holds
from torchmatrix.environments.building import BUILD_CONSTRAINTS
from torchmatrix.environments.cataloguing import described
from torchmatrix.environments.installer import is_of_a_build
from torchmatrix.environments.layers import build_beside, install_missing, inventory_of
from torchmatrix.experiments.additions import name_of
from torchmatrix.experiments.installations import Installation, installed
from torchmatrix.experiments.reviving.asking import ask_the_index
from torchmatrix.experiments.reviving.plans import InstallPlan
from torchmatrix.experiments.reviving.steps import (
    INSTALL,
    TriedStep,
    imports_of,
    missing_module,
    training_steps,
    uses_of,
)
from torchmatrix.machine.blame import is_machine_fault
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.locks import Lock
from torchmatrix.readers.errors import last_line
from torchmatrix.readers.recognise import read_environment
from torchmatrix.readers.source.facts import Facts
from torchmatrix.readers.stack import Stack
from torchmatrix.session.commands import CommandJob
from torchmatrix.session.isolation.sandbox import Sandbox
from torchmatrix.session.runner import Session

_SCRIPT = paths.PACKAGE / "inject" / "first_steps.py"
_SECONDS = 900
_NEEDS_CUDA = re.compile(r"\bnvcc\b|CUDA_HOME|cuda_runtime|(?i:cuda is not available)")
# What a package needs as it loads: a system library, a screen, a GPU, a toolkit, the network or the project's files.
_OF_THE_MACHINE = re.compile(
    r"\blib(?!torch|c10|cudart|cublas|cudnn|cusparse|nv)[\w+.-]+\.so[\d.]*: cannot open shared object|_?tkinter\b"
    r"|cannot load library|library not found|locate \w+ shared library|DISPLAY|no NVIDIA driver|CUDA_HOME"
    r"|libcuda\.so|0 active drivers"
    r"|CUDA Setup failed|MuJoCo|JAVA_HOME|ffmpeg|Network is unreachable|name resolution"
    r"|Read-only file system|[Oo]ffline ?[Mm]ode|^FileNotFoundError(?!.*site-packages)"
)


@dataclass(frozen=True)
class Attempt:
    plan: InstallPlan
    versions: Mapping[str, str] = field(default_factory=dict)
    failures: Mapping[TriedStep, str] = field(default_factory=dict)  # each with its traceback
    untried: Mapping[TriedStep, str] = field(default_factory=dict)  # the same, where the machine is at fault
    imports: int = 0
    absent: Sequence[str] = ()  # modules that the source imports, and no package of the file has
    holders: Mapping[str, str] = field(default_factory=dict)  # the package of each module
    stack: Stack | None = None  # as it was installed


class Attempter:
    """Each attempt is a fresh install as of today. Plans that give the same packages are run once."""

    def __init__(self, session: Session, sandbox: Sandbox, source: Facts | None) -> None:
        setups = (dataclasses.replace(session.setup, build_constraints=each) for each in ("", BUILD_CONSTRAINTS))
        self._as_pip, self._with_old_tools = (Session(session.matrix, each, session.listener) for each in setups)
        self._sandbox, self._source = sandbox, source
        self._made: list[Attempt] = []
        self._ran: dict[str, Attempt] = {}
        self._built: dict[str, tuple[Path, list[str]]] = {}
        self._seen_alone = {""}  # the last lines of the errors that need no earlier import

    @property
    def installs(self) -> int:
        return len(self._ran)

    def resolved(self, plan: InstallPlan, day: str = "") -> Mapping[str, str]:
        """The versions that it gives, or gave that day. Empty for none, and for what this machine cannot build."""
        try:
            return plan.lock(self._session_for(plan).resolver, day).versions
        except (Uninstallable, MachineFault) as error:
            if isinstance(error, MachineFault) and not is_of_a_build(str(error)):
                raise
            return {}

    def with_a_wheel(self, pins: Sequence[str], python: str) -> list[str]:
        releases = ask_the_index(pins).releases
        return [pin for pin in pins if any(described(each).has_wheel(python) for each in releases.get(pin, ()))]

    def attempt(self, plan: InstallPlan) -> Attempt:
        if plan.refusal:
            return Attempt(plan, failures={INSTALL: plan.refusal})
        if made := next((each for each in self._made if each.plan == plan), None):
            return made
        session = self._session_for(plan)
        session.listener.note(_announced(plan))
        key = ""
        try:
            lock = plan.lock(session.resolver)
            key = f"{plan.python} {lock.versions} {plan.last_lines} {plan.old_build_tools}"
            made = dataclasses.replace(self._ran.get(key) or self._try(session, plan, lock), plan=plan)
        except Uninstallable as failure:
            made = Attempt(plan, failures={INSTALL: str(failure)})
        except MachineFault as fault:  # a mend that this machine cannot build is passed over, and blames nothing
            if not (self._made or plan.changed) or not is_of_a_build(str(fault)):
                raise
            made = Attempt(plan, failures={INSTALL: str(fault)}, untried={INSTALL: str(fault)})
        self._ran |= {key: made} if key else {}
        self._made.append(made)
        return made

    def _session_for(self, plan: InstallPlan) -> Session:
        return self._with_old_tools if plan.old_build_tools else self._as_pip

    def _try(self, session: Session, plan: InstallPlan, lock: Lock) -> Attempt:
        installation = Installation(Cell(plan.python, lock.versions.get("torch", "")), lock, plan.linked)
        with installed(session, installation) as (python, code):
            layers, unbuilt = self._build_last(session, plan, lock, python, plan.last_lines)
            code = dataclasses.replace(code, layers=(*code.layers, *layers))
            contents = inventory_of(python, code.layers)
            imports, absent = imports_of(self._source, map(name_of, plan.lines), contents)
            strangers = (name for name in plan.replaced if name not in load_catalogue().names)
            imports = list(dict.fromkeys([*imports, *uses_of(self._source, strangers, contents)]))
            job = CommandJob((), users_code=code, timeout=_SECONDS)
            errors = self._run(python, job, [*imports, *training_steps(session.matrix, contents.versions, imports)])
            stack = read_environment(session.matrix, python.parent.parent)
        missing = {step: name for step, error in errors.items() if (name := missing_module(error))}
        # torch.utils.tensorboard asks for tensorboard by name. That is the source's own import of an unlisted package.
        unlisted = {step: name for step, name in missing.items() if name in step.imported.split(".")[1:]}
        # A package that builds its extension only beside a CUDA toolkit installs without it here.
        for_cuda = {step for step, name in missing.items() if step.imported and name.startswith(f"{step.top_module}_")}
        untried = {step: error for step, error in errors.items() if step in for_cuda or _is_the_machines(error)}
        return Attempt(
            plan,
            {**{name: contents.versions[name] for name in plan.built_last & {*contents.versions}}, **lock.versions},
            failures={step: error for step, error in errors.items() if step not in {*untried, *unlisted}},
            untried={**unbuilt, **untried},
            imports=len(imports),
            absent=sorted({*absent, *unlisted.values()}),
            holders={module: name for name, modules in contents.modules.items() for module in modules},
            stack=stack,
        )

    def _build_last(
        self, session: Session, plan: InstallPlan, lock: Lock, python: Path, lines: Sequence[str]
    ) -> tuple[list[Path], dict[TriedStep, str]]:
        """The folders with those packages and with what they require. With the builds that need CUDA."""
        layers, required, unbuilt, names = [], [], {}, {*map(name_of, lines)}
        for line in lines:
            key = f"{line} {plan.python} {lock.versions.get('torch')} {lock.versions.get('numpy', '')[:1]}"
            try:
                if key not in self._built:
                    session.listener.note(f"Building {line}, which may take minutes")
                    layer = self._new_folder()
                    self._built[key] = layer, build_beside(line, python, layer, session.cache)
            except (Uninstallable, MachineFault) as error:
                if not _NEEDS_CUDA.search(last_line(str(error))):
                    raise
                unbuilt[TriedStep(f"pip install {line}")] = "a CUDA toolkit, which a trial keeps from every build"
                continue
            layers.append(self._built[key][0])
            required += [text for text in self._built[key][1] if marker_holds(text.partition(";")[2], plan.python)]
        if needed := [text for text in required if name_of(text) not in names]:
            layers.append(self._new_folder())
            try:
                install_missing(needed, python, layers[-1], session.cache)
            except Uninstallable as error:  # with --no-build-isolation, pip lets those builds see the others too
                another = re.search(r"build `(\S+)`(?s:.*)No module named ", str(error))
                if not another or name_of(another[1]) in names:
                    raise
                return self._build_last(session, plan, lock, python, [*lines, another[1]])
        return layers, unbuilt

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._sandbox.work))

    def _run(self, python: Path, job: CommandJob, steps: Sequence[TriedStep]) -> dict[TriedStep, str]:
        """The steps that failed. An error counts once it has struck first in a process: two imports that no script
        makes together may clash, as pip's and setuptools' do."""
        folder, errors = self._new_folder(), dict[str, str]()
        waiting = {step.title: step.code for step in steps}
        (folder / "empty").mkdir()
        # Each environment is run under one name, so what an earlier attempt has compiled serves this one.
        environment, compiled = (self._sandbox.work / name for name in ("environment", "compiled"))
        compiled.mkdir(exist_ok=True)
        environment.unlink(missing_ok=True)
        environment.symlink_to(python.parent.parent)
        python = environment / "bin" / "python"
        job = dataclasses.replace(job, variables={"PYTHONPYCACHEPREFIX": str(compiled), "PYTHONDONTWRITEBYTECODE": ""})
        while waiting:
            (folder / "steps.json").write_text(json.dumps(waiting))
            (said := folder / "said.json").write_text("")
            command = (str(python), "-c", _SCRIPT.read_text(), str(folder / "steps.json"), str(said))
            own = dataclasses.replace(job, command=command, log=folder / "log", cwd=folder / "empty")
            with self._sandbox.around(own, [folder, compiled]) as (isolated, _):
                ended = self._as_pip.run_command(python, isolated)
            reached = dict(map(json.loads, said.read_text().splitlines()))
            if not reached or ended.blames_machine or ended.status is None:
                raise MachineFault(f"The trial says nothing about the file: {ended.complaint}. Run it again.")
            first = next(iter(reached))
            reached[first] = f"Crash: {ended.complaint}" if reached[first] is None else reached[first]
            self._seen_alone.add(last_line(reached[first]))
            errors |= {t: e for t, e in reached.items() if e is not None and last_line(e) in self._seen_alone}
            waiting = {title: code for title, code in waiting.items() if title not in errors}
        return {step: errors[step.title] for step in steps if errors[step.title]}


def _announced(plan: InstallPlan) -> str:
    changes = [
        _some(plan.pins, "pins"),
        f"other lines for {_some(plan.replaced, 'packages')}" * bool(plan.replaced),
        f"{_some(plan.last_lines, 'packages')} built last" * bool(plan.last_lines),
        "an old setuptools for builds" * plan.old_build_tools,
    ]
    added = " and ".join(filter(None, changes))
    return f"Trying the file{added and f' with {added},'} on Python {plan.python}"


def _some(names: Collection[str], plural: str) -> str:
    return ", ".join(names) if len(names) < 5 else f"{len(names)} {plural}"


def _is_the_machines(error: str) -> bool:
    return bool(_OF_THE_MACHINE.search(last_line(error))) or is_machine_fault(last_line(error))
