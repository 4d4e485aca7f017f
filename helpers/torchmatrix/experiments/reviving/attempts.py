"""Installs a file's packages, and there imports what the project imports and takes a training step."""

from __future__ import annotations

import dataclasses
import json
import re
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name

from torchmatrix.base import paths
from torchmatrix.base.errors import MachineFault, Uninstallable
from torchmatrix.catalogue.settings import load_settings
from torchmatrix.environments.building import BUILD_CONSTRAINTS
from torchmatrix.environments.layers import CellContents, inventory_of
from torchmatrix.experiments.additions import name_of
from torchmatrix.experiments.installations import Installation, installed
from torchmatrix.experiments.reviving.plans import InstallPlan
from torchmatrix.machine.blame import is_machine_fault
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.definition import Matrix
from torchmatrix.readers.errors import last_line
from torchmatrix.readers.recognise import read_environment
from torchmatrix.readers.source.facts import Facts, Mention
from torchmatrix.readers.stack import Stack
from torchmatrix.session.commands import CommandJob
from torchmatrix.session.isolation.sandbox import Sandbox
from torchmatrix.session.runner import Session

_SCRIPT = paths.PACKAGE / "inject" / "first_steps.py"
_SECONDS = 900
_NO_MODULE = re.compile(r"No module named '(\w+)'")
_WITHOUT_NUMPY = """
import torch
weight = torch.ones(2, requires_grad=True)
weight.sum().backward()
torch.optim.AdamW([weight]).step()
"""
# What a package needs of the machine as it loads: a system library, a screen, a GPU, a toolkit or the network.
_OF_THE_MACHINE = re.compile(
    r"\blib(?!torch|c10|cudart|cublas|cudnn|cusparse|nv)[\w+.-]+\.so[\d.]*: cannot open shared object|_?tkinter\b"
    r"|cannot load library|library not found|locate \w+ shared library|DISPLAY|no NVIDIA driver|CUDA_HOME"
    r"|libcuda\.so|0 active drivers"
    r"|CUDA Setup failed|MuJoCo|JAVA_HOME|ffmpeg|Network is unreachable|name resolution"
    r"|Read-only file system|[Oo]ffline ?[Mm]ode"
)


@dataclass(frozen=True)
class TriedStep:
    title: str
    code: str = field(default="", compare=False)
    imported: str = ""  # by an import, such as torch.utils.data

    @property
    def top_module(self) -> str:
        return self.imported.partition(".")[0]


INSTALL, TRAINING = TriedStep("The install"), TriedStep("A training step")


@dataclass(frozen=True)
class Attempt:
    plan: InstallPlan
    pins: tuple[str, ...]  # that were added to the file
    versions: Mapping[str, str] = field(default_factory=dict)
    failures: Mapping[TriedStep, str] = field(default_factory=dict)  # each with its traceback
    untried: Mapping[TriedStep, str] = field(default_factory=dict)  # the same, where the machine is at fault
    imports: int = 0
    absent: Sequence[str] = ()  # modules that the source imports, and no package of the file has
    holders: Mapping[str, str] = field(default_factory=dict)  # the package of each module
    stack: Stack | None = None  # as it was installed


class Attempter:
    def __init__(self, session: Session, sandbox: Sandbox, plan: InstallPlan, source: Facts | None) -> None:
        limits = BUILD_CONSTRAINTS if plan.old_build_tools else ""
        self._session = Session(
            session.matrix, dataclasses.replace(session.setup, build_constraints=limits), session.listener
        )
        self._sandbox, self.plan, self._source = sandbox, plan, source
        self._made: dict[frozenset[str], Attempt] = {}

    @property
    def count(self) -> int:
        return len(self._made)

    def following(self, plan: InstallPlan) -> Attempter:
        return Attempter(self._session, self._sandbox, plan, self._source)

    def versions_on(self, day: str) -> Mapping[str, str]:
        """What the file gave that day, when every new environment also had setuptools. Empty if it gave nothing."""
        try:
            return self.plan.lock(self._session.resolver, ["setuptools"], day).versions
        except Uninstallable:
            return {}

    def attempt(self, pins: Sequence[str] = ()) -> Attempt:
        """A fresh install as of today, with these requirements added. Each replaces a line that rules it out."""
        if self.plan.refusal:
            return Attempt(self.plan, tuple(pins), failures={INSTALL: self.plan.refusal})
        if (key := frozenset(pins)) not in self._made:
            plan = self.plan.yielding_to(pins)
            changes = [_some(pins, "pins"), f"other lines for {_some(plan.changed, 'packages')}" * bool(plan.changed)]
            added = " and ".join(filter(None, [*changes, "an old setuptools for builds" * plan.old_build_tools]))
            self._session.listener.note(f"Trying the file{added and f' with {added},'} on Python {plan.python}")
            try:
                self._made[key] = self._try(plan, tuple(pins))
            except Uninstallable as failure:
                self._made[key] = Attempt(plan, tuple(pins), failures={INSTALL: str(failure)})
            except MachineFault as fault:  # a mend that this machine cannot build is passed over, and blames nothing
                if not (pins or plan.changed) or "Failed to build" not in str(fault):
                    raise
                self._made[key] = Attempt(plan, tuple(pins), failures={INSTALL: str(fault)})
        return self._made[key]

    def _try(self, plan: InstallPlan, pins: tuple[str, ...]) -> Attempt:
        session = self._session
        lock = plan.lock(session.resolver, pins)
        installation = Installation(Cell(self.plan.python, lock.versions.get("torch", "")), lock, self.plan.linked)
        with installed(session, installation) as (python, code):
            contents = inventory_of(python, code.layers)
            holders = {module: name for name, modules in contents.modules.items() for module in modules}
            imports, absent = self._imports(contents, holders)
            job = CommandJob((), users_code=code, timeout=_SECONDS)
            errors = self._run(python, job, [*imports, *_training(session.matrix, contents.versions, imports)])
            stack = read_environment(session.matrix, python.parent.parent)
        missing = {step: found[1] for step, error in errors.items() if (found := _NO_MODULE.search(last_line(error)))}
        # torch.utils.tensorboard asks for tensorboard by name. That is the source's own import of an unlisted package.
        unlisted = {step: name for step, name in missing.items() if name in step.imported.split(".")[1:]}
        # A package that builds its extension only beside a CUDA toolkit installs without it here.
        unbuilt = {step for step, name in missing.items() if step.imported and name.startswith(f"{step.top_module}_")}
        untried = {step: error for step, error in errors.items() if step in unbuilt or _is_the_machines(error)}
        failures = {step: error for step, error in errors.items() if step not in {*untried, *unlisted}}
        absent = sorted({*absent, *unlisted.values()})
        return Attempt(plan, pins, lock.versions, failures, untried, len(imports), absent, holders, stack)

    def _imports(self, contents: CellContents, holders: Collection[str]) -> tuple[list[TriedStep], list[str]]:
        """The source's or, without any, each listed package's own module. With the modules that nothing provides."""
        if self._source is None:
            listed = map(name_of, self.plan.requirements)
            names = [module for name in listed for module in _main_modules(name, contents.modules.get(name, ()))]
        else:
            sure, own = self._source.sure_imports(), self._source.own_modules
            names = sorted({each.name for each in sure if not _is_the_projects(each, own, holders)})
        # pkg_resources and distutils were always there once, so no file lists them.
        there = [name for name in names if name.partition(".")[0] in {*holders, "pkg_resources", "distutils"}]
        tops = {name.partition(".")[0] for name in names} - {name.partition(".")[0] for name in there}
        return list(map(_import_of, there)), sorted(tops - contents.standard)

    def _run(self, python: Path, job: CommandJob, steps: Sequence[TriedStep]) -> dict[TriedStep, str]:
        """The steps that failed. After one that ends the process, the rest run in another."""
        folder, errors = Path(tempfile.mkdtemp(dir=self._sandbox.work)), dict[str, str]()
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
                ended = self._session.run_command(python, isolated)
            reached = dict(map(json.loads, said.read_text().splitlines()))
            if not reached or ended.blames_machine or ended.status is None:
                raise MachineFault(f"The trial says nothing about the file: {ended.complaint}. Run it again.")
            errors |= {
                title: f"Crash: {ended.complaint}" if error is None else error for title, error in reached.items()
            }
            waiting = {title: code for title, code in waiting.items() if title not in reached}
        return {step: errors[step.title] for step in steps if errors[step.title]}


def _some(names: Collection[str], plural: str) -> str:
    return ", ".join(names) if len(names) < 5 else f"{len(names)} {plural}"


def distinct(errors: Mapping[TriedStep, str]) -> list[TriedStep]:
    """The first step that gave each error."""
    first = {last_line(error): step for step, error in reversed([*errors.items()])}
    return [step for step in errors if step in first.values()]


def _training(matrix: Matrix, versions: Mapping[str, str], imports: Sequence[TriedStep]) -> Iterator[TriedStep]:
    """With the catalogue's probes of torch, and of each library that is imported."""
    settings, tops = load_settings(), {each.top_module for each in imports}
    if "torch" in versions:
        yield TriedStep(TRAINING.title, settings.probe_code(matrix, "torch") if "numpy" in versions else _WITHOUT_NUMPY)
    for name, library in matrix.distributions.items():
        if name in versions and name in settings.probes and library.imports[name][0].partition(".")[0] in tops:
            yield TriedStep(f"{TRAINING.title} with {name}", settings.probe_code(matrix, name))


def _is_the_projects(imported: Mention, own_modules: Collection[str], holders: Collection[str]) -> bool:
    """A module beside the importing file hides a package. A folder with no __init__.py only stands in for one."""
    top, file = imported.name.partition(".")[0], Path(imported.place.partition(":")[0])
    hides = any((file.parent / each).is_file() for each in (f"{top}.py", f"{top}/__init__.py"))
    return top in own_modules or hides or (top not in holders and any((each / top).is_dir() for each in file.parents))


def _import_of(name: str) -> TriedStep:
    """The source does not say whether the last part is a module."""
    holder, _, last = name.rpartition(".")
    if not holder:
        return TriedStep(f"import {name}", f"import {name}", name)
    statement = f"from {holder} import {last}"
    return TriedStep(statement, f"import sys, {holder}\nif '{name}' not in sys.modules: {statement}", name)


def _main_modules(package: str, modules: Sequence[str]) -> list[str]:
    """Some packages also install their tests and tools, under names of their own."""
    public = [each for each in modules if re.fullmatch(r"[A-Za-z]\w*", each)]
    return [each for each in public if canonicalize_name(each) == package] or public[: len(public) == 1]


def _is_the_machines(error: str) -> bool:
    return bool(_OF_THE_MACHINE.search(last_line(error))) or is_machine_fault(last_line(error))
