"""setup.cfg, and setup.py as far as it can be read without running it."""

from __future__ import annotations

import ast
import configparser
import re
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence

from torchmatrix.base.errors import BadInput
from torchmatrix.readers.listing import Listing
from torchmatrix.readers.projects import read_project
from torchmatrix.readers.requirements import RequirementsReader, numbered_lines

_LARGEST, _MOST_STEPS = 300_000, 50_000
_OPTIONS = re.compile(r"^[ \t]*\[options(\.extras_require)?\]", re.MULTILINE | re.IGNORECASE)
_SETUP = re.compile(r"^[ \t]*(from|import) (setuptools|distutils|skbuild)\b", re.MULTILINE)
_LIST_FILE = re.compile(r"[\w./-]*\.(txt|in)")


def read_setup_cfg(listing: Listing, text: str) -> bool:
    """Whether it is one."""
    if not _OPTIONS.search(text) or re.search(r"\[\[ ?package", text, re.IGNORECASE):  # uv.lock has [options] too
        return False
    parser = configparser.ConfigParser(interpolation=None, strict=False, inline_comment_prefixes=("#",))
    try:
        parser.read_string(_bounded(listing, text).lower().replace("install-requires", "install_requires"))
    except configparser.Error as error:
        raise BadInput(
            f"{listing.source} is not a valid setup.cfg: {str(error).splitlines()[0]}. Correct it."
        ) from None

    def lines(value: str) -> list[str]:
        if value.strip().startswith("file:"):
            # The parser saw the text in lower case, and a file's name keeps its own.
            names = (re.search(re.escape(name.strip()), text, re.IGNORECASE) for name in value.strip()[5:].split(","))
            return [f"-r {name[0]}" for name in names if name]
        return (
            value.split("\n") if "\n" in value or re.search("; *[a-z_]+ *[<>=!]+ *['\"]", value) else value.split(";")
        )

    extras = dict(parser.items("options.extras_require") if parser.has_section("options.extras_require") else ())
    main = parser.get("options", "install_requires", fallback="")
    python = parser.get("options", "python_requires", fallback="")
    _read(listing, lines(main), {name: lines(value) for name, value in extras.items()}, python)
    return True


def read_setup_py(listing: Listing, text: str) -> bool:
    """Whether it is one."""
    if not (_SETUP.search(text) and re.search(r"\bsetup\s*\(", text)) or "Traceback (most" in text:
        return False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            script = _Script(ast.parse(_bounded(listing, text)))
        main = list(script.texts(script.argument("install_requires")))
        if script.gaps and not any(line.startswith("-r") for line in main):
            listing.doubts.append(f"{listing.source}, line {script.gaps[0]}, computes requirements, and is not run.")
        extras = {name: list(script.texts(value)) for name, value in script.items(script.argument("extras_require"))}
        python = "".join(list(script.texts(script.argument("python_requires")))[:1])
    except SyntaxError as error:
        raise BadInput(
            f"{listing.source}, line {error.lineno}, is not valid Python: {error.msg}. Correct it."
        ) from None
    except (RecursionError, MemoryError, ValueError):
        raise BadInput(f"{listing.source} is nested too deeply to read. Give its requirements in a list.") from None

    def found(lines: Sequence[str]) -> list[str]:
        return [line for line in lines if not line.startswith("-r") or (listing.folder / line[3:]).is_file()]

    if lost := [line[3:] for line in main if line not in found([line])]:
        listing.doubts.append(f"{listing.source} reads {lost[0]}, which is not beside it.")
    _read(listing, found(main), {name: found(own) for name, own in extras.items()}, python)
    return True


def _bounded(listing: Listing, text: str) -> str:
    if len(text) > _LARGEST:
        raise BadInput(f"{listing.source} is over 300 kB, which no setup file is. Give `pip freeze`'s output.")
    return textwrap.dedent(text)


def _read(listing: Listing, main: Sequence[str], extras: Mapping[str, Sequence[str]], python: str) -> None:
    if re.match(r"\s*[<>=~!]", python):
        listing.add("python", python, listing.source)
    lines = (line for text in main for line, _ in numbered_lines(text, ""))
    RequirementsReader(listing).read(((line, f"{listing.source}, install_requires") for line in lines), listing.folder)
    read_project(listing, {"project": {"optional-dependencies": {name: list(own) for name, own in extras.items()}}})


class _Script:
    """Follows names, lists and sums. A call that names a list of requirements stands for that file."""

    def __init__(self, tree: ast.Module) -> None:
        self.gaps: list[int] = []  # the lines of what could not be followed
        self._values: dict[str, list[ast.AST]] = {}
        self._keywords: dict[str, ast.AST] = {}
        self._steps = 0
        for node in ast.walk(tree):
            if isinstance(node, ast.keyword) and node.arg:
                self._keywords.setdefault(node.arg, node.value)
            elif isinstance(node, ast.Dict):
                for name, value in self.items(node):
                    self._keywords.setdefault(name, value)
            elif isinstance(node, ast.FunctionDef):
                self._values[node.name] = [node]
            elif isinstance(node, ast.withitem) and isinstance(node.optional_vars, ast.Name):
                self._values.setdefault(node.optional_vars.id, []).append(node.context_expr)
            elif isinstance(node, (ast.Assign, ast.AnnAssign, ast.AugAssign)) and node.value:
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    # What a branch adds to a list is for some systems only.
                    if isinstance(target, ast.Name) and (target.id not in self._values or not node.col_offset):
                        earlier = self._values.get(target.id, []) if isinstance(node, ast.AugAssign) else []
                        self._values[target.id] = [*earlier, node.value]
            elif isinstance(node, ast.Call) and not node.col_offset and isinstance(node.func, ast.Attribute):
                name, _, method = ast.unparse(node.func).rpartition(".")
                self._values.setdefault(name, []).extend(node.args if method in ("append", "extend") else ())

    def argument(self, name: str) -> ast.AST | None:
        return self._keywords.get(name)

    def items(self, node: ast.AST | None) -> list[tuple[str, ast.AST]]:
        node = (self._values.get(node.id) or [node])[0] if isinstance(node, ast.Name) else node
        if isinstance(node, ast.Call):
            return [(each.arg, each.value) for each in node.keywords if each.arg]
        pairs = zip(node.keys, node.values) if isinstance(node, ast.Dict) else ()
        return [
            (key.value, value) for key, value in pairs if isinstance(key, ast.Constant) and isinstance(key.value, str)
        ]

    def texts(self, node: ast.AST | None, within: tuple[str, ...] = ()) -> Iterator[str]:
        self._step()
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value
        elif isinstance(node, (ast.List, ast.Tuple, ast.Set, ast.Starred)) or (
            isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add) and not _is_text(node.left)
        ):
            for inner in (each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)):
                yield from self.texts(inner, within)
        elif isinstance(node, ast.Name) and node.id in self._values and node.id not in within:
            for value in self._values[node.id]:
                yield from self.texts(value, (*within, node.id))
        elif isinstance(node, ast.Subscript) and (item := self._looked_up(node)):
            yield from self.texts(item, within)
        elif node is not None:
            files = [f"-r {name}" for name in dict.fromkeys(self._files(node, set()))][:1]
            self.gaps += [] if files else [getattr(node, "lineno", 1)]
            yield from files

    def _looked_up(self, node: ast.Subscript) -> ast.AST | None:
        return dict(self.items(node.value)).get(str(node.slice.value)) if isinstance(node.slice, ast.Constant) else None

    def _files(self, node: ast.AST, seen: set[str]) -> Iterator[str]:
        """Those that it names itself come before those of the names that it uses."""
        inner = list(ast.walk(node))
        self._step(len(inner))
        texts = [each.value for each in inner if isinstance(each, ast.Constant) and isinstance(each.value, str)]
        folder = "requirements/" if "requirements" in texts else ""
        yield from (folder + text for text in texts if len(text) < 200 and _LIST_FILE.fullmatch(text))
        for name in (each.id for each in inner if isinstance(each, ast.Name) and each.id not in seen):
            seen.add(name)
            for value in self._values.get(name, ()):
                yield from self._files(value, seen)

    def _step(self, steps: int = 1) -> None:
        self._steps += steps
        if self._steps > _MOST_STEPS:
            raise RecursionError


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, (ast.Constant, ast.JoinedStr))
