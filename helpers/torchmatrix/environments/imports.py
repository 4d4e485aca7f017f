"""Reads from wheels which names a release imports as it loads, and which names another has. Nothing is run."""

from __future__ import annotations

import ast
import importlib.util
import re
from collections.abc import Collection, Iterator, Sequence

from torchmatrix.environments.archives import SourceArchive, opened
from torchmatrix.environments.cataloguing import best_file
from torchmatrix.environments.releases import Release

_FIRST_DEFINITION = re.compile(rb"^(def |class |@)", re.MULTILINE)  # imports stand above it, and parsing is slow
_MAY_NOT_RUN = re.compile(r"(?i)version|TYPE_CHECKING|[<>]")


def names_imported_by(release: Release, modules: Sequence[str]) -> set[str]:
    """Those of other packages that importing these modules asks for, such as huggingface_hub.cached_download."""
    file, found = best_file(release), set()
    assert file is not None
    with opened(file, whole=True) as archive:
        paths, trees = _paths_of(archive), dict[str, ast.Module]()
        waiting = [*modules]
        seen = {*waiting}
        for name in waiting:  # grows
            holder, _, last = name.rpartition(".")
            more = [holder] if holder else []
            if name.partition(".")[0] not in paths:
                found.add(name)
                continue
            if (module := name if name in paths else holder) in paths:
                if module not in trees:
                    trees[module] = _top_of(archive.read(paths[module]))
                package = module if paths[module].endswith("__init__.py") else module.rpartition(".")[0]
                # A lazy module shows where each name comes from in a block for type checkers.
                nodes = _certain(trees[module].body) if module == name else ast.walk(trees[module])
                imported = (pair for node in nodes for pair in _bound_by(node, package))
                more += [source for bound, source in imported if module == name or bound == last]
            waiting += [each for each in dict.fromkeys(more) if each not in seen]
            seen.update(more)
    return {name for name in found if "." in name}


def names_missing_from(release: Release, names: Collection[str]) -> set[str]:
    """Those that are no module, and that their module's source never mentions. One behind an `import *` is too."""
    file, words = best_file(release), dict[str, set[bytes]]()
    assert file is not None
    with opened(file, whole=True) as archive:
        paths = _paths_of(archive)
        for module in {name.rpartition(".")[0] for name in names} & paths.keys():
            words[module] = set(re.findall(rb"\w+", re.sub(rb"#.*", b"", archive.read(paths[module]))))
    split = {name: name.rpartition(".") for name in names if name not in paths}
    return {name for name, (module, _, last) in split.items() if last.encode() not in words.get(module, ())}


def _paths_of(archive: SourceArchive) -> dict[str, str]:
    sources = (name for name in archive.names if name.endswith(".py"))
    return {re.sub(r"^src/|(/__init__)?\.py$", "", name).replace("/", "."): name for name in sources}


def _top_of(source: bytes) -> ast.Module:
    try:
        return ast.parse(_FIRST_DEFINITION.split(source, maxsplit=1)[0])
    except SyntaxError:  # that line was inside a string
        return ast.parse(source)


def _certain(body: Sequence[ast.stmt]) -> Iterator[ast.AST]:
    """What runs where every optional package is installed, whatever its version."""
    for node in body:
        if isinstance(node, ast.If) and not _MAY_NOT_RUN.search(ast.unparse(node.test)):
            yield from _certain(node.body)
        elif isinstance(node, ast.Try):
            yield from _certain(node.orelse)
        else:
            yield node


def _bound_by(node: ast.AST, package: str) -> Iterator[tuple[str, str]]:
    """Each name that an import binds, with its whole path."""
    if isinstance(node, ast.Import):
        yield from ((alias.asname or alias.name, alias.name) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        yield from ((each.asname or each.name, f"{module}.{each.name}".removesuffix(".*")) for each in node.names)
