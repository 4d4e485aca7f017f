"""Python files and notebooks."""

from __future__ import annotations

import ast
import contextlib
import json
import re
import textwrap
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from torchmatrix.readers.source.facts import Assignment, Call, Definition, Facts, Mention, Value

_TESTS_A_VERSION = re.compile(
    r"(?i)version|hasattr|getattr|_available|_(greater|less|geq?|leq?|gt|lt)_|TYPE_CHECKING|\d_\d"
)
_CATCHES = re.compile(r"\b(Import|ModuleNotFound|Attribute|Type)Error\b|\b(Base)?Exception\b")
_BUILDS_A_TRAINER = ("from_argparse_args", "LightningCLI")  # whose arguments come from the command line
_LONGEST_TEXT = 300


def parsed(text: str) -> ast.Module:
    """Raises SyntaxError, or ValueError for what the parser cannot hold."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text)
    except (RecursionError, MemoryError):
        raise ValueError("it is nested too deeply") from None


def read_python(text: str, file: str, facts: Facts) -> None:
    tree = parsed(text)
    if any(isinstance(node, ast.If) and "__main__" in ast.unparse(node.test) for node in tree.body):
        facts.scripts.add(file)
    _Reader(facts, [tree]).read(tree, lambda line: f"{file}:{line}")


def read_notebook(text: str, file: str, facts: Facts) -> None:
    """A cell that is not Python is passed over, as it is when the others are run."""
    cells = json.loads(text).get("cells")
    if not isinstance(cells, list):
        raise ValueError("it has no cells")
    trees = {}
    for number, cell in enumerate(cells, 1):
        source = "".join(cell.get("source", "")) if cell.get("cell_type") == "code" else ""
        code = re.sub(r"(?m)^([ \t]*)(?:[!%?].*|\w+ *= *[!%].*)$", r"\1pass", textwrap.dedent(source))
        try:
            trees[number] = parsed(code)
        except SyntaxError:
            facts.unread += [] if source.lstrip().startswith("%%") else [f"{file}, cell {number} (it is not Python)"]
    reader = _Reader(facts, list(trees.values()))
    for number, tree in trees.items():
        reader.read(tree, f"{file.replace('{', '{{').replace('}', '}}')}:cell {number}:{{}}".format)


class _Reader(ast.NodeVisitor):
    def __init__(self, facts: Facts, trees: Sequence[ast.Module]) -> None:
        self._facts, self._guards = facts, 0
        self._bases: list[tuple[str, ...]] = [()]
        self._functions = [""]
        self._place: Callable[[int], str] = str
        nodes = [node for tree in trees for node in ast.walk(tree)]
        self._imports = dict(pair for node in nodes for pair in _imported(node))
        self._constants = _bound_once(nodes)

    def read(self, tree: ast.Module, place: Callable[[int], str]) -> None:
        self._place = place
        self.visit(tree)

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            self._mention(alias.name, node, only_imported=True)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        for alias in () if node.level else node.names:
            self._mention(f"{node.module}.{alias.name}".removesuffix(".*"), node, only_imported=True)

    def visit_Name(self, node: ast.Name) -> None:
        if node.id in self._imports or node.id[:1].isupper():
            self._mention(self._name_of(node), node)

    def visit_Attribute(self, node: ast.Attribute) -> None:
        self._mention(self._name_of(node if isinstance(node.ctx, ast.Load) else node.value), node)
        self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> None:
        arguments, is_open = {}, False
        for keyword in node.keywords:
            spread = {keyword.arg: keyword.value} if keyword.arg else self._entries(keyword.value)
            arguments.update({name: self._value(value) for name, value in (spread or {}).items()})
            is_open |= spread is None
        name, place = self._name_of(node.func), self._place(node.lineno)
        self._facts.calls.append(Call(name, place, arguments, is_open, bool(self._guards), self._functions[-1]))
        if name.endswith(_BUILDS_A_TRAINER):
            defaults = next((self._entries(k.value) for k in node.keywords if k.arg == "trainer_defaults"), None)
            given = {key: self._value(value) for key, value in defaults.items()} if defaults else arguments
            self._facts.calls += [Call("Trainer", place, given, open=True), Call("fit", place, {}, open=True)]
            self._facts.mentions.append(Mention("Trainer", place))
        self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> None:
        for target in node.targets:
            if name := getattr(target, "attr", None) or (self._bases[-1] and getattr(target, "id", None)):
                self._facts.assignments.append(Assignment(name, self._place(node.lineno), self._value(node.value)))
        self.generic_visit(node)

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        self._facts.bases[node.name] = bases = tuple(map(self._name_of, node.bases))
        self._bases.append(bases)
        self.generic_visit(node)
        self._bases.pop()

    def visit_FunctionDef(self, node: ast.FunctionDef) -> None:
        given = node.args
        count = None if given.vararg or given.kwarg else len([*given.posonlyargs, *given.args])
        self._facts.definitions.append(Definition(node.name, self._place(node.lineno), count, self._bases[-1]))
        self._bases.append(())
        self._functions.append(node.name)
        for child in (*node.decorator_list, *given.defaults, *node.body):  # an annotation may never be evaluated
            self.visit(child)
        self._functions.pop()
        self._bases.pop()

    def visit_Try(self, node: ast.Try) -> None:
        self._guarded(node, any(not each.type or _CATCHES.search(ast.unparse(each.type)) for each in node.handlers))

    def visit_With(self, node: ast.With) -> None:
        self._guarded(node, any(re.search(r"(suppress|raises)\(", ast.unparse(item)) for item in node.items))

    def visit_If(self, node: ast.If | ast.IfExp) -> None:
        names = [each.id for each in ast.walk(node.test) if isinstance(each, ast.Name)]
        tests = [node.test, *(self._constants[name] for name in names if name in self._constants)]
        self._guarded(node, any(_TESTS_A_VERSION.search(ast.unparse(test)) for test in tests))

    def visit_IfExp(self, node: ast.IfExp) -> None:
        self.visit_If(node)

    def visit_BoolOp(self, node: ast.BoolOp) -> None:
        self._guarded(node, bool(_TESTS_A_VERSION.search(ast.unparse(node.values[0]))))

    def _guarded(self, node: ast.AST, is_guard: bool) -> None:
        self._guards += is_guard
        self.generic_visit(node)
        self._guards -= is_guard

    def _mention(self, name: str, node: ast.expr | ast.stmt, only_imported: bool = False) -> None:
        place, at_the_top = self._place(node.lineno), len(self._functions) == 1
        self._facts.mentions.append(Mention(name, place, bool(self._guards), only_imported, at_the_top))

    def _name_of(self, node: ast.expr) -> str:
        """An object that an imported class has just made stands for that class. What is not known is "?"."""
        if isinstance(node, ast.Attribute):
            return f"{self._name_of(node.value)}.{node.attr}"
        if isinstance(node, ast.Name) and node.id in self._imports:
            return self._imports[node.id]
        made = self._constants.get(node.id) if isinstance(node, ast.Name) else node
        if isinstance(made, ast.Call) and re.fullmatch(r"(\w+\.)*[A-Z]\w*", path := ast.unparse(made.func)):
            root, dot, rest = path.partition(".")
            if root in self._imports:
                return f"{self._imports[root]}{dot}{rest}()"
        return f"?.{node.id}" if isinstance(node, ast.Name) else "?"

    def _value(self, node: ast.expr) -> Value:
        node = self._constants.get(node.id, node) if isinstance(node, ast.Name) else node
        with contextlib.suppress(ValueError, TypeError):
            return Value.of(ast.literal_eval(node))
        made = isinstance(node, ast.Call) and self._name_of(node.func).rpartition(".")[2][:1].isupper()
        return Value(ast.unparse(node)[:_LONGEST_TEXT], is_built=made or isinstance(node, (ast.List, ast.Tuple)))

    def _entries(self, node: ast.expr) -> Mapping[str, ast.expr] | None:
        """Of a dict that is written out, and that nothing changes."""
        node = self._constants.get(node.id, node) if isinstance(node, ast.Name) else node
        if isinstance(node, ast.Dict) and all(isinstance(key, ast.Constant) for key in node.keys):
            return {str(getattr(key, "value", "")): value for key, value in zip(node.keys, node.values)}
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict" and not node.args:
            return {str(k.arg): k.value for k in node.keywords} if all(k.arg for k in node.keywords) else None
        return None


def _imported(node: ast.AST) -> Iterator[tuple[str, str]]:
    for alias in node.names if isinstance(node, (ast.Import, ast.ImportFrom)) else ():
        if isinstance(node, ast.ImportFrom):
            yield alias.asname or alias.name, f"{'?' if node.level else node.module}.{alias.name}"
        else:
            top = alias.name.partition(".")[0]
            yield (alias.asname, alias.name) if alias.asname else (top, top)


def _bound_once(nodes: Sequence[ast.AST]) -> dict[str, ast.expr]:
    """Each name that gets one value in the whole file, and is not changed through an item or a dict's method."""
    bindings: Counter[str] = Counter()
    values = {}
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            bindings[node.id] += 1
        elif isinstance(node, ast.arg):
            bindings[node.arg] += 1
        elif (isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load)) or (
            isinstance(node, ast.Attribute) and node.attr in ("update", "pop", "setdefault", "append", "extend")
        ):
            bindings[getattr(node.value, "id", "")] += 1
        elif isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            values.update({target.id: node.value for target in targets if isinstance(target, ast.Name)})
    return {name: value for name, value in values.items() if bindings[name] == 1}
