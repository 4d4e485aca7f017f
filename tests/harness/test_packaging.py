import ast
import importlib.metadata
import sys
from collections import Counter

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchmatrix.base import paths

OF_THE_CELL = ("kit", "inject", "plugin", "ranks")


def test_whatever_the_controller_imports_is_declared():
    files = (
        file for file in paths.PACKAGE.rglob("*.py") if file.relative_to(paths.PACKAGE).parts[0] not in OF_THE_CELL
    )
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    imported = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    requirements = (each for each in importlib.metadata.requires("torchmatrix") if "extra ==" not in each)
    declared = {canonicalize_name(Requirement(each).name) for each in requirements}
    holders = importlib.metadata.packages_distributions()

    tops = {name.partition(".")[0] for name in imported} - {"torchmatrix", "tomllib", *sys.stdlib_module_names}

    assert [top for top in tops if not {*map(canonicalize_name, [top, *holders.get(top, ())])} & declared] == []


def test_no_two_classes_share_a_name():
    trees = (ast.parse(file.read_text()) for file in paths.PACKAGE.rglob("*.py"))
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))

    assert len(names) > 200 and [name for name, times in names.items() if times > 1] == []


def test_no_two_scenario_modules_share_a_name():
    """pytest could not collect both, in an environment that has both libraries."""
    names = [path.name for path in paths.SHIPPED_SCENARIOS.rglob("test_*.py")]
    assert sorted(names) == sorted(set(names))
