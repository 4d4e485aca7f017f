"""What is tried in a file's environment: the project's imports, and a training step."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name

from torchmatrix.catalogue.settings import load_settings
from torchmatrix.environments.integrity import site_packages
from torchmatrix.environments.layers import CellContents
from torchmatrix.matrix.definition import Matrix
from torchmatrix.readers.errors import last_line
from torchmatrix.readers.source.facts import Facts, Mention

_WITHOUT_NUMPY = """
import torch
weight = torch.ones(2, requires_grad=True)
weight.sum().backward()
torch.optim.AdamW([weight]).step()
"""


@dataclass(frozen=True)
class TriedStep:
    title: str
    code: str = field(default="", compare=False)
    imported: str = ""  # by an import, such as torch.utils.data

    @property
    def top_module(self) -> str:
        return self.imported.partition(".")[0]


INSTALL, TRAINING = TriedStep("The install"), TriedStep("A training step")


def distinct(errors: Mapping[TriedStep, str]) -> list[TriedStep]:
    """The first step that gave each error."""
    first = {last_line(error): step for step, error in reversed([*errors.items()])}
    return [step for step in errors if step in first.values()]


def missing_module(error: str) -> str:
    """The top-level one that a traceback ends by missing. Empty for any other error."""
    found = re.search(r"No module named '(\w+)'", last_line(error))
    return found[1] if found else ""


def imports_of(
    source: Facts | None, listed: Iterable[str], contents: CellContents
) -> tuple[list[TriedStep], list[str]]:
    """The source's or, without any, each listed package's own module. With the modules that nothing provides."""
    provided = {module for modules in contents.modules.values() for module in modules}
    if source is None:
        names = [module for name in listed for module in _main_modules(name, contents.modules.get(name, ()))]
    else:
        names = sorted({each.name for each in source.sure_imports() if not _is_the_projects(each, source, provided)})
    # pkg_resources and distutils were always there once, so no file lists them.
    there = [name for name in names if name.partition(".")[0] in {*provided, "pkg_resources", "distutils"}]
    tops = {name.partition(".")[0] for name in names} - {name.partition(".")[0] for name in there}
    elsewhere = {name: part for name in there if (part := _lacking_part(name, Path(contents.prefix)))}
    steps = [_import_of(name) for name in there if name not in elsewhere]
    own_files = source.path_parts if source else set()  # a script may put any of its folders on the path
    return steps, sorted({*tops, *elsewhere.values()} - contents.standard - own_files)


def uses_of(source: Facts | None, packages: Iterable[str], contents: CellContents) -> list[TriedStep]:
    """Such as `scgen.SCGEN` after `import scgen`. A release that the file ruled out may import, and lack them."""
    modules = {module for name in packages for module in contents.modules.get(name, ())}
    sure = (each.name for each in source.mentions if not each.guarded) if source else ()
    names = {found[0] for name in sure if (found := re.match(r"(\w+)\.\w+", name)) and found[1] in modules}
    return [_import_of(name) for name in sorted(names)]


def _lacking_part(name: str, environment: Path) -> str:
    """Such as google.colab. protobuf brings the folder google, in which each part is a package of its own."""
    top, second, *_ = *name.split("."), ""
    folder = site_packages(environment) / top
    is_shared = folder.is_dir() and not any(folder.glob("__init__.*"))
    return f"{top}.{second}" if second and is_shared and not any(folder.glob(f"{second}*")) else ""


def training_steps(matrix: Matrix, versions: Mapping[str, str], imports: Sequence[TriedStep]) -> Iterator[TriedStep]:
    """With the catalogue's probes of torch, and of each library that is imported."""
    settings, tops = load_settings(), {each.top_module for each in imports}
    if "torch" in versions:
        yield TriedStep(TRAINING.title, settings.probe_code(matrix, "torch") if "numpy" in versions else _WITHOUT_NUMPY)
    for name, library in matrix.distributions.items():
        if name in versions and name in settings.probes and library.imports[name][0].partition(".")[0] in tops:
            yield TriedStep(f"{TRAINING.title} with {name}", settings.probe_code(matrix, name))


def _is_the_projects(imported: Mention, source: Facts, provided: Collection[str]) -> bool:
    """A module beside the importing file hides a package. A folder with no __init__.py only stands in for one."""
    top, file = imported.name.partition(".")[0], Path(imported.place.partition(":")[0])
    is_beside = any((file.parent / each).is_file() for each in (f"{top}.py", f"{top}/__init__.py"))
    stands_in = top not in provided and any((each / top).is_dir() for each in file.parents)
    return source.hides(top, imported.place) or is_beside or stands_in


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
