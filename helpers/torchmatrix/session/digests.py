"""Digests of the code that decides what a module of scenarios observes.

Comments, docstrings, known issues and planted faults decide nothing, so changing them needs no new run.
"""

from __future__ import annotations

import ast
import functools
import hashlib
import io
import tokenize
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from torchmatrix.base import paths

_RUNS_EVERY_SCENARIO = ("plugin", "ranks")
_DECIDES_NOTHING = ("known_issues.toml", "regressions.toml", "surface.toml", "contributed.txt", "*.md", "*.pyc", ".*")


def module_digests(root: Path, modules: Iterable[str], simulated: bool) -> dict[str, str]:
    """`modules` are paths below `root`. Each digest covers the module, all that it imports, and what runs it."""
    common = [path for part in _RUNS_EVERY_SCENARIO for path in (paths.PACKAGE / part).glob("*.py")]
    common += (paths.PACKAGE / "inject" / "gpus").rglob("*.[pch]*") if simulated else []
    digests = {}
    for module in modules:
        folders = [folder for folder in (root / module).parents if folder == root or root in folder.parents]
        files = {*_with_imports([root / module, *(folder / "conftest.py" for folder in folders)], root), *common}
        files |= {path for folder in folders for path in folder.iterdir() if path.is_file() and path.suffix != ".py"}
        deciding = (path for path in files if not any(map(path.match, _DECIDES_NOTHING)))
        digests[module] = _digest(sorted(f"{path.name} {_read(path)[0]}" for path in deciding))
    return digests


def suite_digest(modules: Mapping[str, str]) -> str:
    return _digest(sorted(f"{module} {digest}" for module, digest in modules.items()))


def _digest(lines: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(lines).encode(errors="surrogateescape")).hexdigest()[:16]


def _with_imports(files: list[Path], root: Path) -> set[Path]:
    """Those that exist, and each file of the kit or of the scenario folder that they come to import."""
    found: set[Path] = set()
    while files:
        if (file := files.pop()) not in found and file.is_file():
            found.add(file)
            files += (path for name in _read(file)[1] for path in _files_of(name, file, root))
    return found


def _files_of(name: str, importer: Path, root: Path) -> Iterator[Path]:
    level, parts = len(name) - len(name.lstrip(".")), name.lstrip(".").split(".")
    if parts[0] == "torchmatrix":
        # Of the rest, only the limit of drift is a scenario's tolerance.
        homes = [paths.PACKAGE.parent] if parts[1:2] == ["kit"] or parts[1:3] == ["results", "drift"] else []
    else:
        homes = [importer.parents[level - 1]] if level else [importer.parent, root] if root in importer.parents else []
    for home in homes:
        yield from (home.joinpath(*parts).with_suffix(".py"), home.joinpath(*parts, "__init__.py"))


def _read(path: Path) -> tuple[str, tuple[str, ...]]:
    status = path.stat()
    return _read_version(path, status.st_mtime_ns, status.st_size)


@functools.cache
def _read_version(path: Path, *version: int) -> tuple[str, tuple[str, ...]]:
    """The digest of a file's code, and the names that it imports."""
    raw = path.read_bytes()
    try:
        if path.suffix == ".py":
            tree = ast.parse(raw)
            return _digest(_code_lines(raw, tree)), tuple(_imported_names(tree))
    except (SyntaxError, ValueError, tokenize.TokenError):  # pytest will say so
        pass
    return hashlib.sha256(raw).hexdigest(), ()


def _code_lines(raw: bytes, tree: ast.Module) -> Iterator[str]:
    """From the text, and not from the tree, which differs between Pythons."""
    tokens = list(tokenize.tokenize(io.BytesIO(raw).readline))
    lines = dict(enumerate(raw.decode(tokens[0].string).replace("\r\n", "\n").split("\n"), 1))
    for row, column in (token.start for token in tokens if token.type == tokenize.COMMENT):
        lines[row] = lines[row][:column]
    for node in ast.walk(tree):
        bare_text = isinstance(node, ast.Expr) and isinstance(getattr(node.value, "value", None), str)
        if bare_text and isinstance(node, ast.Expr) and not lines[node.lineno][: node.col_offset].strip():
            lines.update(dict.fromkeys(range(node.lineno, (node.end_lineno or node.lineno) + 1), ""))
    return (line.rstrip() for line in lines.values() if line.strip())


def _imported_names(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = "." * node.level + (node.module or "")
            yield from [package] if node.module else []
            yield from (f"{package}{'.' if node.module else ''}{alias.name}" for alias in node.names)
